//! The areas that have failed, and whether each is tried again.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::{AreaId, CloseReason, Error, Moment};
use hushnet_proto::CloseCode;

/// The minimum time between two attempts to wake an area that has failed.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// How many retryable failures are remembered. Beyond this, the oldest is dropped.
const MAX_RETRYABLE: usize = 1024;

struct Failure {
    error: Error,
    /// When the area may be retried. This is `None` if its game has panicked or hung, since that
    /// would only happen again.
    retry_at: Option<Moment>,
}

#[derive(Default)]
pub(super) struct Failures(BTreeMap<AreaId, Failure>);

impl Failures {
    /// Records a failure. Returns `false` if it repeats the area's previous error.
    pub fn record(&mut self, now: Moment, area: &AreaId, error: Error, is_final: bool) -> bool {
        let is_new = self.get(area).is_none_or(|known| known.to_string() != error.to_string());
        self.0.insert(
            area.clone(),
            Failure { error, retry_at: (!is_final).then_some(now + RETRY_INTERVAL) },
        );
        if self.0.len() > MAX_RETRYABLE + self.count_final() {
            let retries =
                self.0.iter().filter_map(|(area, failure)| Some((failure.retry_at?, area)));
            let oldest = retries.min().map(|(_, area)| area.clone());
            if let Some(area) = oldest {
                self.0.remove(&area);
            }
        }
        is_new
    }

    /// Clears an area's failure, and returns whether it had one.
    pub fn forget(&mut self, area: &AreaId) -> bool {
        self.0.remove(area).is_some()
    }

    pub fn retain(&mut self, is_kept: impl Fn(&AreaId) -> bool) {
        self.0.retain(|area, _| is_kept(area));
    }

    pub fn get(&self, area: &AreaId) -> Option<&Error> {
        self.0.get(area).map(|failure| &failure.error)
    }

    pub fn all(&self) -> impl Iterator<Item = (&AreaId, &Error)> {
        self.0.iter().map(|(area, failure)| (area, &failure.error))
    }

    pub fn is_final(&self, area: &AreaId) -> bool {
        self.0.get(area).is_some_and(|failure| failure.retry_at.is_none())
    }

    pub fn count_final(&self) -> usize {
        self.0.values().filter(|failure| failure.retry_at.is_none()).count()
    }

    /// The refusal to give, if the area has failed and may not be retried yet.
    pub fn refusal(&self, now: Moment, area: &AreaId) -> Option<AreaRefusal> {
        let Failure { error, retry_at } = self.0.get(area)?;
        let close_reason = match *retry_at {
            None => CloseReason::new(
                CloseCode::AreaFailed,
                format!("the area {area} has stopped, because its game has failed"),
            ),
            Some(at) if now < at => unreadable(area),
            Some(_) => return None,
        };
        Some(AreaRefusal {
            close_reason,
            detail: format!("the area {area} has stopped: {error}").into(),
        })
    }
}

/// Why a link or an order is denied its area.
#[derive(Clone)]
pub(super) struct AreaRefusal {
    /// What a client is told. It must not reveal paths or other details of the server.
    pub close_reason: CloseReason,
    /// What an operator is told.
    pub detail: Box<str>,
}

impl From<CloseReason> for AreaRefusal {
    fn from(close_reason: CloseReason) -> Self {
        Self { detail: close_reason.reason.as_str().into(), close_reason }
    }
}

pub(super) fn unreadable(area: &AreaId) -> CloseReason {
    let close_reason =
        CloseReason::new(CloseCode::Unavailable, format!("the area {area} cannot be read now"));
    CloseReason { retry: Some(RETRY_INTERVAL / 2), ..close_reason }
}
