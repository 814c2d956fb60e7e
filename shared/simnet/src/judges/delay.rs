//! The judge of one area's broadcast delay: nobody without a seat is sent anything of a newer tick.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;
use hushnet_base::Channel;
use hushnet_proto::{Batch, ServerMessage, Snapshot, entry, place::State, server_message::Kind};
use hushnet_protocol::Rules;
use prost::Message;

/// What one link of a client has been told of its seats.
#[derive(Default)]
pub(crate) struct Recipient {
    seats: BTreeSet<u32>,
    /// When it last lost one. Parts that run in the same instant may not have heard of it yet.
    unseated_at: Option<Duration>,
}

pub(crate) struct DelayJudge {
    /// The delay that an operator has been promised, for the ticks that ran after this time.
    promise: (Duration, Duration),
    /// The end of each run, and when it ran.
    runs: Vec<(u64, Duration)>,
    /// How long after its time on the area's clock a tick may run.
    lag: Duration,
    first_tick: u64,
    pub leaks: u64,
}

fn end_of(batch: &Batch) -> u64 {
    batch.first_tick + u64::from(batch.ticks)
}

impl DelayJudge {
    pub fn new(rules: Rules, delay: Duration) -> Self {
        let lag = rules.acceptance + rules.prediction + Duration::from_millis(300);
        Self {
            promise: (delay, Duration::ZERO),
            runs: Vec::new(),
            lag,
            first_tick: rules.first_tick,
            leaks: 0,
        }
    }

    /// An operator asks for this delay. If that is less, it may hold before it is acknowledged.
    pub fn note_request(&mut self, delay: Duration) {
        self.promise.0 = self.promise.0.min(delay);
    }

    pub fn note_promise(&mut self, time: Duration, delay: Duration) {
        self.promise = (delay, time);
    }

    pub fn note_ran(&mut self, time: Duration, end: u64) {
        if self.runs.last().is_none_or(|&(last, _)| last < end) {
            // Only those that could still be too new are kept, and the one before them.
            let is_old =
                |&(_, ran_at): &(u64, Duration)| ran_at + self.promise.0.max(self.lag) < time;
            self.runs.drain(..self.runs.partition_point(is_old).saturating_sub(1));
            self.runs.push((end, time));
        }
    }

    /// Looks at a message to a client.
    pub fn inspect(&mut self, time: Duration, to: &mut Recipient, channel: Channel, bytes: &Bytes) {
        let newest = if channel == Channel::Bulk {
            Snapshot::decode(bytes.clone()).ok().map(|snapshot| snapshot.tick)
        } else {
            match ServerMessage::decode(bytes.clone()).ok().and_then(|message| message.kind) {
                Some(Kind::Seats(seats)) => {
                    for place in seats.places {
                        if matches!(place.state, Some(State::Seated(_))) {
                            to.seats.insert(place.slot);
                        } else if to.seats.remove(&place.slot) {
                            to.unseated_at = Some(time);
                        }
                    }
                    None
                }
                Some(Kind::Feed(feed)) => feed.batches.iter().map(end_of).max(),
                Some(Kind::Start(start)) => {
                    start.facts.iter().map(|fact| fact.tick + 1).chain([start.sealed]).max()
                }
                Some(Kind::Delta(delta)) => delta
                    .entries
                    .iter()
                    .filter_map(|entry| match &entry.kind {
                        Some(entry::Kind::Fact(fact)) => Some(fact.tick + 1),
                        Some(entry::Kind::Seal(seal)) => Some(seal.tick),
                        _ => None,
                    })
                    .max(),
                _ => None,
            }
        };
        let has_seat = !to.seats.is_empty() || to.unseated_at == Some(time);
        if let Some(end) = newest.filter(|&end| end > self.first_tick && !has_seat) {
            let run = self.runs.get(self.runs.partition_point(|&(last, _)| last < end));
            let (ran_at, (delay, since)) = (run.map_or(time, |&(_, ran_at)| ran_at), self.promise);
            self.leaks += u64::from(ran_at > since && ran_at + delay > time + self.lag);
        }
    }
}
