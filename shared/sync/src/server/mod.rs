//! One host: whom it admits, and the life of each of its areas from waking to sleeping.
//!
//! ```text
//! links and operators -> Host <-> its areas' parts
//!                         |
//!                      Steward <-> the Leases, other hosts and storage
//! ```
//!
//! [`Host`] decides everything, and its driver only carries out the [`Output`]: a server with
//! sockets, disks and actors, and the simulator with virtual ones. A host never runs game code, which
//! may be slow. It hands that to the driver as a [`Preparation`] or a [`Launch`].

mod calls;
mod failures;
mod host;
mod jobs;
mod lifecycle;

use std::time::Duration;

use bytes::Bytes;
pub use host::Host;
use hushnet_proto::{Event, Standby};
use hushnet_sim::AreaId;
pub use jobs::{Launch, Preparation, Prepared};

use crate::{
    Closure, LinkId, NetAction,
    client::Error,
    cluster::{Loaded, Request, StewardMail, StewardSettings, Tenure, Write},
    host::{AreaNews, AreaSettings, Mail},
};

/// Names a visit or an operator's order until the host has answered it. The driver chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(pub u64);

/// How a host runs.
#[derive(Clone, Debug)]
pub struct HostSettings {
    /// Who it is in its cluster.
    pub steward: StewardSettings,
    /// How its areas are run. Their `start_in` counts from the origin of the host's clock.
    pub area: AreaSettings,
    /// The seed of the games' random generators, or else each area gets a random one.
    pub seed: Option<u64>,
    /// A random number, new in each process.
    pub entropy: u64,
    /// The areas that never sleep.
    pub kept_awake: Vec<AreaId>,
    /// How many areas may be awake.
    pub most_areas: usize,
    /// How long an area that nobody wants stays awake.
    pub sleep_after: Duration,
    /// How many areas storage has already.
    pub stored_areas: usize,
    /// Where a host with a fixed shard sends those who want another.
    pub directory: Option<String>,
}

/// What an operator asks of an area.
#[derive(Clone, Debug)]
pub enum Steer {
    /// Only that it be awake.
    Wake,
    /// Its clock stops until further notice.
    Pause,
    /// Its next tick runs after this time.
    StartIn(Duration),
    /// Its broadcast delay is this.
    Delay(Duration),
    /// The game gets this command, encoded. One with the same key, unless that is empty, is a retry.
    Command(Bytes, String),
}

/// The answer to a [`Steer`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It is done and durable. A command applies at this tick.
    Done(Option<u64>),
    /// Another host has the area.
    NotHosted,
    /// The order itself is wrong, for this reason, so giving it again cannot help.
    Invalid(String),
    /// It is not done, or not known to be, for this reason.
    Failed(String),
}

/// Mail for [`Host`]. New links and operators' orders come by [`Host::visit`] and [`Host::steer`].
#[derive(Debug)]
pub enum HostMail {
    /// An answer from the Leases, news of a link to another host, or the order to drain.
    Steward(StewardMail),
    /// The answer to [`Output::ListAwake`].
    Listed(Result<Vec<AreaId>, Error>),
    /// The answer to [`Output::Load`].
    Loaded(Tenure, Result<Box<Loaded>, Error>),
    /// The answer to [`Output::Prepare`].
    Prepared(Tenure, Result<Box<Prepared>, Error>),
    /// The answer to [`Output::Start`]. It comes before any news of that area.
    Started(Tenure, Result<(), Error>),
    /// The answer to [`Output::Store`].
    Stored(Tenure, Result<(), Error>),
    /// An area's parts have news.
    Area(Tenure, AreaNews),
    /// A link that was admitted to an area has ended.
    Left(Tenure),
}

/// What a [`Host`] needs done. A storage error of the kind `Unreachable` is tried again.
#[derive(Debug)]
pub enum Output {
    /// Make a request of the Leases.
    Ask(Request),
    /// Open a link to another host.
    Dial(LinkId, String),
    /// Send on a link to another host, or close it.
    Net(NetAction),
    /// List the areas that storage has as awake.
    ListAwake,
    /// Read an area from storage, in this epoch.
    Load(Tenure, u64),
    /// Write to storage, in this epoch.
    Store(Tenure, u64, Box<Write>),
    /// Run this, away from the network's threads.
    Prepare(Tenure, Box<Preparation>),
    /// Make the area's parts from this, away from the network's threads, and run them.
    Start(Tenure, Box<Launch>),
    /// Route this among the area's parts.
    Post(Tenure, Mail),
    /// Stop the area's parts, and close its links.
    Stop(Tenure, Closure),
    /// Hand a visit's link to this area, and say when it has [left](HostMail::Left).
    Admit(CallId, Tenure),
    /// Hand a visit's link to the steward, with this offer.
    AdmitStandby(CallId, Standby),
    /// Close a visit's link.
    Refuse(CallId, Closure),
    /// Answer an operator.
    Answer(CallId, Outcome),
    /// Its shards or its standbys have changed.
    Changed,
    /// Keep an event of this area, or of none, for operators.
    Note(Option<AreaId>, Box<Event>),
    /// This host does not fit its cluster, for this reason.
    Unfit(String),
}
