//! A node's recent events, and how many of each kind there have been.

use std::{
    collections::{BTreeMap, VecDeque},
    net::SocketAddr,
    time::SystemTime,
};

use hushnet_base::ClientId;
use hushnet_proto::{Event, EventKind, ListEventsRequest};
use parking_lot::Mutex;

/// Events of each kind that are kept, so that a flood of one hides no other.
const KEPT: usize = 1000;

#[derive(Default)]
struct EventsOfKind {
    count: u64,
    /// With their serial numbers and times.
    events: VecDeque<(u64, SystemTime, Event)>,
}

/// Recent events.
#[derive(Default)]
pub struct EventLog(Mutex<(u64, BTreeMap<EventKind, EventsOfKind>)>);

impl EventLog {
    /// Enters an event of an area, or of none.
    pub fn note(&self, area: &str, event: Event) {
        let (serial, snapshot_cache) = &mut *self.0.lock();
        let shelf = snapshot_cache.entry(event.kind()).or_default();
        (*serial, shelf.count) = (*serial + 1, shelf.count + 1);
        if shelf.events.len() == KEPT {
            shelf.events.pop_front();
        }
        shelf.events.push_back((
            *serial,
            SystemTime::now(),
            Event { area: area.to_owned(), ..event },
        ));
    }

    /// Enters that somebody was turned away or cut off. The identity is empty if it is not known.
    pub fn note_refusal(&self, area: &str, identity: String, from: SocketAddr, reason: &str) {
        let detail = format!("{from}: {reason}");
        tracing::debug!(identity, detail, "refused");
        self.note(
            area,
            Event { kind: EventKind::Refused.into(), identity, detail, ..Event::default() },
        );
    }

    /// How many events of a kind there have been.
    pub fn count(&self, kind: EventKind) -> u64 {
        self.0.lock().1.get(&kind).map_or(0, |shelf| shelf.count)
    }

    /// The newest matches after a serial number, oldest first, and the last serial number.
    pub(crate) fn search(
        &self,
        filter: &ListEventsRequest,
        after: u64,
        limit: usize,
    ) -> (Vec<Event>, u64) {
        let (serial, snapshot_cache) = &*self.0.lock();
        let snapshot_cache = snapshot_cache
            .iter()
            .filter(|&(&kind, _)| filter.kinds.is_empty() || filter.kinds.contains(&kind.into()));
        let client = ClientId::parse(&filter.identity);
        let fits = |event: &Event| {
            ["", &event.area].contains(&filter.area.as_str())
                && (client.is_none() || client == ClientId::parse(&event.identity))
        };
        let events = snapshot_cache
            .flat_map(|(_, shelf)| shelf.events.iter().rev().take_while(|entry| entry.0 > after));
        let mut found: Vec<_> = events.filter(|(.., event)| fits(event)).collect();
        found.sort_by_key(|(serial, ..)| serial);
        let dated = |(_, time, event): &&(_, SystemTime, Event)| Event {
            time: humantime::format_rfc3339_millis(*time).to_string(),
            ..event.clone()
        };
        (found[found.len().saturating_sub(limit)..].iter().map(dated).collect(), *serial)
    }
}
