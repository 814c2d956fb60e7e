//! A server's data folder: its areas, its reports, its start time and its lock.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use hushnet_base::{AreaId, Error};
use hushnet_proto::{Report, Run};
use hushnet_protocol::{AreaJournal, LoadedArea, StorageWrite};

use crate::{
    FileSystem, OsFileSystem, SmallFile, StartTime,
    area::{AppendPosition, AreaFolder},
    atomic::{read_small, replace},
    errors::{failure, read_failure, write_failure},
    files::if_present,
    names::{escape, migrate, unescape},
    outbox::OutboxFolder,
};

const AREAS: &str = "areas";
const REPORTS: &str = "reports";
const START: &str = "start";

/// Reads all of an area's journals in a data folder, oldest first, without changing any file. It
/// also finds an area that release 0.1.0 stored under an unescaped name.
pub fn read_area(data: &Path, area: &AreaId) -> Result<Vec<AreaJournal>, Error> {
    let areas = data.join(AREAS);
    // Only a listing tells `main` from `Main` on a file system that ignores case.
    let names = if_present(OsFileSystem.list(&areas)).map_err(read_failure(&areas))?;
    let names = names.unwrap_or_default();
    let Some(name) = [escape(area), area.to_string()].into_iter().find(|name| names.contains(name))
    else {
        return Ok(Vec::new());
    };
    let folder = AreaFolder { files: &OsFileSystem, path: areas.join(name) };
    folder.journals()?.into_iter().map(|base| Ok(folder.read_journal(base)?.0)).collect()
}

/// Locks a data folder against other servers, for as long as the returned file is open.
pub fn lock(data: &Path) -> Result<File, Error> {
    let path = data.join("lock");
    let lock = File::create(&path).map_err(failure("make", &path))?;
    match lock.try_lock() {
        Err(fs::TryLockError::WouldBlock) => {
            Err(failure("use", data)("another server is using it"))
        }
        locked => locked.map(|()| lock).map_err(failure("lock", &path)),
    }
}

/// The data folder of one server. No other process may use the folder at the same time.
///
/// Every call blocks. Many threads may call at once, but only one at a time for each area. No file
/// of an area stays open between calls.
pub struct Folder {
    files: Box<dyn FileSystem>,
    data: PathBuf,
    areas: PathBuf,
    outbox: OutboxFolder,
    retention: Duration,
    /// Where each area's journal ends. An area has an entry from a successful
    /// [`StorageWrite::Begin`] until its [`StorageWrite::Close`].
    positions: Mutex<BTreeMap<AreaId, AppendPosition>>,
    /// Held while the start time is read and replaced.
    start_guard: Mutex<()>,
    _lock: Option<File>,
}

impl Folder {
    /// Opens or makes a data folder on the real disk, and locks it. `retention` is how long a
    /// journal is kept once it is not needed to resume.
    pub fn open(data: &Path, retention: Duration) -> Result<Self, Error> {
        fs::create_dir_all(data).map_err(failure("make", data))?;
        let lock = lock(data)?;
        Ok(Self { _lock: Some(lock), ..Self::open_on(OsFileSystem, data, retention)? })
    }

    /// Opens or makes a data folder on any file system. It takes no lock.
    pub fn open_on(
        files: impl FileSystem,
        data: &Path,
        retention: Duration,
    ) -> Result<Self, Error> {
        let (areas, reports) = (data.join(AREAS), data.join(REPORTS));
        for folder in [&areas, &reports] {
            files.create_folder(folder).map_err(failure("make", folder))?;
        }
        // Any ancestor may have just been created. One that cannot be synced is read-only or
        // belongs to another user, so this server has not changed it.
        for ancestor in data.ancestors().skip(1) {
            let _ = files.sync_folder(ancestor);
        }
        files.sync_folder(data).map_err(failure("sync", data))?;
        migrate(&files, &areas)?;
        Ok(Self {
            files: Box::new(files),
            data: data.to_owned(),
            areas,
            outbox: OutboxFolder::new(reports),
            retention,
            positions: Mutex::default(),
            start_guard: Mutex::default(),
            _lock: None,
        })
    }

