//! When one link's deltas are sent, and what has been received on it.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use hushnet_base::{CloseReason, Moment, earliest};
use hushnet_proto::{Delta, Entry, entry};

use super::{DeltaStore, packing::RunHead, unpack};

/// The minimum time between two sends. Entries that are added meanwhile share the next datagram.
const SEND_INTERVAL: Duration = Duration::from_millis(5);
/// The longest that an author lets a lazy entry wait, however much time it has.
const MAX_PATIENCE: Duration = Duration::from_millis(100);
/// How long a gap among the received entries may close by itself before it is reported.
const GAP_DELAY: Duration = Duration::from_millis(20);
/// The most gaps in one report. Later ones are reported once these are filled.
const MAX_GAPS: usize = 8;
/// For how long a loss is reported, so that the report itself is not lost.
const LOSS_REPORT_TIME: Duration = Duration::from_secs(1);
/// For how long a link then counts as lossy. Each entry gets one more copy, and the copies of an
/// urgent entry do not wait for other datagrams.
const LOSSY_TIME: Duration = Duration::from_secs(30);
/// The margin for jitter in the wait before entries are sent again.
const RESEND_SLACK: Duration = Duration::from_millis(40);
/// The budget, in bytes, for redundant copies of earlier entries in one send.
const REPEAT_BYTES: usize = 600;
/// The most datagrams in one send.
const MAX_BURST: usize = 32;
/// The most redundant copies of an entry that are sent after the first copy.
const MAX_REPEATS: usize = 8;

/// How one direction of a link is tuned.
#[derive(Clone, Copy, Debug)]
pub struct Direction {
    /// The most entries in flight, and so the most that the receiver buffers out of order.
    window: u64,
    /// How many redundant copies of each entry are sent.
    repeats: usize,
    /// How long a copy of an urgent entry waits for another datagram, if the link is lossy.
    repeat_after: Duration,
    /// How long a lazy entry waits until [`Neighbour::set_patience`] is called.
    patience: Duration,
    /// How long the receiver's ack waits for a datagram that is sent anyway.
    ack_delay: Duration,
}

impl Direction {
    /// From a player to the host, whose next seal carries the ack.
    pub const UP: Self = Self {
        window: 1 << 10,
        repeats: 2,
        repeat_after: Duration::from_millis(15),
        patience: Duration::ZERO,
        ack_delay: Duration::from_millis(225),
    };
    /// From the host to a player. The window holds one second of inputs from 255 players. Lazy
    /// entries go with the next seal. Acks are rare, because they make up an idle player's traffic.
    pub const DOWN: Self = Self {
        window: 1 << 14,
        repeats: 1,
        repeat_after: Duration::from_millis(20),
        patience: Duration::from_millis(250),
        ack_delay: Duration::from_millis(300),
    };
    /// From one peer of a mesh to another.
    pub const PEER_TO_PEER: Self =
        Self { window: 1 << 12, ack_delay: Duration::from_millis(60), ..Self::UP };
}

struct SendState {
    acked: u64,
    sent: u64,
    /// For each of the last sends, the first id that was new in it. The newest send comes first.
    recent_first_ids: [u64; MAX_REPEATS],
    resent_at: Moment,
    /// The ids that the neighbour has reported as missing, in order, until they are sent again.
    gaps: Vec<Range<u64>>,
    gap_reported_at: Moment,
}

/// The ids that a delta reports as missing.
fn gaps_of(delta: &Delta) -> impl Iterator<Item = Range<u64>> {
    let id = |offset: u32| delta.ack + 1 + u64::from(offset);
    delta.gaps.chunks_exact(2).take(MAX_GAPS).map(move |gap| id(gap[0])..id(gap[1]))
}

