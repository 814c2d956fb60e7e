//! The flags of the commands that listen.

use std::{
    fs::File,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Args, ValueEnum, builder::RangedU64ValueParser, value_parser};
use hushnet_admin::Tokens;
use hushnet_area::ServerSettings;
use hushnet_base::{AreaId, InvalidSetting, limits};
use hushnet_host::{area::AreaSettings, relay::RelaySettings};
use hushnet_http::WebUrl;
use hushnet_node::{Access, key_set_url, parse_network};
use hushnet_sim::Setup;
use hushnet_transport::{Url, addresses_of};
use ipnet::IpNet;

use super::{
    expand_home,
    tickets::TicketRules,
    values::{base_url, path, setup, socket_address, time},
};

const OPERATING: &str = "Operating";
const ACCESS: &str = "Access";
const BROWSERS: &str = "Browsers";
const TICKETS: &str = "Tickets";
const CLUSTER: &str = "Cluster";

#[derive(Args)]
pub(crate) struct Listen {
    /// The address to listen on: UDP, and TCP for browsers. Port 0 picks a free one, and --data
    /// remembers it [default: 127.0.0.1:4870 for serve and directory, else 127.0.0.1:0]
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    pub listen: Option<SocketAddr>,
    /// The address by which clients and other servers reach this one, if it differs from --listen
    #[arg(long, value_name = "HOST:PORT")]
    pub advertise: Option<String>,
    /// The address by which other servers reach this one, if it differs from the clients' address
    #[arg(long, value_name = "HOST:PORT")]
    pub advertise_internal: Option<String>,
    /// Keeps the key and the areas' journals. The join URL is written to DIR/url
    /// [default: a folder in ./hushnet-data for serve, and for area with a fixed shard]
    #[arg(long, value_name = "DIR", value_parser = path())]
    pub data: Option<PathBuf>,
    /// The key that all servers of an event share: the file DIR/key of its serve or directory
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub key: Option<PathBuf>,
    /// The browser's page: a wasm module, or a folder with game.wasm [default: page, beside the
    /// program]
    #[arg(long, value_name = "PATH", value_parser = path())]
    pub page: Option<PathBuf>,
    /// A TOML file with any of these flags. Variables like HUSHNET_DATA override it, and flags
    /// override both
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub config: Option<PathBuf>,
    /// Serve the gRPC admin API on this TCP address, such as 127.0.0.1:4871
    #[arg(long, value_name = "ADDR", help_heading = OPERATING, value_parser = socket_address)]
    pub admin: Option<SocketAddr>,
    /// The token that allows every admin call. HUSHNET_ADMIN_TOKEN keeps it out of the process list
    #[arg(long, value_name = "TOKEN", value_parser = token, help_heading = OPERATING)]
    pub admin_token: Option<String>,
    /// The token that allows only queries
    #[arg(long, value_name = "TOKEN", value_parser = token, help_heading = OPERATING)]
    pub admin_read_token: Option<String>,
    /// Serve the page, /healthz and /readyz on this TCP address. On loopback it serves /metrics too
    #[arg(long, value_name = "ADDR", help_heading = OPERATING, value_parser = socket_address)]
    pub http: Option<SocketAddr>,
    /// Serve /metrics, /healthz and /readyz on this TCP address. Keep it private
    #[arg(long, value_name = "ADDR", help_heading = OPERATING, value_parser = socket_address)]
    pub metrics: Option<SocketAddr>,
    /// How long it may take after SIGTERM to hand over its areas and move its watchers
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = drain_timeout, help_heading = OPERATING)]
    pub drain_timeout: Duration,
    /// The form of the log on standard error
    #[arg(long, value_name = "FORM", default_value = "text", help_heading = OPERATING)]
    pub log_format: LogFormat,
    /// The cache through which pages fetch the feed. Its origin is this server's TCP port
    #[arg(long, value_name = "URL", value_parser = base_url, help_heading = BROWSERS)]
    pub cdn: Option<WebUrl>,
    /// A proxy's address or network, whose X-Forwarded-For is believed. Repeat it for more
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = parse_network, help_heading = BROWSERS)]
    pub trusted_proxy: Vec<IpNet>,
    /// Browsers cannot reach the UDP port, so they use WebSockets at once
    #[arg(long, help_heading = BROWSERS)]
    pub no_webtransport: bool,
    /// A JWK set, as a file or a URL. Every client then needs a ticket that one of its keys has signed
    #[arg(long, value_name = "FILE", value_parser = key_set, help_heading = TICKETS)]
    pub ticket_keys: Option<PathBuf>,
    #[command(flatten)]
    pub ticket_rules: TicketRules,
    /// Where a page posts its ticket, to get the next one
    #[arg(long, value_name = "URL", requires = "ticket_keys", help_heading = TICKETS)]
    pub renewal_url: Option<WebUrl>,
    /// How often the feed's secret URLs change, from 1s to 1h. A ban reaches a cache's watchers within twice this
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = pass_rotation, help_heading = TICKETS)]
    pub pass_rotation: Duration,
    /// Without ticket keys, let anybody in though the address is not loopback
    #[arg(long, help_heading = ACCESS)]
    pub open_to_all: bool,
    /// A certificate chain in PEM, for HTTPS, the admin API, and join URLs with no fingerprint
    #[arg(long, value_name = "FILE", value_parser = readable, requires = "certificate_key", help_heading = ACCESS)]
    pub certificate: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", value_parser = readable, requires = "certificate", help_heading = ACCESS)]
    pub certificate_key: Option<PathBuf>,
    /// Connections of one IPv4 address or IPv6 /64
    #[arg(long, value_name = "N", default_value_t = Access::default().connections_per_address, value_parser = count(1, 1 << 21), help_heading = ACCESS)]
    pub connections_per_address: usize,
    /// Its handshakes per second, counted per IPv4 address or IPv6 /64
    #[arg(long, value_name = "N", default_value_t = Access::default().handshakes_per_address, value_parser = value_parser!(u32).range(1..=100_000), help_heading = ACCESS)]
    pub handshakes_per_address: u32,
    /// Hold loopback to the per-address limits too
    #[arg(long, help_heading = ACCESS)]
    pub limit_loopback: bool,
    /// The Kubernetes API, such as https://kubernetes.default.svc. Area hosts keep their Leases
    /// there
    #[arg(long, value_name = "URL", help_heading = CLUSTER)]
    pub kubernetes: Option<String>,
    /// The folder with the token, ca.crt and namespace for it
    #[arg(long, value_name = "DIR", default_value = "/var/run/secrets/kubernetes.io/serviceaccount", help_heading = CLUSTER, value_parser = path())]
    pub service_account: PathBuf,
    /// Advertise this Kubernetes node's external address, with the port listened on
    #[arg(long, value_name = "NODE", requires = "kubernetes", conflicts_with = "advertise", help_heading = CLUSTER)]
    pub advertise_node: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
