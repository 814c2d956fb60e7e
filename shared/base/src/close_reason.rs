//! Why a link ended, and where and when to dial again.

use std::{fmt, time::Duration};

use hushnet_proto::CloseCode;

use crate::{Denial, ids::AreaId, text::printable};

/// How long a client waits to redial an area that has no host. Jitter can double the wait, so a
/// player may return up to 500 ms after a new host has taken over.
const NO_HOST_RETRY_DELAY: Duration = Duration::from_millis(250);

/// Why a link ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloseReason {
    /// The category of the cause.
    pub code: CloseCode,
    /// A human-readable description of the cause.
    pub reason: String,
    /// The address that the other side should dial instead.
    pub address: Option<String>,
    /// The address to dial instead if the other side is a service, and not a client.
    pub internal: Option<String>,
    /// How long the other side should wait before it dials again.
    pub retry: Option<Duration>,
    /// Why the client is denied, if the cause is its own.
    pub denial: Option<Box<Denial>>,
}

impl CloseReason {
    /// Creates a close reason with no redirect and no retry delay.
    pub fn new(code: CloseCode, reason: impl ToString) -> Self {
        Self {
            code,
            reason: reason.to_string(),
            address: None,
            internal: None,
            retry: None,
            denial: None,
        }
    }

    /// Denies a client.
    pub fn denied(denial: Denial, reason: impl ToString) -> Self {
        Self { denial: Some(denial.into()), ..Self::new(CloseCode::Denied, reason) }
    }

    /// Denies a client that an operator has kicked or banned.
    pub fn expelled(denial: Denial) -> Self {
        let (verb, reason) = denial.parts();
        let colon = if reason.is_empty() { "" } else { ": " };
        let text = format!("this client was {verb}{colon}{reason}");
        Self::denied(denial, text)
    }

    /// Redirects the other side to the node at `address`.
    pub fn moved(address: &str) -> Self {
        let reason = format!("this is served at {address}");
        Self { address: Some(address.to_owned()), ..Self::new(CloseCode::Moved, reason) }
    }

    /// Redirects clients to `address`, and services to the same node's `internal` address.
    pub fn moved_to(address: &str, internal: &str) -> Self {
        Self { internal: Some(internal.to_owned()), ..Self::moved(address) }
    }

    /// The area has no host at the moment, for example during a failover.
    pub fn hostless(area: &AreaId) -> Self {
        let reason = format!("no host has the area {area} now");
        Self { retry: Some(NO_HOST_RETRY_DELAY), ..Self::new(CloseCode::Unavailable, reason) }
    }

    /// This close reason as it is sent to a service: the redirect uses the internal address, if
    /// there is one.
    pub fn for_service(&self) -> Self {
        Self { address: self.internal.clone().or(self.address.clone()), ..self.clone() }
    }

    /// The server is at capacity, and the other side should try again after `retry`.
    pub fn full(cause: &str, retry: Duration) -> Self {
        let reason = format!("{cause}: try again in {} s", retry.as_secs());
        Self { retry: Some(retry), ..Self::new(CloseCode::Full, reason) }
    }

    /// Whether dialling again cannot help.
    pub fn is_fatal(&self) -> bool {
        use CloseCode::{AreaFailed, Denied, Incompatible, NoSuchArea, Replaced};
        matches!(self.code, Incompatible | NoSuchArea | Replaced | AreaFailed | Denied)
    }

    /// Encodes this as the text of a close frame. The code travels separately, and the internal
    /// address is left out.
    pub fn to_text(&self) -> String {
        let address = self.address.iter().map(|address| format!("go={address}"));
        let retry = self.retry.map(|retry| format!("retry-ms={}", retry.as_millis()));
        let denial = self.denial.as_deref().map(Denial::parts);
        let denial = denial.map(|(name, reason)| format!("denial={name} {}", printable(reason)));
        let lines = [printable(&self.reason)].into_iter().chain(address).chain(retry).chain(denial);
        lines.collect::<Vec<_>>().join("\n")
    }

    /// Parses what [`to_text`](Self::to_text) wrote.
    pub fn from_text(code: CloseCode, text: &str) -> Self {
        let field = |name: &str| text.lines().skip(1).find_map(|line| line.strip_prefix(name));
        Self {
            code,
            reason: printable(text.lines().next().unwrap_or_default()),
            address: field("go=").map(printable),
            internal: None,
            retry: field("retry-ms=").and_then(|ms| ms.parse().ok()).map(Duration::from_millis),
            denial: field("denial=")
                .and_then(|line| line.split_once(' '))
                .and_then(|(name, reason)| Denial::from_parts(name, printable(reason)))
                .map(Box::new),
        }
    }

    /// Encodes this as the status and the body of an HTTP response.
    pub fn to_http(&self) -> (u16, String) {
        let status = match self.code {
            CloseCode::Refused | CloseCode::Incompatible => 400,
            CloseCode::Denied | CloseCode::Forbidden | CloseCode::Stale => 403,
            CloseCode::NoSuchArea | CloseCode::NotFound => 404,
            CloseCode::Full => 429,
            _ => 503,
        };
        (status, format!("{}\ncode={}\n", self.to_text(), self.code as i32))
    }

    /// Parses what [`to_http`](Self::to_http) wrote, or describes the error of a proxy.
    pub fn from_http(status: u16, body: &str) -> Self {
        let number = body.lines().skip(1).find_map(|line| line.strip_prefix("code="));
        let code = number.and_then(|number| CloseCode::try_from(number.parse::<i32>().ok()?).ok());
        match code.filter(|&code| code != CloseCode::Done) {
            Some(code) => Self::from_text(code, body),
            None => Self::new(CloseCode::Unavailable, format!("the HTTP status is {status}")),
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
