//! Fan-out of one area's feed to its watchers. It never runs a game, or decodes one's facts.
//!
//! A watcher costs one packet per flush interval, whatever is in it. So batches are joined into
//! one write per interval, and watchers take turns in slices so that the writes are spread out.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use hushnet_proto::{
    Batch, ClientMessage, Feed, ServerMessage, Start, Watch, Welcome, client_message,
    server_message,
};
use prost::Message;

use crate::{
    Channel, Closure, LinkId, Moment, NetAction, NetEvent, Part, Rules,
    codec::Snapshot,
    earliest,
    host::{HostClock, Mail, Ran, Repairs},
};

/// The time between two slices. Larger bursts of writes overflow socket buffers.
const SLICE: Duration = Duration::from_millis(5);
/// How far back a watcher can resume. One that is further behind skips to the snapshot.
const HISTORY: Duration = Duration::from_secs(15);

/// Mail for [`Fanout`].
#[derive(Debug)]
pub enum FanoutMail {
    /// A link was admitted to watch.
    Opened(LinkId, Watch),
    /// Something happened on a link.
    Net(LinkId, NetEvent),
    /// The host has released more ticks.
    Sealed(Ran),
}

/// What a relay has done so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct FanoutCounts {
    /// Watchers connected now.
    pub watchers: usize,
    /// Messages that watchers sent after their hello.
    pub messages_after_join: u64,
    /// Links closed for breaking the protocol.
    pub refused: u64,
}

struct Watcher {
    /// The first tick that it has not been sent.
    next_tick: Option<u64>,
    written_at: Moment,
    backlogged: bool,
}

/// Serves the feed and the snapshots of one area.
pub struct Fanout {
    rules: Rules,
    clock: HostClock,
    snapshot: Snapshot,
    batches: VecDeque<Batch>,
    sealed: u64,
    /// Watchers by slice, which follows from the link's id.
    slices: Vec<BTreeMap<LinkId, Watcher>>,
    /// The next turn to write, counted in slices since the clock's origin.
    turn: u64,
    repairs: Repairs,
    counts: FanoutCounts,
    out: VecDeque<Mail>,
}

impl Fanout {
    pub(crate) fn new(rules: Rules, clock: HostClock, snapshot: Snapshot) -> Self {
        let slices = (rules.flush.as_micros() / SLICE.as_micros()).max(1);
        Self {
            rules,
            clock,
            sealed: snapshot.tick,
            snapshot,
            batches: VecDeque::new(),
            slices: (0..slices).map(|_| BTreeMap::new()).collect(),
            turn: 0,
            repairs: Repairs::default(),
            counts: FanoutCounts::default(),
            out: VecDeque::new(),
        }
    }

    /// What the relay has done so far.
    pub fn counts(&self) -> FanoutCounts {
        FanoutCounts { watchers: self.slices.iter().map(BTreeMap::len).sum(), ..self.counts }
    }

    /// How many batches, facts and watchers are held.
    pub fn footprint(&self) -> usize {
        let batches: usize = self.batches.iter().map(|batch| 1 + batch.facts.len()).sum();
        batches + self.counts().watchers
    }

    fn slice_of(&self, number: u64) -> usize {
        (number % self.slices.len() as u64) as usize
    }

    fn open(&mut self, now: Moment, link: LinkId, watch: Watch) {
        let welcome = Welcome { rules: Some(self.rules.into()), clock: self.clock.read(now) };
        let welcome = NetAction::to_client(link, server_message::Kind::Welcome(welcome));
        self.out.push_back(Mail::Net(welcome));
        let mut watcher =
            Watcher { next_tick: watch.resume_tick, written_at: now, backlogged: false };
        self.write(now, link, &mut watcher, &mut BTreeMap::new());
        let slice = self.slice_of(link.0);
        self.slices[slice].insert(link, watcher);
    }

