//! A simulated object store, with the journals and the controls of one area.

use std::collections::{BTreeMap, BTreeSet};

use hushnet_proto::Controls;
use hushnet_protocol::{AreaJournal, LoadedArea, StorageWrite};

#[derive(Default)]
pub(crate) struct Storage {
    /// By epoch and base.
    journals: BTreeMap<(u64, u64), AreaJournal>,
    /// The epochs that have woken the area since it last slept.
    marks: BTreeSet<u64>,
    /// The newest controls, with the epoch and the number of the write that brought them.
    controls: ((u64, u64), Controls),
}

impl Storage {
    pub fn is_awake(&self) -> bool {
        !self.marks.is_empty()
    }

    /// All that it has, unless a later epoch has the area.
    pub fn load(&mut self, epoch: u64) -> Option<LoadedArea> {
        let controls = self.controls.1.clone();
        let Some((&(written_in, _), saved)) = self.journals.last_key_value() else {
            return Some(LoadedArea { controls, ..LoadedArea::default() });
        };
        if written_in > epoch {
            return None;
        }
        self.marks.insert(epoch);
        let left_open_in = self.marks.range(..epoch).next().map(|&woken| woken.max(written_in));
        let loaded =
            || LoadedArea { saved: Some(saved.clone()), controls, left_open_in, rewound: false };
        (self.marks.last() == Some(&epoch)).then(loaded)
    }

    /// A write may come twice, and late. `number` rises in the order in which writes are sent.
    pub fn write(&mut self, epoch: u64, number: u64, write: StorageWrite) {
        let (base, runs) = match write {
            StorageWrite::Begin { journal, .. } => {
                self.marks.insert(epoch);
                let base = journal.first_tick();
                self.journals.entry((epoch, base)).or_insert_with(|| journal.base.into());
                (base, journal.runs)
            }
            StorageWrite::Controls(controls) => {
                if (epoch, number) > self.controls.0 {
                    self.controls = ((epoch, number), controls);
                }
                return;
            }
            StorageWrite::Append { base, runs, .. } => (base, runs),
            StorageWrite::Close { asleep, .. } => {
                return self.marks.retain(|&by| by > epoch || (by == epoch && !asleep));
            }
        };
        let saved = self.journals.get_mut(&(epoch, base)).expect("a journal is begun first");
        let end = saved.end();
        saved.runs.extend(runs.into_iter().filter(|run| run.end > end));
    }
}
