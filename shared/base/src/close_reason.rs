//! Why a link ended, and where and when to dial again.

use std::{fmt, time::Duration};

use hushnet_proto::CloseCode;

use crate::{ids::AreaId, text::printable};

/// Its jitter up to doubles this, which is then what a failover takes a player beyond the takeover.
const RETRY_WHEN_HOSTLESS: Duration = Duration::from_millis(250);

/// Why a link ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloseReason {
    /// The kind of cause.
    pub code: CloseCode,
    /// The cause, for people.
    pub reason: String,
    /// Where the other side should go instead.
    pub address: Option<String>,
    /// Where it should go if it is a service.
    pub internal: Option<String>,
    /// How long it should stay away.
    pub retry: Option<Duration>,
}

impl CloseReason {
    /// A closure with this cause.
    pub fn new(code: CloseCode, reason: impl ToString) -> Self {
        Self { code, reason: reason.to_string(), address: None, internal: None, retry: None }
    }

    /// Another node serves this.
    pub fn moved(address: &str) -> Self {
        let reason = format!("this is served at {address}");
        Self { address: Some(address.to_owned()), ..Self::new(CloseCode::Moved, reason) }
    }

    /// Another node serves this, which services reach at an address of its own.
    pub fn moved_to(address: &str, internal: &str) -> Self {
        Self { internal: Some(internal.to_owned()), ..Self::moved(address) }
    }

    /// No node serves this at the moment, as in the middle of a failover.
    pub fn hostless(area: &AreaId) -> Self {
        let reason = format!("no host has the area {area} now");
        Self { retry: Some(RETRY_WHEN_HOSTLESS), ..Self::new(CloseCode::Unavailable, reason) }
    }

    /// The same as a service is told it.
    pub fn for_service(&self) -> Self {
        Self { address: self.internal.clone().or(self.address.clone()), ..self.clone() }
    }

    /// There is no room now.
    pub fn full(cause: &str, retry: Duration) -> Self {
        let reason = format!("{cause}: try again in {} s", retry.as_secs());
        Self { retry: Some(retry), ..Self::new(CloseCode::Full, reason) }
    }

    /// Whether dialling again cannot help.
    pub fn is_fatal(&self) -> bool {
        use CloseCode::{AreaFailed, Denied, Incompatible, NoSuchArea, Replaced};
        matches!(self.code, Incompatible | NoSuchArea | Replaced | AreaFailed | Denied)
    }

    /// The text of a close frame.
    pub fn to_text(&self) -> String {
        let address = self.address.iter().map(|address| format!("go={address}"));
        let retry = self.retry.map(|retry| format!("retry-ms={}", retry.as_millis()));
        let lines = [printable(&self.reason)].into_iter().chain(address).chain(retry);
        lines.collect::<Vec<_>>().join("\n")
    }

    /// Reads the text of a close frame.
    pub fn from_text(code: CloseCode, text: &str) -> Self {
        let field = |name: &str| text.lines().skip(1).find_map(|line| line.strip_prefix(name));
        Self {
            code,
            reason: printable(text.lines().next().unwrap_or_default()),
            address: field("go=").map(printable),
            internal: None,
            retry: field("retry-ms=").and_then(|ms| ms.parse().ok()).map(Duration::from_millis),
        }
    }

    /// The other side broke the protocol.
    pub fn refused(reason: impl ToString) -> Self {
        Self::new(CloseCode::Refused, reason)
    }

    /// The other side has been silent for too long.
    pub fn silent(time: Duration) -> Self {
        Self::new(CloseCode::TimedOut, format!("no answer for {:.1} s", time.as_secs_f64()))
    }
}

impl fmt::Display for CloseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}
