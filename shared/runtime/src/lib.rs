//! Runs protocol parts as ractor actors, under a supervisor, on a real clock.
//!
//! A [`Supervisor`] is one supervisor and its actors: a peer, or an area. Each actor owns a [`Driver`],
//! and is written to through a [`Mailbox`].
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate keeps time")]

mod driver;
mod mailbox;
mod runtime;
mod supervisor;
mod timer;

pub use driver::Driver;
pub use mailbox::Mailbox;
pub use runtime::{runtime, wait};
pub use supervisor::Supervisor;
