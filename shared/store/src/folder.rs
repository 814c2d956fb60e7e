//! A folder of areas, each with its journal files.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use hushnet_proto::Run;
use hushnet_sim::AreaId;
use hushnet_sync::{
    client::{Error, ErrorKind},
    host::Saved,
};

use crate::format;

/// This file is there from an area's waking until it sleeps with nothing left to send.
const AWAKE: &str = "awake";

pub(crate) fn failure<C: Display>(verb: &str, path: &Path) -> impl FnOnce(C) -> Error {
    move |cause| {
        Error::new(ErrorKind::Storage, format!("cannot {verb} {}: {cause}", path.display()))
    }
}

fn list(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = match entries {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries.map_err(failure("list", folder))?,
    };
    paths.sort();
    Ok(paths)
}

/// An area's files, oldest first. One with another name, such as a backup, is left alone.
fn journals(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let is_tick = |stem: &str| stem.len() == 13 && stem.bytes().all(|byte| byte.is_ascii_digit());
    let stem =
        |path: &PathBuf| Some(path.file_name()?.to_str()?.strip_suffix(".journal")?.to_owned());
    let mut paths = list(folder)?;
    paths.retain(|path| stem(path).is_some_and(|stem| is_tick(&stem)));
    Ok(paths)
}

fn read(path: &Path) -> Result<(Saved, usize, usize), Error> {
    let bytes = fs::read(path).map_err(failure("read", path))?;
    let (saved, whole) = format::parse(&bytes).map_err(failure("use", path))?;
    Ok((saved, whole, bytes.len()))
}

/// All that is kept of an area in a data folder, oldest first. It changes nothing.
pub fn read_area(data: &Path, area: &AreaId) -> Result<Vec<Saved>, Error> {
    journals(&data.join("areas").join(area.as_str()))?
        .iter()
        .map(|path| Ok(read(path)?.0))
        .collect()
}

/// Keeps other servers out of a data folder, for as long as the file is open.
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

/// The areas of one server, which no other process may use meanwhile.
pub struct Folder {
    areas: PathBuf,
    retention: Duration,
    _lock: File,
}

impl Folder {
    /// Opens a data folder, or makes it.
    pub fn open(data: &Path, retention: Duration) -> Result<Self, Error> {
        let areas = data.join("areas");
        fs::create_dir_all(&areas).map_err(failure("make", &areas))?;
        Ok(Self { areas, retention, _lock: lock(data)? })
    }

    /// Every area that is kept, and whether it was awake when its server ended.
    pub fn areas(&self) -> Result<Vec<(AreaId, bool)>, Error> {
        let area = |path: &PathBuf| {
            Some((path.file_name()?.to_str()?.parse().ok()?, path.join(AWAKE).exists()))
        };
        Ok(list(&self.areas)?.iter().filter_map(area).collect())
    }

    /// What is kept of an area, and the journal that goes on from there. A torn tail is cut off.
    /// Nothing else is ever changed in a file.
    pub fn resume(&self, area: &AreaId) -> Result<Option<(Saved, Journal)>, Error> {
        let folder = self.areas.join(area.as_str());
        let Some(path) = journals(&folder)?.pop() else { return Ok(None) };
        let (saved, whole, length) = read(&path)?;
        let file = File::options().append(true).open(&path).map_err(failure("open", &path))?;
        if whole < length {
            tracing::warn!(file = %path.display(), bytes = length - whole, "cutting off a torn tail");
            file.set_len(whole as u64).map_err(failure("shorten", &path))?;
        }
        let journal = Journal::awake(folder, (path, file), &saved, self.retention)?;
        Ok(Some((saved, journal)))
    }

    /// The journal of a new area.
    pub fn create(&self, area: &AreaId, saved: &Saved) -> Result<Journal, Error> {
        let folder = self.areas.join(area.as_str());
        fs::create_dir_all(&folder).map_err(failure("make", &folder))?;
        sync_folder(&self.areas)?;
        Journal::awake(folder.clone(), begin(&folder, saved)?, saved, self.retention)
    }
}

fn sync_folder(folder: &Path) -> Result<(), Error> {
    // Windows cannot open a folder, and orders its renames by itself.
    let synced = if cfg!(unix) { File::open(folder).and_then(|f| f.sync_all()) } else { Ok(()) };
    synced.map_err(failure("sync", folder))
}

fn begin(folder: &Path, saved: &Saved) -> Result<(PathBuf, File), Error> {
    let tick = saved.first_tick();
    let (draft, path) = (folder.join("draft"), folder.join(format!("{tick:013}.journal")));
    let file = File::create(&draft).and_then(|mut file| {
        file.write_all(&format::encode(saved))?;
        file.sync_all()?;
        fs::rename(&draft, &path).map(|()| file)
    });
    let file = file.map_err(failure("write", &path))?;
    sync_folder(folder).map(|()| (path, file))
}

/// Where an area's runs are written. After an error it must not be used again.
pub struct Journal {
    folder: PathBuf,
    file: (PathBuf, File),
    first_tick: u64,
    retention: Duration,
}

impl Journal {
    fn awake(
        folder: PathBuf,
        file: (PathBuf, File),
        saved: &Saved,
        retention: Duration,
    ) -> Result<Self, Error> {
        File::create(folder.join(AWAKE)).map_err(failure("write to", &folder))?;
        Ok(Self { folder, file, first_tick: saved.first_tick(), retention })
    }

    /// Goes on in a new file, unless this is the journal that it has.
    pub fn begin(&mut self, saved: &Saved) -> Result<(), Error> {
        if std::mem::replace(&mut self.first_tick, saved.first_tick()) != self.first_tick {
            self.file = begin(&self.folder, saved)?;
            self.prune()?;
        }
        Ok(())
    }

    /// Writes runs, calls `written`, and at a checkpoint waits for the disk.
    pub fn append(&mut self, runs: &[Run], written: impl FnOnce()) -> Result<(), Error> {
        let (path, file) = &mut self.file;
        file.write_all(&format::records(runs)).map_err(failure("write", path))?;
        written();
        if runs.iter().any(|run| run.hash.is_some()) {
            file.sync_data().map_err(failure("sync", path))?;
        }
        Ok(())
    }

    /// Ends the journal. `asleep` says that the area need not be woken when its server starts.
    pub fn close(self, asleep: bool) -> Result<(), Error> {
        self.file.1.sync_data().map_err(failure("sync", &self.file.0))?;
        if asleep {
            fs::remove_file(self.folder.join(AWAKE)).map_err(failure("write to", &self.folder))?;
        }
        self.prune()
    }

    /// Removes the files, other than the present one, that were last written before the retention.
    fn prune(&self) -> Result<(), Error> {
        for path in journals(&self.folder)?.iter().filter(|path| **path != self.file.0) {
            let written = fs::metadata(path).and_then(|file| file.modified());
            if written
                .map_err(failure("read", path))?
                .elapsed()
                .is_ok_and(|age| age >= self.retention)
            {
                fs::remove_file(path).map_err(failure("remove", path))?;
            }
        }
        Ok(())
    }
}
