//! A simulated object store, with the journals of one area.

use std::collections::{BTreeMap, BTreeSet};

use hushnet_sync::{cluster::Write, host::Saved};

pub(crate) struct Storage {
    /// By epoch and base.
    journals: BTreeMap<(u64, u64), Saved>,
    /// The epochs that have woken the area since it last slept.
    marks: BTreeSet<u64>,
}

impl Storage {
    pub fn new(saved: Saved) -> Self {
        Self { journals: [((0, saved.first_tick()), saved)].into(), marks: BTreeSet::new() }
    }

    /// The newest journal, and the epoch that left it open, unless a later epoch has the area.
    pub fn load(&mut self, epoch: u64) -> Option<(Saved, Option<u64>)> {
        let (&(written_in, _), saved) = self.journals.last_key_value().expect("one is always kept");
        if written_in > epoch {
            return None;
        }
        self.marks.insert(epoch);
        let left_open_in = self.marks.range(..epoch).next().map(|&woken| woken.max(written_in));
        (self.marks.last() == Some(&epoch)).then(|| (saved.clone(), left_open_in))
    }

    /// A write may come twice, and late.
    pub fn write(&mut self, epoch: u64, write: Write) {
        let (base, runs) = match write {
            Write::Begin { journal, .. } => {
                self.marks.insert(epoch);
                let base = journal.first_tick();
                self.journals.entry((epoch, base)).or_insert_with(|| journal.base.into());
                (base, journal.runs)
            }
            Write::Append { base, runs, .. } => (base, runs),
            Write::Close { asleep, .. } => {
                return self.marks.retain(|&by| by > epoch || (by == epoch && !asleep));
            }
        };
        let saved = self.journals.get_mut(&(epoch, base)).expect("a journal is begun first");
        let end = saved.end();
        saved.runs.extend(runs.into_iter().filter(|run| run.end > end));
    }
}
