//! The Leases and storage of a simulated cluster, and the messages in flight to and from them.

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
    pub reserved: Option<Reservation>,
    pub storage: BTreeMap<AreaId, Storage>,
}

/// A period in which only one host can reach the Leases.
pub(crate) struct Reservation {
    pub node: usize,
    pub period: Range<Duration>,
}

/// The host process that sent a request. If the node has restarted since, the answer is dropped.
#[derive(Clone, Copy)]
pub(crate) struct Sender {
    pub node: usize,
    pub process_id: u64,
}

/// A scheduled step in the traffic between the servers and the cluster's services.
pub(crate) enum ClusterCall {
    /// This node's next load report is due.
    Report(usize),
    /// This node's load report reaches the directory.
    Reported(usize, Register, Load),
    /// A request reaches its service. It is not awaited if its sender is given a timeout instead.
    Arrives { sender: Sender, job: Job, awaited: bool },
    /// An answer or a timeout reaches the sender.
    Answers(Sender, HostInput),
}

/// A request to the Leases or to storage.
pub(crate) struct Job {
    pub request: HostOutput,
    /// The request's position in the order in which all requests were sent.
    pub number: u64,
}
