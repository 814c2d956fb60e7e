//! Which host has which shard, and when a seal may be released.
//!
//! ```text
//! the Leases <-> Steward <-> the other hosts' stewards
//!                 ^   '----> storage
//!                 '--------> its areas
//! ```
//!
//! A seal is released once the standby in its shard's Lease holds it. With no standby, storage must
//! hold it, and the host's own Lease must be fresh. A host on its own is the same steward, with its
//! Leases in memory.

mod leases;
mod peers;
mod replica;
mod roll;
mod shard;
mod steward;

use std::time::Duration;

use hushnet_proto::{Controls, Pod, Run, Standby};
use hushnet_sim::AreaId;
pub use leases::{Answer, MemoryLeases, PodLease, Request};
pub use steward::{Standing, Steward};

use crate::{
    Closure, LinkId, NetAction, NetEvent,
    host::{Ran, Resume, Saved},
    server::CallId,
};

/// Who a steward is.
#[derive(Clone, Debug)]
pub struct StewardSettings {
    /// The game that its standbys must run.
    pub game: &'static str,
    /// Its name and addresses.
    pub pod: Pod,
    /// How many shards there are.
    pub shards: u32,
    /// The one that it hosts, if it shares its Leases with nobody.
    pub alone: Option<u32>,
    /// The time from 1970 to the origin of its clock. A new Lease starts its epochs at the
    /// present second, so they keep rising when Leases are deleted and storage is not.
    pub origin: Duration,
    /// The broadcast delay of an area for which no operator has set another.
    pub broadcast_delay: Duration,
}

/// One stay of an area on this host. Mail about an earlier one is ignored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tenure {
    /// The area.
    pub area: AreaId,
    number: u64,
}

/// What storage has of an area. The default is that of an area which it does not have.
#[derive(Clone, Debug, Default)]
pub struct Loaded {
    /// Its newest journal.
    pub saved: Option<Saved>,
    /// Its controls.
    pub controls: Controls,
    /// The epoch that last wrote or first woke it, if it was never closed and a standby may have held more.
    pub left_open_in: Option<u64>,
    /// Whether storage once had a newer journal, which has been removed.
    pub rewound: bool,
}

/// A change to an area in storage.
#[derive(Clone, Debug)]
pub enum Write {
    /// The area is awake, and this is its newest journal.
    Begin {
        /// The journal so far.
        journal: Saved,
        /// The one before it, which storage has too, and may now keep in one piece.
        finished: Option<Saved>,
    },
    /// The newest journal goes on.
    Append {
        /// The tick of its base.
        base: u64,
        /// Where it ended so far.
        from: u64,
        /// At least one.
        runs: Vec<Run>,
    },
    /// The area's controls are replaced. This can come before its first journal.
    Controls(Controls),
    /// The area has stopped.
    Close {
        /// Its newest journal, which storage has too, unless the host has kept none.
        finished: Option<Saved>,
        /// Whether it need not be woken until somebody wants it.
        asleep: bool,
    },
}

/// Mail for [`Steward`].
#[derive(Debug)]
pub enum StewardMail {
    /// The answer to a request. Each gets one, however late.
    Answered(Request, Answer),
    /// Another host has dialled this one.
    Opened(LinkId, Standby),
    /// A dial has succeeded.
    Dialled(LinkId),
    /// Something happened on a link in either direction, or a dial failed.
    Net(LinkId, NetEvent),
    /// Somebody wants an area. It is answered with a start or an end, unless it is running.
    Want(AreaId),
    /// What storage has of an area, or what it starts from if it is new.
    Loaded(Tenure, Box<(Saved, Controls)>),
    /// The area has run some ticks.
    Ran(Tenure, Box<Ran>),
    /// The area's controls have changed. If an operator's call is named, it waits to hear that they are durable.
    Controls(Tenure, Box<Controls>, Option<CallId>),
    /// Nobody wants the area.
    Sleep(Tenure),
    /// The area has released its last seal. The flag says that it has no letter left to send.
    Finished(Tenure, bool),
    /// The area cannot be loaded or go on. Nothing more is said of it.
    Failed(Tenure),
    /// A write is done, or has failed.
    Stored(Tenure, Stored),
    /// The process is to end.
    Drain,
}

/// What came of a [`Write`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    /// Storage has it.
    Done,
    /// It is worth another try.
    Later,
    /// Nothing more can be written of this area.
    Never,
}

/// Mail from a [`Steward`].
#[derive(Debug)]
pub enum Order {
    /// For the Leases.
    Ask(Request),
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
        tenure: Tenure,
        /// The host's epoch.
        epoch: u64,
        /// If it was left awake by an epoch before this, it must be [revived](Saved::revive).
        lost_at: u64,
    },
    /// For storage: a write in this epoch. An area has one at a time.
    Store(Tenure, u64, Box<Write>),
    /// Start the area's parts.
    Start(Tenure, Box<Resume>),
    /// For the area's sequencer: release these ticks.
    Release(Tenure, Box<Ran>),
    /// Storage and any standby hold the controls that this call has set.
    Durable(Tenure, CallId),
    /// For the area's sequencer: finish.
    Finish(Tenure),
    /// Stop the area's parts if they run, and tell all who are there or want it.
    End(AreaId, Closure),
    /// This host does not fit the cluster.
    Unfit(String),
}
