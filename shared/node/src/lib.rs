//! What every server has, whatever its role: a socket, admission, registration with its
//! directories, and the handling of operators' orders.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod acceptor;
mod access;
mod admission_policy;
mod bans;
mod connection_table;
mod event_log;
mod forwarding;
mod handshake;
mod key_set;
mod node;
mod node_state;
mod orders;
mod registration;
mod reload;
mod throttle;

pub use acceptor::Acceptor;
pub use access::{Access, parse_network};
pub use admission_policy::needs_ticket;
pub use bans::Bans;
pub use event_log::EventLog;
pub use handshake::IncomingLink;
pub use key_set::{fetch_key_set, key_set_url};
pub use node::{Node, NodeSettings};
pub use node_state::{NodeRole, NodeState};
pub use orders::page_size;
