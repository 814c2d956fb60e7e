//! The data folder of a standalone host: the real storage code, on an in-memory file system.

use std::{collections::BTreeMap, path::Path, time::Duration};

use hushnet_base::Rng;
use hushnet_host::server::{HostInput, HostOutput};
use hushnet_store::{Folder, MemoryFileSystem};

/// More than the number of mutating file operations in any one write.
const OPERATIONS: u64 = 10;

pub(crate) struct Disk {
    pub files: MemoryFileSystem,
    pub folder: Folder,
    /// The reads and writes in progress, by request number.
    pub jobs: BTreeMap<u64, HostOutput>,
    /// The backup that each `Restore` fault will put back, by the fault's index.
    pub backups: BTreeMap<usize, MemoryFileSystem>,
    /// If the disk is ignoring syncs, the contents that the next power cut will leave.
    pub last_synced: Option<MemoryFileSystem>,
    /// How many `Fill` faults are active. The disk is full while there is any.
    pub fills: u32,
    retention: Duration,
}

fn open(files: &MemoryFileSystem, retention: Duration) -> Folder {
    Folder::open_on(files.clone(), Path::new("data"), retention)
        .expect("the simulated disk does not fail here")
}

impl Disk {
    /// Creates an empty disk. Only faults need older journals, so a run without faults passes
    /// `false`, and its memory use stays flat.
    pub fn new(keeps_journals: bool) -> Self {
        let files = MemoryFileSystem::default();
        let retention = if keeps_journals { Duration::MAX } else { Duration::ZERO };
        let (jobs, backups, last_synced) = Default::default();
        let folder = open(&files, retention);
        Self { folder, files, jobs, backups, last_synced, fills: 0, retention }
    }

    /// Opens the folder again, as a restarted host does. This succeeds even on a full disk.
    pub fn reopen(&mut self) {
        self.files.set_full(false);
        self.folder = open(&self.files, self.retention);
        self.files.set_full(self.fills > 0);
    }

    /// Replaces the disk's contents, and discards all backups.
    pub fn replace(&mut self, files: MemoryFileSystem) {
        self.files = files;
        self.backups.clear();
        self.reopen();
    }

    pub fn execute(&self, job: HostOutput) -> HostInput {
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
            other => unreachable!("{other:?} is not a request to the disk"),
        }
    }

    /// Simulates a crash: each write in progress stops after a random number of file operations.
    pub fn interrupt(&mut self, rng: &mut Rng) {
        for job in std::mem::take(&mut self.jobs).into_values() {
            self.files.fail_after(Some(rng.below(OPERATIONS)));
            self.execute(job);
        }
        self.files.fail_after(None);
    }
}
