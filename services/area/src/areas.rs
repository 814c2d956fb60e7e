//! The areas of one server: it wakes each when it is wanted, and lets it sleep when it is not.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use hushnet_proto::{AreaInfo, CloseCode};
use hushnet_relay::Shelves;
use hushnet_service::Diary;
use hushnet_sim::{AreaId, Game, hash_bytes};
use hushnet_sync::{
    Closure,
    client::{Error, ErrorKind},
    directory::shard_of,
    host::{AreaSettings, Parts},
    relay::{Audience, Fanout},
};
use hushnet_transport::{Dialer, random_number};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    ServerBuilder,
    area::{Area, new_crew, stopped},
    storage::Storage,
};

/// How often areas are asked whether they are wanted.
const ROUND: Duration = Duration::from_millis(250);
/// Areas that can wake or fall asleep at once.
const TURNS: u32 = 32;

pub(crate) struct Areas<G: Game> {
    pub audience: Arc<Audience>,
    /// Each with the last time that it was wanted.
    awake: Mutex<BTreeMap<AreaId, (Arc<Area>, Instant)>>,
    /// Those that cannot be woken. They are not tried again, so their files stay as they are.
    broken: Mutex<BTreeMap<AreaId, Error>>,
    /// One is held while an area wakes or falls asleep.
    turns: Vec<tokio::sync::Mutex<()>>,
    storage: Storage,
    shelves: Shelves,
    dialer: Dialer,
    diary: Arc<Diary>,
    pub plan: ServerBuilder<G>,
}

impl<G: Game> Areas<G> {
    pub fn new(
        plan: ServerBuilder<G>,
        storage: Storage,
        dialer: Dialer,
        diary: Arc<Diary>,
    ) -> Self {
        Self {
            audience: Arc::new(Audience::new(plan.serving)),
            awake: Mutex::default(),
            broken: Mutex::default(),
            turns: (0..TURNS).map(|_| tokio::sync::Mutex::default()).collect(),
            storage,
            shelves: Shelves::default(),
            dialer,
            diary,
            plan,
        }
    }

    pub fn hosts(&self, id: &AreaId) -> bool {
        shard_of(id, self.plan.shard.1) == self.plan.shard.0
    }

    pub fn get(&self, id: &AreaId) -> Option<Arc<Area>> {
        self.awake.lock().get(id).map(|(area, _)| area.clone())
    }

    /// All that are awake, and those that cannot be woken.
    pub fn describe(&self) -> Vec<AreaInfo> {
        let awake: Vec<_> = self.awake.lock().values().map(|(area, _)| area.clone()).collect();
        let failed = |(id, error): (&AreaId, &Error)| AreaInfo {
            name: id.to_string(),
            state: "failed".to_owned(),
            failure: error.to_string(),
            ..AreaInfo::default()
        };
        let broken: Vec<_> = self.broken.lock().iter().map(failed).collect();
        awake.iter().map(|area| area.describe()).chain(broken).collect()
    }

    pub fn count(&self) -> usize {
        self.awake.lock().len()
    }

    /// An area, woken first if need be, or the answer for a link that wants it.
    pub async fn visit(self: &Arc<Self>, id: &AreaId) -> Result<Arc<Area>, Closure> {
        self.wake(id).await.map_err(|error| match error.kind() {
            ErrorKind::NoSuchArea => Closure::new(CloseCode::NoSuchArea, error),
            ErrorKind::TooMany => Closure::full(&error.to_string(), Duration::from_secs(5)),
            _ => stopped(id, &error.to_string()),
        })
    }

    pub async fn wake(self: &Arc<Self>, id: &AreaId) -> Result<Arc<Area>, Error> {
        let _turn = self.turns[shard_of(id, TURNS) as usize].lock().await;
        if let Some((area, wanted_at)) = self.awake.lock().get_mut(id) {
            *wanted_at = Instant::now();
            return Ok(area.clone());
        }
        self.broken.lock().get(id).cloned().map_or(Ok(()), Err)?;
        if self.awake.lock().len() >= self.plan.most_areas {
            return Err(Error::new(
                ErrorKind::TooMany,
                "the server has as many areas awake as it can",
            ));
        }
        let area = self.start(id).await.inspect_err(|error| {
            if matches!(error.kind(), ErrorKind::Storage | ErrorKind::Game) {
                self.broken.lock().insert(id.clone(), error.clone());
            }
        })?;
        tracing::debug!(area = %id, "awake");
        self.awake.lock().insert(id.clone(), (area.clone(), Instant::now()));
        Ok(area)
    }

    async fn start(self: &Arc<Self>, id: &AreaId) -> Result<Arc<Area>, Error> {
        let seed = self
            .plan
            .seed
            .map_or_else(random_number, |seed| seed ^ hash_bytes(id.as_str().as_bytes()));
        let address = self.plan.node.advertise.clone().unwrap_or_default();
        let settings =
            AreaSettings { seed, epoch: random_number(), address, ..self.plan.settings.clone() };
        let (areas, area, crew) = (self.clone(), id.clone(), new_crew().await);
        let load = move || {
            let (saved, medium) = areas.storage.load::<G>(&area, &settings)?;
            let relay = Fanout::new(areas.audience.clone(), areas.shelves.shelf());
            let parts = Parts::<G>::new(|| crew.now(), &area, &settings, &saved, relay);
            let unusable = |cause| {
                Error::new(ErrorKind::Storage, format!("cannot resume the area {area}: {cause}"))
            };
            Ok::<_, Error>((crew, parts.map_err(unusable)?, medium))
        };
        let panicked =
            |cause| Error::new(ErrorKind::Stopped, format!("the area {id} cannot start: {cause}"));
        let loaded = tokio::task::spawn_blocking(load).await.map_err(panicked)??;
        Area::start(id, loaded, self.dialer.clone(), self.diary.clone()).await
    }

    /// Puts unwanted areas to sleep until it is told to stop, and then stops all.
    pub async fn tend(self: Arc<Self>, stop: CancellationToken) {
        while stop.run_until_cancelled(tokio::time::sleep(ROUND)).await.is_some() {
            let ids: Vec<_> = self.awake.lock().keys().cloned().collect();
            for id in ids.iter().filter(|id| !self.plan.areas.contains(id)) {
                if self.try_to_sleep(id).await == Some(false) {
                    // It wrote a letter in its very last tick.
                    drop(self.wake(id).await);
                }
            }
        }
        self.stop().await;
    }

    /// Returns whether the area sleeps, if it was stopped.
    async fn try_to_sleep(&self, id: &AreaId) -> Option<bool> {
        let _turn = self.turns[shard_of(id, TURNS) as usize].try_lock().ok()?;
        let (area, wanted_at) = self.awake.lock().get(id).cloned()?;
        if area.failure().is_some() || area.is_wanted() {
            self.awake.lock().insert(id.clone(), (area, Instant::now()));
            return None;
        }
        if wanted_at.elapsed() < self.plan.sleep_after.max(ROUND) {
            return None;
        }
        area.wiring.lines.end(Closure::new(CloseCode::Stale, "the area has gone to sleep"));
        let asleep = area.stop(true).await;
        self.awake.lock().remove(id);
        tracing::debug!(area = %id, "asleep");
        Some(asleep)
    }

    pub async fn stop(&self) {
        let awake = std::mem::take(&mut *self.awake.lock());
        for (area, _) in awake.values() {
            area.wiring
                .lines
                .end(Closure::new(CloseCode::ShuttingDown, "the server is shutting down"));
        }
        for (area, _) in awake.values() {
            area.stop(true).await;
        }
    }
}
