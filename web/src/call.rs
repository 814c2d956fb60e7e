//! The requests of `page/engine.js`, and the replies.

use hushnet_base::Channel;
use hushnet_sim::Key;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

/// The time in milliseconds, and what is asked.
#[derive(Deserialize)]
pub(crate) struct Request(pub f64, pub Call);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Call {
    /// The request's bytes are the secret, and eight random ones.
    Start(Start),
    /// A deadline has come.
    Wake,
    Opened(u64),
    /// The request's bytes have come over a link.
    Received(u64, Lane),
    /// A link has ended, with a close code and a closure's text.
    Closed(u64, i32, String),
    Frame(Option<Intent>),
    Press(String),
    Command(Value),
    Cheer(u8),
    Vote(String, u8),
    Name(String),
    Ticket(String),
    GoTo(String),
    /// The added round trip in milliseconds, and the share that is lost each way.
    Condition(u32, f64),
    Leave,
}

/// The game's ID, the area, and a ticket or nothing.
#[derive(Deserialize)]
pub(crate) struct Start(pub String, pub String, pub String);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Intent {
    Keys(Vec<String>),
    Input(Value),
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Lane {
    Ordered,
    Datagram,
    Bulk,
}

impl From<Lane> for Channel {
    fn from(lane: Lane) -> Self {
        match lane {
            Lane::Ordered => Self::Stream,
            Lane::Datagram => Self::Datagram,
            Lane::Bulk => Self::Bulk,
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "do", rename_all = "camelCase")]
pub(crate) enum Action {
    Dial {
        link: u64,
        address: Option<String>,
    },
    /// It takes the next so many of the reply's bytes.
    Send {
        link: u64,
        lane: Lane,
        length: usize,
    },
    Close {
        link: u64,
        code: i32,
        reason: String,
    },
}

#[derive(Default, Serialize)]
pub(crate) struct Reply {
    pub value: Option<Box<RawValue>>,
    /// Its kind, and its message.
    pub error: Option<(String, String)>,
    pub actions: Vec<Action>,
    /// When to send [`Call::Wake`].
    pub wake: Option<f64>,
}

/// The key that a `KeyboardEvent` has this name for.
pub(crate) fn key_named(name: &str) -> Option<Key> {
    let mut envelopes = name.chars();
    Some(match (name, envelopes.next()?, envelopes.next()) {
        ("ArrowLeft", ..) => Key::Left,
        ("ArrowRight", ..) => Key::Right,
        ("ArrowUp", ..) => Key::Up,
        ("ArrowDown", ..) => Key::Down,
        ("Enter", ..) => Key::Enter,
        (_, only, None) => Key::Char(only.to_ascii_lowercase()),
        _ => return None,
    })
}
