//! The state of a simulated disk: its tree of inodes, and the faults that are switched on.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, ErrorKind},
    path::{Component, Path},
};

use hushnet_base::Rng;

use super::inodes::{Cached, Entry, FileChange, FolderChange, Inode, InodeId, key};
use crate::names::is_reserved;

const ROOT: InodeId = 0;

#[derive(Clone, Copy, Default)]
pub(super) struct Faults {
    pub full: bool,
    /// How many more mutating operations succeed. `None` means no limit.
    pub operations_left: Option<u64>,
    pub ignore_syncs: bool,
}

pub(super) struct Disk {
    inodes: BTreeMap<InodeId, Inode>,
    last_inode: InodeId,
    pub faults: Faults,
}

impl Default for Disk {
    fn default() -> Self {
        let inodes = [(ROOT, Inode::Folder(Cached::new()))].into();
        Self { inodes, last_inode: ROOT, faults: Faults::default() }
    }
}

/// Refuses the names that Windows cannot store.
fn check_name(name: &str) -> io::Result<&str> {
    if is_reserved(name) || name.ends_with('.') {
        return Err(ErrorKind::InvalidFilename.into());
    }
    Ok(name)
}

/// The names along a path. Absolute and relative paths both start at the root.
fn names(path: &Path) -> io::Result<Vec<&str>> {
    let parts =
        path.components().filter(|part| !matches!(part, Component::RootDir | Component::CurDir));
    parts
        .map(|part| check_name(part.as_os_str().to_str().ok_or(ErrorKind::InvalidFilename)?))
        .collect()
}

impl Disk {
    /// Counts a mutating operation, and fails if no more are allowed.
    pub fn count_operation(&mut self) -> io::Result<()> {
        match &mut self.faults.operations_left {
            Some(0) => return Err(io::Error::other("simulated I/O error")),
            Some(left) => *left -= 1,
            None => {}
        }
        Ok(())
    }

