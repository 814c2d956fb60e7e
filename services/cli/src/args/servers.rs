//! The flags of the commands that listen.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::{Args, value_parser};
use hushnet_sim::AreaId;
use hushnet_sync::relay::RelaySettings;
use hushnet_transport::{Url, addresses_of};

use super::time;

#[derive(Args)]
pub(crate) struct Listen {
    /// The UDP address to listen on. Port 0 picks a free one, and --data remembers it
    /// [default: 127.0.0.1:4870 for serve and directory, else 127.0.0.1:0]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    /// The address by which clients and other servers reach this one, if that is another
    #[arg(long, value_name = "HOST:PORT")]
    pub advertise: Option<String>,
    /// Keeps the key and the areas' journals. The join URL is written to DIR/url
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// The key that all servers of an event share: the file DIR/key of its serve or directory
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Watchers")]
pub(crate) struct Serving {
    /// How many watchers this process takes. Players have room beyond that
    #[arg(long, value_name = "N", default_value_t = RelaySettings::default().watchers)]
    pub max_watchers: usize,
    /// Above this many writes a second, the flush interval stretches from 100 ms up to 4 s
    #[arg(long, value_name = "N", default_value_t = RelaySettings::default().writes_per_second)]
    pub writes_per_second: usize,
    /// Keep the audience this far behind the game
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = time)]
    pub broadcast_delay: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Areas")]
pub(crate) struct Hosting {
    /// An area to keep awake. Repeat it for more. Others start when wanted [default: the game's first]
    #[arg(long = "area", value_name = "NAME")]
    pub areas: Vec<AreaId>,
    /// How many may play in an area at once [default: 16 beside the bots]
    #[arg(long, value_name = "N")]
    pub seats: Option<usize>,
    /// The wait before a new area's first tick
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = time)]
    pub start_in: Duration,
    /// How long an area that nobody wants stays awake
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = time)]
    pub sleep_after: Duration,
    /// How long journal files are kept once they are not needed to resume
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = time)]
    pub retention: Duration,
}

#[derive(Args)]
pub(crate) struct Serve {
    /// Bots that play in each area that is kept awake
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u16).range(..=256))]
    pub bots: u16,
    #[command(flatten)]
    pub listen: Listen,
    #[command(flatten)]
    pub hosting: Hosting,
    #[command(flatten)]
    pub serving: Serving,
}

#[derive(Args)]
#[command(mut_arg("key", |key| key.required(true)))]
pub(crate) struct Area {
    /// The directories: a join URL, or HOST:PORT with commas between several
    #[arg(long, value_name = "WHERE", value_parser = addresses)]
    pub directory: String,
    /// Which shard of how many this process hosts
    #[arg(long, value_name = "INDEX/COUNT", default_value = "0/1", value_parser = shard)]
    pub shard: (u32, u32),
    #[command(flatten)]
    pub listen: Listen,
    #[command(flatten)]
    pub hosting: Hosting,
    #[command(flatten)]
    pub serving: Serving,
}

#[derive(Args)]
#[command(mut_arg("key", |key| key.required(true)))]
pub(crate) struct Relay {
    /// The directories that send watchers here: a join URL, or HOST:PORT with commas between several
    #[arg(long, value_name = "WHERE", value_parser = addresses, required_unless_present = "upstream")]
    pub directory: Option<String>,
    /// The host or relay to follow [default: each area's host, by way of the directories]
    #[arg(long, value_name = "WHERE", value_parser = addresses)]
    pub upstream: Option<String>,
    #[command(flatten)]
    pub listen: Listen,
    #[command(flatten)]
    pub serving: Serving,
}

/// The addresses of a URL. Anything else is checked when it is used.
fn addresses(text: &str) -> Result<String, String> {
    if !text.contains("://") {
        return Ok(text.to_owned());
    }
    text.parse::<Url>().map(|url| addresses_of(&url).to_owned()).map_err(|cause| cause.to_string())
}

fn shard(text: &str) -> Result<(u32, u32), &'static str> {
    let numbers = text.split_once('/').and_then(|(i, n)| i.parse().ok().zip(n.parse().ok()));
    numbers.filter(|(index, count)| index < count).ok_or("write it like 0/2 or 1/2")
}
