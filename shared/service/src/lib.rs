//! What every server has, whatever its role: a socket, admission, and a link to its directories.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod node;
mod registration;
mod throttle;

pub use node::{Node, NodeSettings, Visitor};
