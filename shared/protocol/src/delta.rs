//! Reliable delivery of numbered entries over datagrams, with cumulative acks.
//!
//! A node has one [`DeltaStore`] of outgoing entries, and one [`Neighbour`] for each link, which
//! tracks what the other side has acked. By default each entry is included in up to three
//! consecutive datagrams, which hides most loss without waiting for a round trip. If an entry is
//! still not acked, all unacked entries are sent again. Once everything is acked, nothing is sent.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use hushnet_base::{Moment, earliest, limits};
use hushnet_proto::{Delta, Entry, entry};
use prost::Message;

/// The minimum time between two sends. Entries that are added meanwhile share the next datagram.
const SEND_INTERVAL: Duration = Duration::from_millis(5);
/// How long an ack waits to be piggybacked on an entry. QUIC delays its own ack for longer, so that
/// one travels in the same packet.
const ACK_DELAY: Duration = Duration::from_millis(20);
/// The margin for jitter in the retransmission timeout, on top of the round trip and the ack delay.
const RESEND_SLACK: Duration = Duration::from_millis(40);
/// The budget, in bytes, for redundant copies of earlier entries in one send.
const REPEAT_BYTES: usize = 600;
/// The most datagrams in one send. At [`SEND_INTERVAL`] this allows about 3 MB/s.
const MAX_BURST: usize = 16;
/// The most redundant copies of an entry that are sent after the first copy.
const MAX_REPEATS: usize = 8;

struct StoredEntry {
    entry: Entry,
    size: usize,
    created: Moment,
}

/// A node's recent entries, by id. Ids start at 1.
pub struct DeltaStore {
    first_id: u64,
    entries: VecDeque<StoredEntry>,
    /// The id of the last entry that is not a seal. Later entries are seals, whose redundant copies
    /// can wait for the next seal and need no datagram of their own.
    last_urgent: u64,
    cap: usize,
}

impl DeltaStore {
    /// A store that drops its oldest entry beyond `cap`.
    pub fn new(cap: usize) -> Self {
        Self { first_id: 1, entries: VecDeque::new(), last_urgent: 0, cap }
    }

    /// Appends an entry under the next id.
    pub fn push(&mut self, now: Moment, kind: entry::Kind) {
        if !matches!(kind, entry::Kind::Seal(_)) {
            self.last_urgent = self.next_id();
        }
        let entry = Entry { kind: Some(kind) };
        // A repeated field adds a tag and up to two bytes of length.
        self.entries.push_back(StoredEntry { size: entry.encoded_len() + 3, entry, created: now });
        self.forget_before(self.next_id().saturating_sub(self.cap as u64));
    }

    /// The id of the next entry.
    pub fn next_id(&self) -> u64 {
        self.first_id + self.entries.len() as u64
    }

    /// Drops the entries before `id`. Call this once every neighbour has acked them.
    pub fn forget_before(&mut self, id: u64) {
        while self.first_id < id && self.entries.pop_front().is_some() {
            self.first_id += 1;
        }
    }

    /// How many entries are held.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    fn get(&self, id: u64) -> Option<&StoredEntry> {
        self.entries.get(usize::try_from(id.checked_sub(self.first_id)?).ok()?)
    }
}

/// How one direction of a link is tuned.
#[derive(Clone, Copy, Debug)]
pub struct Direction {
    /// The most entries in flight, and so the most that the receiver buffers out of order.
    window: u64,
    /// How long a redundant copy waits to be piggybacked on a new entry before it is sent alone.
    repeat_after: Duration,
    /// The minimum time between the receiver's last datagram and one that carries only an ack.
    ack_gap: Duration,
}

impl Direction {
    /// From a player to the host. Copies follow quickly, so that a single key press survives two
    /// lost datagrams and still arrives within the acceptance window.
    pub const UP: Self =
        Self { window: 1 << 10, repeat_after: Duration::from_millis(25), ack_gap: ACK_DELAY };
    /// From the host to a player. The window holds one second of inputs from 255 players. Acks are
    /// spaced further apart, because they make up the traffic of an idle player.
    pub const DOWN: Self = Self {
        window: 1 << 14,
        repeat_after: Duration::from_millis(60),
        ack_gap: Duration::from_millis(40),
    };
    /// From one peer of a mesh to another.
    pub const PEER_TO_PEER: Self = Self { window: 1 << 12, ..Self::UP };
}

struct SendState {
    acked: u64,
    sent: u64,
    /// For each of the last sends, the first id that was new in it. The newest send comes first.
    recent_first_ids: [u64; MAX_REPEATS],
    resent_at: Moment,
}

/// The send and receive state of one link.
pub struct Neighbour {
    outbound: Direction,
    inbound: Direction,
    sending: Option<SendState>,
    repeats: usize,
    sent_at: Option<Moment>,
    round_trip: Duration,
    /// The highest id that has been received without a gap.
    received: u64,
    out_of_order: BTreeMap<u64, Entry>,
    ack_at: Option<Moment>,
    acked_at: Moment,
}

