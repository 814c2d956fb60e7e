//! `ticket`: keys, and tickets for events that have no backend to issue them.

use hushnet_access::{Keys, Right};
use hushnet_node::{fetch_key_set, key_set_url};
use hushnet_protocol::client_of_subject;
use hushnet_runtime::wait;
use hushnet_transport::Identity;
use serde_json::{Value, json};

use crate::{
    args::Ticket,
    files,
    process::{Failure, Outcome, say, warn},
};

pub(crate) fn run(command: Ticket) -> Outcome {
    match command {
        Ticket::Keygen { key, keys } => {
            if key == keys {
                return Err(Failure::usage("--key and --keys must name two files"));
            }
            let mut set = json!({ "keys": [] });
            if keys.exists() {
                set = serde_json::from_str(&files::text(&keys)?).map_err(|cause| {
                    files::failure("use", &keys, format_args!("it is not a JWK set: {cause}"))
                })?;
            }
            let all = set.get_mut("keys").and_then(Value::as_array_mut).ok_or_else(|| {
                files::failure("use", &keys, "it is not a JWK set: it has no list `keys`")
            })?;
            files::identity(&key, Identity::generate)?;
            let minter = files::minter(&key)?;
            if !all.contains(&minter.jwk()) {
                all.push(minter.jwk());
            }
            let text = format!("{set:#}\n");
            Keys::parse(text.as_bytes()).map_err(|cause| files::failure("add to", &keys, cause))?;
            files::write(&keys, text.as_bytes(), 0o644)?;
            say(format_args!("{} has the key {}", keys.display(), minter.id()));
        }
        Ticket::Issue { subject, key, areas, can, seats, data, valid, claims } => {
            let rights: Vec<_> = Right::ALL
                .into_iter()
                .filter(|right| can.iter().any(|name| name == right.name()))
                .collect();
            if seats.is_some() && !rights.contains(&Right::Play) {
                return Err(Failure::usage("--seats needs play among the rights of --can"));
            }
            let mut minter = files::minter(&key)?.with_policy(claims.policy());
            if let Some(seats) = seats {
                minter = minter.with_seats(seats);
            }
            if let Some(data) = data {
                minter = minter.with_data(data);
            }
            let ticket = minter.mint(&subject, &areas, &rights, valid);
            ticket.parse::<hushnet_protocol::Ticket>()?;
            say(ticket);
        }
        Ticket::Check { ticket, keys, rules } => {
            let json = match key_set_url(&keys) {
                Some(url) => url.and_then(|url| wait(fetch_key_set(url))),
                None => Ok(files::text(&keys)?.into()),
            };
            let set = json
                .and_then(|json| Keys::parse(&json))
                .map_err(|cause| files::failure("use", &keys, cause))?;
            for skipped in set.skipped().iter() {
                warn(skipped);
            }
            let claims = set.verify(ticket.trim(), &rules.policy()).map_err(Failure::run)?;
            say(
                json!({ "identity": client_of_subject(&claims.sub).to_string(), "claims": claims }),
            );
        }
    }
    Ok(())
}
