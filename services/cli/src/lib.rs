//! The subcommands, generic over the game.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod admin;
mod args;
mod browsers;
mod check;
mod client;
#[cfg_attr(not(feature = "cluster"), path = "no_cluster.rs")]
mod cluster;
mod config;
mod data;
mod demo;
mod desync;
mod files;
mod keyboard;
mod loadtest;
mod lobby;
mod log;
mod process;
mod replay;
mod screen;
mod serve;
mod server_game;
mod simulate;
mod table;
mod ticket;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, builder::PossibleValuesParser};
use hushnet_sim::Tools;

use crate::{
    args::{Arguments, Command},
    process::{Failure, Outcome},
    server_game::ServerGame,
};

/// The whole command line for your own games: `Cli::new().game::<Sumo>("sumo").run()`.
#[derive(Default)]
#[must_use]
pub struct Cli {
    games: Vec<RegisteredGame>,
}

struct RegisteredGame {
    /// The value of `--game` that selects this game.
    name: &'static str,
    id: &'static str,
    run: fn(Command) -> Outcome,
}

impl Cli {
    /// A command line with no game yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a game, which `--game NAME` selects. The first game is the default.
    pub fn game<G: Tools>(mut self, name: &'static str) -> Self {
        self.games.push(RegisteredGame { name, id: G::ID, run: run::<G> });
        self
    }

    /// Parses the process's arguments, and runs the subcommand. The exit code is 1 if the
    /// subcommand failed, and 2 if the arguments were invalid.
    pub fn run(self) -> ExitCode {
        self.dispatch().map_or_else(Failure::report, |()| ExitCode::SUCCESS)
    }

    fn dispatch(self) -> Outcome {
        let names: Vec<_> = self.games.iter().map(|game| game.name).collect();
        let default = *names.first().ok_or_else(|| Failure::usage("this program has no game"))?;
        let ids: Vec<_> = self.games.iter().map(|game| game.id).collect();
        let version = format!("{} ({})", env!("CARGO_PKG_VERSION"), ids.join(", "));
        let mut all = Arguments::command().version(version).mut_arg("game", |game| {
            game.value_parser(PossibleValuesParser::new(names))
                .default_value(default)
                .required(false)
        });
        let words = config::complete(&all, std::env::args_os().collect())?;
        let matches = all.try_get_matches_from_mut(words)?;
        let Arguments { game, command } = Arguments::from_arg_matches(&matches)?;
        if let Command::Completions { shell } = command {
            let program = all.get_bin_name().unwrap_or("hushnet").to_owned();
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut all, program, &mut script);
            process::say(String::from_utf8_lossy(&script));
            return Ok(());
        }
        let _telemetry =
            log::start(matches.subcommand_name().unwrap_or_default(), command.listen())?;
        let chosen = self.games.iter().find(|registered| registered.name == game);
        (chosen.expect("the parser takes only these names").run)(command)
    }
}

fn run<G: Tools>(command: Command) -> Outcome {
    match command {
        Command::Demo(args) => demo::run::<G>(&args),
        Command::Serve(args) => serve::all_roles(&ServerGame::of::<G>(), &args),
        Command::Area(args) => serve::area(&ServerGame::of::<G>(), &args),
        Command::Relay(args) => serve::relay(&ServerGame::of::<G>(), &args),
        Command::Directory(args) => serve::directory(&ServerGame::of::<G>(), &args),
        Command::Loadtest(args) => loadtest::run::<G>(&args),
        Command::Play(args) => client::join::<G>(&args.watch, Some(&args.player)),
        Command::Watch(args) => client::join::<G>(&args, None),
        Command::Lobby(args) => lobby::run::<G>(args),
        Command::Admin(args) => admin::run(args),
        Command::Key { file, ca_certificate } => serve::key(&file, ca_certificate.as_deref()),
        Command::Page { folder, page } => browsers::write_page(page.as_deref(), &folder),
        Command::Ticket(args) => ticket::run(args),
        Command::Simulate(args) => simulate::run::<G>(args),
        Command::Local(args) => client::local::<G>(args),
        Command::Check(args) => check::run::<G>(args),
        Command::Replay(args) => replay::run::<G>(&args),
        Command::Desync(args) => desync::run::<G>(&args),
        Command::Completions { .. } => {
            unreachable!("completions are handled before a game is chosen")
        }
    }
}
