//! Carries out a steward's orders: on the Leases, in storage and on the network.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use hushnet_actor::runtime;
use hushnet_proto::{Event, EventKind};
use hushnet_sim::{AreaId, Game};
use hushnet_store::Loaded;
use hushnet_sync::{
    admission::no_such_area,
    client::{Error, ErrorKind},
    cluster::{Answer, Order, Request, StewardMail, Stored, Tenure, Write},
    directory::shard_of,
    host::Saved,
};
use hushnet_transport::Dialled;

use crate::areas::{Areas, Errand, Refusal};

/// Areas that one archive keeps, awake or asleep. Each host counts those that it makes.
const KEPT: usize = 65_536;
/// How often one kind of outage is logged.
const OUTAGE_LOG: Duration = Duration::from_secs(10);
/// The wait before storage is asked again which areas are awake.
const RETRY: Duration = Duration::from_secs(1);

impl<G: Game> Areas<G> {
    /// It is called under the steward's lock, so it must not wait.
    pub fn obey(self: Arc<Self>, order: Order) {
        match order {
            Order::Ask(request) => drop(runtime().spawn(self.ask(request))),
            Order::Dial(id, address) => {
                let planned = self.lines.plan(id);
                runtime().spawn(async move {
                    let report = |news: Dialled| {
                        let net = |event| StewardMail::Net(id, event);
                        self.steward
                            .deliver(news.into_event().map_or(StewardMail::Dialled(id), net))
                    };
                    self.lines.dial((id, planned), &self.dialer, Some(address), report).await;
                });
            }
            Order::Net(action) => self.lines.act(action),
            Order::Taken(shard) => drop(runtime().spawn(self.wake_shard(shard))),
            Order::Changed => self.changed.notify_one(),
            Order::Load { tenure, epoch, lost_at } => {
                runtime().spawn(async move {
                    match self.load(&tenure.area, epoch, lost_at).await {
                        Ok(saved) => self.steward.post(StewardMail::Loaded(tenure, saved.into())),
                        Err(error) => self.fail(tenure, error),
                    }
                });
            }
            Order::Store(tenure, epoch, write) => {
                drop(runtime().spawn(self.store(tenure, epoch, *write)))
            }
            Order::Start(tenure, resume) => self.start(tenure, *resume),
            Order::Release(tenure, ran) => self.pass_on(&tenure.area, Errand::Release(ran)),
            Order::Finish(tenure) => self.pass_on(&tenure.area, Errand::Finish),
            Order::End(area, closure) => self.end(&area, Refusal::Elsewhere(closure)),
            Order::Unfit(cause) => drop(self.unfit.set(cause)),
        }
    }

    fn note_outage(&self, what: &'static str, cause: String) {
        let now = self.crew.now();
        let mut logged = self.outages.lock();
        if logged.get(what).is_none_or(|&at| now >= at + OUTAGE_LOG) {
            logged.insert(what, now);
            tracing::warn!(cause, "{what} has failed: trying again");
        }
        let detail = format!("{what}: {cause}");
        self.bureau
            .diary
            .note("", Event { kind: EventKind::Outage.into(), detail, ..Event::default() });
    }

    async fn ask(self: Arc<Self>, request: Request) {
        let answer = self.leases.ask(&request).await;
        if let Answer::Failed(cause) = &answer {
            self.note_outage("a request for Leases", cause.clone());
        }
        self.steward.post(StewardMail::Answered(request, answer));
    }

    async fn store(self: Arc<Self>, tenure: Tenure, epoch: u64, write: Write) {
        let outcome = match self.archive.write(&tenure.area, epoch, write).await {
            Ok(()) => Stored::Done,
            Err(error) if error.kind() == ErrorKind::Unreachable => {
                self.note_outage("storage", error.to_string());
                Stored::Later
            }
            Err(error) => {
                self.fail(tenure.clone(), error);
                Stored::Never
            }
        };
        self.steward.post(StewardMail::Stored(tenure, outcome));
    }

    /// What storage has of an area, or else its first state.
    async fn load(&self, area: &AreaId, epoch: u64, lost_at: u64) -> Result<Saved, Error> {
        let (settings, id) = (self.settings_for(area), area.clone());
        let loaded = self.archive.load(area, epoch).await.inspect_err(|error| {
            if error.kind() == ErrorKind::Unreachable {
                self.note_outage("storage", error.to_string());
            }
        })?;
        match loaded {
            Some(Loaded { saved, left_open_in })
                if left_open_in.is_some_and(|old| old < lost_at) =>
            {
                let saved =
                    blocking(area, move || saved.revive::<G>(&settings).map_err(unusable(&id)))
                        .await?;
                let (tick, detail) = (saved.end(), "any later ticks are lost".to_owned());
                tracing::warn!(%area, tick, "the host and its standby were lost: {detail}");
                let event =
                    Event { kind: EventKind::Revived.into(), tick, detail, ..Event::default() };
                self.bureau.diary.note(area.as_str(), event);
                Ok(saved)
            }
            Some(loaded) => Ok(loaded.saved),
            None => {
                let first = move || {
                    let missing = || Error::new(ErrorKind::NoSuchArea, no_such_area(&id));
                    Ok(Saved::new(
                        settings.rules,
                        &settings.first_world::<G>(&id).ok_or_else(missing)?,
                    )?)
                };
                let saved = blocking(area, first).await?;
                let counted =
                    self.kept.fetch_update(Relaxed, Relaxed, |n| (n < KEPT).then_some(n + 1));
                let full = |_| {
                    Error::new(ErrorKind::TooMany, format!("the server keeps {KEPT} areas already"))
                };
                counted.map(|_| saved).map_err(full)
            }
        }
    }

    /// Wakes the areas that a shard's last host left awake. They may have letters to send, or seats
    /// to hold.
    async fn wake_shard(self: Arc<Self>, shard: u32) {
        if self.plan.cluster.is_some() {
            tracing::info!(shard, "this node hosts the shard now");
            let (kind, detail) = (EventKind::ShardTaken.into(), format!("shard {shard}"));
            self.bureau.diary.note("", Event { kind, detail, ..Event::default() });
        }
        let is_of_shard = |area: &AreaId| shard_of(area, self.plan.shards()) == shard;
        while let Err(error) = self.wake_all(is_of_shard).await {
            self.note_outage("storage", error.to_string());
            tokio::time::sleep(RETRY).await;
            if self.bureau.is_draining() || !self.bureau.shards.borrow().contains_key(&shard) {
                return;
            }
        }
    }

    async fn wake_all(&self, fits: impl Fn(&AreaId) -> bool) -> Result<(), Error> {
        for area in self.archive.awake().await?.iter().filter(|area| fits(area)) {
            match self.wake(area).await {
                Err(Refusal::Failed(error)) if error.kind() == ErrorKind::Unreachable => {
                    return Err(error);
                }
                Err(Refusal::Failed(error)) => {
                    tracing::error!(%area, %error, "the area cannot wake")
                }
                _ => {}
            }
        }
        Ok(())
    }
}

pub(crate) fn unusable<C: std::fmt::Display>(area: &AreaId) -> impl FnOnce(C) -> Error {
    move |cause| Error::new(ErrorKind::Storage, format!("cannot resume the area {area}: {cause}"))
}

/// Runs game code away from the actors.
pub(crate) async fn blocking<T: Send + 'static>(
    area: &AreaId,
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let panicked =
        |cause| Error::new(ErrorKind::Stopped, format!("the area {area} cannot start: {cause}"));
    tokio::task::spawn_blocking(work).await.map_err(panicked)?
}
