//! One route's link, and when and where to dial it again.

use std::time::Duration;

use hushnet_base::{HELLO_TIMEOUT, LinkId, Moment, earliest};
use hushnet_protocol::{PlayerTable, Rules, redial::Redial};

use super::pings::Pings;
use crate::hosted::{
    Route,
    segments::{reads_segments, segment_link},
};

/// One link, or a dial that has not succeeded yet.
pub(super) struct LinkStatus {
    pub id: LinkId,
    /// When the dial succeeded.
    pub opened: Option<Moment>,
    /// The rules in the link's welcome, or `None` before the welcome.
    pub rules: Option<Rules>,
    /// When the link last showed that it is alive. The timeout counts from here.
    pub last_heard: Moment,
    /// Set once a host has welcomed the link.
    pub pings: Option<Pings>,
    /// The time between two writes of the feed.
    pub interval: Duration,
    /// The low 32 bits of the clock epoch in the link's last welcome. Pongs carry the same bits.
    pub epoch: u32,
    /// The most recently measured round trip.
    pub round_trip: Option<Duration>,
    /// What the feed on this link is packed with.
    pub table: PlayerTable,
}

pub(super) struct RouteState {
    pub wanted: bool,
    pub link: Option<LinkStatus>,
    pub redial: Redial,
}

impl RouteState {
    pub fn new(wanted: bool, seed: u64) -> Self {
        Self { wanted, link: None, redial: Redial::new(seed) }
    }

    /// How long the link may stay silent before it is closed.
    pub fn timeout(&self, route: Route) -> Duration {
        match self.link.as_ref().map(|link| (link.opened, link.rules, link.interval)) {
            // Allow for several late writes. An overloaded relay is slow, and watchers that redial
            // would only add to its load.
            Some((_, Some(rules), interval)) if route == Route::Feed => {
                rules.link_timeout + interval.max(rules.flush) * 3
            }
            Some((_, Some(rules), _)) => rules.link_timeout,
            Some((Some(_), ..)) => HELLO_TIMEOUT,
            _ => self.redial.dial_timeout(HELLO_TIMEOUT),
        }
    }

    pub fn deadline(&self, route: Route) -> Option<Moment> {
        match &self.link {
            // A segment reader has timeouts of its own.
            Some(link) if reads_segments(link.id) => None,
            Some(link) => earliest([
                Some(link.last_heard + self.timeout(route)),
                link.pings.as_ref().map(|pings| pings.check_at),
            ]),
            None => self.wanted.then_some(self.redial.dial_at),
        }
    }

    pub fn has(&self, id: LinkId) -> bool {
        self.link.as_ref().is_some_and(|link| link.id == id)
    }

    /// Starts a dial, if the route is wanted, has no link, and its back-off has ended. Returns the
    /// link's id and the address to dial.
    pub fn dial(
        &mut self,
        now: Moment,
        last_id: &mut u64,
        for_segments: bool,
    ) -> Option<(LinkId, Option<String>)> {
        if self.link.is_some() || !self.wanted || now < self.redial.dial_at {
            return None;
        }
        *last_id += 1;
        let id = if for_segments { segment_link(*last_id) } else { LinkId(*last_id) };
        self.link = Some(LinkStatus {
            id,
            opened: None,
            rules: None,
            last_heard: now,
            pings: None,
            interval: Duration::ZERO,
            epoch: 0,
            round_trip: None,
            table: PlayerTable::default(),
        });
        Some((id, self.redial.dial(now)))
    }
}
