//! The inputs and outputs of the shard coordinator.

use hushnet_base::{AreaId, CloseReason, LinkId, NetAction, NetEvent};
use hushnet_proto::{Controls, Standby};
use hushnet_protocol::{AreaJournal, LeaseRequest, LeaseResponse, StorageWrite};

use crate::{
    area::{ExecutedRun, ResumeState},
    orders::CallId,
};

/// One stay of an area on this host. Mail about an earlier one is ignored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Assignment {
    /// The area.
    pub area: AreaId,
    pub(super) number: u64,
}

/// Mail for [`Coordinator`].
#[derive(Debug)]
pub enum CoordinatorInput {
    /// The answer to a request. Each gets one, however late.
    Answered(LeaseRequest, LeaseResponse),
    /// Another host has dialled this one.
    Opened(LinkId, Standby),
    /// A dial has succeeded.
    Dialled(LinkId),
    /// Something happened on a link in either direction, or a dial failed.
    Net(LinkId, NetEvent),
    /// Somebody wants an area. It is answered with a start or an end, unless it is running.
    Want(AreaId),
    /// What storage has of an area, or what it starts from if it is new.
    Loaded(Assignment, Box<(AreaJournal, Controls)>),
    /// The area has run some ticks.
    Ran(Assignment, Box<ExecutedRun>),
    /// The area's controls have changed. If an operator's call is named, it waits to hear that they are durable.
    Controls(Assignment, Box<Controls>, Option<CallId>),
    /// Nobody wants the area.
    Sleep(Assignment),
    /// The area has released its last seal. The flag says that it has no letter left to send.
    Finished(Assignment, bool),
    /// The area cannot be loaded or go on. Nothing more is said of it.
    Failed(Assignment),
    /// A write is done, or has failed.
    Stored(Assignment, WriteOutcome),
    /// The process is to end.
    Drain,
}

/// What came of a [`StorageWrite`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteOutcome {
    /// Storage has it.
    Done,
    /// It is worth another try.
    Later,
    /// Nothing more can be written of this area.
    Never,
}

/// Mail from a [`Coordinator`].
#[derive(Debug)]
pub enum CoordinatorOutput {
    /// For the Leases.
    Ask(LeaseRequest),
    /// For the network: open a link to this address.
    Dial(LinkId, String),
    /// For the network.
    Net(NetAction),
    /// This host has a shard now, so its areas that storage has as awake should be wanted.
    Taken(u32),
    /// Its [`Standing`] has changed.
    Changed,
    /// For storage: read the area, and mark it as awake.
    Load {
        /// The area.
        assignment: Assignment,
        /// The host's epoch.
        epoch: u64,
        /// If it was left awake by an epoch before this, it must be [revived](crate::area::revive).
        lost_at: u64,
    },
    /// For storage: a write in this epoch. An area has one at a time.
    Store(Assignment, u64, Box<StorageWrite>),
    /// Start the area's parts.
    Start(Assignment, Box<ResumeState>),
    /// For the area's sequencer: release these ticks.
    Release(Assignment, Box<ExecutedRun>),
    /// Storage and any standby hold the controls that this call has set.
    Durable(Assignment, CallId),
    /// For the area's sequencer: finish.
    Finish(Assignment),
    /// Stop the area's parts if they run, and tell all who are there or want it.
    End(AreaId, CloseReason),
    /// This host does not fit the cluster.
    Unfit(String),
}
