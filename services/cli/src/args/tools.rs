//! The flags of the commands for a game's author.

use std::path::PathBuf;

use clap::{Args, ValueEnum, value_parser};
use hushnet_base::AreaId;
use hushnet_sim::Setup;

use super::{
    Listen,
    values::{LONGEST, path, setup},
};

#[derive(Args)]
pub(crate) struct Local {
    /// Bots that play beside you
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(..=7))]
    pub bots: u8,
    /// The area [default: the game's first]
    #[arg(long, value_name = "NAME")]
    pub area: Option<AreaId>,
    /// The area's setup, as JSON or @FILE [default: the game's example]
    #[arg(long, value_name = "JSON", value_parser = setup)]
    pub setup: Option<Setup>,
    /// Leave after this long
    #[arg(long, value_name = "S", value_parser = value_parser!(u64).range(1..=LONGEST))]
    pub seconds: Option<u64>,
    /// Print one JSON object on leaving, and nothing else
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Inputs {
    /// The game's own bots
    Bots,
    /// Any value that the game's types allow
    Generated,
    /// Half of the players each
    Both,
}

#[derive(Args)]
pub(crate) struct Check {
    /// How many ticks to play
    #[arg(long, value_name = "N", default_value_t = 3600, value_parser = value_parser!(u64).range(1..))]
    pub ticks: u64,
    /// How many play
    #[arg(long, value_name = "N", default_value_t = 4)]
    pub players: usize,
    /// Where their inputs come from
    #[arg(long, default_value = "both")]
    pub inputs: Inputs,
    /// The area [default: the game's first]
    #[arg(long, value_name = "NAME")]
    pub area: Option<AreaId>,
    /// The area's setup, as JSON or @FILE [default: the game's example]
    #[arg(long, value_name = "JSON", value_parser = setup)]
    pub setup: Option<Setup>,
    /// Decides everything that is random
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// Print one JSON object, and nothing else
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Replay {
    /// What --record has written
    #[arg(value_parser = path())]
    pub file: PathBuf,
    /// Start at this tick
    #[arg(long, value_name = "TICK")]
    pub from: Option<u64>,
    /// Run it at full speed, and compare every checkpoint. It is the default with no terminal
    #[arg(long, group = "way")]
    pub verify: bool,
    /// Print the state before this tick, as JSON
    #[arg(long, value_name = "TICK", group = "way", conflicts_with = "from")]
    pub state: Option<u64>,
    /// Show what each query costs and saves on these inputs
    #[arg(long, group = "way")]
    pub profile: bool,
    /// Serve it to watchers as if it were live, and print the join URL
    #[arg(long, group = "way", conflicts_with = "json")]
    pub serve: bool,
    /// Print one JSON object, and nothing else
    #[arg(long)]
    pub json: bool,
    #[command(flatten, next_help_heading = "With --serve")]
    pub listen: Listen,
}

#[derive(Args)]
pub(crate) struct Desync {
    /// A bundle that a client has saved
    #[arg(value_parser = path())]
    pub file: PathBuf,
    /// Print one JSON object, and nothing else
    #[arg(long)]
    pub json: bool,
}
