//! The sequencer's status reports, event log entries and traces.

use std::{collections::BTreeSet, time::Duration};

use hushnet_base::{ClientId, Moment, player_id, trace};
use hushnet_proto::{self as proto, AreaInfo, Event, EventKind, Participant, fact::Kind};
use hushnet_protocol::micros;
use hushnet_sim::BounceReason;
use tracing::{Span, info_span};

use super::Sequencer;
use crate::area::{messages::AreaOutput, seats::Lateness};

/// A player counts as lagging for this long after a late fact.
const LAGGING_PERIOD: Duration = Duration::from_secs(10);
/// The time from one traced seal to the next.
const TRACE_INTERVAL: Duration = Duration::from_secs(10);

fn is_lagging(lateness: &Lateness, now: Moment) -> bool {
    lateness.last.is_some_and(|last| now < last.at + LAGGING_PERIOD)
}

impl Sequencer {
    /// Describes the area for operators. The caller fills in the fields that other machines know.
    pub fn describe(&self, now: Moment) -> AreaInfo {
        let time = self.source.clock.read(now) - micros(self.extra_interval());
        let counts = self.counts();
        let state = match self.halted(now) {
            None => "running",
            Some(BounceReason::Paused) => "paused",
            Some(_) => "starting",
        };
        AreaInfo {
            name: self.area.to_string(),
            state: state.to_owned(),
            tick: counts.sealed,
            seal_lag_ms: ((time - self.rules.time_of(counts.sealed)) / 1000)
                .clamp(0, u32::MAX.into()) as u32,
            players: counts.seated as u32,
            lagging_players: self.seats.lateness().filter(|(_, late)| is_lagging(late, now)).count()
                as u32,
            queued: counts.queued as u32,
            ..AreaInfo::default()
        }
    }

    /// The clients that have a seat or a place in the queue, whether or not they are connected.
    pub fn clients_with_a_place(&self) -> BTreeSet<ClientId> {
        self.seats.players().map(|player| ClientId::of(player).0).collect()
    }

    /// Fills in a client's place in the queue, and the statistics on its late facts.
    pub fn describe_client(&self, now: Moment, client: ClientId, participant: &mut Participant) {
        let position = client.players().filter_map(|player| self.seats.position(player)).min();
        participant.queue_position = position.map_or(0, |at| at as u32 + 1);
        for (_, lateness) in
            self.seats.lateness().filter(|&(player, _)| ClientId::of(player).0 == client)
        {
            let ticks = lateness.last.map_or(0, |last| last.ticks_late);
            participant.late_facts = participant.late_facts.saturating_add(lateness.count);
            participant.last_late_ms = participant
                .last_late_ms
                .max((ticks * 1000 / u64::from(self.rules.tick_rate)) as u32);
            participant.lagging |= is_lagging(&lateness, now);
        }
    }

    /// Logs and traces an accepted fact. Removes the fact's trace context, which must not be
    /// stored, and returns the context to forward with the fact.
    pub(super) fn observe(&mut self, now: Moment, fact: &mut proto::Fact) -> String {
        let player = player_id(fact.player);
        let tick = fact.tick;
        let mut context = std::mem::take(&mut fact.trace);
        let logged = match &fact.kind {
            Some(Kind::Join(join)) => Some((EventKind::Joined, join.name.clone())),
            Some(Kind::Leave(leave)) => {
                Some((EventKind::Left, if leave.moved { "handed over" } else { "" }.to_owned()))
            }
            Some(Kind::Disconnect(_)) => Some((EventKind::Disconnected, String::new())),
            Some(Kind::Returned(_)) => Some((EventKind::Returned, String::new())),
            _ => None,
        };
        self.out.extend(logged.map(|(kind, detail)| {
            AreaOutput::note(kind, player, Event { tick, detail, ..Event::default() })
        }));
        let age_ms = (self.source.clock.read(now) - self.rules.time_of(tick)) / 1000;
        trace::pass_on(
            &mut context,
            || info_span!("input accepted", area = %self.area, %player, tick, age_ms),
        );
        trace::pass_on(&mut context, || {
            info_span!("input forwarded", clients = self.clients.len())
        });
        context
    }

    /// Opens the span of a seal that is due to be traced. The span covers executing the run and
    /// making it durable.
    pub(super) fn trace_submit(&mut self, end: u64) {
        if end == self.traced_seal {
            self.seal_span =
                trace::root(|| true, || info_span!("seal", area = %self.area, tick = end));
        }
    }

    /// Closes the span of a traced seal, and returns its context. Returns an empty string for any
    /// other seal.
    pub(super) fn trace_release(&mut self, end: u64) -> String {
        if end != self.traced_seal {
            return String::new();
        }
        let next = self.rules.checkpoint_after(end + self.rules.ticks_in(TRACE_INTERVAL) - 1);
        self.traced_seal = next;
        trace::context_of(&std::mem::replace(&mut self.seal_span, Span::none()))
    }
}
