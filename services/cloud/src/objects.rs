//! Journals in an object store. `docs/storage.md` describes the layout.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use hushnet_sim::AreaId;
use hushnet_store::{Archive, Loaded, Pending, format};
use hushnet_sync::{
    client::{Error, ErrorKind},
    cluster::Write,
    host::Saved,
};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, path::Path};

use crate::{
    kubernetes::explain,
    names::{Name, epoch_of, folder_of, journals, marks_of},
};

/// Objects of one journal that are fetched at once.
const FETCHES: usize = 16;

/// The journals of all areas of one event.
#[derive(Clone)]
pub struct Objects {
    store: Arc<dyn ObjectStore>,
    retention: Duration,
}

fn unreachable(cause: object_store::Error) -> Error {
    Error::new(ErrorKind::Unreachable, format!("cannot use the storage: {}", explain(&cause)))
}

/// Fails if the other epoch is a later one. Only a host that has lost its shard can meet one.
fn yield_to(other: u64, area: &AreaId, epoch: u64) -> Result<(), Error> {
    if other <= epoch {
        return Ok(());
    }
    let cause = format!("epoch {other} has taken the area {area}, and this is {epoch}");
    Err(Error::new(ErrorKind::Unreachable, cause))
}

impl Objects {
    /// `retention` is how long a journal is kept once it is not needed to resume.
    pub fn new(store: Arc<dyn ObjectStore>, retention: Duration) -> Self {
        Self { store, retention }
    }

    /// All that is kept of an area, oldest first. It changes nothing.
    pub async fn read_area(&self, area: &AreaId) -> Result<Vec<Saved>, Error> {
        let all = journals(&self.names(area).await?);
        stream::iter(all).then(|parts| self.read(area, parts)).try_collect().await
    }

    async fn list(&self, folder: &Path) -> Result<Vec<ObjectMeta>, Error> {
        self.store.list(Some(folder)).try_collect().await.map_err(unreachable)
    }

    async fn names(&self, area: &AreaId) -> Result<Vec<Name>, Error> {
        let objects = self.list(&folder_of(area)).await?;
        let mut names: Vec<_> =
            objects.iter().filter_map(|object| Name::parse(&object.location)).collect();
        names.sort();
        Ok(names)
    }

    /// The parts of the journal that an epoch goes on from.
    async fn newest(&self, area: &AreaId, epoch: u64) -> Result<Option<Vec<Name>>, Error> {
        let parts = journals(&self.names(area).await?).pop();
        parts.iter().try_for_each(|parts| yield_to(parts[0].epoch, area, epoch))?;
        Ok(parts)
    }

    async fn read(&self, area: &AreaId, parts: Vec<Name>) -> Result<Saved, Error> {
        let (first, end) = (parts[0].path(area), parts[parts.len() - 1].end);
        let fetch =
            |name: Name| async move { self.store.get(&name.path(area)).await?.bytes().await };
        let bytes: Vec<_> = stream::iter(parts)
            .map(fetch)
            .buffered(FETCHES)
            .try_collect()
            .await
            .map_err(unreachable)?;
        let whole = format::parse(&bytes.concat()).and_then(|(saved, _)| match saved.end() {
            last if last == end => Ok(saved),
            last => Err(format!("it ends at tick {last}, and not at {end}")),
        });
        whole
            .map_err(|cause| Error::new(ErrorKind::Storage, format!("cannot use {first}: {cause}")))
    }

    async fn put(&self, path: &Path, bytes: Vec<u8>) -> Result<(), Error> {
        self.store.put(path, bytes.into()).await.map(drop).map_err(unreachable)
    }

    async fn put_whole(&self, area: &AreaId, epoch: u64, journal: &Saved) -> Result<Name, Error> {
        let name = Name { epoch, base: journal.first_tick(), from: None, end: journal.end() };
        self.put(&name.path(area), format::encode(journal)).await.map(|()| name)
    }

    async fn mark(&self, area: &AreaId, epoch: u64) -> Result<(), Error> {
        self.put(&marks_of(area).join(epoch.to_string()), Vec::new()).await
    }

