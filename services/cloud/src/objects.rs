//! Journals in an object store. `docs/storage.md` describes the layout.

use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, TryStreamExt, stream};
use hushnet_base::{AreaId, Error};
use hushnet_proto::{Base, Report};
use hushnet_protocol::{AreaJournal, LoadedArea, StorageWrite};
use hushnet_store::{
    JournalStore, Pending, SmallFile, format,
    setups::{attach_setup, replaced_name, setup_name},
};
use object_store::ObjectMeta;

use crate::{
    bucket::{Bucket, CONCURRENT_REQUESTS, damaged},
    controls::ControlObjects,
    names::{
        AREAS, AWAKE, FILES, JournalPart, NEWEST, Version, check_not_superseded, journals,
        number_of,
    },
    outbox,
    start::start_time,
};

/// The journals and controls of all areas of one event.
#[derive(Clone)]
pub struct ObjectJournalStore {
    bucket: Bucket,
    controls: ControlObjects,
    retention: Duration,
}

/// The version of the marker that says that this journal has been begun.
fn marker_of(journal: JournalPart) -> Version {
    Version { epoch: journal.epoch, number: journal.base }
}

impl ObjectJournalStore {
    /// Creates a store on a bucket. `retention` is how long a journal is kept once it is not needed
    /// to resume.
    pub fn new(bucket: Bucket, retention: Duration) -> Self {
        Self { controls: ControlObjects::new(bucket.clone()), bucket, retention }
    }

    /// Reads all of an area's journals, oldest first, without changing any object.
    pub async fn read_area(&self, area: &AreaId) -> Result<Vec<AreaJournal>, Error> {
        let all = journals(&self.names(area).await?);
        stream::iter(all).then(|parts| self.read(area, parts)).try_collect().await
    }

    async fn names(&self, area: &AreaId) -> Result<Vec<JournalPart>, Error> {
        self.bucket.list_parsed(&self.bucket.folder(AREAS, area), JournalPart::parse).await
    }

    /// The parts of the newest journal, from which `epoch` continues. Fails if a later epoch wrote
    /// it.
    async fn newest(&self, area: &AreaId, epoch: u64) -> Result<Option<Vec<JournalPart>>, Error> {
        let parts = journals(&self.names(area).await?).pop();
        if let Some(parts) = &parts {
            check_not_superseded(parts[0].epoch, area, epoch)?;
        }
        Ok(parts)
    }

    async fn read(&self, area: &AreaId, parts: Vec<JournalPart>) -> Result<AreaJournal, Error> {
        let folder = &self.bucket.folder(AREAS, area);
        let (first, end) = (parts[0].path(folder), parts[parts.len() - 1].end);
        let fetch = |name: JournalPart| async move { self.bucket.get(&name.path(folder)).await };
        let bytes: Vec<_> =
            stream::iter(parts).map(fetch).buffered(CONCURRENT_REQUESTS).try_collect().await?;
        let whole = format::parse(&bytes.concat()).and_then(|(journal, _)| match journal.end() {
            last if last == end => Ok(journal),
            last => Err(format!("it ends at tick {last}, and not at {end}")),
        });
        let mut journal = whole.map_err(|cause| damaged(&first, cause))?;
        if let Some(name) = setup_name(&journal.base) {
            let path = self.bucket.folder(FILES, area).join(name);
            let file = self.bucket.get_if_present(&path).await?.ok_or("it is missing".to_owned());
            let attached = file.and_then(|file| attach_setup(&mut journal.base, file));
            attached.map_err(|cause| damaged(&path, cause))?;
        }
        Ok(journal)
    }

    /// Puts a base's setup, unless it is there already.
    async fn put_setup(&self, area: &AreaId, base: &Base) -> Result<(), Error> {
        let Some(name) = setup_name(base) else { return Ok(()) };
        let folder = self.bucket.folder(FILES, area);
        let path = folder.clone().join(name);
        if self.bucket.list(&folder).await?.iter().any(|object| object.location == path) {
            return Ok(());
        }
        self.bucket.put(&path, base.setup.to_vec()).await
    }

    /// Fails if a later epoch has woken the area. Such an epoch marks the area before it lists the
    /// journal, so after a success it will see all that this epoch has stored so far.
    async fn check_current(&self, area: &AreaId, epoch: u64) -> Result<(), Error> {
        // An epoch removes its awake mark only after it has put a marker, so the marks are read first.
        let awake = self.awake_epochs(area).await?;
        let begun = self.markers(area).await?.into_iter().map(|marker| marker.epoch);
        awake
            .into_iter()
            .chain(begun)
            .try_for_each(|other| check_not_superseded(other, area, epoch))
    }