    fn handle_link(&mut self, link: LinkId, event: NetEvent) {
        let slice = self.slice_of(link.0);
        let Some(watcher) = self.slices[slice].get_mut(&link) else { return };
        match event {
            NetEvent::Backlogged(backlogged) => return watcher.backlogged = backlogged,
            NetEvent::Received(_, bytes) => {
                self.counts.messages_after_join += 1;
                let kind = ClientMessage::decode(bytes).ok().and_then(|message| message.kind);
                if let Some(client_message::Kind::Mismatch(_)) = kind {
                    return self.repairs.request(link);
                }
                self.counts.refused += 1;
                let closure = Closure::refused("a watcher may only report a mismatch");
                self.out.push_back(Mail::Net(NetAction::Close(link, closure)));
            }
            NetEvent::Closed(_) => {}
        }
        self.slices[slice].remove(&link);
        self.repairs.forget(link);
    }

    fn append(&mut self, ran: Ran) {
        self.sealed = ran.end();
        self.batches.push_back(ran.batch);
        if let Some(snapshot) = ran.snapshot {
            self.snapshot = snapshot;
        }
        let kept = self.sealed.saturating_sub(self.rules.ticks_in(HISTORY)).min(self.snapshot.tick);
        while self.batches.pop_front_if(|batch| batch.first_tick < kept).is_some() {}
    }

    /// The index of the batch that begins at a tick, if the feed can go on from there.
    fn position(&self, tick: u64) -> Option<usize> {
        let found = self.batches.binary_search_by_key(&tick, |batch| batch.first_tick);
        found.ok().or((tick == self.sealed).then_some(self.batches.len()))
    }

    /// Sends a watcher all that it lacks. `encoded` holds the messages made for others this turn.
    fn write(
        &mut self,
        now: Moment,
        link: LinkId,
        watcher: &mut Watcher,
        encoded: &mut BTreeMap<usize, Bytes>,
    ) {
        let from = watcher.next_tick.and_then(|tick| self.position(tick)).unwrap_or_else(|| {
            let start = Start { checkpoint: self.snapshot.tick, ..Start::default() };
            let start = NetAction::to_client(link, server_message::Kind::Start(start));
            let snapshot = NetAction::Send(link, Channel::Bulk, self.snapshot.message.clone());
            self.out.extend([Mail::Net(start), Mail::Net(snapshot)]);
            self.position(self.snapshot.tick).expect("batches are kept from the snapshot on")
        });
        watcher.next_tick = Some(self.sealed);
        if from < self.batches.len() || now >= watcher.written_at + self.rules.link_timeout / 4 {
            let message = encoded.entry(from).or_insert_with(|| {
                let feed = Feed { batches: self.batches.range(from..).cloned().collect() };
                let kind = Some(server_message::Kind::Feed(feed));
                ServerMessage { kind }.encode_to_vec().into()
            });
            watcher.written_at = now;
            self.out.push_back(Mail::Net(NetAction::Send(link, Channel::Stream, message.clone())));
        }
    }
}

impl Part for Fanout {
    type In = FanoutMail;
    type Out = Mail;

    fn handle(&mut self, now: Moment, mail: FanoutMail) {
        match mail {
            FanoutMail::Opened(link, watch) => self.open(now, link, watch),
            FanoutMail::Net(link, event) => self.handle_link(link, event),
            FanoutMail::Sealed(ran) => self.append(ran),
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        let end = (now.as_micros() / SLICE.as_micros()) as u64 + 1;
        let mut encoded = BTreeMap::new();
        for turn in self.turn.max(end.saturating_sub(self.slices.len() as u64))..end {
            let slice = self.slice_of(turn);
            let mut watchers = std::mem::take(&mut self.slices[slice]);
            for (&link, watcher) in watchers.iter_mut().filter(|(_, w)| !w.backlogged) {
                self.write(now, link, watcher, &mut encoded);
            }
            self.slices[slice] = watchers;
        }
        self.turn = end;
        self.out.extend(self.repairs.serve(now, &self.snapshot).into_iter().map(Mail::Net));
    }

    fn poll_timeout(&self) -> Option<Moment> {
        let mut turns = self.turn..self.turn + self.slices.len() as u64;
        let turn = turns.find(|&turn| !self.slices[self.slice_of(turn)].is_empty());
        let write_at = turn.map(|turn| Duration::from_micros(turn * SLICE.as_micros() as u64));
        earliest([write_at, self.repairs.deadline()])
    }

    fn poll_output(&mut self) -> Option<Mail> {
        self.out.pop_front()
    }
}
