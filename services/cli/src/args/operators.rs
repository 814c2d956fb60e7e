//! The flags of `admin` and `ticket`.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Subcommand, value_parser};

use hushnet_proto::EventKind;

use super::time;

#[derive(Args)]
pub(crate) struct Admin {
    /// The --admin address of a serve or directory. Write https://HOST:PORT if that has a certificate
    #[arg(
        long,
        global = true,
        value_name = "ADDR",
        env = "HUSHNET_ADMIN_AT",
        default_value = "127.0.0.1:4871"
    )]
    pub at: String,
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
        /// At most so many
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
    /// Hand the game an operator's command
    Command {
        area: String,
        /// A value of the game's command type, as JSON
        command: String,
    },
    /// Set an area's broadcast delay
    Delay {
        area: String,
        #[arg(value_parser = time)]
        time: Duration,
    },
    /// Download the snapshot of an area's last checkpoint
    Snapshot { area: String, file: PathBuf },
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
    /// The newest so many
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
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        /// The JWK set that servers take as --ticket-keys. It is made if missing
        #[arg(long, value_name = "FILE")]
        keys: PathBuf,
    },
    /// Print a new ticket
    Issue {
        /// Whom it is for, such as an account's id
        subject: String,
        /// The private key
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        /// An area that it is for, or the start of names and a *. Repeat it for more
        #[arg(long = "area", value_name = "NAME", default_value = "*")]
        areas: Vec<String>,
        /// What it allows
        #[arg(long, value_delimiter = ',', default_value = "watch,vote", value_parser = ["watch", "vote", "play"])]
        can: Vec<String>,
        /// How long until it expires
        #[arg(long, value_name = "TIME", default_value = "12h", value_parser = time)]
        valid: Duration,
    },
    /// Print what a ticket says, or why a server would refuse it
    Check {
        ticket: String,
        /// The JWK set
        #[arg(long, value_name = "FILE")]
        keys: PathBuf,
    },
}

fn kind(text: &str) -> Result<i32, String> {
    let names = || EventKind::named().map(|(_, name)| name).collect::<Vec<_>>().join(", ");
    let found = EventKind::named().find(|(_, name)| name.eq_ignore_ascii_case(text));
    found.map(|(kind, _)| kind.into()).ok_or_else(|| format!("choose from {}", names()))
}