/// The send and receive state of one link.
pub struct Neighbour {
    outbound: Direction,
    inbound: Direction,
    sending: Option<SendState>,
    /// When the link no longer counts as lossy, if it does now.
    lossy_until: Option<Moment>,
    sent_at: Option<Moment>,
    round_trip: Duration,
    /// The highest id that has been received without a gap.
    received: u64,
    out_of_order: BTreeMap<u64, Entry>,
    /// The ids of the neighbour's players, by index.
    players: Vec<Option<u64>>,
    /// Until when the neighbour is told that one of its datagrams was lost.
    reports_loss_until: Moment,
    ack_at: Option<Moment>,
    last_ack: u64,
}

impl Neighbour {
    /// A link that sends only acks until [`send_from`](Self::send_from) is called.
    pub fn new(outbound: Direction, inbound: Direction) -> Self {
        Self {
            outbound,
            inbound,
            sending: None,
            lossy_until: None,
            sent_at: None,
            round_trip: Duration::from_millis(100),
            received: 0,
            out_of_order: BTreeMap::new(),
            players: Vec::new(),
            reports_loss_until: Moment::ZERO,
            ack_at: None,
            last_ack: 0,
        }
    }

    /// Starts sending entries from `id`.
    pub fn send_from(&mut self, id: u64, store: &mut DeltaStore) {
        store.introduce_again();
        self.sending = Some(SendState {
            acked: id - 1,
            sent: id - 1,
            recent_first_ids: [id; MAX_REPEATS],
            resent_at: Moment::ZERO,
            gaps: Vec::new(),
            gap_reported_at: Moment::ZERO,
        });
    }

    /// Stops sending entries.
    pub fn stop_sending(&mut self) {
        self.sending = None;
    }

    /// Makes `id` the next id to be received, and drops any entries that are buffered out of order.
    pub fn receive_from(&mut self, id: u64) {
        self.received = id.saturating_sub(1);
        self.out_of_order.clear();
    }

    /// Sets how many redundant copies of each entry are sent, from one to eight.
    pub fn set_repeats(&mut self, repeats: usize) {
        self.outbound.repeats = repeats.clamp(1, MAX_REPEATS);
    }

    /// Sets how long a lazy entry waits for a datagram, and then each of its copies.
    pub fn set_patience(&mut self, patience: Duration) {
        self.outbound.patience = patience.min(MAX_PATIENCE);
    }

    /// Stops waiting for any missing ids before `id`.
    pub fn skip_to(&mut self, id: u64) {
        if id.saturating_sub(1) > self.received {
            self.receive_from(id);
        }
    }

    /// The first id that the neighbour has not acked, or `None` if it is not being sent entries.
    pub fn first_unacked(&self) -> Option<u64> {
        self.sending.as_ref().map(|sending| sending.acked + 1)
    }

    /// Whether the store has dropped an entry that the neighbour needs.
    pub fn is_behind(&self, store: &DeltaStore) -> bool {
        self.first_unacked().is_some_and(|id| id < store.first_id)
    }

    /// Handles the cumulative ack in a delta. An ack for an id that is not in the store is ignored.
    pub fn handle_ack(&mut self, now: Moment, delta: &Delta, store: &DeltaStore) {
        let Some(sending) = &mut self.sending else { return };
        if let Some(stored) = store.get(delta.ack).filter(|_| delta.ack > sending.acked) {
            sending.acked = delta.ack;
            sending.sent = sending.sent.max(delta.ack);
            // An older entry may have waited behind a gap, which says nothing of the round trip.
            if stored.created >= sending.gap_reported_at {
                let sample = now.saturating_sub(stored.created).min(Duration::from_secs(2));
                self.round_trip = (self.round_trip * 7 + sample) / 8;
            }
        }
        if delta.ack == sending.acked {
            sending.gaps = gaps_of(delta).collect();
        }
        if !delta.gaps.is_empty() {
            sending.gap_reported_at = now;
        }
        if delta.has_loss {
            self.lossy_until = Some(now + LOSSY_TIME);
        }
    }

