//! The deltas that the sequencer receives from its players, and sends to them.

use std::time::Duration;

use hushnet_base::{
    ClientId, CloseReason, LinkId, Moment, NetAction, earliest, limits, player_id, trace,
};
use hushnet_proto::{self as proto, Delta, UnseatedReason, entry, server_message};

use super::{Sequencer, schedule::round_up};
use crate::area::{AreaOutput, SnapshotsInput, seats::Request};

/// After a round of sends, the next waits this long for each client that was sent to. So a large area
/// makes at most 10,000 sends a second, and each carries more facts.
const PAUSE_PER_SEND: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// Deltas that can wait are sent at multiples of this on the host's clock, so that areas share their
/// wake-ups.
const TIMER_STEP: Duration = Duration::from_millis(5);

impl Sequencer {
    pub(super) fn receive(
        &mut self,
        now: Moment,
        link: LinkId,
        delta: Delta,
    ) -> Result<(), CloseReason> {
        let window = self.window(now);
        let Some(&id) = self.by_link.get(&link) else { return Ok(()) };
        let client = self.clients.get_mut(&id).expect("every link belongs to a client");
        if delta.round == client.round {
            client.neighbour.handle_ack(now, &delta, &self.store);
        }
        for entry in client.neighbour.handle_entries(now, delta)? {
            match entry {
                entry::Kind::Fact(mut fact) => {
                    if !(trace::is_context(&fact.trace) && client.trace_limit.take(now)) {
                        fact.trace.clear();
                    }
                    let (author, slot) = ClientId::of(player_id(fact.player));
                    if author != id {
                        return Err(CloseReason::refused("a fact names another client's player"));
                    }
                    if !client.fact_limits[slot].take(now) {
                        return Err(CloseReason::refused("too many facts"));
                    }
                    self.game.check_fact(&fact).map_err(CloseReason::refused)?;
                    self.seats.accept(window, fact)?;
                }
                entry::Kind::Seat(request) => {
                    let slot = request.slot as usize;
                    if slot >= limits::LOCAL_PLAYERS || !client.seat_request_limit.take(now) {
                        return Err(CloseReason::refused("too many seat requests"));
                    }
                    if request.wanted {
                        let player = id.player(slot);
                        let follows = request.follows;
                        self.seats.request(
                            window,
                            Request { player, name: &client.name, rights: &client.rights, follows },
                        );
                    } else {
                        self.seats.unseat(window, id.player(slot), Some(UnseatedReason::Asked));
                    }
                }
                entry::Kind::Urgent(_) => self.is_hurried = true,
                entry::Kind::Seal(_) => {
                    return Err(CloseReason::refused("only the host may send seals"));
                }
            }
        }
        Ok(())
    }

    /// Answers a [`proto::StartRequest`]. A client that has lost its seat since it asked gets
    /// nothing, because a broadcast delay applies to it again.
    pub(super) fn start_again(
        &mut self,
        now: Moment,
        link: LinkId,
        anchor: u64,
    ) -> Result<(), CloseReason> {
        let Some(&id) = self.by_link.get(&link) else { return Ok(()) };
        let client = self.clients.get_mut(&id).expect("every link belongs to a client");
        if !client.seat_request_limit.take(now) {
            return Err(CloseReason::refused("too many requests to start again"));
        }
        client.anchor = Some(anchor);
        if client.neighbour.first_unacked().is_some() {
            self.start(id);
        }
        Ok(())
    }

    /// Sends a client everything from its anchor or the checkpoint on, and starts a new round of
    /// deltas.
    pub(super) fn start(&mut self, id: ClientId) {
        let client = self.clients.get_mut(&id).expect("only connected clients are started");
        client.round = client.round.wrapping_add(1);
        client.neighbour.send_from(self.store.next_id(), &mut self.store);
        let start = server_message::Kind::Start(proto::Start {
            checkpoint: self.checkpoint,
            facts: self.facts.values().flatten().cloned().collect(),
            sealed: self.counts.sealed,
            next_id: self.store.next_id(),
            round: client.round,
            past: client
                .anchor
                .map_or_else(Vec::new, |tick| self.recent.between(tick, self.checkpoint)),
        });
        self.out.push_back(AreaOutput::Net(NetAction::to_client(client.link, start)));
        self.out.push_back(AreaOutput::Snapshots(SnapshotsInput::Start(client.link)));
    }

    /// Sends the deltas that are due, and works out when the next are.
    pub(super) fn transmit(&mut self, now: Moment) {
        if std::mem::take(&mut self.is_hurried) {
            self.store.hurry();
        }
        if now < self.paused_until {
            self.transmit_at = Some(self.paused_until);
            return;
        }
        let behind = self.clients.iter().filter(|(_, it)| it.neighbour.is_behind(&self.store));
        for id in behind.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.start(id);
        }
        let (mut needed, mut sends) = (self.store.next_id(), 0);
        self.transmit_at = None;
        for client in self.clients.values_mut() {
            let deltas = client.neighbour.transmit(now, &mut self.store);
            sends += u32::from(!deltas.is_empty());
            for delta in deltas {
                let delta = server_message::Kind::Delta(Delta { round: client.round, ..delta });
                self.out.push_back(AreaOutput::Net(NetAction::to_client(client.link, delta)));
            }
            needed = needed.min(client.neighbour.first_unacked().unwrap_or(needed));
            self.transmit_at = earliest([self.transmit_at, client.neighbour.deadline(&self.store)]);
        }
        self.store.forget_before(needed);
        self.paused_until = now + LONGEST_PAUSE.min(PAUSE_PER_SEND * sends);
        self.transmit_at =
            self.transmit_at.map(|at| round_up(at.max(self.paused_until), TIMER_STEP));
    }
}
