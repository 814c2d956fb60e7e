//! The inputs and outputs of a host.

use hushnet_base::{AreaId, CloseReason, Error, LinkId, NetAction};
use hushnet_proto::{Event, Standby};
use hushnet_protocol::{LeaseRequest, LoadedArea, StorageWrite};

use super::jobs::{Launch, Preparation, Prepared};
use crate::{
    area::{AreaEvent, AreaOutput},
    cluster::{Assignment, CoordinatorInput},
    orders::{CallId, OrderOutcome},
};

/// Mail for [`Host`]. New links and operators' orders come by [`Host::visit`] and [`Host::steer`].
#[derive(Debug)]
pub enum HostInput {
    /// An answer from the Leases, news of a link to another host, or the order to drain.
    Coordinator(CoordinatorInput),
    /// The answer to [`HostOutput::ListAwake`].
    Listed(Result<Vec<AreaId>, Error>),
    /// The answer to [`HostOutput::Load`].
    Loaded(Assignment, Result<Box<LoadedArea>, Error>),
    /// The answer to [`HostOutput::Prepare`].
    Prepared(Assignment, Result<Box<Prepared>, Error>),
    /// The answer to [`HostOutput::Start`]. It comes before any news of that area.
    Started(Assignment, Result<(), Error>),
    /// The answer to [`HostOutput::Store`].
    Stored(Assignment, Result<(), Error>),
    /// An area's parts have news.
    Area(Assignment, AreaEvent),
    /// A link that was admitted to an area has ended.
    Left(Assignment),
}

/// What a [`Host`] needs done. A storage error of the kind `Unreachable` is tried again.
#[derive(Debug)]
pub enum HostOutput {
    /// Make a request of the Leases.
    Ask(LeaseRequest),
    /// Open a link to another host.
    Dial(LinkId, String),
    /// Send on a link to another host, or close it.
    Net(NetAction),
    /// List the areas that storage has as awake.
    ListAwake,
    /// Read an area from storage, in this epoch.
    Load(Assignment, u64),
    /// Write to storage, in this epoch.
    Store(Assignment, u64, Box<StorageWrite>),
    /// Run this, away from the network's threads.
    Prepare(Assignment, Box<Preparation>),
    /// Make the area's parts from this, away from the network's threads, and run them.
    Start(Assignment, Box<Launch>),
    /// Route this among the area's parts.
    Post(Assignment, AreaOutput),
    /// Stop the area's parts, and close its links.
    Stop(Assignment, CloseReason),
    /// Hand a visit's link to this area, and say when it has [left](HostMail::Left).
    Admit(CallId, Assignment),
    /// Hand a visit's link to the steward, with this offer.
    AdmitStandby(CallId, Standby),
    /// Close a visit's link.
    Refuse(CallId, CloseReason),
    /// Answer an operator.
    Answer(CallId, OrderOutcome),
    /// Its shards or its standbys have changed.
    Changed,
    /// Keep an event of this area, or of none, for operators.
    Note(Option<AreaId>, Box<Event>),
    /// This host does not fit its cluster, for this reason.
    Unfit(String),
}
