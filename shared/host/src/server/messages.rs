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

/// An input of the [`Host`](super::Host). New links and operators' orders arrive through its
/// methods instead.
#[derive(Debug)]
pub enum HostInput {
    /// An input for the coordinator: a response from the Lease store, an event on a link to another
    /// host, or the order to drain.
    Coordinator(CoordinatorInput),
    /// The answer to [`HostOutput::ListAwake`].
    Listed(Result<Vec<AreaId>, Error>),
    /// The answer to [`HostOutput::Load`].
    Loaded(Assignment, Result<Box<LoadedArea>, Error>),
    /// The answer to [`HostOutput::Prepare`].
    Prepared(Assignment, Result<Box<Prepared>, Error>),
    /// The answer to [`HostOutput::Start`]. It must arrive before any event of that area.
    Started(Assignment, Result<(), Error>),
    /// The answer to [`HostOutput::Store`].
    Stored(Assignment, Result<(), Error>),
    /// An event from one of an area's state machines.
    Area(Assignment, AreaEvent),
    /// A link that was admitted to an area has ended.
    LinkClosed(Assignment),
}

/// What the driver must do for a [`Host`](super::Host). If a storage operation fails with the error
/// kind `Unreachable`, the host retries it.
#[derive(Debug)]
pub enum HostOutput {
    /// Send a request to the Lease store.
    LeaseRequest(LeaseRequest),
    /// Open a link to another host.
    Dial(LinkId, String),
    /// Send on a link to another host, or close it.
    Net(NetAction),
    /// List the areas that storage has as awake.
    ListAwake,
    /// Read an area from storage, under this Lease epoch.
    Load(Assignment, u64),
    /// Write to storage, under this Lease epoch.
    Store(Assignment, u64, Box<StorageWrite>),
    /// Run this job on a thread that does no network I/O.
    Prepare(Assignment, Box<Preparation>),
    /// Build the area's state machines on a thread that does no network I/O, and then start them.
    Start(Assignment, Box<Launch>),
    /// Pass this to the area's router.
    ToArea(Assignment, AreaOutput),
    /// Stop the area's state machines, and close its links.
    Stop(Assignment, CloseReason),
    /// Hand the call's link to this area, and send [`HostInput::LinkClosed`] when the link ends.
    Admit(CallId, Assignment),
    /// Hand the call's link to the coordinator, with this offer to be a standby.
    AdmitStandby(CallId, Standby),
    /// Close the call's link.
    Refuse(CallId, CloseReason),
    /// Answer an operator.
    Answer(CallId, OrderOutcome),
    /// The host's shards or their standbys have changed.
    Changed,
    /// Add an entry to the event log, about this area or about the host as a whole.
    LogEvent(Option<AreaId>, Box<Event>),
    /// The host's settings conflict with its cluster's, for this reason.
    Misconfigured(String),
}