    async fn delete(&self, paths: Vec<Path>) -> Result<(), Error> {
        let mut outcomes = self.store.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(cause) => return Err(unreachable(cause)),
            }
        }
        Ok(())
    }

    /// Puts a finished journal in one object, and removes its parts and all that has expired.
    async fn tidy(&self, area: &AreaId, epoch: u64, journal: &Saved) -> Result<(), Error> {
        let (whole, now) = (self.put_whole(area, epoch, journal).await?, SystemTime::now());
        let is_spent = |object: &ObjectMeta| {
            let age = now.duration_since(object.last_modified.into()).unwrap_or_default();
            Name::parse(&object.location).is_some_and(|name| {
                let expired = name.base < whole.base && age >= self.retention;
                name != whole && name.epoch <= epoch && (name.base == whole.base || expired)
            })
        };
        let spent = self.list(&folder_of(area)).await?.into_iter().filter(is_spent);
        self.delete(spent.map(|object| object.location).collect()).await
    }
}

impl Archive for Objects {
    fn count(&self) -> Pending<'_, Result<usize, Error>> {
        Box::pin(async {
            let listing = self.store.list_with_delimiter(Some(&"areas".into())).await;
            Ok(listing.map_err(unreachable)?.common_prefixes.len())
        })
    }

    fn awake(&self) -> Pending<'_, Result<Vec<AreaId>, Error>> {
        Box::pin(async {
            let area = |mark: &ObjectMeta| mark.location.parts().nth(1)?.as_ref().parse().ok();
            Ok(self.list(&"awake".into()).await?.iter().filter_map(area).collect())
        })
    }

    fn load<'a>(
        &'a self,
        area: &'a AreaId,
        epoch: u64,
    ) -> Pending<'a, Result<Option<Loaded>, Error>> {
        Box::pin(async move {
            if self.newest(area, epoch).await?.is_none() {
                return Ok(None);
            }
            // Of two epochs that wake it at once, at least one sees the other's mark. The journal
            // is read after that, since an older epoch may have gone on with it until now.
            self.mark(area, epoch).await?;
            let marks = self.list(&marks_of(area)).await?;
            let wakers = || marks.iter().filter_map(|mark| epoch_of(&mark.location));
            wakers().try_for_each(|waker| yield_to(waker, area, epoch))?;
            let Some(parts) = self.newest(area, epoch).await? else { return Ok(None) };
            let (written_in, saved) = (parts[0].epoch, self.read(area, parts).await?);
            let woken_in = wakers().filter(|&waker| waker < epoch).min();
            Ok(Some(Loaded { saved, left_open_in: woken_in.map(|woken| woken.max(written_in)) }))
        })
    }

    fn write<'a>(
        &'a self,
        area: &'a AreaId,
        epoch: u64,
        write: Write,
    ) -> Pending<'a, Result<(), Error>> {
        Box::pin(async move {
            match write {
                Write::Begin { journal, finished: None } => {
                    tokio::try_join!(self.mark(area, epoch), self.put_whole(area, epoch, &journal))
                        .map(drop)
                }
                Write::Begin { journal, finished: Some(finished) } => {
                    self.put_whole(area, epoch, &journal).await?;
                    // Seals may be waiting for the next write. Its parts are as good if this fails.
                    let (objects, area) = (self.clone(), area.clone());
                    tokio::spawn(async move { objects.tidy(&area, epoch, &finished).await });
                    Ok(())
                }
                Write::Append { base, from, runs } => {
                    let end = runs.last().map_or(from, |run| run.end);
                    self.put(
                        &Name { epoch, base, from: Some(from), end }.path(area),
                        format::records(&runs),
                    )
                    .await
                }
                Write::Close { finished, asleep } => {
                    if let Some(journal) = finished {
                        self.tidy(area, epoch, &journal).await?;
                    }
                    let marks =
                        self.list(&marks_of(area)).await?.into_iter().map(|mark| mark.location);
                    let is_over = |by: u64| by < epoch || (by == epoch && asleep);
                    let over = marks.filter(|mark| epoch_of(mark).is_some_and(is_over));
                    self.delete(over.collect()).await
                }
            }
        })
    }
}
