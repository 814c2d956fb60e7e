//! The subcommands, generic over the game.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod admin;
mod args;
mod browsers;
mod client;
#[cfg_attr(not(feature = "cluster"), path = "no_cluster.rs")]
mod cluster;
mod config;
mod demo;
mod files;
mod keyboard;
mod loadtest;
mod lobby;
mod log;
mod process;
mod screen;
mod serve;
mod simulate;
mod table;
mod ticket;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, builder::PossibleValuesParser};
use hushnet_sim::Tools;

use crate::{
    args::{Arguments, Command},
    process::{Failure, Outcome},
};

/// The whole command line for your own games: `Cli::new().game::<Tug>("tug").run()`.
#[derive(Default)]
#[must_use]
pub struct Cli {
    games: Vec<(&'static str, Runner)>,
}

type Runner = fn(Command) -> Outcome;

impl Cli {
    /// A command line with no game yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a game, under the name that `--game` chooses it by. The first is the default.
    pub fn game<G: Tools>(mut self, name: &'static str) -> Self {
        self.games.push((name, run::<G>));
        self
    }

    /// Does what the process's arguments say. The code is 1 if that failed, and 2 if the call
    /// was wrong.
    pub fn run(self) -> ExitCode {
        self.dispatch().map_or_else(Failure::report, |()| ExitCode::SUCCESS)
    }

    fn dispatch(self) -> Outcome {
        let names: Vec<_> = self.games.iter().map(|&(name, _)| name).collect();
        let default = *names.first().ok_or_else(|| Failure::usage("this program has no game"))?;
        let command = Arguments::command().mut_arg("game", |game| {
            game.value_parser(PossibleValuesParser::new(names))
                .default_value(default)
                .required(false)
        });
        let words = config::complete(&command, std::env::args_os().collect())?;
        let matches = command.try_get_matches_from(words)?;
        let Arguments { game, command } = Arguments::from_arg_matches(&matches)?;
        let _telemetry =
            log::start(matches.subcommand_name().unwrap_or_default(), command.listen())?;
        let chosen = self.games.iter().find(|&&(name, _)| name == game);
        chosen.expect("the parser takes only these names").1(command)
    }
}

fn run<G: Tools>(command: Command) -> Outcome {
    match command {
        Command::Demo(args) => demo::run::<G>(&args),
        Command::Serve(args) => serve::all_roles::<G>(&args),
        Command::Area(args) => serve::area::<G>(&args),
        Command::Relay(args) => serve::relay::<G>(&args),
        Command::Directory(args) => serve::directory::<G>(&args),
        Command::Loadtest(args) => loadtest::run::<G>(&args),
        Command::Play(args) => client::join::<G>(&args.watch, Some(&args.player)),
        Command::Watch(args) => client::join::<G>(&args, None),
        Command::Lobby(args) => lobby::run::<G>(args),
        Command::Admin(args) => admin::run(args),
        Command::Key { file } => serve::key(&file),
        Command::Ticket(args) => ticket::run(args),
        Command::Simulate(args) => simulate::run::<G>(args),
    }
}
