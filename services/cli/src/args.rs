//! The command line's subcommands and flags. Their doc comments are the `--help` text.

mod clients;
mod lobby;
mod operators;
mod servers;
mod tickets;
mod tools;
mod values;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
pub(crate) use clients::{Client, Player, Watch};
use clients::{Network, Play};
use hushnet_base::Conditions;
use hushnet_http::WebUrl;
use hushnet_loadtest::Transport;
use hushnet_sim::Setup;
use hushnet_simnet::Fault;
use hushnet_transport::Url;
pub(crate) use lobby::{Lobby, Member};
pub(crate) use operators::{Admin, Call, Filter, Target, Ticket};
pub(crate) use servers::{Area, Hosting, Listen, LogFormat, Relay, Serve, Serving};
use tickets::TicketClaims;
pub(crate) use tools::{Check, Desync, Inputs, Local, Replay};
pub(crate) use values::expand_home;
use values::{LONGEST, path, setup, socket_address, time};

/// Rollback netcode for events with a few players and a huge audience.
#[derive(Parser)]
#[command(name = "hushnet", version)]
pub(crate) struct Arguments {
    /// The game
    #[arg(long, global = true, display_order = 100)]
    pub game: String,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a whole event in one process, over real QUIC: a server, bots and an audience
    Demo(Demo),
    /// Host a game, and print its join URL: directory, areas and relay in one process
    Serve(Serve),
    /// Tell clients which host or relay to go to
    Directory(Listen),
    /// Host some of a game's areas: one fixed shard, or a share of a cluster's
    Area(Area),
    /// Serve watchers, for any game
    Relay(Relay),
    /// Put a server under the load of thousands of real connections
    Loadtest(Loadtest),
    /// Join a game and play it
    Play(Play),
    /// Join a game and watch it
    Watch(Watch),
    /// Play on this machine alone, with no network
    Local(Local),
    /// Meet others in a directory, and play with no host
    #[command(subcommand)]
    Lobby(Lobby),
    /// Run the protocol on a seeded virtual network, with faults, and check the outcome
    Simulate(Simulate),
    /// Find non-determinism in the game, and profile its queries
    Check(Check),
    /// Play, verify, look into or serve a recording
    Replay(Replay),
    /// Show the fields that differ in a desync's bundle
    Desync(Desync),
    /// Look into a running event, and steer it
    Admin(Admin),
    /// Make the key that an event's servers share, unless it exists, and print its fingerprint
    Key {
        /// The private key
        #[arg(value_parser = path())]
        file: PathBuf,
        /// Also write a CA certificate in PEM, with which tools like grpcurl verify the admin API
        #[arg(long, value_name = "FILE", value_parser = path())]
        ca_certificate: Option<PathBuf>,
    },
    /// Write the whole page into a folder, for a static host or for npm
    Page {
        /// The folder to write to
        #[arg(value_parser = path())]
        folder: PathBuf,
        /// A wasm module, or a folder with game.wasm [default: page, beside the program]
        #[arg(long, value_name = "PATH", value_parser = path())]
        page: Option<PathBuf>,
    },
    /// Make keys and tickets
    #[command(subcommand)]
    Ticket(Ticket),
    /// Print the script with which a shell completes these commands
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// The server flags, if this command runs a server.
    pub fn listen(&self) -> Option<&Listen> {
        match self {
            Self::Serve(Serve { listen, .. })
            | Self::Area(Area { listen, .. })
            | Self::Relay(Relay { listen, .. })
            | Self::Replay(Replay { listen, serve: true, .. })
            | Self::Directory(listen) => Some(listen),
            _ => None,
        }
    }
}

#[derive(Args)]
pub(crate) struct Demo {
    /// The area's setup, as JSON or @FILE [default: the game's example]
    #[arg(long, value_name = "JSON", value_parser = setup)]
    pub setup: Option<Setup>,
    /// Bots that play
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(..=256))]
    pub players: u16,
    /// Watchers, each with its own connection and its own copy of the game
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u16).range(..=50_000))]
    pub watchers: u16,
    /// How long to run once all have joined
    #[arg(long, value_name = "S", default_value_t = 30, value_parser = value_parser!(u64).range(1..=LONGEST))]
    pub seconds: u64,
    /// Print one JSON object, and nothing else
    #[arg(long)]
    pub json: bool,
    /// Record the game to this new file, for replay
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub record: Option<PathBuf>,
    /// The browser's page: a wasm module, or a folder with game.wasm [default: page, beside the
    /// program]
    #[arg(long, value_name = "PATH", value_parser = path())]
    pub page: Option<PathBuf>,
    /// The TCP address to serve it on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = socket_address)]
    pub http: SocketAddr,
    #[command(flatten, next_help_heading = "The bots' links")]
    pub network: Network,
}

