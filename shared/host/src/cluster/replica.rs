//! What a host and its standby both hold of an area, and what storage lacks of it.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use hushnet_proto::{self as proto, Controls, ReplicatedRun};
use hushnet_protocol::{AreaJournal, StorageWrite};

use crate::area::{ExecutedRun, RecentFeed, ResumeState, StandbyState};

/// Journals, of a minute each, that wait while storage is down. Older ones are left out of it.
const JOURNALS: usize = 10;

pub(super) struct Replica {
    /// Never empty.
    journals: VecDeque<AreaJournal>,
    checkpoint: Option<Bytes>,
    feed: RecentFeed,
    pub controls: Controls,
    /// The tick after its last.
    pub end: u64,
    /// The last journal that was let go of, until storage has been offered it.
    finished: Option<AreaJournal>,
}

/// The base and the end of the journal that storage was last given.
pub(super) type Cursor = (u64, u64);

impl Replica {
    pub fn new(saved: AreaJournal, controls: Controls) -> Self {
        Self {
            end: saved.end(),
            journals: [saved].into(),
            checkpoint: None,
            feed: RecentFeed::default(),
            controls,
            finished: None,
        }
    }

    /// `delay` is the broadcast delay, unless an operator has set another.
    pub fn decode(wire: proto::Replica, delay: Duration) -> Option<Self> {
        let saved =
            |journal: proto::Journal| Some(AreaJournal { base: journal.base?, runs: journal.runs });
        let journals: VecDeque<_> = wire.journals.into_iter().map(saved).collect::<Option<_>>()?;
        let mut replica = Self {
            end: journals.back()?.end(),
            journals,
            checkpoint: Some(wire.checkpoint).filter(|bytes| !bytes.is_empty()),
            feed: RecentFeed::default(),
            controls: wire.controls.unwrap_or_default(),
            finished: None,
        };
        wire.feed.into_iter().for_each(|batch| replica.remember(batch, delay));
        Some(replica)
    }

    pub fn encode(&self) -> proto::Replica {
        let journal = |AreaJournal { base, runs }| proto::Journal { base: Some(base), runs };
        proto::Replica {
            journals: self.journals.iter().cloned().map(journal).collect(),
            checkpoint: self.checkpoint.clone().unwrap_or_default(),
            feed: self.feed.to_vec(),
            controls: Some(self.controls.clone()),
        }
    }

    fn remember(&mut self, batch: proto::Batch, delay: Duration) {
        let rate = self.newest().base.rules.map_or(0, |rules| rules.tick_rate);
        let set = self.controls.broadcast_delay_ms.map(|ms| Duration::from_millis(ms.into()));
        self.feed.push(batch, rate, set.unwrap_or(delay));
    }

    /// What a standby is sent of a run.
    pub fn sealed(&self, ran: &ExecutedRun) -> ReplicatedRun {
        let snapshot = ran.snapshot.as_ref().filter(|_| ran.base.is_none());
        ReplicatedRun {
            run: Some(ran.run.clone()),
            batch: Some(ran.batch.clone()),
            base: ran.base.clone(),
            checkpoint: snapshot.map(|snapshot| snapshot.message.clone()).unwrap_or_default(),
            stored: self.journals[0].first_tick(),
        }
    }

    /// `delay` is the broadcast delay, unless an operator has set another.
    pub fn append(&mut self, sealed: ReplicatedRun, delay: Duration) {
        let (Some(run), Some(newest)) = (sealed.run, self.journals.back_mut()) else { return };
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
        if let Some(batch) = sealed.batch {
            self.remember(batch, delay);
        }
    }

    pub fn resume(&self, lease_epoch: u64, warm: bool) -> ResumeState {
        let warm = warm.then(|| StandbyState {
            checkpoint: self.checkpoint.clone(),
            feed: self.feed.to_vec(),
        });
        ResumeState {
            saved: self.newest().clone(),
            controls: self.controls.clone(),
            lease_epoch,
            warm,
        }
    }

    pub fn newest(&self) -> &AreaJournal {
        self.journals.back().expect("a replica has a journal")
    }

    /// The next thing that storage lacks, and where it stands after that.
    pub fn unstored(&mut self, cursor: Option<Cursor>) -> Option<(StorageWrite, Cursor)> {
        let (base, end) = (self.journals[0].first_tick(), self.journals[0].end());
        let Some((_, from)) = cursor.filter(|cursor| cursor.0 == base) else {
            let (journal, finished) = (self.journals[0].clone(), self.finished.take());
            return Some((StorageWrite::Begin { journal, finished }, (base, end)));
        };
        let runs = &self.journals[0].runs;
        if let news @ [_, ..] = &runs[runs.partition_point(|run| run.end <= from)..] {
            return Some((StorageWrite::Append { base, from, runs: news.to_vec() }, (base, end)));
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
        self.feed = RecentFeed::default();
    }
}