    fn unpack(&mut self, now: Moment, delta: Delta) -> Result<Vec<Entry>, CloseReason> {
        let first_new = delta.first_id.saturating_add(delta.repeated.into());
        if first_new.saturating_sub(1) > self.received {
            self.reports_loss_until = now + LOSS_REPORT_TIME;
        }
        unpack(delta, |RunHead { index, id, last_entry }| {
            // An old run's index may have another meaning by now, and its entries are not used.
            if last_entry <= self.received {
                return Some(0);
            }
            self.players.resize(self.players.len().max(index + 1), None);
            self.players[index] = id.or(self.players[index]);
            self.players[index]
        })
    }

    /// Handles a delta's entries. Returns those that can be delivered in order. Each entry is
    /// returned only once.
    pub fn handle_entries(
        &mut self,
        now: Moment,
        delta: Delta,
    ) -> Result<Vec<entry::Kind>, CloseReason> {
        let (first, entries) = (delta.first_id, self.unpack(now, delta)?);
        Ok(self.put_in_order(now, first, entries))
    }

    /// Handles a delta's entries. Returns those that were not seen before, without waiting for
    /// missing earlier ones.
    pub fn handle_unordered(
        &mut self,
        now: Moment,
        delta: Delta,
    ) -> Result<Vec<entry::Kind>, CloseReason> {
        let (first, mut entries) = (delta.first_id, self.unpack(now, delta)?);
        let is_new = |id: &u64| *id > self.received && !self.out_of_order.contains_key(id);
        let unseen = (first..u64::MAX).zip(&mut entries).filter(|(id, _)| is_new(id));
        let unseen = unseen.filter_map(|(_, entry)| entry.kind.take()).collect();
        self.put_in_order(now, first, entries);
        Ok(unseen)
    }

    fn put_in_order(&mut self, now: Moment, first: u64, entries: Vec<Entry>) -> Vec<entry::Kind> {
        if entries.is_empty() {
            return Vec::new();
        }
        let mut ready = Vec::with_capacity(entries.len());
        for (id, entry) in (first..u64::MAX).zip(entries) {
            match id.saturating_sub(self.received) {
                1 => {
                    let mut next = Some(entry);
                    while let Some(entry) = next {
                        self.received += 1;
                        ready.extend(entry.kind);
                        next = self.out_of_order.remove(&self.received.wrapping_add(1));
                    }
                }
                gap if gap > 1 && gap <= self.inbound.window => {
                    drop(self.out_of_order.insert(id, entry))
                }
                _ => {}
            }
        }
        let is_pressing = !self.out_of_order.is_empty()
            || self.received.saturating_sub(self.last_ack) > self.inbound.window / 4;
        let delay = if is_pressing { GAP_DELAY } else { self.inbound.ack_delay };
        self.ack_at = earliest([self.ack_at, Some(now + delay)]);
        ready
    }

    /// The first id that still gets a redundant copy.
    fn first_repeated(&self, sending: &SendState) -> u64 {
        let repeats = self.outbound.repeats + usize::from(self.lossy_until.is_some());
        sending.recent_first_ids[repeats.min(MAX_REPEATS) - 1].max(sending.acked + 1)
    }

    /// When [`transmit`](Self::transmit) next has something to send.
    pub fn deadline(&self, store: &DeltaStore) -> Option<Moment> {
        let after = |gap| self.sent_at.map_or(Moment::ZERO, |sent_at| sent_at + gap);
        let Direction { patience, repeat_after, .. } = self.outbound;
        let entries = self.sending.as_ref().and_then(|sending| {
            let resend_at = self.resend_at(store)?;
            let fresh = store.get(sending.sent + 1);
            let fresh = fresh.filter(|_| sending.sent < self.last_sendable(sending, store));
            let fresh_at = fresh.map(|oldest| match sending.sent < store.last_prompt {
                true => Moment::ZERO,
                false => oldest.created + patience,
            });
            let repeated = Some(self.first_repeated(sending)).filter(|&id| id <= sending.sent);
            let is_pressing = |id| id <= store.last_urgent && self.lossy_until.is_some();
            let repeat_at = repeated.map(|id| match is_pressing(id) {
                true => after(repeat_after),
                false => after(repeat_after.max(patience)),
            });
            earliest([Some(resend_at), fresh_at, repeat_at]).map(|at| at.max(after(SEND_INTERVAL)))
        });
        earliest([entries, self.ack_at])
    }

