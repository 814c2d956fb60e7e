//! The Leases and the storage of a host outside a cluster. Leases are kept in memory, and areas in
//! memory or in a folder.

use std::{collections::BTreeMap, future::ready, path::Path, sync::Arc, time::Duration};

use hushnet_base::{AreaId, Error, ErrorKind};
use hushnet_host::cluster::MemoryLeases;
use hushnet_proto::Report;
use hushnet_protocol::{LeaseRequest, LeaseResponse, LoadedArea, StorageWrite};
use hushnet_store::{Folder, JournalStore, LeaseStore, Pending, StartTime, check_outbox_room};
use parking_lot::Mutex;
use tokio::{sync::Semaphore, task::spawn_blocking};

/// The most threads that block on the disk at once. The file system merges their concurrent syncs.
/// Each thread has at most one file open.
const DISK_THREADS: usize = 64;

#[derive(Default)]
pub(crate) struct LocalLeases(Mutex<MemoryLeases>);

impl LeaseStore for LocalLeases {
    fn request<'a>(&'a self, request: &'a LeaseRequest) -> Pending<'a, LeaseResponse> {
        Box::pin(ready(self.0.lock().answer(request)))
    }
}

pub(crate) fn local_archive(
    data: Option<&Path>,
    retention: Duration,
) -> Result<Arc<dyn JournalStore>, Error> {
    let Some(data) = data else { return Ok(Arc::new(Memory::default())) };
    let folder = Arc::new(Folder::open(data, retention)?);
    Ok(Arc::new(Disk { folder, threads: Arc::new(Semaphore::new(DISK_THREADS)) }))
}

/// Keeps each area's newest journal, its controls and its reports until the process ends.
#[derive(Default)]
struct Memory {
    areas: Mutex<BTreeMap<AreaId, LoadedArea>>,
    reports: Mutex<BTreeMap<String, Report>>,
    start: Mutex<Option<StartTime>>,
}

impl JournalStore for Memory {
    fn count(&self) -> Pending<'_, Result<usize, Error>> {
        Box::pin(ready(Ok(self.areas.lock().len())))
    }

    fn awake(&self) -> Pending<'_, Result<Vec<AreaId>, Error>> {
        Box::pin(ready(Ok(Vec::new())))
    }

    fn load<'a>(&'a self, area: &'a AreaId, _: u64) -> Pending<'a, Result<LoadedArea, Error>> {
        Box::pin(ready(Ok(self.areas.lock().get(area).cloned().unwrap_or_default())))
    }

    fn write<'a>(
        &'a self,
        area: &'a AreaId,
        _: u64,
        write: StorageWrite,
    ) -> Pending<'a, Result<(), Error>> {
        let mut areas = self.areas.lock();
        match write {
            StorageWrite::Begin { journal, .. } => {
                areas.entry(area.clone()).or_default().journal = Some(journal);
            }
            StorageWrite::Append { runs, .. } => {
                if let Some(saved) = areas.get_mut(area).and_then(|stored| stored.journal.as_mut())
                {
                    saved.runs.extend(runs);
                }
            }
            StorageWrite::Controls(controls) => {
                areas.entry(area.clone()).or_default().controls = controls
            }
            StorageWrite::Reports(new) => {
                let mut reports = self.reports.lock();
                let room = check_outbox_room(reports.len());
                let new = new.into_iter().map(|report| (report.id.clone(), report));
                return Box::pin(ready(room.map(|()| reports.extend(new))));
            }
            StorageWrite::Close { .. } | StorageWrite::KeepReplaced(_) => {}
        }
        Box::pin(ready(Ok(())))
    }

    fn report_ids(&self) -> Pending<'_, Result<Vec<String>, Error>> {
        Box::pin(ready(Ok(self.reports.lock().keys().cloned().collect())))
    }

    fn read_report<'a>(&'a self, id: &'a str) -> Pending<'a, Result<Option<Report>, Error>> {
        Box::pin(ready(Ok(self.reports.lock().get(id).cloned())))
    }

    fn remove_reports(&self, ids: Vec<String>) -> Pending<'_, Result<(), Error>> {
        let mut reports = self.reports.lock();
        ids.iter().for_each(|id| drop(reports.remove(id)));
        Box::pin(ready(Ok(())))
    }

    fn start_time(&self, wait: Duration, now: Duration) -> Pending<'_, Result<Duration, Error>> {
        if wait.is_zero() {
            return Box::pin(ready(Ok(now)));
        }
        let mut stored = self.start.lock();
        stored.take_if(|start| !start.is_for(wait));
        Box::pin(ready(Ok(stored.get_or_insert(StartTime::new(wait, now)).instant())))
    }
}

/// Runs the calls of a [`Folder`] on blocking threads.
struct Disk {
    folder: Arc<Folder>,
    threads: Arc<Semaphore>,
}

fn stopped(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Stopped, format!("the storage task has stopped: {cause}"))
}

impl Disk {
    async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Folder) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let permit = self.threads.clone().acquire_owned().await.map_err(stopped)?;
        let folder = self.folder.clone();
        let thread = spawn_blocking(move || {
            // The thread keeps running if this future is dropped, so the thread must own the
            // permit.
            let _permit = permit;
            call(&folder)
        });
        thread.await.map_err(stopped)?
    }
}

impl JournalStore for Disk {
    fn count(&self) -> Pending<'_, Result<usize, Error>> {
        Box::pin(self.run(|folder| Ok(folder.areas()?.len())))
    }

    fn awake(&self) -> Pending<'_, Result<Vec<AreaId>, Error>> {
        Box::pin(self.run(|folder| {
            let areas = folder.areas()?.into_iter();
            Ok(areas.filter_map(|(area, awake)| awake.then_some(area)).collect())
        }))
    }

    fn load<'a>(&'a self, area: &'a AreaId, _: u64) -> Pending<'a, Result<LoadedArea, Error>> {
        let area = area.clone();
        Box::pin(self.run(move |folder| folder.load(&area)))
    }

    fn write<'a>(
        &'a self,
        area: &'a AreaId,
        _: u64,
        write: StorageWrite,
    ) -> Pending<'a, Result<(), Error>> {
        let area = area.clone();
        Box::pin(self.run(move |folder| folder.write(&area, &write)))
    }

    fn report_ids(&self) -> Pending<'_, Result<Vec<String>, Error>> {
        Box::pin(self.run(Folder::report_ids))
    }

    fn read_report<'a>(&'a self, id: &'a str) -> Pending<'a, Result<Option<Report>, Error>> {
        let id = id.to_owned();
        Box::pin(self.run(move |folder| folder.read_report(&id)))
    }

    fn remove_reports(&self, ids: Vec<String>) -> Pending<'_, Result<(), Error>> {
        Box::pin(self.run(move |folder| folder.remove_reports(&ids)))
    }

    fn start_time(&self, wait: Duration, now: Duration) -> Pending<'_, Result<Duration, Error>> {
        Box::pin(self.run(move |folder| folder.start_time(wait, now)))
    }
}
