//! Checks one area's broadcast delay: no client without a seat is sent data of a tick that is newer
//! than the delay allows.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;
use hushnet_base::Channel;
use hushnet_proto::{ServerMessage, Snapshot, entry, place::State, server_message::Kind};
use hushnet_protocol::{PlayerTable, Rules, batches::end_of, delta};
use prost::Message;

/// The seats that a client has been granted on one link.
#[derive(Default)]
pub(crate) struct Recipient {
    seats: BTreeSet<u32>,
    /// When the client last lost a seat. Messages sent in that same instant are not leaks, because
    /// the other state machines may not have been told yet.
    unseated_at: Option<Duration>,
    table: PlayerTable,
}

pub(crate) struct DelayJudge {
    /// The delay that must hold.
    delay: Duration,
    /// When that delay was acknowledged. It covers only the ticks that ran later.
    delay_since: Duration,
    /// The end tick of each recent run, and the time at which the host ran it.
    runs: Vec<(u64, Duration)>,
    /// How long after its scheduled time a tick may run. The check allows this much slack.
    lag: Duration,
    first_tick: u64,
    pub leaks: u64,
}

impl DelayJudge {
    pub fn new(rules: Rules, delay: Duration) -> Self {
        let lag = rules.acceptance + rules.prediction + Duration::from_millis(300);
        Self {
            delay,
            delay_since: Duration::ZERO,
            runs: Vec::new(),
            lag,
            first_tick: rules.first_tick,
            leaks: 0,
        }
    }

    /// Notes that an operator has asked for a delay. A shorter delay may take effect before it is
    /// acknowledged.
    pub fn note_request(&mut self, delay: Duration) {
        self.delay = self.delay.min(delay);
    }

    /// Notes that the host has acknowledged a delay, which must hold from then on.
    pub fn note_acknowledged(&mut self, time: Duration, delay: Duration) {
        self.delay = delay;
        self.delay_since = time;
    }

    pub fn note_ran(&mut self, time: Duration, end: u64) {
        if self.runs.last().is_none_or(|&(last, _)| last < end) {
            // Keep only the runs that may still be within the delay, and the one before them.
            let is_old = |&(_, ran_at): &(u64, Duration)| ran_at + self.delay.max(self.lag) < time;
            self.runs.drain(..self.runs.partition_point(is_old).saturating_sub(1));
            self.runs.push((end, time));
        }
    }

    /// Inspects a message to a client, and counts a leak if it carries a tick that is too new.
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
                Some(Kind::Feed(feed)) => {
                    to.table.unpack_feed(&feed).iter().flatten().map(end_of).max()
                }
                Some(Kind::Start(start)) => {
                    start.facts.iter().map(|fact| fact.tick + 1).chain([start.sealed]).max()
                }
                Some(Kind::Delta(delta)) => delta::unpack(delta, |_| Some(0))
                    .iter()
                    .flatten()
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
        if let Some(end) = newest.filter(|_| !has_seat) {
            self.note_received(time, end);
        }
    }

    /// Counts a leak if a client with no seat may not have the ticks before `end` yet.
    pub fn note_received(&mut self, time: Duration, end: u64) {
        if end > self.first_tick {
            let run = self.runs.get(self.runs.partition_point(|&(last, _)| last < end));
            let ran_at = run.map_or(time, |&(_, ran_at)| ran_at);
            let is_leak = ran_at > self.delay_since && ran_at + self.delay > time + self.lag;
            self.leaks += u64::from(is_leak);
        }
    }
}
