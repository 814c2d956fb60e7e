//! The inputs and outputs of the shard coordinator.

use hushnet_base::{AreaId, CloseReason, LinkId, NetAction, NetEvent};
use hushnet_proto::{Controls, Standby};
use hushnet_protocol::{AreaJournal, LeaseRequest, LeaseResponse, StorageWrite};

use crate::{
    area::{ExecutedRun, ResumeState},
    orders::CallId,
};

/// One period for which an area is on this host. An area gets a new assignment each time it wakes
/// or is taken over, and inputs about an earlier assignment are ignored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Assignment {
    /// The area.
    pub area: AreaId,
    pub(super) number: u64,
}

/// An input of the [`Coordinator`](super::Coordinator).
#[derive(Debug)]
pub enum CoordinatorInput {
    /// A request to the Lease store, and its response. Every request must get one, however late.
    LeaseResponse(LeaseRequest, LeaseResponse),
    /// Another host has dialled this one.
    Opened(LinkId, Standby),
    /// A dial has succeeded.
    Dialled(LinkId),
    /// Something happened on an incoming or outgoing link, or a dial failed.
    Net(LinkId, NetEvent),
    /// An area is wanted. Unless it is already running, this leads to a
    /// [`CoordinatorOutput::Start`] or a [`CoordinatorOutput::End`].
    Want(AreaId),
    /// The journal and the controls that an area starts from, whether stored or new.
    Loaded(Assignment, Box<(AreaJournal, Controls)>),
    /// The area has executed a run.
    Ran(Assignment, Box<ExecutedRun>),
    /// The area's controls have changed. If a call is given, [`CoordinatorOutput::Durable`] reports
    /// when the change is durable.
    Controls(Assignment, Box<Controls>, Option<CallId>),
    /// The area is no longer wanted, and should go to sleep.
    Sleep(Assignment),
    /// The area has released its last seal.
    Finished {
        /// The area.
        assignment: Assignment,
        /// Whether the area may stay asleep until somebody wants it.
        may_sleep: bool,
    },
    /// The area cannot be loaded or cannot continue. The host has already dropped it, so it needs
    /// no [`CoordinatorOutput::End`].
    Failed(Assignment),
    /// A write is done, or has failed.
    Stored(Assignment, WriteOutcome),
    /// The process is shutting down, so its shards must be handed over or stored.
    Drain,
}

/// The result of a [`StorageWrite`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteOutcome {
    /// The write succeeded.
    Done,
    /// The write failed, and should be retried.
    Retry,
    /// The write failed permanently, so nothing more can be stored for this area.
    Failed,
}

/// An output of the [`Coordinator`](super::Coordinator).
#[derive(Debug)]
pub enum CoordinatorOutput {
    /// For the Lease store.
    LeaseRequest(LeaseRequest),
    /// For the network: open a link to this address.
    Dial(LinkId, String),
    /// For the network: send on a link, or close it.
    Net(NetAction),
    /// This host has acquired a shard. It should wake the shard's areas that storage has as awake.
    ShardAcquired(u32),
    /// The [`ClusterStatus`](super::ClusterStatus) may have changed.
    Changed,
    /// For storage: read the area, and mark it as awake.
    Load {
        /// The area.
        assignment: Assignment,
        /// The epoch of the shard's Lease.
        epoch: u64,
        /// The last epoch that began with both the host and its standby lost. An area that was left
        /// open in an earlier epoch may lack ticks, and must be [revived](crate::area::revive).
        lost_at: u64,
    },
    /// For storage: a write under this Lease epoch. Each area has at most one write in flight.
    Store(Assignment, u64, Box<StorageWrite>),
    /// Start the area's state machines.
    Start(Assignment, Box<ResumeState>),
    /// For the area's sequencer: release these ticks.
    Release(Assignment, Box<ExecutedRun>),
    /// The controls that this call set are held by storage and by any standby.
    Durable(Assignment, CallId),
    /// For the area's sequencer: seal up to the present, and stop.
    Finish(Assignment),
    /// Stop the area if it is running, and close its links with this reason. Clients that wait for
    /// the area get the reason too, unless its code is `Stale`: then they request the area again.
    End(AreaId, CloseReason),
    /// This host's settings conflict with the cluster's, for this reason.
    Misconfigured(String),
}
