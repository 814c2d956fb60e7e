//! The copy of an area that both its host and its standby hold, and from which storage is written.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use hushnet_proto::{self as proto, Base, Controls, ReplicatedRun, Report};
use hushnet_protocol::{AreaJournal, StorageWrite};

use crate::area::{ExecutedRun, RecentFeed, ResumeState, StandbyState};

/// How many journals, by default of a minute each, are kept while storage is down. Older ones are
/// dropped and never stored.
const MAX_JOURNALS: usize = 10;

pub(super) struct Replica {
    /// The newest journal, after any older ones that storage may still lack. This is never empty.
    journals: VecDeque<AreaJournal>,
    checkpoint: Option<Bytes>,
    feed: RecentFeed,
    pub controls: Controls,
    /// The reports that are not known to be in the outbox, oldest first.
    reports: VecDeque<Report>,
    /// The tick after the last run.
    pub end: u64,
    /// The last journal that storage has in full, kept until the next `Begin` offers it for
    /// compaction.
    finished: Option<AreaJournal>,
}

/// How far storage has got with an area's journals.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    /// The first tick of the journal that was last written.
    pub base: u64,
    /// The end of what storage holds of that journal.
    pub end: u64,
}

/// A standby gets the setup once, and not with every base.
fn without_setup(base: Base) -> Base {
    Base { setup: Bytes::new(), ..base }
}

impl Replica {
    pub fn new(journal: AreaJournal, controls: Controls) -> Self {
        Self {
            end: journal.end(),
            reports: journal.unstored_reports(&controls).into(),
            journals: [journal].into(),
            checkpoint: None,
            feed: RecentFeed::default(),
            controls,
            finished: None,
        }
    }

    /// Decodes a replica. `delay` is the broadcast delay, unless an operator has set another.
    pub fn decode(wire: proto::Replica, delay: Duration) -> Option<Self> {
        let decode_journal = |journal: proto::Journal| {
            let base = Base { setup: wire.setup.clone(), ..journal.base? };
            Some(AreaJournal { base, runs: journal.runs })
        };
        let journals: VecDeque<_> =
            wire.journals.into_iter().map(decode_journal).collect::<Option<_>>()?;
        let mut replica = Self {
            end: journals.back()?.end(),
            journals,
            checkpoint: Some(wire.checkpoint).filter(|bytes| !bytes.is_empty()),
            feed: RecentFeed::default(),
            controls: wire.controls.unwrap_or_default(),
            reports: wire.reports.into(),
            finished: None,
        };
        for batch in wire.feed {
            replica.remember(batch, delay);
        }
        Some(replica)
    }

    pub fn encode(&self) -> proto::Replica {
        let journal =
            |AreaJournal { base, runs }| proto::Journal { base: Some(without_setup(base)), runs };
        proto::Replica {
            journals: self.journals.iter().cloned().map(journal).collect(),
            checkpoint: self.checkpoint.clone().unwrap_or_default(),
            feed: self.feed.to_vec(),
            controls: Some(self.controls.clone()),
            setup: self.newest().base.setup.clone(),
            reports: self.reports.clone().into(),
        }
    }

    fn remember(&mut self, batch: proto::Batch, delay: Duration) {
        let rate = self.newest().base.rules.map_or(0, |rules| rules.tick_rate);
        let operator_delay =
            self.controls.broadcast_delay_ms.map(|ms| Duration::from_millis(ms.into()));
        self.feed.push(batch, rate, operator_delay.unwrap_or(delay));
    }

    /// The message that replicates a run to a standby.
    pub fn replicated_run(&self, executed: &ExecutedRun) -> ReplicatedRun {
        let snapshot = executed.snapshot.as_ref().filter(|_| executed.base.is_none());
        ReplicatedRun {
            run: Some(executed.run.clone()),
            batch: Some(executed.batch.clone()),
            base: executed.base.clone().map(without_setup),
            checkpoint: snapshot.map(|snapshot| snapshot.message.clone()).unwrap_or_default(),
            stored: self.journals[0].first_tick(),
        }
    }

    /// Appends a run. `delay` is the broadcast delay, unless an operator has set another.
    pub fn append(&mut self, replicated: ReplicatedRun, delay: Duration) {
        let (Some(run), Some(newest)) = (replicated.run, self.journals.back_mut()) else { return };
        self.end = run.end;
        self.controls.closing = None;
        self.reports.extend(run.reports.iter().cloned());
        newest.runs.push(run);
        if let Some(base) = replicated.base {
            let setup = newest.base.setup.clone();
            self.journals.push_back(Base { setup, ..base }.into());
            self.checkpoint = None;
        } else if !replicated.checkpoint.is_empty() {
            self.checkpoint = Some(replicated.checkpoint);
        }
        while self.journals.len() > MAX_JOURNALS
            || (self.journals.len() > 1 && self.journals[0].first_tick() < replicated.stored)
        {
            self.journals.pop_front();
        }
        if let Some(batch) = replicated.batch {
            self.remember(batch, delay);
        }
    }

    /// Replaces the controls, and drops the reports that they say are in the outbox.
    pub fn set_controls(&mut self, controls: Controls) {
        if let Some(last) = self.reports.iter().position(|it| it.id == controls.last_report) {
            self.reports.drain(..=last);
        }
        self.controls = controls;
    }

    /// The reports of the ticks before `tick` that are not known to be in the outbox.
    pub fn reports_before(&self, tick: u64) -> impl ExactSizeIterator<Item = &Report> {
        self.reports.range(..self.reports.partition_point(|report| report.tick < tick))
    }

    pub fn resume(&self, lease_epoch: u64, is_takeover: bool) -> ResumeState {
        let standby = is_takeover.then(|| StandbyState {
            checkpoint: self.checkpoint.clone(),
            feed: self.feed.to_vec(),
        });
        ResumeState {
            journal: self.newest().clone(),
            controls: self.controls.clone(),
            lease_epoch,
            standby,
        }
    }

    pub fn newest(&self) -> &AreaJournal {
        self.journals.back().expect("a replica has a journal")
    }

    /// The next write for storage that has got to `cursor`, and the cursor after that write.
    pub fn next_unstored(&mut self, cursor: Option<Cursor>) -> Option<(StorageWrite, Cursor)> {
        let base = self.journals[0].first_tick();
        let end = self.journals[0].end();
        let Some(Cursor { end: from, .. }) = cursor.filter(|cursor| cursor.base == base) else {
            // Only the newest journal is read when the area is loaded, so it carries these along.
            self.journals[0].base.reports = self.reports_before(base).cloned().collect();
            let journal = self.journals[0].clone();
            let finished = self.finished.take();
            return Some((StorageWrite::Begin { journal, finished }, Cursor { base, end }));
        };
        let runs = &self.journals[0].runs;
        if let new_runs @ [_, ..] = &runs[runs.partition_point(|run| run.end <= from)..] {
            return Some((
                StorageWrite::Append { base, from, runs: new_runs.to_vec() },
                Cursor { base, end },
            ));
        }
        if self.journals.len() == 1 {
            return None;
        }
        self.finished = self.journals.pop_front();
        self.next_unstored(cursor)
    }

    /// Frees the runs that storage holds, and the feed. Only a host that will never have a standby
    /// may do this.
    pub fn forget_stored(&mut self, Cursor { end, .. }: Cursor) {
        self.journals[0].runs.retain(|run| run.end > end);
        self.feed = RecentFeed::default();
    }
}
