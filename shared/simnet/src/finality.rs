//! The judge of P6: whatever any host has shown stays as it is, and no later host lacks it.

use std::{collections::BTreeMap, time::Duration};

use hushnet_proto::Run;
use hushnet_sim::{Game, GameError};
use hushnet_sync::{codec::decode_snapshot, host::Resume};

use crate::oracle::Oracle;

/// The history that a host's area belongs to.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lineage {
    pub epoch: u64,
    birth: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Finality {
    /// The latest that any host has started.
    newest: Lineage,
    /// The runs that were shown, by their ends, and all that were run, by epoch and end.
    shown: BTreeMap<u64, Run>,
    drafts: BTreeMap<(u64, u64), Run>,
    pub revisions: u64,
    pub revivals: u64,
    pub revived_at: Duration,
    pub starts: u64,
}

impl Finality {
    pub fn note_ran(&mut self, lineage: Lineage, run: &Run) {
        self.drafts.insert((lineage.epoch, run.end), run.clone());
    }

    pub fn note_release<G: Game>(
        &mut self,
        lineage: Lineage,
        run: &Run,
        oracle: &mut Oracle<G>,
    ) -> Result<(), GameError> {
        if lineage.birth != self.newest.birth {
            return Ok(());
        }
        if run.end <= oracle.world.tick() {
            self.revisions += u64::from(self.shown.get(&run.end) != Some(run));
            return Ok(());
        }
        // The newest host has not got it, and will seal these ticks in its own way.
        self.revisions += u64::from(lineage.epoch < self.newest.epoch);
        self.shown.insert(run.end, run.clone());
        oracle.replay(run)
    }

    /// A start shows the whole journal.
    pub fn note_start<G: Game>(
        &mut self,
        time: Duration,
        resume: &Resume,
        oracle: &mut Oracle<G>,
    ) -> Result<Lineage, GameError> {
        let (saved, base) =
            (&resume.saved, decode_snapshot::<G>(resume.saved.base.snapshot.clone())?);
        let lineage = Lineage { epoch: resume.lease_epoch, birth: saved.revived_as() };
        if lineage.epoch >= self.newest.epoch {
            if lineage.birth != self.newest.birth {
                (self.revivals, self.revived_at) = (self.revivals + 1, time);
                self.shown.clear();
                oracle.begin_anew(base.clone());
            }
            self.revisions += u64::from(saved.end() < oracle.world.tick());
            (self.newest, self.starts) = (lineage, self.starts + 1);
        }
        // The run that led to the base may never have been released.
        let hash = Some(base.hash()?);
        let author =
            self.drafts.iter().rfind(|(_, run)| (run.end, run.hash) == (base.tick(), hash));
        let author =
            author.map(|(&(epoch, _), _)| epoch).filter(|_| oracle.world.tick() < base.tick());
        let span =
            |epoch| self.drafts.range((epoch, oracle.world.tick() + 1)..=(epoch, base.tick()));
        let unreleased: Vec<_> =
            author.into_iter().flat_map(span).map(|(_, run)| run.clone()).collect();
        for run in unreleased.iter().chain(&saved.runs) {
            self.note_release(lineage, run, oracle)?;
        }
        let differs = oracle.hash_at(base.tick()).is_some_and(|known| Some(known) != hash);
        self.revisions += u64::from(differs && lineage.birth == self.newest.birth);
        Ok(lineage)
    }
}
