//! What a host and its standby both hold of an area, and what storage lacks of it.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use hushnet_proto::{self as proto, Batch, Controls, Sealed};

use super::{Steering, Write};
use crate::{
    Moment,
    host::{Ran, Resume, Saved, Warm},
    limits,
};

/// Journals, of a minute each, that wait while storage is down. Older ones are left out of it.
const JOURNALS: usize = 10;

pub(super) struct Replica {
    /// Never empty.
    journals: VecDeque<Saved>,
    checkpoint: Option<Bytes>,
    feed: VecDeque<Batch>,
    /// When the next tick may run, unless an operator has paused the area.
    resumes_at: Option<Moment>,
    delay: Option<Duration>,
    /// The tick after its last.
    pub end: u64,
    /// The last journal that was let go of, until storage has been offered it.
    finished: Option<Saved>,
}

/// The base and the end of the journal that storage was last given.
pub(super) type Cursor = (u64, u64);

impl Replica {
    pub fn new(now: Moment, saved: Saved, start_in: Duration) -> Self {
        let is_new = saved.base.rules.is_some_and(|rules| rules.first_tick == saved.end());
        Self {
            end: saved.end(),
            journals: [saved].into(),
            checkpoint: None,
            feed: VecDeque::new(),
            resumes_at: Some(if is_new { now + start_in } else { now }),
            delay: None,
            finished: None,
        }
    }

    pub fn decode(now: Moment, wire: proto::Replica) -> Option<Self> {
        let saved =
            |journal: proto::Journal| Some(Saved { base: journal.base?, runs: journal.runs });
        let journals: VecDeque<_> = wire.journals.into_iter().map(saved).collect::<Option<_>>()?;
        let mut replica = Self {
            end: journals.back()?.end(),
            journals,
            checkpoint: Some(wire.checkpoint).filter(|bytes| !bytes.is_empty()),
            feed: wire.feed.into(),
            resumes_at: None,
            delay: None,
            finished: None,
        };
        replica.set_controls(now, wire.controls.unwrap_or_default());
        Some(replica)
    }

    pub fn encode(&self, now: Moment) -> proto::Replica {
        let journal = |Saved { base, runs }| proto::Journal { base: Some(base), runs };
        proto::Replica {
            journals: self.journals.iter().cloned().map(journal).collect(),
            checkpoint: self.checkpoint.clone().unwrap_or_default(),
            feed: self.feed.iter().cloned().collect(),
            controls: Some(self.controls(now)),
        }
    }

    pub fn controls(&self, now: Moment) -> Controls {
        Controls {
            paused: self.resumes_at.is_none(),
            starts_in_ms: self.resumes_at.unwrap_or(now).saturating_sub(now).as_millis() as u64,
            broadcast_delay_ms: self.delay.map(|delay| delay.as_millis() as u32),
        }
    }

    pub fn set_controls(&mut self, now: Moment, controls: Controls) {
        let wait = Duration::from_millis(controls.starts_in_ms.min(u32::MAX.into()));
        self.resumes_at = (!controls.paused).then_some(now + wait);
        let delay = |ms: u32| Duration::from_millis(ms.into()).min(limits::LONGEST_DELAY);
        self.delay = controls.broadcast_delay_ms.map(delay);
    }

    pub fn steer(&mut self, now: Moment, steering: Steering) {
        match steering {
            Steering::Halt(wait) => self.resumes_at = wait.map(|wait| now + wait),
            Steering::Delay(delay) => self.delay = Some(delay),
        }
    }

    /// What a standby is sent of a run.
    pub fn sealed(&self, ran: &Ran) -> Sealed {
        let snapshot = ran.snapshot.as_ref().filter(|_| ran.base.is_none());
        Sealed {
            run: Some(ran.run.clone()),
            batch: Some(ran.batch.clone()),
            base: ran.base.clone(),
            checkpoint: snapshot.map(|snapshot| snapshot.message.clone()).unwrap_or_default(),
            stored: self.journals[0].first_tick(),
        }
    }

    /// `delay` is the broadcast delay, unless an operator has set another.
    pub fn append(&mut self, sealed: Sealed, delay: Duration) {
        let (Some(run), Some(newest)) = (sealed.run, self.journals.back_mut()) else { return };
        let rate = newest.base.rules.map_or(0, |rules| rules.tick_rate);
        self.end = run.end;
        newest.runs.push(run);
        if let Some(base) = sealed.base {
            self.journals.push_back(base.into());
            self.checkpoint = None;
        } else if !sealed.checkpoint.is_empty() {
            self.checkpoint = Some(sealed.checkpoint);
        }
        while self.journals.len() > JOURNALS
            || (self.journals.len() > 1 && self.journals[0].first_tick() < sealed.stored)
        {
            self.journals.pop_front();
        }
        self.feed.extend(sealed.batch);
        let span = (limits::RESUMABLE + self.delay.unwrap_or(delay)).as_secs() * u64::from(rate);
        let kept = self.end.saturating_sub(span);
        while self.feed.pop_front_if(|batch| batch.first_tick < kept).is_some() {}
    }

    pub fn resume(&self, now: Moment, lease_epoch: u64, warm: bool) -> Resume {
        let warm = warm.then(|| Warm {
            checkpoint: self.checkpoint.clone(),
            feed: self.feed.iter().cloned().collect(),
            wait: self.resumes_at.map(|at| at.saturating_sub(now)),
            delay: self.delay,
        });
        Resume { saved: self.newest().clone(), lease_epoch, warm }
    }

    pub fn newest(&self) -> &Saved {
        self.journals.back().expect("a replica has a journal")
    }

    /// The next thing that storage lacks, and where it stands after that.
    pub fn unstored(&mut self, cursor: Option<Cursor>) -> Option<(Write, Cursor)> {
        let (base, end) = (self.journals[0].first_tick(), self.journals[0].end());
        let Some((_, from)) = cursor.filter(|cursor| cursor.0 == base) else {
            let (journal, finished) = (self.journals[0].clone(), self.finished.take());
            return Some((Write::Begin { journal, finished }, (base, end)));
        };
        let runs = &self.journals[0].runs;
        if let news @ [_, ..] = &runs[runs.partition_point(|run| run.end <= from)..] {
            return Some((Write::Append { base, from, runs: news.to_vec() }, (base, end)));
        }
        if self.journals.len() == 1 {
            return None;
        }
        self.finished = self.journals.pop_front();
        self.unstored(cursor)
    }

    /// Lets go of all but what storage lacks, for a host that will never have a standby.
    pub fn forget_stored(&mut self, (_, end): Cursor) {
        self.journals[0].runs.retain(|run| run.end > end);
        self.feed.clear();
    }
}
