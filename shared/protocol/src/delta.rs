//! id/ack delta sync over datagrams.
//!
//! A node has one [`DeltaStore`], and for each neighbour one [`Neighbour`] that knows how much of it
//! the neighbour has. Each entry rides in up to three datagrams in a row, which hides most loss
//! without waiting a round trip. If it is still not acked, the whole unacked tail goes again.
//! Once everything is acked the link is silent.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use hushnet_base::{Moment, earliest, limits};
use hushnet_proto::{Delta, Entry, entry};
use prost::Message;

/// Entries made within this time of a send share the next datagram.
const PACE: Duration = Duration::from_millis(5);
/// How long an ack waits for an entry to ride with. QUIC's own waits longer, and so rides with it.
const ACK_DELAY: Duration = Duration::from_millis(20);
/// What is allowed for jitter, beside the ack's delay, before the tail is sent again.
const RESEND_SLACK: Duration = Duration::from_millis(40);
/// The most that one send spends on repeats.
const REPEAT_BYTES: usize = 600;
/// Datagrams per send: about 3 MB/s at [`PACE`].
const BURST: usize = 16;
/// The most datagrams after its first that an entry rides in.
const MOST_REPEATS: usize = 8;

struct StoredEntry {
    entry: Entry,
    size: usize,
    made: Moment,
}

/// A node's recent entries, by id. Ids start at 1.
pub struct DeltaStore {
    first_id: u64,
    entries: VecDeque<StoredEntry>,
    /// The id of the last entry that is not a seal. A seal's repeat can wait for the next seal.
    last_urgent: u64,
    cap: usize,
}

impl DeltaStore {
    /// A store that drops its oldest entry beyond `cap`.
    pub fn new(cap: usize) -> Self {
        Self { first_id: 1, entries: VecDeque::new(), last_urgent: 0, cap }
    }

    /// Gives an entry the next id.
    pub fn push(&mut self, now: Moment, kind: entry::Kind) {
        if !matches!(kind, entry::Kind::Seal(_)) {
            self.last_urgent = self.next_id();
        }
        let entry = Entry { kind: Some(kind) };
        // A repeated field adds a tag and up to two bytes of length.
        self.entries.push_back(StoredEntry { size: entry.encoded_len() + 3, entry, made: now });
        self.forget_before(self.next_id().saturating_sub(self.cap as u64));
    }

    /// The id of the next entry.
    pub fn next_id(&self) -> u64 {
        self.first_id + self.entries.len() as u64
    }

    /// Frees the entries that every neighbour has.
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
    /// The most ids in flight, and so the most that the receiver holds out of order.
    window: u64,
    /// How long a repeat waits for a new entry to ride with.
    repeat_after: Duration,
    /// The least time from the receiver's last datagram to one that is only an ack.
    ack_gap: Duration,
}

impl Direction {
    /// To the host. A lone key press must survive two losses inside the acceptance window.
    pub const UP: Self =
        Self { window: 1 << 10, repeat_after: Duration::from_millis(25), ack_gap: ACK_DELAY };
    /// From the host. Its window holds a second of 255 players. Acks are all that an idle player sends.
    pub const DOWN: Self = Self {
        window: 1 << 14,
        repeat_after: Duration::from_millis(60),
        ack_gap: Duration::from_millis(40),
    };
    /// From one peer of a mesh to another.
    pub const SIDEWAYS: Self = Self { window: 1 << 12, ..Self::UP };
}

struct Sending {
    acked: u64,
    sent: u64,
    /// The first new id of each of the last sends, newest first.
    recent: [u64; MOST_REPEATS],
    resent_at: Moment,
}

/// What one neighbour has of this node's store, and what this node has of the neighbour's.
pub struct Neighbour {
    outward: Direction,
    inward: Direction,
    sending: Option<Sending>,
    repeats: usize,
    sent_at: Option<Moment>,
    round_trip: Duration,
    received: u64,
    early: BTreeMap<u64, Entry>,
    ack_at: Option<Moment>,
    acked_at: Moment,
}

impl Neighbour {
    /// A neighbour that is sent only acks until [`send_from`](Self::send_from).
    pub fn new(outward: Direction, inward: Direction) -> Self {
        Self {
            outward,
            inward,
            sending: None,
            repeats: 2,
            sent_at: None,
            round_trip: Duration::from_millis(100),
            received: 0,
            early: BTreeMap::new(),
            ack_at: None,
            acked_at: Moment::ZERO,
        }
    }

    /// Starts sending at this id, or stops.
    pub fn send_from(&mut self, id: Option<u64>) {
        self.sending = id.map(|id| Sending {
            acked: id - 1,
            sent: id - 1,
            recent: [id; MOST_REPEATS],
            resent_at: Moment::ZERO,
        });
    }

    /// Expects this id next.
    pub fn receive_from(&mut self, id: u64) {
        self.received = id.saturating_sub(1);
        self.early.clear();
    }

    /// Lets each entry ride in so many further datagrams, from one to eight. The default is two.
    pub fn set_repeats(&mut self, repeats: usize) {
        self.repeats = repeats.clamp(1, MOST_REPEATS);
    }

    /// Stops waiting for the ids before this.
    pub fn skip_to(&mut self, id: u64) {
        if id.saturating_sub(1) > self.received {
            self.receive_from(id);
        }
    }

    /// The first id that the neighbour still needs, if it is being sent any.
    pub fn needs(&self) -> Option<u64> {
        self.sending.as_ref().map(|sending| sending.acked + 1)
    }

    /// Whether the store has dropped an entry that the neighbour needs.
    pub fn is_behind(&self, store: &DeltaStore) -> bool {
        self.needs().is_some_and(|id| id < store.first_id)
    }

