//! The reports that the backend has not acknowledged, each in a file that is named by its id.

use std::{
    path::PathBuf,
    sync::{Mutex, PoisonError},
};

use hushnet_base::{Error, ErrorKind, limits};
use hushnet_proto::Report;

use crate::{
    FileSystem, SmallFile,
    atomic::{read_small, replace_unsynced},
    errors::{read_failure, write_failure},
    files::if_present,
};

/// Whether a text has the form of a report's id, and so is safe as the name of a file.
pub fn is_report_id(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|c| c.is_ascii_hexdigit() || c == b'-')
}

/// Fails, with an error that is worth retrying, if an outbox with this many reports is full.
pub fn check_outbox_room(reports: usize) -> Result<(), Error> {
    let cause = || format!("{reports} reports wait for the backend to acknowledge them");
    (reports < limits::REPORT_BACKLOG)
        .then_some(())
        .ok_or_else(|| Error::new(ErrorKind::Unreachable, cause()))
}

/// The outbox of one data folder.
pub(crate) struct OutboxFolder {
    path: PathBuf,
    /// Held while reports are written, because all areas share the folder.
    writing: Mutex<()>,
}

impl OutboxFolder {
    /// The folder must exist.
    pub fn new(path: PathBuf) -> Self {
        Self { path, writing: Mutex::default() }
    }

    pub fn ids(&self, files: &dyn FileSystem) -> Result<Vec<String>, Error> {
        let mut ids = files.list(&self.path).map_err(read_failure(&self.path))?;
        ids.retain(|name| is_report_id(name));
        ids.sort();
        Ok(ids)
    }

    pub fn read(&self, files: &dyn FileSystem, id: &str) -> Result<Option<Report>, Error> {
        if is_report_id(id) { read_small(files, &self.path.join(id)) } else { Ok(None) }
    }

    pub fn add(&self, files: &dyn FileSystem, reports: &[Report]) -> Result<(), Error> {
        let _writing = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        check_outbox_room(self.ids(files)?.len())?;
        for report in reports {
            replace_unsynced(files, &self.path, &report.id, &report.to_file())?;
        }
        files.sync_folder(&self.path).map_err(write_failure("sync", &self.path))
    }

    pub fn remove(&self, files: &dyn FileSystem, ids: &[String]) -> Result<(), Error> {
        for path in ids.iter().filter(|id| is_report_id(id)).map(|id| self.path.join(id)) {
            if_present(files.remove(&path)).map_err(write_failure("remove", &path))?;
        }
        files.sync_folder(&self.path).map_err(write_failure("sync", &self.path))
    }
}
