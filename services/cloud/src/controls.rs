//! The controls of areas in an object store. Each write creates a new object, and readers use the
//! highest version, so a delayed write never replaces a later one.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use hushnet_base::{AreaId, Error};
use hushnet_proto::Controls;
use hushnet_store::SmallFile;

use crate::{
    Bucket,
    names::{CONTROLS, Version, check_not_superseded},
};

#[derive(Clone)]
pub(crate) struct ControlObjects {
    bucket: Bucket,
    /// The highest version number that this process has used. A listing is not enough to find it,
    /// because a listing misses a write that has timed out but may still arrive.
    last_number: Arc<AtomicU64>,
}

impl ControlObjects {
    pub fn new(bucket: Bucket) -> Self {
        Self { bucket, last_number: Arc::default() }
    }

    async fn versions(&self, area: &AreaId) -> Result<Vec<Version>, Error> {
        self.bucket.list_parsed(&self.bucket.folder(CONTROLS, area), Version::parse).await
    }

    async fn read(&self, area: &AreaId, version: Option<&Version>) -> Result<Controls, Error> {
        let Some(version) = version else { return Ok(Controls::default()) };
        self.bucket.get_small(&version.path(&self.bucket.folder(CONTROLS, area))).await
    }

    /// Writes a version above this epoch's others, and deletes the lower versions in `listed`.
    async fn put(
        &self,
        area: &AreaId,
        epoch: u64,
        controls: &Controls,
        listed: &[Version],
    ) -> Result<(), Error> {
        let own = listed.iter().rfind(|version| version.epoch == epoch);
        self.last_number.fetch_max(own.map_or(0, |version| version.number), Relaxed);
        let new = Version { epoch, number: self.last_number.fetch_add(1, Relaxed) + 1 };
        let folder = self.bucket.folder(CONTROLS, area);
        self.bucket.put(&new.path(&folder), controls.to_file()).await?;
        let replaced = listed.iter().filter(|&&version| version < new);
        self.bucket.delete(replaced.map(|version| version.path(&folder)).collect()).await
    }

    pub async fn write(&self, area: &AreaId, epoch: u64, controls: &Controls) -> Result<(), Error> {
        self.put(area, epoch, controls, &self.versions(area).await?).await
    }

    /// Reads the controls and, as [`fence`](Self::fence) does, rewrites them under this epoch.
    /// Nothing is written for an area with no journal and no controls, since that area may not
    /// exist.
    pub async fn load(
        &self,
        area: &AreaId,
        epoch: u64,
        has_journal: bool,
    ) -> Result<Controls, Error> {
        let listed = self.versions(area).await?;
        if let Some(newest) = listed.last() {
            check_not_superseded(newest.epoch, area, epoch)?;
        }
        let controls = self.read(area, listed.last()).await?;
        if listed.last().map_or(has_journal, |newest| newest.epoch < epoch) {
            self.put(area, epoch, &controls, &listed).await?;
        }
        Ok(controls)
    }

    /// Rewrites the controls under this epoch if an older epoch wrote them, or writes the default
    /// if there are none. From then on, the controls that older epochs write are ignored.
    pub async fn fence(&self, area: &AreaId, epoch: u64) -> Result<(), Error> {
        let listed = self.versions(area).await?;
        if listed.last().is_some_and(|newest| newest.epoch >= epoch) {
            return Ok(());
        }
        self.put(area, epoch, &self.read(area, listed.last()).await?, &listed).await
    }
}