    async fn put(&self, area: &AreaId, name: JournalPart, bytes: Vec<u8>) -> Result<(), Error> {
        self.bucket.put(&name.path(&self.bucket.folder(AREAS, area)), bytes).await
    }

    async fn put_whole(
        &self,
        area: &AreaId,
        epoch: u64,
        journal: &AreaJournal,
    ) -> Result<JournalPart, Error> {
        let name =
            JournalPart { epoch, base: journal.first_tick(), from: None, end: journal.end() };
        self.put(area, name, format::encode(journal)).await.map(|()| name)
    }

    /// Writes a journal, and only then its marker, so that a failure in between does not look like
    /// a removed journal.
    async fn put_newest(
        &self,
        area: &AreaId,
        epoch: u64,
        journal: &AreaJournal,
    ) -> Result<Version, Error> {
        let marker = marker_of(self.put_whole(area, epoch, journal).await?);
        self.bucket.put(&marker.path(&self.bucket.folder(NEWEST, area)), Vec::new()).await?;
        Ok(marker)
    }

    async fn markers(&self, area: &AreaId) -> Result<Vec<Version>, Error> {
        self.bucket.list_parsed(&self.bucket.folder(NEWEST, area), Version::parse).await
    }

    async fn remove_markers(
        &self,
        area: &AreaId,
        is_old: impl Fn(&Version) -> bool,
    ) -> Result<(), Error> {
        let folder = self.bucket.folder(NEWEST, area);
        let old = self.markers(area).await?.into_iter().filter(is_old);
        self.bucket.delete(old.map(|marker| marker.path(&folder)).collect()).await
    }

    async fn mark_awake(&self, area: &AreaId, epoch: u64) -> Result<(), Error> {
        self.bucket.put(&self.bucket.folder(AWAKE, area).join(epoch.to_string()), Vec::new()).await
    }

    /// The epochs that have woken the area since it last slept, in ascending order.
    async fn awake_epochs(&self, area: &AreaId) -> Result<Vec<u64>, Error> {
        self.bucket.list_parsed(&self.bucket.folder(AWAKE, area), number_of).await
    }

    /// Rewrites a finished journal as one object, and deletes its parts and the journals that have
    /// expired.
    async fn compact(&self, area: &AreaId, epoch: u64, journal: &AreaJournal) -> Result<(), Error> {
        let whole = self.put_whole(area, epoch, journal).await?;
        let now = SystemTime::now();
        let is_obsolete = |object: &ObjectMeta| {
            let age = now.duration_since(object.last_modified.into()).unwrap_or_default();
            JournalPart::parse(&object.location).is_some_and(|name| {
                let expired = name.base < whole.base && age >= self.retention;
                name != whole && name.epoch <= epoch && (name.base == whole.base || expired)
            })
        };
        let objects = self.bucket.list(&self.bucket.folder(AREAS, area)).await?;
        let obsolete = objects.into_iter().filter(is_obsolete).map(|object| object.location);
        self.bucket.delete(obsolete.collect()).await?;
        self.remove_markers(area, |marker| *marker < marker_of(whole)).await
    }

    /// Everything of [`LoadedArea`] but the controls.
    async fn load_journal(&self, area: &AreaId, epoch: u64) -> Result<LoadedArea, Error> {
        // A marker is put after its journal, so it must be read before the journals are listed.
        let marker = self.markers(area).await?.pop();
        let without_journal = LoadedArea { rewound: marker.is_some(), ..LoadedArea::default() };
        if self.newest(area, epoch).await?.is_none() {
            return Ok(without_journal);
        }
        // Write the mark before listing, so that of two epochs that wake the area at once, at least
        // one sees the other's mark. Read the journal afterwards, because an older epoch may have
        // appended to it until now.
        self.mark_awake(area, epoch).await?;
        let awake_epochs = self.awake_epochs(area).await?;
        awake_epochs
            .iter()
            .try_for_each(|&awake_epoch| check_not_superseded(awake_epoch, area, epoch))?;
        let Some(parts) = self.newest(area, epoch).await? else { return Ok(without_journal) };
        let whole = parts[0];
        let woken_in = awake_epochs.into_iter().find(|&awake_epoch| awake_epoch < epoch);
        Ok(LoadedArea {
            journal: Some(self.read(area, parts).await?),
            left_open_in: woken_in.map(|woken| woken.max(whole.epoch)),
            rewound: marker.is_some_and(|marker| marker > marker_of(whole)),
            ..LoadedArea::default()
        })
    }

