//! A simulated file system that loses and tears unsynced writes.

mod disk;
mod inodes;

use std::{
    io,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use disk::Disk;
use hushnet_base::Rng;
use inodes::{FileChange, InodeId};

use super::{FileSystem, OpenFile};

/// A deterministic file system in memory. Its clones share one disk.
///
/// It is as strict as the strictest real one: it ignores case, and refuses the names that Windows
/// reserves and names with a trailing dot. It has no clock, so the age of every file is zero.
#[derive(Clone, Default)]
pub struct MemoryFileSystem(Arc<Mutex<Disk>>);

impl MemoryFileSystem {
    fn disk(&self) -> MutexGuard<'_, Disk> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Simulates a power cut. Each unsynced write is dropped, kept, cut short, or has its later
    /// sectors zeroed. Each unsynced creation, rename and removal is kept or undone.
    pub fn cut_power(&self, rng: &mut Rng) {
        self.disk().cut_power(rng);
    }

    /// While the disk is full, a write that extends a file writes half of its bytes and fails with
    /// [`StorageFull`](io::ErrorKind::StorageFull). No folder can be created either.
    pub fn set_full(&self, full: bool) {
        self.disk().faults.full = full;
    }

    /// Lets `operations` more mutating operations succeed, syncs included. All later ones fail and
    /// change nothing, until this is called with `None`. Reads are not affected.
    pub fn fail_after(&self, operations: Option<u64>) {
        self.disk().faults.operations_left = operations;
    }

    /// Makes syncs report success without making anything durable.
    pub fn ignore_syncs(&self, ignore: bool) {
        self.disk().faults.ignore_syncs = ignore;
    }

    /// An independent copy, in which everything is synced and no fault is switched on.
    #[must_use]
    pub fn backup(&self) -> Self {
        Self(Arc::new(Mutex::new(self.disk().synced_copy())))
    }
}

impl FileSystem for MemoryFileSystem {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut disk = self.disk();
        let inode = disk.find(path)?;
        Ok(disk.file(inode)?.visible.clone())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let mut disk = self.disk();
        let inode = disk.find(folder)?;
        Ok(disk.folder(inode)?.visible.values().map(|entry| entry.name.clone()).collect())
    }

    fn age(&self, path: &Path) -> io::Result<Duration> {
        self.disk().find(path).map(|_| Duration::ZERO)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn OpenFile>> {
        let inode = self.disk().create_file(path)?;
        Ok(Box::new(MemoryFile { files: self.clone(), inode }))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn OpenFile>> {
        let mut disk = self.disk();
        let inode = disk.find(path)?;
        disk.file(inode)?;
        Ok(Box::new(MemoryFile { files: self.clone(), inode }))
    }

    fn rename(&self, folder: &Path, from: &str, to: &str) -> io::Result<()> {
        self.disk().rename(folder, from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.disk().remove(path)
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        self.disk().create_folder(folder)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        let mut disk = self.disk();
        let inode = disk.find(folder)?;
        disk.folder(inode)?;
        disk.sync(inode)
    }
}

struct MemoryFile {
    files: MemoryFileSystem,
    inode: InodeId,
}

impl OpenFile for MemoryFile {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.files.disk().write(self.inode, offset as usize, bytes)
    }

    fn length(&self) -> io::Result<u64> {
        Ok(self.files.disk().file(self.inode)?.visible.len() as u64)
    }

    fn truncate(&mut self, length: u64) -> io::Result<()> {
        let mut disk = self.files.disk();
        disk.count_operation()?;
        disk.file(self.inode)?.change(FileChange::Truncate(length as usize));
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.files.disk().sync(self.inode)
    }
}
