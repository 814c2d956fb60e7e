//! The flags of the commands that join an event.

use std::{path::PathBuf, time::Duration};

use clap::{Args, value_parser};
use hushnet_transport::Url;

use super::values::{LONGEST, path, share, time};

#[derive(Args)]
pub(crate) struct Play {
    #[command(flatten)]
    pub player: Player,
    #[command(flatten)]
    pub watch: Watch,
}

#[derive(Args)]
pub(crate) struct Watch {
    #[command(flatten)]
    pub client: Client,
    /// Damage this client's own state once, to rehearse a desync and its recovery
    #[arg(long)]
    pub drill_desync: bool,
    #[command(flatten, next_help_heading = "A worse network than the real one")]
    pub network: Network,
}

#[derive(Args)]
pub(crate) struct Player {
    /// Let a bot play
    #[arg(long)]
    pub bot: bool,
    /// Ticks by which inputs are delayed. In a mesh, too few cause desyncs [default: 0, and more
    /// only as the network needs]
    #[arg(long, value_name = "TICKS")]
    pub input_delay: Option<u32>,
}

#[derive(Args)]
pub(crate) struct Client {
    /// The URL that `serve` or `directory` printed
    pub url: Url,
    /// What to be called while playing
    #[arg(long, default_value = "")]
    pub name: String,
    /// A key file, made if missing, that keeps you the same player after a restart
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub identity: Option<PathBuf>,
    /// The ticket, if the event needs one. In hosted play it decides who you are
    #[arg(long, value_name = "JWT", env = "HUSHNET_TICKET", hide_env_values = true)]
    pub ticket: Option<String>,
    /// Where to save the evidence of a desync
    #[arg(long, value_name = "DIR", default_value = "desyncs", value_parser = path())]
    pub bundles: PathBuf,
    /// Leave after this long
    #[arg(long, value_name = "S", value_parser = value_parser!(u64).range(1..=LONGEST))]
    pub seconds: Option<u64>,
    /// Print one JSON object on leaving, and nothing else
    #[arg(long)]
    pub json: bool,
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Network {
    /// The round trip
    #[arg(long, value_name = "TIME", default_value = "0ms", value_parser = time)]
    pub rtt: Duration,
    /// Each packet takes up to this much more or less
    #[arg(long, value_name = "TIME", default_value = "0ms", value_parser = time)]
    pub jitter: Duration,
    /// Packets lost in each direction
    #[arg(long, value_name = "PERCENT", default_value = "0%", value_parser = share)]
    pub loss: f64,
}