    fn area(&self, area: &AreaId) -> AreaFolder<'_> {
        AreaFolder { files: &*self.files, path: self.areas.join(escape(area)) }
    }

    fn positions(&self) -> MutexGuard<'_, BTreeMap<AreaId, AppendPosition>> {
        self.positions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Every stored area, sorted by name, and whether it was awake when its server stopped.
    pub fn areas(&self) -> Result<Vec<(AreaId, bool)>, Error> {
        let names = self.files.list(&self.areas).map_err(read_failure(&self.areas))?;
        let mut areas: Vec<_> = names.iter().filter_map(|name| unescape(name)).collect();
        areas.sort();
        areas
            .into_iter()
            .map(|area| self.area(&area).is_awake().map(|awake| (area, awake)))
            .collect()
    }

    /// Loads an area's newest journal and its controls. No file is changed, so a torn tail stays
    /// until the next [`StorageWrite::Begin`], which must come before any [`StorageWrite::Append`].
    pub fn load(&self, area: &AreaId) -> Result<LoadedArea, Error> {
        self.area(area).load()
    }

    /// Changes an area. `Ok` means that the change survives a power cut.
    ///
    /// After an error of the kind `Unreachable`, the caller repeats the write. A repeated append
    /// may have more runs than the failed one.
    pub fn write(&self, area: &AreaId, write: &StorageWrite) -> Result<(), Error> {
        let folder = self.area(area);
        match write {
            // The finished journal is on the disk already, and the caller's copy may lack its runs.
            StorageWrite::Begin { journal, finished: _ } => self.begin(area, &folder, journal),
            StorageWrite::Append { base, from, runs } => {
                self.append(area, &folder, *base, *from, runs)
            }
            StorageWrite::Controls(controls) => {
                if !self.positions().contains_key(area) {
                    folder.create(&self.areas)?;
                }
                folder.write_controls(controls)
            }
            StorageWrite::Close { finished: _, asleep } => self.close(area, &folder, *asleep),
            StorageWrite::Reports(reports) => self.outbox.add(&*self.files, reports),
            StorageWrite::KeepReplaced(base) => folder.keep_replaced(base),
        }
    }

    /// The ids of the reports that are not acknowledged, oldest first.
    pub fn report_ids(&self) -> Result<Vec<String>, Error> {
        self.outbox.ids(&*self.files)
    }

    /// A report, unless it has been acknowledged.
    pub fn read_report(&self, id: &str) -> Result<Option<Report>, Error> {
        self.outbox.read(&*self.files, id)
    }

    /// Removes reports durably. An id that is not there is no error.
    pub fn remove_reports(&self, ids: &[String]) -> Result<(), Error> {
        self.outbox.remove(&*self.files, ids)
    }

    fn begin(
        &self,
        area: &AreaId,
        folder: &AreaFolder,
        journal: &AreaJournal,
    ) -> Result<(), Error> {
        // Even a failed attempt may replace the file, so forget the old position first.
        if self.positions().remove(area).is_none() {
            folder.create(&self.areas)?;
        }
        let position = folder.begin(journal)?;
        self.positions().insert(area.clone(), position);
        self.prune(folder, position.base);
        Ok(())
    }

    fn append(
        &self,
        area: &AreaId,
        folder: &AreaFolder,
        base: u64,
        from: u64,
        runs: &[Run],
    ) -> Result<(), Error> {
        let position = self.positions().get(area).copied();
        let Some(mut position) = position.filter(|at| (at.base, at.end) == (base, from)) else {
            let cause = format!("it has not been begun, or does not end at tick {from}");
            return Err(failure("append to", &folder.journal_path(base))(cause));
        };
        let outcome = folder.append(&mut position, runs);
        self.positions().insert(area.clone(), position);
        outcome
    }

    fn close(&self, area: &AreaId, folder: &AreaFolder, asleep: bool) -> Result<(), Error> {
        if asleep {
            folder.mark_asleep()?;
        }
        let position = self.positions().remove(area);
        if let Some(position) = position {
            self.prune(folder, position.base);
        }
        Ok(())
    }

    /// Removes expired journals. A failure is only logged, because it need not stop the area.
    fn prune(&self, folder: &AreaFolder, base: u64) {
        if let Err(error) = folder.prune(base, self.retention) {
            tracing::warn!(%error, "an expired journal is kept for now");
        }
    }

    /// The time at which the event starts. The result and `now` count from the Unix epoch.
    ///
    /// The first call stores `now + wait`, and later calls with the same `wait` return that time. A
    /// different `wait` replaces it. A `wait` of zero stores nothing, and returns `now`.
    pub fn start_time(&self, wait: Duration, now: Duration) -> Result<Duration, Error> {
        if wait.is_zero() {
            return Ok(now);
        }
        let _guard = self.start_guard.lock().unwrap_or_else(PoisonError::into_inner);
        let stored = read_small::<StartTime>(&*self.files, &self.data.join(START))?;
        if let Some(start) = stored.filter(|start| start.is_for(wait)) {
            // An earlier call may have failed between its rename and its sync.
            self.files.sync_folder(&self.data).map_err(write_failure("sync", &self.data))?;
            return Ok(start.instant());
        }
        let start = StartTime::new(wait, now);
        replace(&*self.files, &self.data, START, &start.to_file()).map(|()| start.instant())
    }

    /// Removes an area's newest journal, as an operator does with a damaged one. It returns
    /// whether there was one.
    pub fn remove_newest_journal(&self, area: &AreaId) -> Result<bool, Error> {
        let folder = self.area(area);
        let Some(base) = folder.journals()?.pop() else { return Ok(false) };
        self.positions().remove(area);
        folder.remove_durably(&folder.journal_path(base)).map(|()| true)
    }
}
