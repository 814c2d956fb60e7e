//! The facts that a session creates: those of its local players, and the disconnects and leaves of
//! players who cannot be reached.

use std::time::Duration;

use hushnet_base::{ClientId, Moment};
use hushnet_protocol::codec::encode_fact;
use hushnet_sim::{Fact, FactKind, FactOf, Game, Roster, Seat};

use super::{RunningState, Session};
use crate::mesh::{
    DeltaSyncInput, link_state::Role, local_player::TickContext, messages::MeshOutput,
};

/// How long link-state updates may lag behind a join or a return. No player is declared
/// disconnected this soon after its join or return, or for half as long after a transfer.
const LINK_STATE_LAG: Duration = Duration::from_secs(1);

impl<G: Game> Session<G> {
    /// Returns the tick to create facts for, given the ticks that are due. It never decreases.
    pub(super) fn fact_tick(&mut self, due: u64) -> u64 {
        let head = self.timeline().map_or(0, |timeline| timeline.head().max(timeline.sealed()));
        let tick = due.saturating_sub(1).max(head) + u64::from(self.delay.ticks());
        self.target = self.target.max(tick);
        self.target
    }

    /// Adds a fact to this peer's history and timeline. Returns false if the fact is already known
    /// or its tick is final.
    pub(super) fn insert_fact(&mut self, tick: u64, fact: FactOf<G>) -> bool {
        let Some(RunningState { timeline, history, .. }) = &mut self.running else {
            return false;
        };
        if tick < timeline.sealed() || history.facts.holds(tick, fact.key()) {
            return false;
        }
        self.changed |= matches!(fact.kind, FactKind::Disconnect { .. });
        timeline.insert(tick, fact.clone());
        history.facts.insert(tick, fact)
    }

    /// Adds local facts to the history, and sends the new ones to all neighbours.
    fn publish(&mut self, tick: u64, facts: Vec<FactOf<G>>) {
        let encoded = facts.into_iter().filter_map(|fact| {
            let encoded = encode_fact::<G>(tick, &fact)
                .expect("the value was encoded once already, when it was submitted");
            self.insert_fact(tick, fact).then_some(encoded)
        });
        let encoded: Vec<_> = encoded.collect();
        if !encoded.is_empty() {
            self.out.push_back(MeshOutput::DeltaSync(DeltaSyncInput::Forward(None, encoded)));
        }
    }

    /// Updates this peer's role, and creates and sends its facts for `tick`.
    pub(super) fn create_facts(&mut self, now: Moment, tick: u64) {
        let role = match () {
            _ if self.has_seat() => Role::Seated,
            _ if self.local_players.iter().any(|local| local.wants_seat(now)) => Role::Joining,
            _ => Role::Passive,
        };
        if role != self.role {
            self.announced_at = if self.role == Role::Passive { now } else { self.announced_at };
            self.role = role;
            self.out.push_back(MeshOutput::DeltaSync(DeltaSyncInput::RoleChanged(role)));
        }
        let Some(RunningState { history, timeline, .. }) = &self.running else { return };
        let roster = history.roster_after(tick);
        let peer = &self.settings.peer;
        // A joining peer waits one round trip to the furthest player. By then the others have
        // raised their input delay, and their earlier facts have arrived. It waits longer if it has
        // no path to some player yet.
        let all_reachable = roster.seats().iter().all(|seat| !seat.connected || self.reaches(seat));
        let join_delay = self.reachability.slowest * 2
            + if all_reachable { Duration::ZERO } else { LINK_STATE_LAG };
        let cx = TickContext {
            now,
            tick,
            roster: &roster,
            unseats: &timeline.final_state().requests().unseats,
            announced: self.announced_at + join_delay <= now,
            seats: self.settings.mesh_rules.seats,
            name: &peer.name,
            passive_after: peer.passive_after,
            compared: history.sealed().saturating_sub(2 * u64::from(self.rules.checkpoint_ticks)),
        };
        let events = &mut self.pending.events;
        let own = self.local_players.iter_mut().flat_map(|local| local.create_facts(&cx, events));
        let mut facts: Vec<_> = own.collect();
        let disconnects = self.find_disconnects(now, tick, &roster);
        if self.local_players.iter().any(|local| local.seated) {
            facts.extend(disconnects);
            facts.extend(self.find_expired(now, &roster));
        } else if self.reachability.depth.is_none() {
            // No player can be reached who could declare these disconnects. Apply them locally
            // without sending them. This peer will adopt a player's history when it reaches one
            // again.
            for fact in disconnects {
                self.insert_fact(tick, fact);
            }
        }
        self.publish(tick, facts);
    }

    /// Whether the peer that owns a seat is this one or can be reached.
    fn reaches(&self, seat: &Seat<G::Input>) -> bool {
        self.reachability.peers.contains(&ClientId::of(seat.player).0)
            || ClientId::of(seat.player).0 == self.settings.peer.client
    }

    /// Returns a disconnect for each connected player who cannot be reached.
    fn find_disconnects(
        &self,
        now: Moment,
        tick: u64,
        roster: &Roster<G::Input>,
    ) -> Vec<FactOf<G>> {
        let is_settled = self
            .running
            .as_ref()
            .is_some_and(|running| running.adopted_at + LINK_STATE_LAG / 2 <= now);
        let lag = self.rules.ticks_in(LINK_STATE_LAG) + u64::from(self.delay.ticks());
        let seats = roster
            .seats()
            .iter()
            .filter(|seat| is_settled && seat.connected && seat.joined + lag <= tick);
        seats.filter(|seat| !self.reaches(seat)).map(disconnect_of::<G>).collect()
    }

    /// Returns a leave for each player who has been disconnected for longer than its seat is held.
    fn find_expired(&mut self, now: Moment, roster: &Roster<G::Input>) -> Vec<FactOf<G>> {
        let away = roster.seats().iter().filter(|seat| !seat.connected);
        let since = |seat: &Seat<_>| {
            (seat.player, self.held_seats.get(&seat.player).copied().unwrap_or(now))
        };
        self.held_seats = away.map(since).collect();
        let expired = self
            .held_seats
            .iter()
            .filter(|&(_, &since)| since + self.settings.mesh_rules.seat_hold <= now);
        expired.map(|(&player, _)| Fact { player, kind: FactKind::Leave }).collect()
    }

    /// Disconnects all players in this peer's own history, at the tick where the process froze.
    /// Otherwise this history would count more connected player-ticks than that of the peers who
    /// kept playing, and would win the verdict.
    pub(super) fn handle_freeze(&mut self) {
        let Some(RunningState { timeline, history, .. }) = &self.running else { return };
        let tick = timeline.head().max(timeline.sealed());
        let roster = history.roster_after(tick);
        for fact in roster.seats().iter().filter(|seat| seat.connected).map(disconnect_of::<G>) {
            self.insert_fact(tick, fact);
        }
        self.running_since = self.time;
        self.changed = true;
    }

    pub(super) fn leave_seats(&mut self, tick: u64) {
        let seated = self.local_players.drain(..).filter(|local| local.seated);
        let leaves =
            seated.map(|local| Fact { player: local.player, kind: FactKind::Leave }).collect();
        self.publish(tick, leaves);
    }
}

fn disconnect_of<G: Game>(seat: &Seat<G::Input>) -> FactOf<G> {
    Fact { player: seat.player, kind: FactKind::Disconnect { joined_at: Some(seat.joined) } }
}
