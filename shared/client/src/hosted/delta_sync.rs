//! A hosted client's side of the delta protocol. It turns deltas and feed batches into one ordered
//! sequence of updates, and delivers the local players' facts to the host.

use std::{collections::VecDeque, time::Duration};

use hushnet_base::{CloseReason, LinkId, Moment, NetAction, StateMachine, limits, player_id};
use hushnet_proto::{
    self as proto, Batch, CloseCode, Delta, client_message, entry, server_message::Kind,
};
use hushnet_protocol::{
    codec::decode_fact,
    delta::{DeltaStore, Direction, Neighbour},
};
use hushnet_sim::Game;

use super::{
    ClientOutput, LinksInput, Route, SessionInput,
    messages::{DeltaSyncInput, FeedUpdate, Update},
};

/// The most unacked entries that are stored. This is enough for eight players whose input changes
/// every tick, for the longest link timeout.
const STORE_CAP: usize = 1 << 14;

struct HostLink {
    id: LinkId,
    store: DeltaStore,
    neighbour: Neighbour,
    /// The round of the host's latest `Start`, or 0 before the first. Entries from other rounds are
    /// ignored.
    round: u32,
}

/// Exchanges deltas with the host, and decodes the feed.
pub struct DeltaSync<G: Game> {
    host: Option<HostLink>,
    /// The flush interval that was last reported to the session.
    interval: Duration,
    /// How long a lazy fact waits for a datagram.
    patience: Duration,
    out: VecDeque<ClientOutput<G>>,
}

impl<G: Game> DeltaSync<G> {
    pub(super) fn new() -> Self {
        Self {
            host: None,
            interval: Duration::ZERO,
            patience: Duration::ZERO,
            out: VecDeque::new(),
        }
    }

    /// The number of entries held, as a measure of memory use.
    pub fn footprint(&self) -> usize {
        self.host.as_ref().map_or(0, |host| host.store.count() + host.neighbour.count())
    }

    fn receive(
        &mut self,
        now: Moment,
        id: LinkId,
        route: Route,
        kind: Kind,
    ) -> Result<(), CloseReason> {
        let host = self.host.as_mut().filter(|host| host.id == id);
        let mut updates = Vec::new();
        match (kind, route, host) {
            (Kind::Start(start), Route::Feed, _) => {
                updates.push(Update::Start(in_range(start.checkpoint)?));
            }
            (Kind::Receipts(all), ..) => self.send_to_session(SessionInput::Receipts(all.receipts)),
            (Kind::Start(start), _, Some(host)) => {
                host.round = start.round;
                host.neighbour.receive_from(start.next_id);
                let first = start.past.first().map_or(start.checkpoint, |batch| batch.first_tick);
                updates.push(Update::Start(in_range(first)?));
                start.past.iter().try_for_each(|batch| read_batch(batch, &mut updates))?;
                updates.push(Update::Continue(start.checkpoint));
                for fact in &start.facts {
                    updates.push(read_fact(fact, 0)?);
                }
                updates.push(Update::Seal(in_range(start.sealed)?, None));
            }
            (Kind::Delta(delta), _, Some(host)) => {
                host.neighbour.handle_ack(now, &delta, &host.store);
                host.store.forget_before(host.neighbour.first_unacked().unwrap_or(0));
                if delta.round == host.round {
                    for entry in host.neighbour.handle_entries(now, delta)? {
                        let update = match entry {
                            entry::Kind::Fact(fact) if fact.trace.is_empty() => {
                                read_fact(&fact, 0)?
                            }
                            entry::Kind::Fact(fact) => {
                                updates.push(read_fact(&fact, 0)?);
                                Update::Trace(fact.tick, player_id(fact.player), fact.trace)
                            }
                            entry::Kind::Seal(seal) => {
                                Update::Seal(in_range(seal.tick)?, seal.hash)
                            }
                            entry::Kind::Seat(_) | entry::Kind::Urgent(_) => {
                                return Err(CloseReason::refused(
                                    "the host sent an entry that only clients may send",
                                ));
                            }
                        };
                        updates.push(update);
                    }
                }
            }
            (Kind::Seats(seats), _, Some(_)) => {
                if seats.precedes_start {
                    self.send_to_session(SessionInput::Updates(id, route, vec![Update::End]));
                }
                self.send_to_session(SessionInput::Places(seats.places))
            }
            (_, Route::Host, None) => {}
            _ => {
                return Err(CloseReason::refused(
                    "this kind of message is not allowed on this link",
                ));
            }
        }
        if !updates.is_empty() {
            self.send_to_session(SessionInput::Updates(id, route, updates));
        }
        Ok(())
    }

