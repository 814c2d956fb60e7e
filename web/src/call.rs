//! The requests of `page/engine.js`, and the replies.

use hushnet_base::Channel;
use hushnet_sim::Key;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

/// A call, preceded by the page's clock in milliseconds.
#[derive(Deserialize)]
pub(crate) struct Request(pub f64, pub Call);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Call {
    /// Starts the client. The request's bytes are the tab's secret and eight random bytes.
    Start(Start),
    /// The deadline in [`Reply::wake`] has passed.
    Wake,
    Opened(u64),
    /// A link has received a message, which is the request's bytes.
    Received(u64, Lane),
    /// A link has closed, with a close code and the text of its close reason.
    Closed(u64, i32, String),
    Frame(Option<Intent>),
    Press(String),
    Command(Value),
    Cheer(u8),
    Vote(String, u8),
    Point(f32, f32),
    Name(String),
    Ticket(String),
    GoTo(String),
    /// The added round trip in milliseconds, and the share that is lost each way.
    Condition(u32, f64),
    Leave,
}

/// The game's ID, the area, and the ticket, which is empty if there is none.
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
    /// Send the next `length` bytes of the reply's payload.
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
    /// The error's kind and message.
    pub error: Option<(String, String)>,
    pub actions: Vec<Action>,
    /// When to send [`Call::Wake`].
    pub wake: Option<f64>,
}

/// Converts the name in a `KeyboardEvent.key` to a key.
pub(crate) fn key_named(name: &str) -> Option<Key> {
    let mut chars = name.chars();
    Some(match (name, chars.next()?, chars.next()) {
        ("ArrowLeft", ..) => Key::Left,
        ("ArrowRight", ..) => Key::Right,
        ("ArrowUp", ..) => Key::Up,
        ("ArrowDown", ..) => Key::Down,
        ("Enter", ..) => Key::Enter,
        (_, only, None) => Key::Char(only.to_ascii_lowercase()),
        _ => return None,
    })
}