    fn resend_at(&self, store: &DeltaStore) -> Option<Moment> {
        let sending = self.sending.as_ref()?;
        let first_sent = store.get(sending.acked + 1)?.created + self.outbound.patience;
        let wait = self.round_trip + self.outbound.ack_delay + RESEND_SLACK;
        Some(match sending.gaps.is_empty() {
            true => first_sent.max(sending.resent_at) + wait,
            // A gap is reported until it is filled, so the last resend is given time to arrive.
            false => sending.resent_at + self.round_trip.max(RESEND_SLACK),
        })
    }

    fn last_sendable(&self, sending: &SendState, store: &DeltaStore) -> u64 {
        (store.next_id() - 1).min(sending.acked + self.outbound.window)
    }

    /// The datagrams that are due. The caller fills in their `round`.
    pub fn transmit(&mut self, now: Moment, store: &mut DeltaStore) -> Vec<Delta> {
        if self.deadline(store).is_none_or(|deadline| now < deadline) {
            return Vec::new();
        }
        let mut deltas = self.pack_entries(now, store);
        if deltas.is_empty() {
            deltas.push(Delta::default());
        } else {
            self.sent_at = Some(now);
        }
        self.lossy_until.take_if(|until| *until <= now);
        (self.ack_at, self.last_ack) = (None, self.received);
        let gaps = self.gaps();
        for delta in &mut deltas {
            (delta.ack, delta.gaps) = (self.received, gaps.clone());
            delta.has_loss = now < self.reports_loss_until;
        }
        deltas
    }

    /// The first gaps among the received entries, as [`Delta::gaps`] has them.
    fn gaps(&self) -> Vec<u32> {
        let offsets = self.out_of_order.keys().map(|id| (id - self.received - 1) as u32);
        let mut expected = 0;
        let gaps = offsets.map(|offset| [std::mem::replace(&mut expected, offset + 1), offset]);
        gaps.filter(|[start, end]| start < end).take(MAX_GAPS).flatten().collect()
    }

    fn pack_entries(&mut self, now: Moment, store: &mut DeltaStore) -> Vec<Delta> {
        let Some(resend_at) = self.resend_at(store) else { return Vec::new() };
        let mut sending = self.sending.take().expect("there is a resend time only while sending");
        let (unsent, mut gaps) = (sending.sent + 1, Vec::new());
        let mut first_new = unsent;
        if now >= resend_at {
            (first_new, sending.resent_at) = (sending.acked + 1, now);
            gaps = std::mem::take(&mut sending.gaps);
            // After a timeout, the first and the last entries make the neighbour report the rest.
            gaps.extend(gaps.is_empty().then_some(sending.sent..unsent));
        }
        let (mut id, mut repeated) = (first_new, 0);
        let first_repeated = self.first_repeated(&sending);
        while id > first_repeated && repeated < REPEAT_BYTES {
            id -= 1;
            repeated += store.get(id).expect("the store holds every unacked id").size;
        }
        sending.recent_first_ids.rotate_right(1);
        sending.recent_first_ids[0] = first_new;

        let (last, mut deltas) = (self.last_sendable(&sending, store), Vec::new());
        while id <= last && deltas.len() < MAX_BURST {
            let (delta, end) = store.pack(id..=last, sending.acked);
            let repeated = first_new.clamp(id, end) - id;
            deltas.push(Delta { repeated: repeated as u32, ..delta });
            // Only gaps are sent again. Anything more would add to the load that caused the loss.
            let next_missing =
                gaps.iter().find(|gap| end < gap.end).map_or(unsent, |gap| gap.start);
            id = if end < first_new { end } else { next_missing.min(unsent).max(end) };
        }
        sending.sent = sending.sent.max(id - 1);
        self.sending = Some(sending);
        deltas
    }

    /// How many received entries are buffered until a gap is filled.
    pub fn count(&self) -> usize {
        self.out_of_order.len()
    }
}