    fn receive_feed(&mut self, id: LinkId, feed: FeedUpdate) -> Result<(), CloseReason> {
        let known = std::mem::replace(&mut self.interval, feed.interval);
        if known != feed.interval || feed.batches.is_empty() {
            self.send_to_session(SessionInput::Interval(feed.interval));
        }
        let mut updates = Vec::new();
        feed.batches.iter().try_for_each(|batch| read_batch(batch, &mut updates))?;
        if !updates.is_empty() {
            self.send_to_session(SessionInput::Updates(id, Route::Feed, updates));
        }
        Ok(())
    }

    fn send_to_session(&mut self, input: SessionInput<G>) {
        self.out.push_back(ClientOutput::Session(input));
    }

    fn close(&mut self, id: LinkId, close_reason: CloseReason) {
        self.host.take_if(|host| host.id == id);
        self.out.push_back(ClientOutput::Links(LinksInput::Close(id, close_reason)));
    }
}

fn in_range(tick: u64) -> Result<u64, CloseReason> {
    (tick < limits::TICKS)
        .then_some(tick)
        .ok_or_else(|| CloseReason::refused("a tick is out of range"))
}

/// Decodes a fact whose tick is relative to `first_tick`.
fn read_fact<G: Game>(fact: &proto::Fact, first_tick: u64) -> Result<Update<G>, CloseReason> {
    let tick = in_range(fact.tick.saturating_add(first_tick))?;
    Ok(Update::Fact(tick, decode_fact::<G>(fact).map_err(CloseReason::refused)?))
}

fn read_batch<G: Game>(batch: &Batch, updates: &mut Vec<Update<G>>) -> Result<(), CloseReason> {
    let end = in_range(batch.first_tick.saturating_add(batch.ticks.into()))?;
    updates.push(Update::Continue(batch.first_tick));
    for fact in &batch.facts {
        updates.push(read_fact(fact, batch.first_tick)?);
    }
    updates.push(Update::Seal(end, batch.hash));
    Ok(())
}

impl<G: Game> StateMachine for DeltaSync<G> {
    type In = DeltaSyncInput;
    type Out = ClientOutput<G>;

    fn handle(&mut self, now: Moment, input: DeltaSyncInput) {
        match input {
            DeltaSyncInput::Opened(id, route) => {
                if route == Route::Host {
                    let mut neighbour = Neighbour::new(Direction::UP, Direction::DOWN);
                    neighbour.set_patience(self.patience);
                    self.host = Some(HostLink {
                        id,
                        store: DeltaStore::new(STORE_CAP),
                        neighbour,
                        round: 0,
                    });
                }
                self.send_to_session(SessionInput::Opened(id, route));
            }
            DeltaSyncInput::SuccessorOpened(id) => {
                self.send_to_session(SessionInput::SuccessorOpened(id))
            }
            DeltaSyncInput::Welcomed(id, route, info) => {
                if let Some(host) = self.host.as_mut().filter(|host| host.id == id) {
                    let first = host.neighbour.first_unacked().unwrap_or(1);
                    host.neighbour.send_from(first, &mut host.store);
                }
                self.send_to_session(SessionInput::Welcomed(id, route, info));
            }
            DeltaSyncInput::Feed(id, feed) => {
                if let Err(close_reason) = self.receive_feed(id, feed) {
                    self.close(id, close_reason);
                }
            }
            DeltaSyncInput::Received(id, route, kind) => {
                if let Err(close_reason) = self.receive(now, id, route, kind) {
                    self.close(id, close_reason);
                }
            }
            DeltaSyncInput::Down(id, route, reason) => {
                self.host.take_if(|host| host.id == id);
                self.send_to_session(SessionInput::Down(route, reason));
            }
            // A fact and its first copy both arrive in time. If both are lost, the host only moves
            // the fact to a later tick.
            DeltaSyncInput::Slack(slack) => {
                self.patience = slack / 2;
                if let Some(host) = &mut self.host {
                    host.neighbour.set_patience(self.patience);
                }
            }
            DeltaSyncInput::Send(id, entries) => {
                if let Some(host) = self.host.as_mut().filter(|host| host.id == id) {
                    for entry in entries {
                        host.store.push(now, entry);
                    }
                    if host.neighbour.is_behind(&host.store) {
                        self.close(
                            id,
                            CloseReason::new(
                                CloseCode::TimedOut,
                                "the host has stopped acknowledging inputs",
                            ),
                        );
                    }
                }
            }
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        let Some(host) = &mut self.host else { return };
        for delta in host.neighbour.transmit(now, &mut host.store) {
            let delta = client_message::Kind::Delta(Delta { round: host.round, ..delta });
            self.out.push_back(ClientOutput::Net(NetAction::to_server(host.id, delta)));
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        self.host.as_ref().and_then(|host| host.neighbour.deadline(&host.store))
    }

    fn poll_output(&mut self) -> Option<ClientOutput<G>> {
        self.out.pop_front()
    }
}