#[command(next_help_heading = "Watchers")]
pub(crate) struct Serving {
    /// How many watchers this process takes. Players have room beyond that
    #[arg(long, value_name = "N", default_value_t = RelaySettings::default().watchers, value_parser = count(0, 1 << 20))]
    pub max_watchers: usize,
    /// Above this many writes a second, the flush interval stretches from 100 ms up to 4 s
    #[arg(long, value_name = "N", default_value_t = RelaySettings::default().writes_per_second, value_parser = count(1, 1 << 24))]
    pub writes_per_second: usize,
    /// Keep the audience this far behind the game
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = delay)]
    pub broadcast_delay: Duration,
    /// The length of a segment of the feed over HTTP, from 500ms to 10s. It is the same on all relays
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = segment_length)]
    pub segment_length: Duration,
    /// How far back the feed can be fetched for replays, up to 3h
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = rewind)]
    pub rewind: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Areas")]
pub(crate) struct Hosting {
    /// An area to keep awake. Repeat it for more. Others start when wanted [default: the game's
    /// first]
    #[arg(long = "area", value_name = "NAME")]
    pub areas: Vec<AreaId>,
    /// The setup that those areas are created with, as JSON or @FILE [default: none, or with --bots
    /// the game's example]
    #[arg(long, value_name = "JSON", value_parser = setup)]
    pub setup: Option<Setup>,
    /// How many may play in an area at once [default: the game's, or else 16 beside the bots]
    #[arg(long, value_name = "N", value_parser = count(1, 1024))]
    pub seats: Option<usize>,
    /// How many areas may be awake at once
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = count(1, 16_384))]
    pub max_areas: usize,
    /// While somebody waits, a player who has been idle for this long loses the seat [default: the
    /// game's]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub idle_limit: Option<Duration>,
    /// How many voters with no ticket one IPv4 address or IPv6 /64 may have in a poll
    #[arg(long, value_name = "N", default_value_t = AreaSettings::default().votes_per_address, value_parser = value_parser!(u32).range(1..=1 << 21), help_heading = ACCESS)]
    pub votes_per_address: u32,
    /// The wait before the event's first tick. A restart with the same wait continues the countdown
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = start_in)]
    pub start_in: Duration,
    /// How long an area that nobody wants stays awake
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = time)]
    pub sleep_after: Duration,
    /// How long journal files are kept once they are not needed to resume
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = time)]
    pub retention: Duration,
    /// Store nothing. The areas, the bans and a key that is made at the start end with the process
    #[arg(long, conflicts_with_all = ["data", "kubernetes"])]
    pub in_memory: bool,
    /// Post each of the game's reports to this URL
    #[arg(long, value_name = "URL", requires = "webhook_secret", help_heading = "Reports")]
    pub webhook: Option<String>,
    /// Signs them: whsec_ and then base64. HUSHNET_WEBHOOK_SECRET keeps it out of the process list
    #[arg(long, value_name = "SECRET", help_heading = "Reports")]
    pub webhook_secret: Option<String>,
    #[command(flatten)]
    pub tuning: Tuning,
}

