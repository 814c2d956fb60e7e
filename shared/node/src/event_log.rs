//! A node's recent events, and how many of each kind there have been.

use std::{
    collections::{BTreeMap, VecDeque},
    net::SocketAddr,
    time::SystemTime,
};

use hushnet_base::ClientId;
use hushnet_proto::{Event, EventKind, ListEventsRequest};
use parking_lot::Mutex;

/// How many events are kept. Each kind has its own limit, so that a flood of one kind cannot push
/// out the others.
const KEPT_PER_KIND: usize = 1000;

struct LoggedEvent {
    serial: u64,
    time: SystemTime,
    event: Event,
}

#[derive(Default)]
struct EventsOfKind {
    /// How many there have been, including those that are no longer kept.
    count: u64,
    /// Oldest first.
    events: VecDeque<LoggedEvent>,
}

#[derive(Default)]
struct State {
    last_serial: u64,
    by_kind: BTreeMap<EventKind, EventsOfKind>,
}

/// A bounded log of a node's recent events, for the admin API and the metrics.
#[derive(Default)]
pub struct EventLog(Mutex<State>);

impl EventLog {
    /// Records an event. `area` is empty if the event belongs to no area.
    pub fn record(&self, area: &str, event: Event) {
        let State { last_serial, by_kind } = &mut *self.0.lock();
        let of_kind = by_kind.entry(event.kind()).or_default();
        *last_serial += 1;
        of_kind.count += 1;
        if of_kind.events.len() == KEPT_PER_KIND {
            of_kind.events.pop_front();
        }
        of_kind.events.push_back(LoggedEvent {
            serial: *last_serial,
            time: SystemTime::now(),
            event: Event { area: area.to_owned(), ..event },
        });
    }

    /// Records that a link was refused or cut off. `identity` is empty if it is not known.
    pub fn record_refusal(&self, area: &str, identity: String, from: SocketAddr, reason: &str) {
        let detail = format!("{from}: {reason}");
        tracing::debug!(identity, detail, "refused");
        self.record(
            area,
            Event { kind: EventKind::Refused.into(), identity, detail, ..Event::default() },
        );
    }

    /// How many events of a kind there have been.
    pub fn count(&self, kind: EventKind) -> u64 {
        self.0.lock().by_kind.get(&kind).map_or(0, |of_kind| of_kind.count)
    }

    /// Returns the newest `limit` events that match `filter` and have a serial number above
    /// `after`, oldest first. Also returns the log's last serial number.
    pub(crate) fn search(
        &self,
        filter: &ListEventsRequest,
        after: u64,
        limit: usize,
    ) -> (Vec<Event>, u64) {
        let State { last_serial, by_kind } = &*self.0.lock();
        let kinds = by_kind
            .iter()
            .filter(|&(&kind, _)| filter.kinds.is_empty() || filter.kinds.contains(&kind.into()));
        let client = ClientId::parse(&filter.identity);
        let is_match = |event: &Event| {
            ["", &event.area].contains(&filter.area.as_str())
                && (client.is_none() || client == ClientId::parse(&event.identity))
        };
        let events = kinds.flat_map(|(_, of_kind)| {
            of_kind.events.iter().rev().take_while(|logged| logged.serial > after)
        });
        let mut found: Vec<_> = events.filter(|logged| is_match(&logged.event)).collect();
        found.sort_by_key(|logged| logged.serial);
        let with_time = |logged: &&LoggedEvent| Event {
            time: humantime::format_rfc3339_millis(logged.time).to_string(),
            ..logged.event.clone()
        };
        (found[found.len().saturating_sub(limit)..].iter().map(with_time).collect(), *last_serial)
    }
}