    pub fn file(&mut self, inode: InodeId) -> io::Result<&mut Cached<FileChange>> {
        match self.inodes.get_mut(&inode).ok_or(ErrorKind::NotFound)? {
            Inode::File(file) => Ok(file),
            Inode::Folder(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub fn folder(&mut self, inode: InodeId) -> io::Result<&mut Cached<FolderChange>> {
        match self.inodes.get_mut(&inode).ok_or(ErrorKind::NotFound)? {
            Inode::Folder(folder) => Ok(folder),
            Inode::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn entry(&mut self, folder: InodeId, name: &str) -> io::Result<Option<Entry>> {
        Ok(self.folder(folder)?.visible.get(&key(name)).cloned())
    }

    fn walk(&mut self, names: &[&str]) -> io::Result<InodeId> {
        names.iter().try_fold(ROOT, |folder, name| {
            Ok(self.entry(folder, name)?.ok_or(ErrorKind::NotFound)?.inode)
        })
    }

    pub fn find(&mut self, path: &Path) -> io::Result<InodeId> {
        self.walk(&names(path)?)
    }

    /// The folder that holds a path, and the path's name in that folder.
    fn find_parent<'a>(&mut self, path: &'a Path) -> io::Result<(InodeId, &'a str)> {
        let mut names = names(path)?;
        let name = names.pop().ok_or(ErrorKind::IsADirectory)?;
        Ok((self.walk(&names)?, name))
    }

    fn add(&mut self, folder: InodeId, name: &str, new: Inode) -> io::Result<InodeId> {
        self.last_inode += 1;
        let inode = self.last_inode;
        let added = Some(Entry { name: name.to_owned(), inode });
        self.folder(folder)?.change(FolderChange { removed: None, added });
        self.inodes.insert(inode, new);
        Ok(inode)
    }

    pub fn create_file(&mut self, path: &Path) -> io::Result<InodeId> {
        let (folder, name) = self.find_parent(path)?;
        self.count_operation()?;
        let Some(Entry { inode, .. }) = self.entry(folder, name)? else {
            return self.add(folder, name, Inode::File(Cached::new()));
        };
        self.file(inode)?.change(FileChange::Truncate(0));
        Ok(inode)
    }

    pub fn create_folder(&mut self, path: &Path) -> io::Result<()> {
        let mut folder = ROOT;
        for name in names(path)? {
            folder = match self.entry(folder, name)? {
                Some(entry) => entry.inode,
                None if self.faults.full => return Err(ErrorKind::StorageFull.into()),
                None => {
                    self.count_operation()?;
                    self.add(folder, name, Inode::Folder(Cached::new()))?
                }
            };
        }
        self.folder(folder).map(drop)
    }

    pub fn write(&mut self, inode: InodeId, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.count_operation()?;
        let full = self.faults.full;
        let file = self.file(inode)?;
        let lacks_room = full && offset + bytes.len() > file.visible.len();
        let written = if lacks_room { &bytes[..bytes.len() / 2] } else { bytes };
        file.change(FileChange::Write { offset, bytes: written.to_vec() });
        if lacks_room { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    pub fn rename(&mut self, folder: &Path, from: &str, to: &str) -> io::Result<()> {
        let folder = self.find(folder)?;
        let old = self.entry(folder, check_name(from)?)?.ok_or(ErrorKind::NotFound)?;
        if let Some(replaced) = self.entry(folder, check_name(to)?)? {
            // Only a file can be replaced.
            self.file(replaced.inode)?;
        }
        self.count_operation()?;
        let added = Some(Entry { name: to.to_owned(), inode: old.inode });
        self.folder(folder)?.change(FolderChange { removed: Some(old), added });
        Ok(())
    }

    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        let (folder, name) = self.find_parent(path)?;
        let entry = self.entry(folder, name)?.ok_or(ErrorKind::NotFound)?;
        self.file(entry.inode)?;
        self.count_operation()?;
        self.folder(folder)?.change(FolderChange { removed: Some(entry), added: None });
        Ok(())
    }

    pub fn sync(&mut self, inode: InodeId) -> io::Result<()> {
        self.count_operation()?;
        if !self.faults.ignore_syncs {
            self.resolve_unsynced(inode, None);
        }
        Ok(())
    }

    /// Resolves an inode's unsynced changes: as a power cut does if there is an `rng`, and
    /// otherwise as a sync does.
    fn resolve_unsynced(&mut self, inode: InodeId, rng: Option<&mut Rng>) {
        match (self.inodes.get_mut(&inode), rng) {
            (Some(Inode::File(file)), Some(rng)) => file.cut_power(rng),
            (Some(Inode::File(file)), None) => file.sync(),
            (Some(Inode::Folder(folder)), rng) => {
                let before = folder.possible_inodes();
                match rng {
                    Some(rng) => folder.cut_power(rng),
                    None => folder.sync(),
                }
                let after = BTreeSet::from_iter(folder.possible_inodes());
                for unlinked in before.into_iter().filter(|inode| !after.contains(inode)) {
                    self.free(unlinked);
                }
            }
            (None, _) => {}
        }
    }

    fn free(&mut self, inode: InodeId) {
        if let Some(Inode::Folder(folder)) = self.inodes.remove(&inode) {
            for child in folder.possible_inodes() {
                self.free(child);
            }
        }
    }

    pub fn cut_power(&mut self, rng: &mut Rng) {
        for inode in Vec::from_iter(self.inodes.keys().copied()) {
            self.resolve_unsynced(inode, Some(rng));
        }
    }

    pub fn synced_copy(&self) -> Self {
        let mut copy = Self { inodes: self.inodes.clone(), faults: Faults::default(), ..*self };
        for &inode in self.inodes.keys() {
            copy.resolve_unsynced(inode, None);
        }
        copy
    }
}