#[derive(Args)]
#[command(next_help_heading = "Tuning")]
pub(crate) struct Tuning {
    /// Ticks per second [default: the game's]
    #[arg(long, value_name = "N")]
    pub tick_rate: Option<u32>,
    /// The ticks from one snapshot and hash to the next [default: the tick rate]
    #[arg(long, value_name = "N")]
    pub checkpoint_ticks: Option<u32>,
    /// How long after its time a tick still accepts inputs [default: the game's]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub acceptance_window: Option<Duration>,
    /// How far past the last seal a player may predict [default: the game's]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub prediction_limit: Option<Duration>,
    /// How long a link may be silent before it counts as down [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub link_timeout: Option<Duration>,
    /// The least time between two writes to a watcher [default: 100ms]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub flush_interval: Option<Duration>,
    /// How many may wait for a seat [default: the game's]
    #[arg(long, value_name = "N")]
    pub queue: Option<usize>,
    /// How long a disconnected player keeps the seat [default: the game's]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub seat_hold: Option<Duration>,
    /// A player whose inputs keep missing their window by more than this loses the seat [default:
    /// 250ms]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub late_limit: Option<Duration>,
    /// For how long the inputs may do that [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub late_patience: Option<Duration>,
    /// The seed of the game's random generator [default: random]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// How many connections may be open [default: 16,384 more than --max-watchers]
    #[arg(long, value_name = "N")]
    pub max_connections: Option<usize>,
}

impl Tuning {
    /// Replaces the settings for which a flag was given.
    pub fn apply(&self, settings: &mut ServerSettings) {
        fn set<T: Copy>(setting: &mut T, flag: Option<T>) {
            *setting = flag.unwrap_or(*setting);
        }
        let area = &mut settings.area;
        if let Some(rate) = self.tick_rate {
            area.rules.set_tick_rate(rate);
        }
        set(&mut area.rules.checkpoint_ticks, self.checkpoint_ticks);
        set(&mut area.rules.acceptance, self.acceptance_window);
        set(&mut area.rules.prediction, self.prediction_limit);
        set(&mut area.rules.link_timeout, self.link_timeout);
        set(&mut area.rules.flush, self.flush_interval);
        set(&mut area.queue, self.queue);
        set(&mut area.seat_hold, self.seat_hold);
        set(&mut area.late_limit, self.late_limit);
        set(&mut area.late_patience, self.late_patience);
        set(&mut settings.node.connections, self.max_connections);
        settings.seed = self.seed;
    }
}

#[derive(Args)]
pub(crate) struct Serve {
    /// Bots that play in each area that is kept awake
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u16).range(..=256))]
    pub bots: u16,
    /// Record the first area to this file, for replay. If it exists, a number is added to the name
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub record: Option<PathBuf>,
    #[command(flatten)]
    pub listen: Listen,
    #[command(flatten)]
    pub hosting: Hosting,
    #[command(flatten)]
    pub serving: Serving,
}

#[derive(Args)]
pub(crate) struct Sharing {
    /// Where all hosts keep the journals: s3://BUCKET/PREFIX with the AWS_* variables, or a folder
    /// that they share [default: storage in --data]
    #[arg(long, value_name = "WHERE", value_parser = storage, requires = "kubernetes", help_heading = CLUSTER)]
    pub storage: Option<String>,
    /// How many shards the hosts share out. It is the same on all
    #[arg(long, value_name = "N", default_value_t = 16, requires = "kubernetes", value_parser = value_parser!(u32).range(1..=i64::from(limits::SHARDS)), help_heading = CLUSTER)]
    pub shards: u32,
    /// What the names of their Leases begin with. Each event in a namespace needs its own
    #[arg(long, value_name = "NAME", default_value = "hushnet", requires = "kubernetes", value_parser = label, help_heading = CLUSTER)]
    pub event: String,
    /// This host's name in the Leases
    #[arg(long, value_name = "NAME", default_value = "host", requires = "kubernetes", value_parser = label, help_heading = CLUSTER)]
    pub pod: String,
}