    /// Takes the neighbour's ack. One for an id that was never made is ignored.
    pub fn handle_ack(&mut self, now: Moment, ack: u64, store: &DeltaStore) {
        if let Some(sending) = self.sending.as_mut().filter(|sending| ack > sending.acked)
            && let Some(stored) = store.get(ack)
        {
            sending.acked = ack;
            sending.sent = sending.sent.max(ack);
            let sample = now.saturating_sub(stored.made).min(Duration::from_secs(2));
            self.round_trip = (self.round_trip * 7 + sample) / 8;
        }
    }

    /// Takes a run of entries, and returns those that are now next in order, each once.
    pub fn handle_entries(&mut self, now: Moment, first: u64, run: Vec<Entry>) -> Vec<entry::Kind> {
        let mut ready = Vec::new();
        for (id, entry) in (first..u64::MAX).zip(run) {
            self.ack_at.get_or_insert((now + ACK_DELAY).max(self.acked_at + self.inward.ack_gap));
            match id.saturating_sub(self.received) {
                1 => {
                    let mut next = Some(entry);
                    while let Some(entry) = next {
                        self.received += 1;
                        ready.extend(entry.kind);
                        next = self.early.remove(&(self.received + 1));
                    }
                }
                gap if gap > 1 && gap <= self.inward.window => drop(self.early.insert(id, entry)),
                _ => {}
            }
        }
        ready
    }

    /// Takes a run of entries, and returns those that are new, whatever is missing before them.
    pub fn handle_unordered(
        &mut self,
        now: Moment,
        first: u64,
        mut run: Vec<Entry>,
    ) -> Vec<entry::Kind> {
        let is_new = |id: &u64| *id > self.received && !self.early.contains_key(id);
        let news = (first..u64::MAX).zip(&mut run).filter(|(id, _)| is_new(id));
        let news = news.filter_map(|(_, entry)| entry.kind.take()).collect();
        self.handle_entries(now, first, run);
        news
    }

    /// When [`transmit`](Self::transmit) next has something to send.
    pub fn deadline(&self, store: &DeltaStore) -> Option<Moment> {
        let after = |gap| self.sent_at.map_or(Moment::ZERO, |sent_at| sent_at + gap);
        let entries = self.sending.as_ref().and_then(|sending| {
            let resend = self.resend_at(store)?;
            let fresh = sending.sent < self.last_sendable(sending, store);
            let repeat = sending.recent[self.repeats - 1].max(sending.acked + 1)
                <= sending.sent.min(store.last_urgent);
            let repeat_at = repeat.then(|| after(self.outward.repeat_after));
            earliest([Some(resend.max(after(PACE))), fresh.then(|| after(PACE)), repeat_at])
        });
        earliest([entries, self.ack_at])
    }

    fn resend_at(&self, store: &DeltaStore) -> Option<Moment> {
        let sending = self.sending.as_ref()?;
        let oldest = store.get(sending.acked + 1)?;
        Some(
            oldest.made.max(sending.resent_at)
                + self.round_trip
                + self.outward.ack_gap
                + RESEND_SLACK,
        )
    }

    fn last_sendable(&self, sending: &Sending, store: &DeltaStore) -> u64 {
        (store.next_id() - 1).min(sending.acked + self.outward.window)
    }

    /// The datagrams that are due. The caller sets their round.
    pub fn transmit(&mut self, now: Moment, store: &DeltaStore) -> Vec<Delta> {
        if self.deadline(store).is_none_or(|deadline| now < deadline) {
            return Vec::new();
        }
        let mut deltas = self.runs(now, store);
        if deltas.is_empty() {
            deltas.push(Delta::default());
        } else {
            self.sent_at = Some(now);
        }
        (self.ack_at, self.acked_at) = (None, now);
        deltas.iter_mut().for_each(|delta| delta.ack = self.received);
        deltas
    }

    fn runs(&mut self, now: Moment, store: &DeltaStore) -> Vec<Delta> {
        let Some(resend_at) = self.resend_at(store) else { return Vec::new() };
        let mut sending = self.sending.take().expect("a resend time needs a sender");
        if now >= resend_at {
            (sending.sent, sending.resent_at) = (sending.acked, now);
        }
        let stored = |id| store.get(id).expect("the store holds every id from the oldest unacked");
        let (mut id, mut repeated) = (sending.sent + 1, 0);
        while id > sending.recent[self.repeats - 1].max(sending.acked + 1)
            && repeated < REPEAT_BYTES
        {
            id -= 1;
            repeated += stored(id).size;
        }
        sending.recent.rotate_right(1);
        sending.recent[0] = sending.sent + 1;

        let (last, mut deltas) = (self.last_sendable(&sending, store), Vec::new());
        while id <= last && deltas.len() < BURST {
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

    /// How many entries wait for a gap to be filled.
    pub fn count(&self) -> usize {
        self.early.len()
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
            let (mut made, mut got) = (Vec::new(), Vec::new());
            for ms in 0..20_000 {
                let now = Duration::from_millis(ms);
                if ms < 2000 && rng.chance(1, 30) {
                    for _ in 0..burst {
                        made.push(numbered(made.len() as u64));
                        store.push(now, made.last().unwrap().clone());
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
            assert!(got == made, "seed {seed}");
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
    fn ids_far_ahead_are_not_held() {
        let mut neighbour = Neighbour::new(Direction::DOWN, Direction::UP);
        for first in (2..100_000).chain([u64::MAX - 1, u64::MAX]) {
            let run = vec![Entry { kind: Some(numbered(first)) }; 2];
            assert_eq!(neighbour.handle_entries(Moment::ZERO, first, run), []);
        }
        assert!(neighbour.count() < 1024);
    }
}
