//! QUIC links: one ordered stream, datagrams, and bulk transfers. It knows nothing of ticks.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod dialer;
mod identity;
mod lines;
mod link;
mod listener;
mod proxy;
mod socket;
mod tls;
mod url;
mod writer;

pub use dialer::{DialError, Dialer, SharedSocket};
pub use identity::{Fingerprint, Identity, fingerprint_of, random_number, server_identity};
pub use lines::{Dialled, Lines};
pub use link::{Link, Reader};
pub use listener::{Greeting, Listener};
pub use url::{Url, addresses_of, key_of, url_of};
