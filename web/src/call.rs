//! The requests of `page/engine.js`, and the replies.

use hushnet_base::{Channel, Denial, Error};
use hushnet_client::FeedChoice;
use hushnet_sim::Key;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

/// A call, preceded by the page's clock in milliseconds.
#[derive(Deserialize)]
pub(crate) struct Request(pub f64, pub Call);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Call {
    /// Starts the client. The request's bytes are the browser's secret and eight random bytes.
    Start(Start),
    /// The deadline in [`Reply::wake`] has passed.
    Wake,
    Opened(u64),
    /// A link has received a message, which is the request's bytes.
    Received(u64, Lane),
    /// A link has closed, with a close code and the text of its close reason.
    Closed(u64, i32, String),
    /// A request has been answered with this status, which is not 200, and this text.
    Refused(u64, u16, String),
    Frame(Option<Intent>),
    /// Steps in, or out.
    Seat(bool),
    /// Encodes a text as a QR code.
    QrCode(String),
    Press(String),
    Command(Value),
    Cheer(u8),
    Vote(String, u8),
    Point(f32, f32),
    Name(String),
    Ticket(String),
    GoTo(String),
    /// The first tick of a replay, and the one after its last.
    StartReplay(u64, u64),
    /// The next frame of the replay, at this speed.
    ReplayFrame(f32),
    StopReplay,
    /// The added round trip in milliseconds, and the share that is lost each way.
    Condition(u32, f64),
    Leave,
}

#[derive(Deserialize)]
pub(crate) struct Start {
    pub game: String,
    pub area: String,
    /// It is empty if there is none.
    pub ticket: String,
    pub feed: Feed,
}

/// The variants of [`FeedChoice`] that a page uses.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Feed {
    Segments,
    PreferLink,
    PreferSegments,
}

impl From<Feed> for FeedChoice {
    fn from(feed: Feed) -> Self {
        match feed {
            Feed::Segments => Self::Segments,
            Feed::PreferLink => Self::PreferLink,
            Feed::PreferSegments => Self::PreferSegments,
        }
    }
}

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
    /// Make a GET, or a POST of the next `length` bytes of the reply's payload.
    Fetch {
        link: u64,
        path: String,
        length: Option<usize>,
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

/// The fields of a `HushnetError`.
#[derive(Serialize)]
pub(crate) struct Failure {
    kind: String,
    message: String,
    denial: Option<&'static str>,
    reason: String,
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        let (denial, reason) = error.denial().map(Denial::parts).unzip();
        let (kind, reason) = (format!("{:?}", error.kind()), reason.unwrap_or_default().to_owned());
        Self { kind, message: error.to_string(), denial, reason }
    }
}

#[derive(Default, Serialize)]
pub(crate) struct Reply {
    pub value: Option<Box<RawValue>>,
    pub error: Option<Failure>,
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
