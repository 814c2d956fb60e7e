//! The files of one area, and the order of writes and syncs that keeps them consistent after a
//! crash.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use hushnet_base::Error;
use hushnet_proto::{Base, Controls, Run};
use hushnet_protocol::{AreaJournal, LoadedArea};

use crate::{
    FileSystem, SmallFile,
    atomic::{read_small, replace},
    errors::{failure, read_failure, write_failure},
    files::if_present,
    format,
    setups::{attach_setup, replaced_name, setup_name},
    small_files::NewestMarker,
};

/// A marker file. It exists from when an area wakes until it sleeps with no messages left to send.
const AWAKE: &str = "awake";
const CONTROLS: &str = "controls";
const NEWEST: &str = "newest";

fn journal_name(base: u64) -> String {
    format!("{base:013}.journal")
}

/// The base tick in a journal's file name. Any other name, such as that of a backup, gives `None`.
fn base_of(name: &str) -> Option<u64> {
    name.strip_suffix(".journal")?.parse().ok().filter(|&base| journal_name(base) == name)
}

/// Where the next runs of an awake area are appended.
#[derive(Clone, Copy)]
pub(crate) struct AppendPosition {
    /// The tick of the journal's base.
    pub base: u64,
    /// The tick after the last one that is durable in the journal.
    pub end: u64,
    /// The length of the file's durable records.
    length: u64,
    /// Whether a failed append may have left bytes after those records.
    dirty: bool,
}

/// An area's folder, which need not exist.
pub(crate) struct AreaFolder<'a> {
    pub files: &'a dyn FileSystem,
    pub path: PathBuf,
}