    /// Begins the first journal since the area was woken or taken over.
    async fn begin_first(
        &self,
        area: &AreaId,
        epoch: u64,
        journal: &AreaJournal,
    ) -> Result<(), Error> {
        self.put_setup(area, &journal.base).await?;
        let (newest, (), (), names) = tokio::try_join!(
            self.put_newest(area, epoch, journal),
            self.mark_awake(area, epoch),
            self.controls.fence(area, epoch),
            self.names(area),
        )?;
        // After a rewind within one epoch, objects of the abandoned history may remain. They would
        // be mistaken for a newer journal, or for the rest of this one.
        let (base, end) = (journal.first_tick(), journal.end());
        let stale = names.into_iter().filter(|name| {
            name.epoch == epoch && (name.base > base || (name.base == base && name.end > end))
        });
        let folder = self.bucket.folder(AREAS, area);
        self.remove_markers(area, |marker| marker.epoch <= epoch && *marker != newest).await?;
        self.bucket.delete(stale.map(|name| name.path(&folder)).collect()).await
    }

    async fn close(&self, area: &AreaId, epoch: u64, asleep: bool) -> Result<(), Error> {
        let folder = self.bucket.folder(AWAKE, area);
        let awake_epochs = self.awake_epochs(area).await?.into_iter();
        let ended = awake_epochs
            .filter(|&awake_epoch| awake_epoch < epoch || (awake_epoch == epoch && asleep));
        self.bucket
            .delete(ended.map(|awake_epoch| folder.clone().join(awake_epoch.to_string())).collect())
            .await
    }
}

impl JournalStore for ObjectJournalStore {
    fn count(&self) -> Pending<'_, Result<usize, Error>> {
        Box::pin(self.bucket.count_folders(AREAS))
    }

    fn awake(&self) -> Pending<'_, Result<Vec<AreaId>, Error>> {
        Box::pin(async {
            let marks = self.bucket.list(&AWAKE.into()).await?;
            Ok(marks.iter().filter_map(|mark| self.bucket.area_of(&mark.location)).collect())
        })
    }

    fn load<'a>(&'a self, area: &'a AreaId, epoch: u64) -> Pending<'a, Result<LoadedArea, Error>> {
        Box::pin(async move {
            let loaded = self.load_journal(area, epoch).await?;
            let controls = self.controls.load(area, epoch, loaded.journal.is_some()).await?;
            Ok(LoadedArea { controls, ..loaded })
        })
    }

    fn write<'a>(
        &'a self,
        area: &'a AreaId,
        epoch: u64,
        write: StorageWrite,
    ) -> Pending<'a, Result<(), Error>> {
        Box::pin(async move {
            match write {
                StorageWrite::Begin { journal, finished: None } => {
                    self.begin_first(area, epoch, &journal).await
                }
                StorageWrite::Begin { journal, finished: Some(finished) } => {
                    self.put_newest(area, epoch, &journal).await?;
                    // Compact in the background, because seals may be waiting for the next write.
                    // If compaction fails, the journal can still be read from its parts.
                    let (objects, area) = (self.clone(), area.clone());
                    tokio::spawn(async move {
                        if let Err(error) = objects.compact(&area, epoch, &finished).await {
                            tracing::warn!("cannot compact a journal of {area}: {error}");
                        }
                    });
                    Ok(())
                }
                StorageWrite::Append { base, from, runs } => {
                    let end = runs.last().map_or(from, |run| run.end);
                    let name = JournalPart { epoch, base, from: Some(from), end };
                    self.put(area, name, format::records(&runs)).await
                }
                StorageWrite::Controls(controls) => {
                    self.controls.write(area, epoch, &controls).await
                }
                StorageWrite::Reports(reports) => {
                    self.check_current(area, epoch).await?;
                    outbox::add(&self.bucket, reports).await
                }
                StorageWrite::KeepReplaced(base) => {
                    let path = self.bucket.folder(FILES, area).join(replaced_name(&base));
                    self.bucket.put(&path, base.to_file()).await
                }
                StorageWrite::Close { finished, asleep } => {
                    if let Some(journal) = finished {
                        self.compact(area, epoch, &journal).await?;
                    }
                    self.close(area, epoch, asleep).await
                }
            }
        })
    }

    fn report_ids(&self) -> Pending<'_, Result<Vec<String>, Error>> {
        Box::pin(outbox::ids(&self.bucket))
    }

    fn read_report<'a>(&'a self, id: &'a str) -> Pending<'a, Result<Option<Report>, Error>> {
        Box::pin(outbox::read(&self.bucket, id))
    }

    fn remove_reports(&self, ids: Vec<String>) -> Pending<'_, Result<(), Error>> {
        Box::pin(outbox::remove(&self.bucket, ids))
    }

    fn start_time(&self, wait: Duration, now: Duration) -> Pending<'_, Result<Duration, Error>> {
        Box::pin(start_time(&self.bucket, wait, now))
    }
}