impl Neighbour {
    /// A link that sends only acks until [`send_from`](Self::send_from) is called.
    pub fn new(outbound: Direction, inbound: Direction) -> Self {
        Self {
            outbound,
            inbound,
            sending: None,
            repeats: 2,
            sent_at: None,
            round_trip: Duration::from_millis(100),
            received: 0,
            out_of_order: BTreeMap::new(),
            ack_at: None,
            acked_at: Moment::ZERO,
        }
    }

    /// Starts sending entries from `id`, or stops sending them if it is `None`.
    pub fn send_from(&mut self, id: Option<u64>) {
        self.sending = id.map(|id| SendState {
            acked: id - 1,
            sent: id - 1,
            recent_first_ids: [id; MAX_REPEATS],
            resent_at: Moment::ZERO,
        });
    }

    /// Makes `id` the next id to be received, and drops any entries that are buffered out of order.
    pub fn receive_from(&mut self, id: u64) {
        self.received = id.saturating_sub(1);
        self.out_of_order.clear();
    }

    /// Sets how many redundant copies of each entry are sent, from one to eight. The default is
    /// two.
    pub fn set_repeats(&mut self, repeats: usize) {
        self.repeats = repeats.clamp(1, MAX_REPEATS);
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

    /// Handles the neighbour's cumulative ack. An ack for an id that is not in the store is
    /// ignored.
    pub fn handle_ack(&mut self, now: Moment, ack: u64, store: &DeltaStore) {
        if let Some(sending) = self.sending.as_mut().filter(|sending| ack > sending.acked)
            && let Some(stored) = store.get(ack)
        {
            sending.acked = ack;
            sending.sent = sending.sent.max(ack);
            let sample = now.saturating_sub(stored.created).min(Duration::from_secs(2));
            self.round_trip = (self.round_trip * 7 + sample) / 8;
        }
    }

    /// Handles entries with consecutive ids from `first`. Returns the entries that can be delivered
    /// in order. Each entry is returned only once.
    pub fn handle_entries(
        &mut self,
        now: Moment,
        first: u64,
        entries: Vec<Entry>,
    ) -> Vec<entry::Kind> {
        let mut ready = Vec::new();
        for (id, entry) in (first..u64::MAX).zip(entries) {
            self.ack_at.get_or_insert((now + ACK_DELAY).max(self.acked_at + self.inbound.ack_gap));
            match id.saturating_sub(self.received) {
                1 => {
                    let mut next = Some(entry);
                    while let Some(entry) = next {
                        self.received += 1;
                        ready.extend(entry.kind);
                        next = self.out_of_order.remove(&(self.received + 1));
                    }
                }
                gap if gap > 1 && gap <= self.inbound.window => {
                    drop(self.out_of_order.insert(id, entry))
                }
                _ => {}
            }
        }
        ready
    }

    /// Handles entries with consecutive ids from `first`. Returns those that were not seen before,
    /// without waiting for missing earlier ones.
    pub fn handle_unordered(
        &mut self,
        now: Moment,
        first: u64,
        mut entries: Vec<Entry>,
    ) -> Vec<entry::Kind> {
        let is_new = |id: &u64| *id > self.received && !self.out_of_order.contains_key(id);
        let unseen = (first..u64::MAX).zip(&mut entries).filter(|(id, _)| is_new(id));
        let unseen = unseen.filter_map(|(_, entry)| entry.kind.take()).collect();
        self.handle_entries(now, first, entries);
        unseen
    }

    /// When [`transmit`](Self::transmit) next has something to send.
    pub fn deadline(&self, store: &DeltaStore) -> Option<Moment> {
        let after = |gap| self.sent_at.map_or(Moment::ZERO, |sent_at| sent_at + gap);
        let entries = self.sending.as_ref().and_then(|sending| {
            let resend = self.resend_at(store)?;
            let fresh = sending.sent < self.last_sendable(sending, store);
            let repeat = sending.recent_first_ids[self.repeats - 1].max(sending.acked + 1)
                <= sending.sent.min(store.last_urgent);
            let repeat_at = repeat.then(|| after(self.outbound.repeat_after));
            earliest([
                Some(resend.max(after(SEND_INTERVAL))),
                fresh.then(|| after(SEND_INTERVAL)),
                repeat_at,
            ])
        });
        earliest([entries, self.ack_at])
    }

    fn resend_at(&self, store: &DeltaStore) -> Option<Moment> {
        let sending = self.sending.as_ref()?;
        let oldest = store.get(sending.acked + 1)?;
        Some(
            oldest.created.max(sending.resent_at)
                + self.round_trip
                + self.outbound.ack_gap
                + RESEND_SLACK,
        )
    }

    fn last_sendable(&self, sending: &SendState, store: &DeltaStore) -> u64 {
        (store.next_id() - 1).min(sending.acked + self.outbound.window)
    }

    /// The datagrams that are due. The caller fills in their `round`.
    pub fn transmit(&mut self, now: Moment, store: &DeltaStore) -> Vec<Delta> {
        if self.deadline(store).is_none_or(|deadline| now < deadline) {
            return Vec::new();
        }
        let mut deltas = self.pack_entries(now, store);
        if deltas.is_empty() {
            deltas.push(Delta::default());
        } else {
            self.sent_at = Some(now);
        }
        (self.ack_at, self.acked_at) = (None, now);
        deltas.iter_mut().for_each(|delta| delta.ack = self.received);
        deltas
    }

    fn pack_entries(&mut self, now: Moment, store: &DeltaStore) -> Vec<Delta> {
        let Some(resend_at) = self.resend_at(store) else { return Vec::new() };
        let mut sending = self.sending.take().expect("there is a resend time only while sending");
        if now >= resend_at {
            (sending.sent, sending.resent_at) = (sending.acked, now);
        }
        let stored = |id| store.get(id).expect("the store holds every id from the oldest unacked");
        let (mut id, mut repeated) = (sending.sent + 1, 0);
        while id > sending.recent_first_ids[self.repeats - 1].max(sending.acked + 1)
            && repeated < REPEAT_BYTES
        {
            id -= 1;
            repeated += stored(id).size;
        }
        sending.recent_first_ids.rotate_right(1);
        sending.recent_first_ids[0] = sending.sent + 1;

        let (last, mut deltas) = (self.last_sendable(&sending, store), Vec::new());
        while id <= last && deltas.len() < MAX_BURST {
            let (mut delta, mut size) = (Delta { first_id: id, ..Delta::default() }, 0);
            while id <= last && (size == 0 || size + stored(id).size <= limits::DELTA_BYTES) {
                size += stored(id).size;
                delta.entries.push(stored(id).entry.clone());
                id += 1;
            }
            deltas.push(delta);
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

#[cfg(test)]
mod tests {
    use hushnet_base::Rng;
    use hushnet_proto::Seal;

    use super::*;

    fn numbered(tick: u64) -> entry::Kind {
        entry::Kind::Seal(Seal { tick, hash: Some(tick) })
    }

    #[test]
    fn entries_arrive_once_and_in_order_and_then_the_link_is_silent() {
        for seed in 0..100 {
            let mut rng = Rng::new(seed);
            let (loss, burst) = (rng.below(50), 1 + rng.below(200));
            let (mut store, empty) = (DeltaStore::new(1 << 16), DeltaStore::new(1));
            let mut host = Neighbour::new(Direction::DOWN, Direction::UP);
            let mut client = Neighbour::new(Direction::UP, Direction::DOWN);
            host.send_from(Some(1));
            let mut wire = Vec::<(Moment, bool, Delta)>::new();
            let (mut created, mut got) = (Vec::new(), Vec::new());
            for ms in 0..20_000 {
                let now = Duration::from_millis(ms);
                if ms < 2000 && rng.chance(1, 30) {
                    for _ in 0..burst {
                        created.push(numbered(created.len() as u64));
                        store.push(now, created.last().unwrap().clone());
                    }
                }
                for (_, down, delta) in wire.extract_if(.., |(at, ..)| *at <= now) {
                    assert!(delta.encoded_len() <= limits::DELTA_BYTES + 30);
                    if down {
                        got.extend(client.handle_entries(now, delta.first_id, delta.entries));
                    } else {
                        host.handle_ack(now, delta.ack, &store);
                    }
                }
                let down = host.transmit(now, &store).into_iter().map(|delta| (true, delta));
                let up = client.transmit(now, &empty).into_iter().map(|delta| (false, delta));
                for (down, delta) in down.chain(up) {
                    for _ in 0..if rng.chance(loss, 100) { 0 } else { 1 + rng.below(2) } {
                        let at = now + Duration::from_millis(20 + rng.below(80));
                        wire.push((at, down, delta.clone()));
                    }
                }
            }
            assert!(got == created, "seed {seed}");
            assert_eq!((host.deadline(&store), client.deadline(&empty)), (None, None));
        }
    }

    #[test]
    fn a_steady_flow_from_the_host_is_acked_25_times_a_second() {
        let (mut client, empty) =
            (Neighbour::new(Direction::UP, Direction::DOWN), DeltaStore::new(1));
        let mut acks = 0;
        for id in 1..=1000 {
            let now = Duration::from_millis(id);
            client.handle_entries(now, id, vec![Entry { kind: Some(numbered(id)) }]);
            acks += client.transmit(now, &empty).len();
        }
        assert_eq!(acks, 25);
    }

    #[test]
    fn a_neighbour_that_never_acks_falls_behind_the_cap() {
        let mut store = DeltaStore::new(10);
        let mut neighbour = Neighbour::new(Direction::DOWN, Direction::UP);
        neighbour.send_from(Some(1));
        for tick in 1..=100 {
            store.push(Moment::ZERO, numbered(tick));
            assert_eq!(neighbour.is_behind(&store), tick > 10);
        }
        assert_eq!(store.count(), 10);
    }

    #[test]
    fn ids_beyond_the_window_are_not_buffered() {
        let mut neighbour = Neighbour::new(Direction::DOWN, Direction::UP);
        for first in (2..100_000).chain([u64::MAX - 1, u64::MAX]) {
            let entries = vec![Entry { kind: Some(numbered(first)) }; 2];
            assert_eq!(neighbour.handle_entries(Moment::ZERO, first, entries), []);
        }
        assert!(neighbour.count() < 1024);
    }
}
