//! Runs the protocol's state machines as supervised ractor actors, on a real clock.
//!
//! A [`Supervisor`] owns the actors of one peer or one area. Each actor runs a [`Driver`], which
//! wraps one state machine, and receives its inputs through a [`Mailbox`].
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate keeps time")]

mod driver;
mod game_threads;
mod mailbox;
mod runtime;
mod supervisor;
mod timer;

pub use driver::Driver;
pub use mailbox::Mailbox;
pub use runtime::{runtime, wait};
pub use supervisor::Supervisor;