#[derive(Args)]
pub(crate) struct Loadtest {
    /// The join URL that `serve` or `directory` printed
    pub url: Url,
    /// Bots that play
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(..=10_000))]
    pub players: u32,
    /// Silent watchers, each with its own connection. All check that their feed is whole
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(..=1_000_000))]
    pub watchers: u32,
    /// How the watchers connect. With several, separated by commas, they take them in turn
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "quic", ignore_case = true, value_parser = transport())]
    pub transport: Vec<Transport>,
    /// The cache from which watchers over http fetch their segments [default: the server]
    #[arg(long, value_name = "URL", value_parser = values::base_url)]
    pub cdn: Option<WebUrl>,
    /// Where browsers reach the event, such as https://play.example.org [default: plain HTTP, at the
    /// join URL's address]
    #[arg(long, value_name = "URL", value_parser = values::base_url)]
    pub web_address: Option<WebUrl>,
    /// Spread everybody over this many of the game's areas [default: only the URL's]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub areas: Option<u32>,
    /// How long to hold the load once all have joined
    #[arg(long, value_name = "S", default_value_t = 30, value_parser = value_parser!(u64).range(1..=LONGEST))]
    pub seconds: u64,
    /// Spread the watchers' joins over this time [default: as fast as the server takes them]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub ramp: Option<Duration>,
    /// Watchers that also run the game and compare state hashes
    #[arg(long, value_name = "N", default_value_t = 100)]
    pub simulating: u32,
    /// Watchers in the first area that all vote at once, in the next poll that opens
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub voters: u32,
    /// Vote in the open poll with this id instead. The test waits for a sealed poll to close
    #[arg(long, value_name = "ID", requires = "voters")]
    pub poll: Option<u64>,
    /// Watchers that keep moving a pointer
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub pointers: u32,
    /// First create the areas with this setup, as JSON or @FILE, through the admin API
    #[arg(long, value_name = "JSON", value_parser = setup)]
    pub setup: Option<Setup>,
    /// The server's --admin address, for --setup
    #[arg(long, value_name = "ADDR", env = "HUSHNET_ADMIN_AT", default_value = "127.0.0.1:4871")]
    pub admin_at: String,
    /// The server's admin token, for --setup
    #[arg(long, value_name = "TOKEN", env = "HUSHNET_ADMIN_TOKEN", hide_env_values = true)]
    pub admin_token: Option<String>,
    /// Watchers per second that leave and are replaced by new ones
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub churn: u32,
    /// Watchers that read one message every five seconds
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub slow_readers: u32,
    /// Further watchers that keep stepping in to play, and out again
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(..=1000))]
    pub step_in: u32,
    /// The private key with which to sign a ticket for each client
    #[arg(long, value_name = "FILE", env = "HUSHNET_SIGNING_KEY", value_parser = path())]
    pub signing_key: Option<PathBuf>,
    /// Write a report with plots, as one HTML file
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub report: Option<PathBuf>,
    /// Print one JSON object, and nothing else
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub claims: TicketClaims,
    #[command(flatten, next_help_heading = "The links of those who play")]
    pub network: Network,
}

fn transport() -> impl TypedValueParser<Value = Transport> {
    // A page calls it `segments`.
    let value = |transport: Transport| {
        PossibleValue::new(transport.name())
            .aliases((transport == Transport::Http).then_some("segments"))
    };
    let named =
        move |name: String| Transport::ALL.into_iter().find(|&it| value(it).matches(&name, true));
    PossibleValuesParser::new(Transport::ALL.map(value))
        .map(move |name| named(name).expect("the parser takes only these names"))
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Topology {
    /// One host orders all facts
    Hosted,
    /// A mesh in which each player has a link to every other
    Full,
    /// A mesh in which each player has a link to the next
    Line,
    /// A line whose ends are linked
    Ring,
    /// A mesh in which each player has a link to p0
    Star,
}

#[derive(Args)]
pub(crate) struct Simulate {
    /// The area's setup, as JSON or @FILE [default: the game's example]
    #[arg(long, value_name = "JSON", value_parser = setup)]
    pub setup: Option<Setup>,
    /// How the nodes are linked
    #[arg(long, default_value = "hosted")]
    pub topology: Topology,
    /// Bots that play
    #[arg(long, value_name = "N", default_value_t = 4)]
    pub players: usize,
    /// Watchers. In a mesh they hang off the players in trees
    #[arg(long, value_name = "N", default_value_t = 10)]
    pub watchers: usize,
    /// Relays in a chain, over which the watchers are spread
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub relays: usize,
    /// The area hosts of a cluster, a0, a1 and so on [default: one host on its own]
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    pub hosts: usize,
    /// Simulated time until the faults end and the bots stop. Ten more seconds follow
    #[arg(long, value_name = "S", default_value_t = 60, value_parser = value_parser!(u64).range(..=LONGEST))]
    pub seconds: u64,
    /// Decides everything that is random
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// cut, mute, pause, crash, join, corrupt, halt, command, delay=TIME, power-cut, wipe, rewind,
    /// restore, fill, drain, sleep or skew=PPM, like cut:p0,w1@10s+400ms. Repeat it for more
    #[arg(long = "fault", value_name = "KIND:WHO@START[+LENGTH]")]
    pub faults: Vec<Fault>,
    /// Ticks by which inputs are delayed. In a mesh, too few cause desyncs [default: 0, and more
    /// only as the network needs]
    #[arg(long, value_name = "TICKS")]
    pub input_delay: Option<u32>,
    /// Record the game to this new file, for replay
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub record: Option<PathBuf>,
    /// Print one JSON object, and nothing else
    #[arg(long)]
    pub json: bool,
    #[command(flatten, next_help_heading = "Each link")]
    pub network: Network,
}

impl From<Network> for Conditions {
    fn from(Network { rtt, jitter, loss }: Network) -> Self {
        Self { rtt, jitter, loss }
    }
}
