//! Reliable delivery of numbered entries over datagrams, with cumulative acks.
//!
//! A node has one [`DeltaStore`] of outgoing entries, and one [`Neighbour`] for each link, which
//! tracks what the other side has acked. An urgent entry is sent at once. A lazy one, which is an
//! input change that alters no answer, waits for the next datagram. Each entry is included in two or
//! more consecutive datagrams, which hides most loss without waiting for a round trip. If an entry
//! is still missing, all unacked entries are sent again. Once everything is acked, nothing is sent.

mod neighbour;
mod packing;
mod store;
#[cfg(test)]
mod tests;

pub use neighbour::{Direction, Neighbour};
pub use packing::{RunHead, unpack};
pub use store::DeltaStore;
