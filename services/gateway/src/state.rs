//! The state that all of a gateway's requests share.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize},
};

use hushnet_node::Acceptor;
use tokio_util::sync::CancellationToken;

use crate::{certificates::Certificates, page::Page};

pub(crate) struct Shared {
    pub acceptor: Acceptor,
    pub certificates: Arc<Certificates>,
    pub page: Option<Page>,
    pub event: serde_json::Value,
    /// The WebSockets that are open, and how many the process has files for.
    pub sockets: (AtomicUsize, usize),
    pub visited: AtomicBool,
    pub stop: CancellationToken,
}
