//! The data folder of a host on its own: the real storage code, on a file system in memory.

use std::{collections::BTreeMap, path::Path, time::Duration};

use hushnet_base::Rng;
use hushnet_host::server::{HostInput, HostOutput};
use hushnet_store::{Folder, MemoryFileSystem};

/// More than the changing operations of any one write.
const OPERATIONS: u64 = 10;

pub(crate) struct Disk {
    pub files: MemoryFileSystem,
    pub folder: Folder,
    /// The reads and writes that are under way, by their numbers.
    pub jobs: BTreeMap<u64, HostOutput>,
    /// Copies that a fault will put back, by that fault's index.
    pub backups: BTreeMap<usize, MemoryFileSystem>,
    /// What the next power cut leaves, if the disk has stopped carrying out syncs.
    pub last_synced: Option<MemoryFileSystem>,
    /// The faults that keep it full.
    pub fills: u32,
    retention: Duration,
}

fn open(files: &MemoryFileSystem, retention: Duration) -> Folder {
    Folder::on(files.clone(), Path::new("data"), retention).expect("the disk is in order")
}

impl Disk {
    /// Older journals are kept only if a fault may need them, so that a long run takes no more memory.
    pub fn new(keeps_journals: bool) -> Self {
        let (files, retention) = (
            MemoryFileSystem::default(),
            if keeps_journals { Duration::MAX } else { Duration::ZERO },
        );
        let (jobs, backups, last_synced) = Default::default();
        let folder = open(&files, retention);
        Self { folder, files, jobs, backups, last_synced, fills: 0, retention }
    }

    /// Opens the folder as a new process does.
    pub fn reopen(&mut self) {
        self.files.set_full(false);
        self.folder = open(&self.files, self.retention);
        self.files.set_full(self.fills > 0);
    }

    pub fn replace(&mut self, files: MemoryFileSystem) {
        self.files = files;
        self.backups.clear();
        self.reopen();
    }

    pub fn carry_out(&self, job: HostOutput) -> HostInput {
        match job {
            HostOutput::ListAwake => HostInput::Listed(self.folder.areas().map(|areas| {
                areas.into_iter().filter_map(|(area, is_awake)| is_awake.then_some(area)).collect()
            })),
            HostOutput::Load(assignment, _) => {
                let loaded = self.folder.load(&assignment.area);
                HostInput::Loaded(assignment, loaded.map(Box::new))
            }
            HostOutput::Store(assignment, _, write) => {
                let outcome = self.folder.write(&assignment.area, &write);
                HostInput::Stored(assignment, outcome)
            }
            other => unreachable!("a disk does not take {other:?}"),
        }
    }

    /// The process dies somewhere in each of the writes that are under way.
    pub fn interrupt(&mut self, rng: &mut Rng) {
        for job in std::mem::take(&mut self.jobs).into_values() {
            self.files.fail_after(Some(rng.below(OPERATIONS)));
            self.carry_out(job);
        }
        self.files.fail_after(None);
    }
}
