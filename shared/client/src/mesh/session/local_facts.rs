//! The facts that a session makes: its players' own, and those about players who are gone.

use std::time::Duration;

use hushnet_base::{ClientId, Moment};
use hushnet_protocol::codec::encode_fact;
use hushnet_sim::{Fact, FactKind, FactOf, Game, Roster, Seat};

use super::{RunningState, Session};
use crate::mesh::{DeltaSyncInput, link_state::Role, local_player::Prospect, messages::MeshOutput};

/// How long news of the graph may lag behind a join, a return or a transfer. Nobody is declared
/// gone that soon after one.
const LINK_STATE_LAG: Duration = Duration::from_secs(1);

impl<G: Game> Session<G> {
    /// The tick that facts are made for. It never goes back.
    pub(super) fn aim(&mut self, due: u64) -> u64 {
        let head = self.timeline().map_or(0, |timeline| timeline.head().max(timeline.sealed()));
        let tick = due.saturating_sub(1).max(head) + u64::from(self.delay.ticks());
        self.target = self.target.max(tick);
        self.target
    }

    /// Enters a fact in this peer's history, and returns whether it is new there.
    pub(super) fn enter(&mut self, tick: u64, fact: FactOf<G>) -> bool {
        let Some(RunningState { timeline, chronicle, .. }) = &mut self.history else {
            return false;
        };
        if tick < timeline.sealed() || chronicle.facts.holds(tick, fact.key()) {
            return false;
        }
        self.changed |= matches!(fact.kind, FactKind::Disconnect { .. });
        timeline.insert(tick, fact.clone());
        chronicle.facts.insert(tick, fact)
    }

    fn publish(&mut self, tick: u64, facts: Vec<FactOf<G>>) {
        let encoded = facts.into_iter().filter_map(|fact| {
            let encoded = encode_fact::<G>(tick, &fact).expect("it was encoded at the call");
            self.enter(tick, fact).then_some(encoded)
        });
        let encoded: Vec<_> = encoded.collect();
        if !encoded.is_empty() {
            self.out.push_back(MeshOutput::Exchange(DeltaSyncInput::Spread(None, encoded)));
        }
    }

    pub(super) fn author(&mut self, now: Moment, tick: u64) {
        let role = match () {
            _ if self.has_seat() => Role::Seated,
            _ if self.authors.iter().any(|author| author.wants_seat(now)) => Role::Joining,
            _ => Role::Passive,
        };
        if role != self.role {
            self.announced_at = if self.role == Role::Passive { now } else { self.announced_at };
            self.role = role;
            self.out.push_back(MeshOutput::Exchange(DeltaSyncInput::Plays(role)));
        }
        let Some(RunningState { chronicle, .. }) = &self.history else { return };
        let (roster, peer) = (chronicle.roster_after(tick), &self.settings.peer);
        // After this the others have raised their input delay, and their earlier facts are here.
        let charted = roster.seats().iter().all(|seat| !seat.connected || self.reaches(seat));
        let warning =
            self.reach.slowest * 2 + if charted { Duration::ZERO } else { LINK_STATE_LAG };
        let prospect = Prospect {
            now,
            tick,
            roster: &roster,
            announced: self.announced_at + warning <= now,
            seats: self.settings.mesh_rules.seats,
            name: &peer.name,
            passive_after: peer.passive_after,
            compared: chronicle.sealed().saturating_sub(2 * u64::from(self.rules.checkpoint_ticks)),
        };
        let events = &mut self.stage.events;
        let own = self.authors.iter_mut().flat_map(|author| author.author(&prospect, events));
        let mut facts: Vec<_> = own.collect();
        let gone = self.find_gone(now, tick, &roster);
        if self.authors.iter().any(|author| author.seated) {
            facts.extend(gone);
            facts.extend(self.find_expired(now, &roster));
        } else if self.reach.depth.is_none() {
            // No player is there to say so. It tells nobody, and yields when it meets one again.
            gone.into_iter().for_each(|fact| _ = self.enter(tick, fact));
        }
        self.publish(tick, facts);
    }

    fn reaches(&self, seat: &Seat<G::Input>) -> bool {
        self.reach.peers.contains(&ClientId::of(seat.player).0)
            || ClientId::of(seat.player).0 == self.settings.peer.client
    }

    fn find_gone(&self, now: Moment, tick: u64, roster: &Roster<G::Input>) -> Vec<FactOf<G>> {
        let calm = self.history.as_ref().is_some_and(|h| h.adopted_at + LINK_STATE_LAG / 2 <= now);
        let lag = self.rules.ticks_in(LINK_STATE_LAG) + u64::from(self.delay.ticks());
        let seats = roster
            .seats()
            .iter()
            .filter(|seat| calm && seat.connected && seat.joined + lag <= tick);
        seats.filter(|seat| !self.reaches(seat)).map(gone::<G>).collect()
    }

    fn find_expired(&mut self, now: Moment, roster: &Roster<G::Input>) -> Vec<FactOf<G>> {
        let away = roster.seats().iter().filter(|seat| !seat.connected);
        let since =
            |seat: &Seat<_>| (seat.player, self.held.get(&seat.player).copied().unwrap_or(now));
        self.held = away.map(since).collect();
        let expired = self
            .held
            .iter()
            .filter(|&(_, &since)| since + self.settings.mesh_rules.seat_hold <= now);
        expired.map(|(&player, _)| Fact { player, kind: FactKind::Leave }).collect()
    }

    /// A peer that wakes far behind has had no player since it fell asleep, and its history must
    /// say so. Otherwise it would seem to have had more than the group that went on without it.
    pub(super) fn wake(&mut self) {
        let Some(RunningState { timeline, chronicle, .. }) = &self.history else { return };
        let tick = timeline.head().max(timeline.sealed());
        let roster = chronicle.roster_after(tick);
        for fact in roster.seats().iter().filter(|seat| seat.connected).map(gone::<G>) {
            self.enter(tick, fact);
        }
        (self.born, self.changed) = (self.time, true);
    }

    pub(super) fn resign(&mut self, tick: u64) {
        let seated = self.authors.drain(..).filter(|author| author.seated);
        let leaves =
            seated.map(|author| Fact { player: author.player, kind: FactKind::Leave }).collect();
        self.publish(tick, leaves);
    }
}

fn gone<G: Game>(seat: &Seat<G::Input>) -> FactOf<G> {
    Fact { player: seat.player, kind: FactKind::Disconnect { life: Some(seat.joined) } }
}
