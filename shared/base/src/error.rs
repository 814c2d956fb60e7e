//! The error type that hushnet's public API returns.

use std::{fmt::Debug, ops::RangeInclusive};

use crate::{CloseReason, Denial, printable};

/// An error. It displays as one line that names the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    denial: Option<Box<Denial>>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A URL, a setting or an argument is not valid. This includes an input or a command that
    /// changes when it is encoded and decoded, in which case the peer remains usable.
    Invalid,
    /// The server did not answer in time.
    Unreachable,
    /// A server cannot bind its address.
    Listen,
    /// A server's data cannot be read or written, or is damaged.
    Storage,
    /// The server's key is not the one in the URL.
    Untrusted,
    /// The server runs another game, version or protocol.
    Incompatible,
    /// The server has no such area.
    NoSuchArea,
    /// The ticket is missing or invalid, or an operator has kicked or banned this client.
    Denied,
    /// Another client has connected with this identity.
    Replaced,
    /// The game panicked, here or on the host, or its state cannot be saved or read.
    Game,
    /// An input or a command is over its size limit. The peer remains usable.
    TooLarge,
    /// A command was issued by a player who has no seat. The peer remains usable.
    NotSeated,
    /// Commands, cheers or votes are issued too fast, or too many are still pending. The peer
    /// remains usable.
    TooMany,
    /// A lobby does not exist, is full or is closed, or this client may not start its game.
    Lobby,
    /// The peer's background tasks have stopped, or could not start.
    Stopped,
}

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), denial: None }
    }

    /// The error of a client whose link was closed for this reason.
    #[doc(hidden)]
    pub fn of_close(kind: ErrorKind, close_reason: &CloseReason) -> Self {
        Self { kind, message: printable(&close_reason.reason), denial: close_reason.denial.clone() }
    }

    /// Why the server has denied this client, if the cause is its ticket, a kick or a ban.
    pub fn denial(&self) -> Option<&Denial> {
        self.denial.as_deref()
    }

    /// What kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

#[doc(hidden)]
impl From<InvalidSetting> for Error {
    fn from(error: InvalidSetting) -> Self {
        Self::new(ErrorKind::Invalid, error)
    }
}

/// A setting outside its range.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSetting(pub String);

impl InvalidSetting {
    /// Checks that a setting is in its range.
    pub fn check<T>(name: &str, value: T, range: RangeInclusive<T>) -> Result<(), Self>
    where
        T: PartialOrd + Debug,
    {
        if range.contains(&value) {
            return Ok(());
        }
        let (min, max) = range.into_inner();
        Err(Self(format!("{name} is {value:?}, but must be from {min:?} to {max:?}")))
    }
}
