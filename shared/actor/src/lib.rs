//! Runs protocol parts as ractor actors, under a supervisor, on a real clock.
//!
//! A [`Crew`] is one supervisor and its actors: a peer, or an area. Each actor owns a [`Station`],
//! and is written to through a [`Mailbox`].
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate keeps time")]

mod alarm;
mod crew;
mod mailbox;
mod runtime;
mod station;

pub use crew::Crew;
pub use mailbox::Mailbox;
pub use runtime::{runtime, wait};
pub use station::Station;
