//! A simulated object store, with the journals, the controls and the reports of one area.

use std::collections::{BTreeMap, BTreeSet};

use hushnet_proto::{Controls, Report};
use hushnet_protocol::{AreaJournal, LoadedArea, StorageWrite};

#[derive(Default)]
pub(crate) struct Storage {
    /// The journals, by epoch and first tick.
    journals: BTreeMap<(u64, u64), AreaJournal>,
    /// The epochs that have woken the area since it last slept.
    awake_epochs: BTreeSet<u64>,
    /// The newest controls.
    controls: Controls,
    /// The epoch and the request number of the write that stored `controls`.
    controls_version: (u64, u64),
    /// The area's reports in the outbox, by id.
    pub reports: BTreeMap<String, Report>,
}

impl Storage {
    pub fn is_awake(&self) -> bool {
        !self.awake_epochs.is_empty()
    }

    /// Loads the area for a host in `epoch`. Returns `None` if a later epoch has taken the area.
    pub fn load(&mut self, epoch: u64) -> Option<LoadedArea> {
        let controls = self.controls.clone();
        let Some((&(written_in, _), journal)) = self.journals.last_key_value() else {
            return Some(LoadedArea { controls, ..LoadedArea::default() });
        };
        if written_in > epoch {
            return None;
        }
        self.awake_epochs.insert(epoch);
        let left_open_in =
            self.awake_epochs.range(..epoch).next().map(|&woken| woken.max(written_in));
        let loaded = || LoadedArea {
            journal: Some(journal.clone()),
            controls,
            left_open_in,
            rewound: false,
        };
        (self.awake_epochs.last() == Some(&epoch)).then(loaded)
    }

    /// Applies a write, which may be a duplicate or arrive late. `number` gives the order in which
    /// the writes were sent. Returns `false` if the write is refused.
    pub fn write(&mut self, epoch: u64, number: u64, write: StorageWrite) -> bool {
        let (base, runs) = match write {
            StorageWrite::Begin { journal, .. } => {
                self.awake_epochs.insert(epoch);
                let base = journal.first_tick();
                self.journals.entry((epoch, base)).or_insert_with(|| journal.base.into());
                (base, journal.runs)
            }
            StorageWrite::Controls(controls) => {
                if (epoch, number) > self.controls_version {
                    self.controls_version = (epoch, number);
                    self.controls = controls;
                }
                return true;
            }
            StorageWrite::Reports(reports) => {
                let begun = self.journals.keys().map(|(begun_in, _)| begun_in);
                let is_current = self.awake_epochs.iter().chain(begun).all(|&other| other <= epoch);
                if is_current {
                    self.reports.extend(reports.into_iter().map(|it| (it.id.clone(), it)));
                }
                return is_current;
            }
            StorageWrite::KeepReplaced(_) => return true,
            StorageWrite::Append { base, runs, .. } => (base, runs),
            StorageWrite::Close { asleep, .. } => {
                self.awake_epochs.retain(|&by| by > epoch || (by == epoch && !asleep));
                return true;
            }
        };
        let journal = self
            .journals
            .get_mut(&(epoch, base))
            .expect("a journal is begun before it is appended to");
        let end = journal.end();
        journal.runs.extend(runs.into_iter().filter(|run| run.end > end));
        true
    }
}