#[derive(Args)]
#[command(mut_arg("key", |key| key.required(true)))]
pub(crate) struct Area {
    /// The directories: a join URL, or HOST:PORT with commas between several
    #[arg(long, value_name = "WHERE", value_parser = addresses)]
    pub directory: String,
    /// Which shard of how many this process hosts, when --kubernetes is not used
    #[arg(long, value_name = "INDEX/COUNT", default_value = "0/1", value_parser = shard, conflicts_with = "kubernetes")]
    pub shard: (u32, u32),
    #[command(flatten)]
    pub sharing: Sharing,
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
    /// The directories that send watchers here: a join URL, or HOST:PORT with commas between
    /// several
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

fn count(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

fn token(text: &str) -> Result<String, InvalidSetting> {
    Tokens::validate_one(text).map(|()| text.to_owned())
}

fn readable(text: &str) -> Result<PathBuf, String> {
    let path = expand_home(Path::new(text))?;
    File::open(&path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    Ok(path)
}

fn key_set(text: &str) -> Result<PathBuf, String> {
    let file = || readable(text).map_err(|cause| format!("{cause}. A URL starts with https://"));
    key_set_url(Path::new(text)).map_or_else(file, |url| url.map(|_| text.into()))
}

/// Parses `--storage`. A bucket's URL is unchanged, and a folder gets the usual `~` expansion.
fn storage(text: &str) -> Result<String, String> {
    expand_home(Path::new(text)).map(|place| place.to_string_lossy().into_owned())
}

fn start_in(text: &str) -> Result<Duration, String> {
    let settings = AreaSettings { start_in: time(text)?, ..AreaSettings::default() };
    settings.validate().map(|()| settings.start_in).map_err(|cause| cause.0)
}

/// Parses a time, and validates the settings that `with` makes of it.
fn relay_time(text: &str, with: fn(Duration) -> RelaySettings) -> Result<Duration, String> {
    let value = time(text)?;
    with(value).validate().map(|()| value).map_err(|cause| cause.0)
}

fn delay(text: &str) -> Result<Duration, String> {
    relay_time(text, |broadcast_delay| RelaySettings { broadcast_delay, ..Default::default() })
}

fn segment_length(text: &str) -> Result<Duration, String> {
    relay_time(text, |segment_length| RelaySettings { segment_length, ..Default::default() })
}

fn rewind(text: &str) -> Result<Duration, String> {
    relay_time(text, |rewind| RelaySettings { rewind, ..Default::default() })
}

fn pass_rotation(text: &str) -> Result<Duration, String> {
    let access = Access { pass_rotation: time(text)?, ..Access::default() };
    let loopback = ([127, 0, 0, 1], 0).into();
    access.validate(loopback).map(|()| access.pass_rotation).map_err(|cause| cause.0)
}

fn drain_timeout(text: &str) -> Result<Duration, String> {
    let (value, range) = (time(text)?, Duration::from_secs(1)..=Duration::from_secs(3600));
    InvalidSetting::check("the drain timeout", value, range)
        .map(|()| value)
        .map_err(|cause| cause.0)
}

/// Parses a name that Kubernetes accepts both as an object's name and as a label's value.
fn label(text: &str) -> Result<String, &'static str> {
    let plain = |c: u8| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-';
    let fits =
        (1..=63).contains(&text.len()) && text.bytes().all(plain) && text.trim_matches('-') == text;
    fits.then(|| text.to_owned())
        .ok_or("write up to 63 small letters and digits, with hyphens between them")
}

/// Parses a join URL into its addresses. Other text is taken as a list of addresses, which are
/// checked only when they are used.
fn addresses(text: &str) -> Result<String, String> {
    if !text.contains("://") {
        return Ok(text.split(',').map(str::trim).collect::<Vec<_>>().join(","));
    }
    text.parse::<Url>().map(|url| addresses_of(&url).to_owned()).map_err(|cause| cause.to_string())
}

fn shard(text: &str) -> Result<(u32, u32), &'static str> {
    let numbers = text.split_once('/').and_then(|(i, n)| i.parse().ok().zip(n.parse().ok()));
    numbers.filter(|(index, count)| index < count).ok_or("write it like 0/2 or 1/2")
}
