//! What a sequencer shows operators, and does for them.

use std::time::Duration;

use hushnet_base::{ClientId, Moment, player_id, trace};
use hushnet_proto::{self as proto, AreaInfo, Event, EventKind, Participant, fact::Kind};
use hushnet_sim::BounceReason;
use tracing::{Span, info_span};

use super::Sequencer;
use crate::area::{messages::AreaOutput, seats::Lateness};

/// A player counts as lagging for this long after a late fact.
const LAGGING: Duration = Duration::from_secs(10);
/// The time from one traced seal to the next.
const TRACE_INTERVAL: Duration = Duration::from_secs(10);

fn is_lagging(lateness: &Lateness, now: Moment) -> bool {
    lateness.last.is_some_and(|(at, _)| now < at + LAGGING)
}

impl Sequencer {
    /// What it knows of its area.
    pub fn describe(&self, now: Moment) -> AreaInfo {
        let (time, counts) = (self.source.clock.read(now), self.counts());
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

    /// Fills in what it knows of a client.
    pub fn describe_client(&self, now: Moment, client: ClientId, participant: &mut Participant) {
        for (_, lateness) in
            self.seats.lateness().filter(|&(player, _)| ClientId::of(player).0 == client)
        {
            let ticks = lateness.last.map_or(0, |(_, ticks)| ticks);
            participant.late_facts = participant.late_facts.saturating_add(lateness.count);
            participant.last_late_ms = participant
                .last_late_ms
                .max((ticks * 1000 / u64::from(self.rules.tick_rate)) as u32);
            participant.lagging |= is_lagging(&lateness, now);
        }
    }

    /// Notes an accepted fact, and takes its trace context out. Returns the one that it goes on with.
    pub(super) fn observe(&mut self, now: Moment, fact: &mut proto::Fact) -> String {
        let (player, tick, mut context) =
            (player_id(fact.player), fact.tick, std::mem::take(&mut fact.trace));
        let news = match &fact.kind {
            Some(Kind::Join(join)) => Some((EventKind::Joined, join.name.clone())),
            Some(Kind::Leave(leave)) => {
                Some((EventKind::Left, if leave.moved { "handed over" } else { "" }.to_owned()))
            }
            Some(Kind::Disconnect(_)) => Some((EventKind::Disconnected, String::new())),
            Some(Kind::Returned(_)) => Some((EventKind::Returned, String::new())),
            _ => None,
        };
        self.out.extend(news.map(|(kind, detail)| {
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

    /// A traced seal's span lasts while the game runs it and the journal writes it.
    pub(super) fn trace_cut(&mut self, end: u64) {
        if end == self.traced.0 {
            self.traced.1 =
                trace::root(|| true, || info_span!("seal", area = %self.area, tick = end));
        }
    }

    pub(super) fn trace_release(&mut self, end: u64) -> String {
        if end != self.traced.0 {
            return String::new();
        }
        let next = self.rules.checkpoint_after(end + self.rules.ticks_in(TRACE_INTERVAL) - 1);
        trace::context_of(&std::mem::replace(&mut self.traced, (next, Span::none())).1)
    }
}
