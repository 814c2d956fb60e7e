//! The keys whose tickets are taken.

use jsonwebtoken::{DecodingKey, Validation, decode, decode_header, errors::ErrorKind};
use serde::Deserialize;
use serde_json::Value;

use crate::{Claims, claims::AUDIENCE, jwk::verifying_key};

/// Usable keys in a set. A ticket that names none is tried against each.
const KEYS: usize = 16;
/// Seconds by which the issuer's clock may differ from this one.
const LEEWAY: u64 = 5;

#[derive(Deserialize)]
#[serde(expecting = "an object with the field `keys`")]
struct JwkSet {
    keys: Vec<Value>,
}

/// The keys of a JWK set that can verify tickets.
#[derive(Clone, Default)]
pub struct Keys {
    /// Each with its id, if it has one.
    usable: Vec<(Option<String>, DecodingKey)>,
    skipped: Vec<String>,
}

impl Keys {
    /// Reads a JWK set. As RFC 7517 asks in section 5, a key that cannot be used is skipped, with a
    /// warning in the log. It fails if no key is left.
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let json = str::from_utf8(json).map_err(|_| "it is not in UTF-8")?;
        let set: JwkSet = serde_json::from_str(json.trim_start_matches('\u{feff}'))
            .map_err(|cause| format!("it is not a JWK set: {cause}"))?;
        let mut keys = Self::default();
        for (number, jwk) in (1..).zip(&set.keys) {
            match verifying_key(jwk) {
                Ok(key) => keys.usable.push((jwk["kid"].as_str().map(str::to_owned), key)),
                Err(cause) => keys.skipped.push(format!("key {number} is skipped: {cause}")),
            }
        }
        let count = keys.usable.len();
        if !(1..=KEYS).contains(&count) {
            let problem = format!("it has {count} usable keys, but must have from 1 to {KEYS}");
            return Err([vec![problem], keys.skipped].concat().join("; "));
        }
        for skipped in &keys.skipped {
            tracing::warn!("in the ticket keys, {skipped}");
        }
        Ok(keys)
    }

    /// One sentence for each key of the set that was skipped, with the cause.
    pub fn skipped(&self) -> &[String] {
        &self.skipped
    }

    /// These and some more.
    pub fn with(mut self, more: &Self) -> Self {
        self.usable.extend(more.usable.iter().cloned());
        self
    }

    /// What a ticket says, or why it is not in order.
    pub fn verify(&self, ticket: &str) -> Result<Claims, String> {
        let header = decode_header(ticket).map_err(|_| "the ticket is not a signed JWT")?;
        let named = self
            .usable
            .iter()
            .filter(|(id, _)| header.kid.is_none() || id.is_none() || *id == header.kid);
        let mut objection =
            "the ticket is signed by a key that this event does not have".to_owned();
        for (_, key) in named {
            // The key decides the kind of signature. The ticket only picks within that.
            let mut validation = Validation::new_for_family(key.family());
            validation.algorithms.retain(|&algorithm| algorithm == header.alg);
            (validation.leeway, validation.validate_nbf) = (LEEWAY, true);
            validation.set_audience(&[AUDIENCE]);
            validation.set_required_spec_claims(&["exp", "aud", "sub"]);
            let error = match decode::<Claims>(ticket, key, &validation) {
                Ok(token) if token.claims.sub.is_empty() => {
                    return Err("the ticket's subject is empty".to_owned());
                }
                Ok(token) => return Ok(token.claims),
                Err(error) => error,
            };
            return Err(match error.kind() {
                ErrorKind::ExpiredSignature => "the ticket has expired".to_owned(),
                ErrorKind::ImmatureSignature => "the ticket is not valid yet".to_owned(),
                ErrorKind::InvalidAudience => format!("the ticket's audience is not {AUDIENCE}"),
                ErrorKind::MissingRequiredClaim(_)
                | ErrorKind::InvalidClaimFormat(_)
                | ErrorKind::Json(_) => {
                    format!("the ticket's claims are not in order: {error}")
                }
                _ => {
                    "the ticket's signature does not match: it was altered, or signed by another key".clone_into(&mut objection);
                    continue;
                }
            });
        }
        Err(objection)
    }
}
