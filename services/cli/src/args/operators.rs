//! The flags of `admin` and `ticket`.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Subcommand, builder::NonEmptyStringValueParser, value_parser};
use hushnet_base::limits;
use hushnet_proto::EventKind;
use hushnet_sim::Setup;
use hushnet_transport::{Fingerprint, Url, pinned_key_of};

use super::tickets::{TicketClaims, TicketRules};
use super::values::{path, setup, time};

#[derive(Args)]
pub(crate) struct Admin {
    /// The --admin address of a serve or directory. Write https://HOST:PORT to verify its
    /// --certificate
    #[arg(
        long,
        global = true,
        value_name = "ADDR",
        env = "HUSHNET_ADMIN_AT",
        default_value = "127.0.0.1:4871"
    )]
    pub at: String,
    /// The fingerprint of the event's key, or its join URL. Beyond loopback it is needed unless the
    /// server has a --certificate
    #[arg(long, global = true, value_name = "HEX|URL", env = "HUSHNET_FINGERPRINT", value_parser = fingerprint)]
    pub fingerprint: Option<Fingerprint>,
    /// The server's admin token, or its read-only one
    #[arg(long, global = true, env = "HUSHNET_ADMIN_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// Your name, for the server's log
    #[arg(long, global = true, value_name = "NAME", env = "USER", hide_env_values = true)]
    pub operator: Option<String>,
    /// Print JSON, and nothing else
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub call: Call,
}

#[derive(Subcommand)]
pub(crate) enum Call {
    /// List the directory, the hosts and the relays
    Nodes,
    /// List the areas that are awake
    Areas {
        /// Only those whose name starts with this
        prefix: Option<String>,
    },
    /// List who is connected, and how well
    Participants {
        /// Only this identity, ticket subject or name
        who: Option<String>,
        /// Only those in this area
        #[arg(long, value_name = "NAME")]
        area: Option<String>,
        /// Only those in this role. A guest is in the lobbies
        #[arg(long, value_parser = ["watcher", "player", "guest"])]
        role: Option<String>,
        /// Only players whose inputs come late, and watchers that do not read
        #[arg(long)]
        lagging: bool,
        /// Only players whose clock is implausibly fast
        #[arg(long)]
        fast_clock: bool,
        /// At most this many
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// List players' last rollbacks, each with the player and the query that caused it
    Rollbacks(Filter),
    /// List the last desyncs and recoveries
    Desyncs(Filter),
    /// List the last events of any kind
    Events {
        #[command(flatten)]
        filter: Filter,
        /// Only those of these kinds, such as refused,action
        #[arg(long = "kind", value_name = "KIND", value_delimiter = ',', value_parser = kind)]
        kinds: Vec<i32>,
        /// Print new ones as they happen instead
        #[arg(long)]
        follow: bool,
    },
    /// Close a client's links
    Kick(Target),
    /// Close a client's links, and keep it out
    Ban(Target),
    /// Lift a ban
    Unban(Target),
    /// Stop an area's clock
    Pause { area: String },
    /// Let an area run now
    Resume { area: String },
    /// Stop an area's clock until a set time, and show the countdown
    Start {
        area: String,
        /// A wait like 90s, or a time in UTC like 2030-01-31T20:00:00Z
        when: String,
    },
    /// Hand the game an operator's command, and print its tick once it is durable
    Command {
        area: String,
        /// A value of the game's command type, as JSON. A variant needs its quotes: '"Cheer"'
        command: String,
        /// An idempotency key of up to 128 bytes. A retry with the same key applies only once
        // An empty key, such as that of an unset shell variable, would make a retry apply twice.
        #[arg(long, value_parser = NonEmptyStringValueParser::new())]
        key: Option<String>,
    },
    /// Set an area's broadcast delay
    Delay {
        area: String,
        #[arg(value_parser = time)]
        time: Duration,
    },
    /// Download the snapshot of an area's last checkpoint
    Snapshot {
        area: String,
        #[arg(value_parser = path())]
        file: PathBuf,
    },
    /// Create an area. If it exists, this succeeds only with the same setup
    Create {
        area: String,
        /// Its setup, as JSON or @FILE
        #[arg(long, value_name = "JSON", value_parser = setup)]
        setup: Setup,
    },
    /// Print the state of an area's last checkpoint, as JSON
    State { area: String },
    /// Save an area's state, setup and ballots to a file
    Export {
        area: String,
        #[arg(value_parser = path())]
        file: PathBuf,
    },
    /// Create an area from a file that export wrote
    Import {
        area: String,
        #[arg(value_parser = path())]
        file: PathBuf,
    },
    /// List who voted for what in a poll
    Ballots { area: String, poll: u64 },
    /// Print the player id of a ticket's subject
    Player { subject: String },
    /// List the game's reports that are not acknowledged
    Reports {
        /// Go on to print new ones as they come
        #[arg(long)]
        follow: bool,
        /// Acknowledge each one that has been printed, which removes it for good
        #[arg(long)]
        ack: bool,
    },
    /// Have a node hand over its areas, move its watchers and exit
    Drain {
        /// Its address, as `nodes` lists it
        node: String,
    },
}

#[derive(Args)]
pub(crate) struct Filter {
    /// Only those of this identity
    pub identity: Option<String>,
    /// Only those in this area
    #[arg(long, value_name = "NAME")]
    pub area: Option<String>,
    /// The newest N events
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = value_parser!(u32).range(1..=1000))]
    pub limit: u32,
}

