//! The transport layer. A link is a connection with three channels: an ordered stream, datagrams,
//! and bulk transfers. This crate treats messages as opaque bytes.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod browser;
pub mod browser_framing;
mod carrier;
mod certificate;
mod congestion;
mod credential;
mod dialer;
mod first_message;
mod forwarder;
mod hub;
mod identity;
mod link;
mod link_table;
mod listener;
mod pipe;
mod piped;
mod quality;
mod quic;
mod redial;
mod socket;
mod tcp;
mod tls;
mod url;
mod writer;

pub use browser::{BrowserHandler, BrowserSession};
pub use carrier::Carrier;
pub use certificate::Certificate;
pub use credential::{credential_of, signer_of};
pub use dialer::{DialError, Dialer, SharedSocket};
pub use first_message::NewLink;
pub use forwarder::{Forwarder, Traffic};
pub use identity::{Fingerprint, Identity, fingerprint_of, random_number, server_identity};
pub use link::{Link, Reader};
pub use link_table::{DialEvent, LinkTable};
pub use listener::Listener;
pub use pipe::Pipe;
pub use piped::Outgoing;
pub use quality::LinkQuality;
pub use quic::read_message;
pub use socket::{receive_from, skip_receive_errors};
pub use tcp::{authority_of, tcp_server};
pub use tls::{
    AnyKey, PINNED, Pin, browser_client, certified_key, install_crypto_provider, web_client,
};
pub use url::{Url, addresses_of, pinned_key_of, url_of};
pub use writer::QUEUE_BYTES;