impl AreaFolder<'_> {
    /// The base ticks of the area's journals, oldest first.
    pub fn journals(&self) -> Result<Vec<u64>, Error> {
        let names = if_present(self.files.list(&self.path)).map_err(read_failure(&self.path))?;
        let mut bases: Vec<_> = names.iter().flatten().filter_map(|name| base_of(name)).collect();
        bases.sort_unstable();
        Ok(bases)
    }

    pub fn journal_path(&self, base: u64) -> PathBuf {
        self.path.join(journal_name(base))
    }

    /// A journal's complete records, and the number of torn bytes that follow them.
    pub fn read_journal(&self, base: u64) -> Result<(AreaJournal, usize), Error> {
        let path = self.journal_path(base);
        let bytes = self.files.read(&path).map_err(read_failure(&path))?;
        let (mut journal, valid_length) = format::parse(&bytes).map_err(failure("use", &path))?;
        if let Some(path) = setup_name(&journal.base).map(|name| self.path.join(name)) {
            let file = if_present(self.files.read(&path)).map_err(read_failure(&path))?;
            let file = file.ok_or("it is missing").map_err(failure("use", &path))?;
            attach_setup(&mut journal.base, file).map_err(failure("use", &path))?;
        }
        Ok((journal, bytes.len() - valid_length))
    }

    pub fn is_awake(&self) -> Result<bool, Error> {
        let path = self.path.join(AWAKE);
        Ok(if_present(self.files.age(&path)).map_err(read_failure(&path))?.is_some())
    }

    pub fn load(&self) -> Result<LoadedArea, Error> {
        let newest = self.journals()?.pop();
        let mut journal = None;
        if let Some(base) = newest {
            let (read, torn) = self.read_journal(base)?;
            if torn > 0 {
                let file = self.journal_path(base);
                tracing::warn!(file = %file.display(), bytes = torn, "ignoring a torn tail");
            }
            journal = Some(read);
        }
        let controls = read_small(self.files, &self.path.join(CONTROLS))?.unwrap_or_default();
        let marker = read_small::<NewestMarker>(self.files, &self.path.join(NEWEST))?;
        let rewound = marker.is_some_and(|marker| newest.is_none_or(|base| base < marker.base));
        // A standalone host releases only what it has stored, so no standby can have held more.
        Ok(LoadedArea { journal, controls, left_open_in: None, rewound })
    }

    /// Makes sure that the folder exists durably. A killed process may have left it unsynced.
    pub fn create(&self, parent: &Path) -> Result<(), Error> {
        let created = self.files.create_folder(&self.path);
        created
            .and_then(|()| self.files.sync_folder(parent))
            .map_err(write_failure("make", &self.path))
    }

    pub fn write_controls(&self, controls: &Controls) -> Result<(), Error> {
        replace(self.files, &self.path, CONTROLS, &controls.to_file())
    }

    pub fn keep_replaced(&self, base: &Base) -> Result<(), Error> {
        replace(self.files, &self.path, &replaced_name(base), &base.to_file())
    }

    /// Makes sure that a base's setup is durable. A killed process may have left it unsynced.
    fn write_setup(&self, base: &Base) -> Result<(), Error> {
        let Some(name) = setup_name(base) else { return Ok(()) };
        match self.files.age(&self.path.join(&name)) {
            Ok(_) => self.files.sync_folder(&self.path).map_err(write_failure("sync", &self.path)),
            Err(_) => replace(self.files, &self.path, &name, &base.setup),
        }
    }

    /// Writes a complete journal atomically, and makes it the newest one.
    pub fn begin(&self, journal: &AreaJournal) -> Result<AppendPosition, Error> {
        let (base, awake) = (journal.first_tick(), self.path.join(AWAKE));
        // The folder is synced when the journal is written, which makes this file durable too.
        self.files.create(&awake).map_err(write_failure("make", &awake))?;
        self.write_setup(&journal.base)?;
        let bytes = format::encode_for_disk(journal);
        replace(self.files, &self.path, &journal_name(base), &bytes)?;
        // Update the marker after its journal is durable, and before later journals are set aside.
        // That way no crash leaves the marker ahead of the journals, which would look as if a
        // journal had been removed.
        replace(self.files, &self.path, NEWEST, &NewestMarker { base }.to_file())?;
        self.set_aside_after(base).map_err(write_failure("write to", &self.path))?;
        Ok(AppendPosition { base, end: journal.end(), length: bytes.len() as u64, dirty: false })
    }

    /// Renames the journals with later bases, which belong to an abandoned history. The newest is
    /// renamed last, so that a crash cannot leave one of the other stale journals as the newest.
    fn set_aside_after(&self, base: u64) -> io::Result<()> {
        let mut stale = self.files.list(&self.path)?;
        stale.retain(|name| base_of(name).is_some_and(|other| other > base));
        stale.sort_by_key(|name| base_of(name));
        for name in stale {
            tracing::warn!(file = %self.path.join(&name).display(), "setting a stale journal aside");
            self.files.rename(&self.path, &name, &format!("{name}.stale"))?;
            self.files.sync_folder(&self.path)?;
        }
        Ok(())
    }

    /// Appends runs durably. Unless the last try failed, that takes five system calls: open, stat,
    /// write, sync and close.
    pub fn append(&self, position: &mut AppendPosition, runs: &[Run]) -> Result<(), Error> {
        let path = self.journal_path(position.base);
        let bytes = format::records_for_disk(position.length, runs);
        let is_retry = std::mem::replace(&mut position.dirty, true);
        let mut file = self.files.open(&path).map_err(write_failure("write", &path))?;
        let length = file.length().map_err(write_failure("write", &path))?;
        if length < position.length || (length > position.length && !is_retry) {
            // Appending would corrupt the file. The area stops, and is reloaded from what is on
            // disk.
            return Err(failure("append to", &path)("another program has replaced or changed it"));
        }
        let mut write = || {
            if is_retry {
                // After a failed sync, bytes can be readable and yet never reach the disk, so all
                // are written again. The sync keeps a power cut from mixing the two tries.
                file.truncate(position.length)?;
                file.sync()?;
            }
            file.write_at(position.length, &bytes)?;
            file.sync()
        };
        write().map_err(write_failure("write", &path))?;
        position.end = runs.last().map_or(position.end, |run| run.end);
        position.length += bytes.len() as u64;
        position.dirty = false;
        Ok(())
    }

    pub fn mark_asleep(&self) -> Result<(), Error> {
        self.remove_durably(&self.path.join(AWAKE))
    }

    /// Removes a file if it is there. The folder is synced even if the file is gone, because an
    /// earlier try may have failed between the two steps.
    pub fn remove_durably(&self, path: &Path) -> Result<(), Error> {
        let removed = if_present(self.files.remove(path));
        let synced = removed.and_then(|_| if_present(self.files.sync_folder(&self.path)));
        synced.map(drop).map_err(write_failure("remove", path))
    }

    /// Removes the journals before `base` that were last written at least `retention` ago.
    pub fn prune(&self, base: u64, retention: Duration) -> Result<(), Error> {
        for older in self.journals()?.into_iter().filter(|&other| other < base) {
            let path = self.journal_path(older);
            if self.files.age(&path).map_err(read_failure(&path))? >= retention {
                self.files.remove(&path).map_err(write_failure("remove", &path))?;
            }
        }
        Ok(())
    }
}
