//! Where a host on its own keeps its Leases and its areas: in memory, or else in a folder.

use std::{collections::BTreeMap, future::ready, path::Path, sync::Arc, time::Duration};

use hushnet_sim::AreaId;
use hushnet_store::{Archive, Folder, Journal, Leases, Loaded, Pending};
use hushnet_sync::{
    client::{Error, ErrorKind},
    cluster::{Answer, MemoryLeases, Request, Write},
    host::Saved,
};
use parking_lot::Mutex;
use tokio::{sync::oneshot, task::spawn_blocking};

#[derive(Default)]
pub(crate) struct OwnLeases(Mutex<MemoryLeases>);

impl Leases for OwnLeases {
    fn ask<'a>(&'a self, request: &'a Request) -> Pending<'a, Answer> {
        Box::pin(ready(self.0.lock().answer(request)))
    }
}

pub(crate) fn own_archive(
    data: Option<&Path>,
    retention: Duration,
) -> Result<Arc<dyn Archive>, Error> {
    Ok(match data {
        Some(data) => {
            Arc::new(Disk { folder: Folder::open(data, retention)?.into(), open: Mutex::default() })
        }
        None => Arc::new(Memory::default()),
    })
}

#[derive(Default)]
struct Memory(Mutex<BTreeMap<AreaId, Saved>>);

impl Archive for Memory {
    fn count(&self) -> Pending<'_, Result<usize, Error>> {
        Box::pin(ready(Ok(self.0.lock().len())))
    }

    fn awake(&self) -> Pending<'_, Result<Vec<AreaId>, Error>> {
        Box::pin(ready(Ok(Vec::new())))
    }

    fn load<'a>(&'a self, area: &'a AreaId, _: u64) -> Pending<'a, Result<Option<Loaded>, Error>> {
        Box::pin(ready(Ok(self.0.lock().get(area).cloned().map(whole))))
    }

    fn write<'a>(
        &'a self,
        area: &'a AreaId,
        _: u64,
        write: Write,
    ) -> Pending<'a, Result<(), Error>> {
        let mut areas = self.0.lock();
        match (write, areas.get_mut(area)) {
            (Write::Begin { journal, .. }, _) => drop(areas.insert(area.clone(), journal)),
            (Write::Append { runs, .. }, Some(saved)) => saved.runs.extend(runs),
            _ => {}
        }
        Box::pin(ready(Ok(())))
    }
}

/// A host on its own releases nothing that is not stored.
fn whole(saved: Saved) -> Loaded {
    Loaded { saved, left_open_in: None }
}

/// An area's journal, if it has one yet, or why it must not be used again. Its lock is held while
/// the disk is waited for.
type Slot = Arc<Mutex<Result<Option<Journal>, Error>>>;

struct Disk {
    folder: Arc<Folder>,
    open: Mutex<BTreeMap<AreaId, Slot>>,
}

fn stopped(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Stopped, format!("the disk is no longer served: {cause}"))
}

impl Disk {
    async fn areas(&self) -> Result<Vec<(AreaId, bool)>, Error> {
        let folder = self.folder.clone();
        spawn_blocking(move || folder.areas()).await.map_err(stopped)?
    }
}

impl Archive for Disk {
    fn count(&self) -> Pending<'_, Result<usize, Error>> {
        Box::pin(async { Ok(self.areas().await?.len()) })
    }

    fn awake(&self) -> Pending<'_, Result<Vec<AreaId>, Error>> {
        let awake = |(area, awake): (AreaId, bool)| awake.then_some(area);
        Box::pin(async move { Ok(self.areas().await?.into_iter().filter_map(awake).collect()) })
    }

    fn load<'a>(&'a self, area: &'a AreaId, _: u64) -> Pending<'a, Result<Option<Loaded>, Error>> {
        let (folder, id) = (self.folder.clone(), area.clone());
        Box::pin(async move {
            let resumed = spawn_blocking(move || folder.resume(&id)).await.map_err(stopped)??;
            Ok(resumed.map(|(saved, journal)| {
                self.open.lock().insert(area.clone(), Arc::new(Mutex::new(Ok(Some(journal)))));
                whole(saved)
            }))
        })
    }

    fn write<'a>(
        &'a self,
        area: &'a AreaId,
        _: u64,
        write: Write,
    ) -> Pending<'a, Result<(), Error>> {
        let mut open = self.open.lock();
        let slot =
            open.entry(area.clone()).or_insert_with(|| Arc::new(Mutex::new(Ok(None)))).clone();
        if matches!(write, Write::Close { .. }) {
            open.remove(area);
        }
        let (folder, area, (done, outcome)) =
            (self.folder.clone(), area.clone(), oneshot::channel());
        spawn_blocking(move || {
            let (mut slot, mut done) = (slot.lock(), Some(done));
            let mut answer = |result| drop(done.take().map(|done| done.send(result)));
            *slot = std::mem::replace(&mut *slot, Ok(None)).and_then(|journal| {
                match (write, journal) {
                    (Write::Begin { journal, .. }, None) => {
                        folder.create(&area, &journal).map(Some)
                    }
                    (Write::Begin { journal: next, .. }, Some(mut journal)) => {
                        journal.begin(&next).map(|()| Some(journal))
                    }
                    (Write::Append { runs, .. }, Some(mut journal)) => {
                        journal.append(&runs, || answer(Ok(()))).map(|()| Some(journal))
                    }
                    (Write::Close { asleep, .. }, Some(journal)) => {
                        journal.close(asleep).map(|()| None)
                    }
                    (_, None) => unreachable!("an area's first write begins a journal"),
                }
            });
            answer(slot.as_ref().map(drop).map_err(Error::clone));
        });
        Box::pin(async { outcome.await.map_err(stopped)? })
    }
}
