//! The flags of `lobby`.

use std::time::Duration;

use clap::{Args, Subcommand, value_parser};
use hushnet_sim::Setup;
use hushnet_transport::Url;

use super::{
    clients::{Client, Player},
    values::{setup, time},
};

#[derive(Subcommand)]
pub(crate) enum Lobby {
    /// Open a lobby, and print the handle by which others join it
    Host {
        #[command(flatten)]
        member: Member,
        /// Let newcomers join the running game
        #[arg(long)]
        open: bool,
        /// How many may play at once, up to 24 [default: the game's]
        #[arg(long, value_name = "N")]
        seats: Option<usize>,
        /// The area's setup, as JSON or @FILE [default: the game's example]
        #[arg(long, value_name = "JSON", value_parser = setup)]
        setup: Option<Setup>,
        /// The wait between the start and the first tick
        #[arg(long, value_name = "TIME", default_value = "3s", value_parser = time)]
        start_in: Duration,
    },
    /// Join the lobby that somebody is in
    Join {
        #[command(flatten)]
        member: Member,
        /// That player's handle, like ada#1234. Give your own to rejoin a game that you have left
        handle: String,
    },
    /// List the lobbies that can be joined
    Find {
        /// The URL that `serve` or `directory` printed
        url: Url,
        /// Only those with a member whose handle starts with this
        #[arg(default_value = "")]
        name: String,
        /// The ticket, if the directory needs one
        #[arg(long, value_name = "JWT", env = "HUSHNET_TICKET", hide_env_values = true)]
        ticket: Option<String>,
        /// Print one JSON object, and nothing else
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
#[command(mut_arg("name", |name| name.default_value("player").help("What to be called, and found by")))]
pub(crate) struct Member {
    #[command(flatten)]
    pub client: Client,
    #[command(flatten)]
    pub player: Player,
    /// As the host, start once this many are in the lobby [default: when Enter is pressed]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=64))]
    pub start_with: Option<u8>,
    /// Start out watching
    #[arg(long, conflicts_with = "bot")]
    pub watch: bool,
    /// Also compare checkpoints that are not final yet
    #[arg(long)]
    pub open_hashes: bool,
}
