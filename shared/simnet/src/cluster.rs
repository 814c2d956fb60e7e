//! A simulated cluster's Leases and storage, and the requests that are on their way.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use hushnet_base::AreaId;
use hushnet_host::{
    cluster::MemoryLeases,
    server::{HostInput, HostOutput},
};
use hushnet_proto::{Load, Register};

use crate::storage::Storage;

#[derive(Default)]
pub(crate) struct Cluster {
    pub leases: MemoryLeases,
    pub reserved: Option<(usize, Range<Duration>)>,
    pub storage: BTreeMap<AreaId, Storage>,
}

/// One life of a node.
pub(crate) type Sender = (usize, u64);

pub(crate) enum ClusterCall {
    /// A node's next report is due.
    Report(usize),
    Reported(usize, Register, Load),
    /// A request reaches its service. The flag says whether its sender still waits.
    Arrives(Sender, Job, bool),
    Answers(Sender, HostInput),
}

/// A request, and its number in the order in which all were sent.
pub(crate) struct Job(pub HostOutput, pub u64);
