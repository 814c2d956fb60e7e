//! `lobby`: hosting, finding and joining a game with no host.

use std::{
    io::{self, Write},
    thread,
    time::{Duration, Instant},
};

use hushnet_base::ErrorKind;
use hushnet_peer::{Lobby, MeshSettings, Peer};
use hushnet_sim::Tools;
use hushnet_transport::Url;
use ratatui::crossterm::event::{self, Event, KeyCode};
use serde_json::json;

use crate::{
    args::{self, Member},
    client,
    process::{Failure, Outcome, has_terminal, interrupt, print_report, say},
};

/// How long the process waits before it exits, so that the directories learn that it has left.
const LINGER: Duration = Duration::from_millis(200);
/// How often the lobby's state is polled.
const POLL: Duration = Duration::from_millis(20);

pub(crate) fn run<G: Tools>(command: args::Lobby) -> Outcome {
    match command {
        args::Lobby::Find { url, name, ticket, json } => find::<G>(&url, &name, ticket, json),
        args::Lobby::Host { member, open, seats, start_in, setup } => {
            if member.start_with.is_none() && !has_terminal() {
                return Err(Failure::usage(
                    "there is no terminal to start the game from: give --start-with",
                ));
            }
            let mut lobby = connect::<G>(&member)?;
            let settings = MeshSettings::default().stays_open(open).start_in(start_in);
            let settings = settings.setup(setup.unwrap_or_else(G::example_setup));
            lobby.host(&seats.into_iter().fold(settings, MeshSettings::seats))?;
            print_status(&member, &format!("hosting as {}", lobby.handle()));
            play(lobby, &member)
        }
        args::Lobby::Join { member, handle } => {
            let mut lobby = connect::<G>(&member)?;
            lobby.join(&handle)?;
            print_status(&member, &format!("joined as {}", lobby.handle()));
            play(lobby, &member)
        }
    }
}

fn find<G: Tools>(url: &Url, name: &str, ticket: Option<String>, json: bool) -> Outcome {
    let mut builder = Peer::<G>::builder(url).name("visitor");
    if let Some(ticket) = ticket.filter(|ticket| !ticket.is_empty()) {
        builder = builder.ticket(ticket.parse()?);
    }
    let listings = builder.lobby()?.find(name)?;
    if json {
        let all =
            listings.iter().map(|l| json!({ "members": l.members(), "started": l.has_started() }));
        print_report(&json!({ "lobbies": all.collect::<Vec<_>>() }), true);
    } else if listings.is_empty() {
        say("no open lobby".to_owned());
    }
    for listing in listings.iter().filter(|_| !json) {
        let state = if listing.has_started() { "playing" } else { "waiting" };
        say(format!("{state}  {}", listing.members().join(", ")));
    }
    Ok(())
}

fn connect<G: Tools>(member: &Member) -> Outcome<Lobby<G>> {
    Ok(client::builder(&member.client, Some(&member.player))?
        .open_hashes(member.open_hashes)
        .lobby()?)
}

/// Prints a status line. With `--json` it goes to standard error, because standard output is
/// reserved for the report.
fn print_status(member: &Member, status: &str) {
    if member.client.json {
        drop(writeln!(io::stderr(), "{status}"))
    } else {
        say(status.to_owned())
    }
}

fn enter_is_pressed() -> io::Result<bool> {
    Ok(event::poll(Duration::ZERO)?
        && matches!(event::read()?, Event::Key(key) if key.code == KeyCode::Enter))
}

fn play<G: Tools>(mut lobby: Lobby<G>, member: &Member) -> Outcome {
    let interrupted = interrupt()?;
    let mut shown = String::new();
    while !lobby.has_started() {
        if interrupted.is_cancelled() {
            lobby.leave();
            thread::sleep(LINGER);
            return Ok(());
        }
        // Read keys even while the game cannot start, so that an early Enter is not acted on later.
        let pressed = has_terminal() && enter_is_pressed()?;
        let (members, outage) = (lobby.members(), lobby.outage());
        let may_start = lobby.is_host() && outage.is_none();
        let status = match outage {
            Some(error) if matches!(error.kind(), ErrorKind::Replaced | ErrorKind::Denied) => {
                return Err(error.into());
            }
            Some(_) => "no directory can be reached: trying again".to_owned(),
            None if may_start && has_terminal() => {
                format!("in the lobby: {}. Press Enter to start", members.join(", "))
            }
            None => format!("in the lobby: {}", members.join(", ")),
        };
        if status != shown {
            print_status(member, &status);
            shown = status;
        }
        // A member without a terminal can become the host. It cannot be asked, so it starts at once
        // unless it has `--start-with`.
        let enough =
            member.start_with.map_or(!has_terminal(), |count| members.len() >= usize::from(count));
        if may_start && (enough || pressed) {
            lobby.start()?;
        } else {
            thread::sleep(POLL);
        }
    }
    print_status(member, "starting");
    let started = Instant::now();
    client::run(
        lobby.play()?,
        (member.client.seconds, member.client.json),
        Some(&member.player).filter(|_| !member.watch),
        started,
        true,
    )
}
