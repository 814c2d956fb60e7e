//! Simulated files and folders, and what a power cut does to their unsynced changes.

use std::collections::BTreeMap;

use hushnet_base::Rng;

use crate::format::SECTOR;

/// The number of a file or folder. It stays the same through a rename.
pub(super) type InodeId = u64;

#[derive(Clone)]
pub(super) enum Inode {
    File(Cached<FileChange>),
    Folder(Cached<FolderChange>),
}

/// One change to a file or folder.
pub(super) trait Change: Clone {
    /// What is changed.
    type Content: Clone + Default;

    fn apply(&self, content: &mut Self::Content);

    /// The part of this change that reaches the disk if the power fails before a sync.
    fn after_power_cut(self, rng: &mut Rng) -> Option<Self>;
}

/// The content of a file or folder, both as programs see it and as it is on the disk.
#[derive(Clone)]
pub(super) struct Cached<C: Change> {
    pub visible: C::Content,
    durable: C::Content,
    /// The changes that lead from `durable` to `visible`.
    unsynced: Vec<C>,
}

impl<C: Change> Cached<C> {
    pub fn new() -> Self {
        Self { visible: Default::default(), durable: Default::default(), unsynced: Vec::new() }
    }

    pub fn change(&mut self, change: C) {
        change.apply(&mut self.visible);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            change.apply(&mut self.durable);
        }
    }

    pub fn cut_power(&mut self, rng: &mut Rng) {
        if self.unsynced.is_empty() {
            return;
        }
        for change in self.unsynced.drain(..).filter_map(|change| change.after_power_cut(rng)) {
            change.apply(&mut self.durable);
        }
        self.visible = self.durable.clone();
    }
}

#[derive(Clone)]
pub(super) enum FileChange {
    Write { offset: usize, bytes: Vec<u8> },
    Truncate(usize),
}

impl Change for FileChange {
    type Content = Vec<u8>;

    fn apply(&self, content: &mut Vec<u8>) {
        match self {
            Self::Write { offset, bytes } => {
                let end = offset + bytes.len();
                content.resize(end.max(content.len()), 0);
                content[*offset..end].copy_from_slice(bytes);
            }
            Self::Truncate(length) => content.truncate(*length),
        }
    }

    fn after_power_cut(self, rng: &mut Rng) -> Option<Self> {
        let Self::Write { offset, mut bytes } = self else {
            return rng.chance(1, 2).then_some(self);
        };
        let torn_at = rng.below(bytes.len() as u64) as usize;
        match rng.below(4) {
            0 => return None,
            1 => bytes.truncate(torn_at),
            2 => {
                // The file's new length has reached the disk, but its last sectors have not.
                let sector = (offset + torn_at) / SECTOR * SECTOR;
                bytes[sector.saturating_sub(offset)..].fill(0);
            }
            _ => {}
        }
        Some(Self::Write { offset, bytes })
    }
}

/// A name in a folder.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Entry {
    pub name: String,
    pub inode: InodeId,
}

/// The key of a name in its folder. Names that differ only in case have the same key.
pub(super) fn key(name: &str) -> String {
    name.to_lowercase()
}

/// A creation adds an entry, a removal removes one, and a rename does both atomically.
#[derive(Clone)]
pub(super) struct FolderChange {
    pub removed: Option<Entry>,
    pub added: Option<Entry>,
}

impl Change for FolderChange {
    type Content = BTreeMap<String, Entry>;

    fn apply(&self, entries: &mut Self::Content) {
        if let Some(removed) = &self.removed {
            // If a power cut has undone the entry's creation, this change is undone with it.
            if entries.get(&key(&removed.name)) != Some(removed) {
                return;
            }
            entries.remove(&key(&removed.name));
        }
        if let Some(added) = &self.added {
            entries.insert(key(&added.name), added.clone());
        }
    }

    fn after_power_cut(self, rng: &mut Rng) -> Option<Self> {
        rng.chance(1, 2).then_some(self)
    }
}

impl Cached<FolderChange> {
    /// Every inode that this folder has now, or may have after a power cut.
    pub fn possible_inodes(&self) -> Vec<InodeId> {
        let added = self.unsynced.iter().filter_map(|change| change.added.as_ref());
        self.durable.values().chain(added).map(|entry| entry.inode).collect()
    }
}