#[derive(Args)]
pub(crate) struct Target {
    /// As `participants` lists it
    #[arg(required_unless_present = "subject", conflicts_with = "subject")]
    pub identity: Option<String>,
    /// The subject of its ticket instead
    #[arg(long)]
    pub subject: Option<String>,
    /// The client is told this
    #[arg(long, default_value = "", hide_default_value = true)]
    pub reason: String,
}

#[derive(Subcommand)]
pub(crate) enum Ticket {
    /// Make a key that signs tickets, and add its public half to a key set
    Keygen {
        /// The private key. One that exists is kept
        #[arg(long, value_name = "FILE", value_parser = path())]
        key: PathBuf,
        /// The JWK set that servers take as --ticket-keys. It is made if missing
        #[arg(long, value_name = "FILE", value_parser = path())]
        keys: PathBuf,
    },
    /// Print a new ticket
    Issue {
        /// Whom it is for, such as an account's id
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        subject: String,
        /// The private key
        #[arg(long, value_name = "FILE", value_parser = path())]
        key: PathBuf,
        /// An area that it is for, or a name prefix followed by *. Repeat it for more
        #[arg(long = "area", value_name = "NAME", default_value = "*")]
        areas: Vec<String>,
        /// What it allows
        #[arg(long, value_delimiter = ',', default_value = "watch,vote", value_parser = ["watch", "vote", "play"])]
        can: Vec<String>,
        /// How many seats its holder may take at once, up to 8 [default: 1]
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=limits::LOCAL_PLAYERS as i64))]
        seats: Option<u32>,
        /// What the game is told about the holder: JSON of up to 512 bytes, which everybody can read
        #[arg(long, value_name = "JSON", value_parser = player_data)]
        data: Option<serde_json::Value>,
        /// How long until it expires
        #[arg(long, value_name = "TIME", default_value = "12h", value_parser = time)]
        valid: Duration,
        #[command(flatten)]
        claims: TicketClaims,
    },
    /// Print what a ticket says, or why a server would refuse it
    Check {
        ticket: String,
        /// The JWK set, as a file or a URL
        #[arg(long, value_name = "FILE", value_parser = path())]
        keys: PathBuf,
        #[command(flatten)]
        rules: TicketRules,
    },
}

fn player_data(text: &str) -> Result<serde_json::Value, String> {
    let data: serde_json::Value =
        serde_json::from_str(text).map_err(|cause| format!("it is not JSON: {cause}"))?;
    let (size, limit) = (data.to_string().len(), limits::PLAYER_DATA_BYTES);
    let too_long = || format!("it takes {size} bytes, and the limit is {limit}");
    (size <= limit).then_some(data).ok_or_else(too_long)
}

fn fingerprint(text: &str) -> Result<Fingerprint, String> {
    if !text.contains("://") {
        return text
            .trim()
            .parse()
            .map_err(|_| "write 64 hexadecimal digits, or a join URL".into());
    }
    let url = text.parse::<Url>().map_err(|cause| cause.to_string())?;
    pinned_key_of(&url).ok_or_else(|| "this join URL has no fingerprint".into())
}

fn kind(text: &str) -> Result<i32, String> {
    let names = || EventKind::named().map(|(_, name)| name).collect::<Vec<_>>().join(", ");
    let found = EventKind::named().find(|(_, name)| name.eq_ignore_ascii_case(text));
    found.map(|(kind, _)| kind.into()).ok_or_else(|| format!("choose from {}", names()))
}
