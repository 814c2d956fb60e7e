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
    /// The part of `/event.json` that never changes.
    pub event: serde_json::Value,
    pub open_websockets: AtomicUsize,
    /// How many WebSockets the process has file descriptors for.
    pub max_websockets: usize,
    /// Whether `/event.json` has been fetched.
    pub visited: AtomicBool,
    pub stop: CancellationToken,
}
