//! The areas of one server, and the actor for the [`Host`], which decides when each starts and
//! stops.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use hushnet_base::{AreaId, CloseReason, Error, Moment};
use hushnet_host::{
    CallId, OrderOutcome,
    area::AreaSettings,
    cluster::{CoordinatorInput, CoordinatorSettings},
    directory::shard_of,
    relay::Audience,
    server::{Host, HostInput, HostSettings},
};
use hushnet_node::NodeState;
use hushnet_proto::{AreaInfo, CloseCode, Pod, Standby};
use hushnet_relay::SnapshotCache;
use hushnet_runtime::{Driver, Mailbox, Supervisor};
use hushnet_sim::hash_bytes;
use hushnet_store::{JournalStore, LeaseStore};
use hushnet_transport::{Dialer, LinkTable, random_number};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use crate::{ServerSettings, area::Area, recording::RecorderThread, storage::LocalLeases};

/// How many inputs may be queued for the host before the links from other hosts stop being read.
const QUEUE_LIMIT: usize = 8192;

/// How long a server that stops without a drain waits for its areas to be stored.
const FINAL_DRAIN_TIMEOUT: Duration = Duration::from_secs(4);

/// How often the reports in the outbox are counted, for the metrics.
const BACKLOG_INTERVAL: Duration = Duration::from_secs(5);

/// The host's answer to a new link or an operator's order.
pub(crate) enum Reply {
    Admitted(Arc<Area>),
    Standby(Standby),
    Refused(CloseReason),
    Answered(OrderOutcome),
}

/// The calls that wait for the host.
#[derive(Default)]
struct Calls {
    last_id: u64,
    waiting: BTreeMap<CallId, oneshot::Sender<Reply>>,
}

pub(crate) struct Areas {
    pub settings: ServerSettings,
    pub audience: Arc<Audience>,
    /// The running areas. An area whose game has failed stays here, so that operators can inspect
    /// it.
    pub running: Mutex<BTreeMap<AreaId, Arc<Area>>>,
    calls: Mutex<Calls>,
    pub supervisor: Supervisor,
    pub mailbox: Mailbox<HostInput>,
    driver: OnceLock<Arc<Driver<Host>>>,
    /// Notified when the host's shards or their standbys change.
    pub changed: Notify,
    /// How the host's settings conflict with its cluster's, once that has been detected.
    pub misconfiguration: OnceLock<String>,
    /// The links to other hosts.
    pub links: LinkTable,
    pub leases: Arc<dyn LeaseStore>,
    pub archive: Arc<dyn JournalStore>,
    /// How many reports the outbox held when it was last counted.
    pub report_backlog: AtomicU32,
    /// Records the first area, if the settings ask for that.
    pub recorder: Option<Arc<RecorderThread>>,
    pub snapshot_cache: SnapshotCache,
    pub dialer: Dialer,
    pub node_state: Arc<NodeState>,
}

pub(crate) fn shutting_down() -> CloseReason {
    CloseReason::new(CloseCode::ShuttingDown, "the server is shutting down")
}

impl Areas {
    /// Builds the [`Host`] and starts its actor.
    pub async fn open(
        settings: ServerSettings,
        archive: Arc<dyn JournalStore>,
        dialer: Dialer,
        node_state: Arc<NodeState>,
    ) -> Result<Arc<Self>, Error> {
        let recorder =
            settings.recording.as_deref().map(RecorderThread::open).transpose()?.map(Arc::new);
        let shared = settings.cluster.as_ref().map(|cluster| cluster.leases.clone());
        let leases = shared.unwrap_or_else(|| Arc::new(LocalLeases::default()));
        let stored_areas = archive.count().await?;
        let supervisor = Supervisor::new(QUEUE_LIMIT).await;
        let origin = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let start_in =
            archive.start_time(settings.area.start_in, origin).await?.saturating_sub(origin);
        let name = settings.cluster.as_ref().map_or("host", |cluster| &cluster.name);
        let id = format!("{name}-{:08x}", random_number() as u32);
        let address = settings.node.advertise.clone().unwrap_or_default();
        let draw_secret = u128::from(random_number()) << 64 | u128::from(random_number());
        let host = Host::new(HostSettings {
            coordinator: CoordinatorSettings {
                game: settings.game.id(),
                pod: Pod {
                    id,
                    address: node_state.address.clone(),
                    internal: node_state.internal.clone(),
                },
                shards: settings.shards(),
                fixed_shard: settings.fixed_shard(),
                origin,
                broadcast_delay: settings.relay.broadcast_delay,
            },
            area: AreaSettings { address, start_in, draw_secret, ..settings.area.clone() },
            seed: settings.seed,
            entropy: random_number(),
            kept_awake: settings.kept_awake.clone(),
            setup: settings.setup.clone(),
            max_areas: settings.max_areas,
            sleep_after: settings.sleep_after,
            stored_areas,
            directory: settings.directory(),
        });
        let areas = Arc::new(Self {
            audience: Arc::new(Audience::new(settings.relay)),
            settings,
            running: Mutex::default(),
            calls: Mutex::default(),
            mailbox: supervisor.mailbox(),
            supervisor,
            driver: OnceLock::new(),
            changed: Notify::new(),
            misconfiguration: OnceLock::new(),
            links: LinkTable::default(),
            leases,
            archive,
            report_backlog: AtomicU32::new(0),
            recorder,
            snapshot_cache: SnapshotCache::default(),
            dialer,
            node_state,
        });
        let weak = Arc::downgrade(&areas);
        let route = move |output| {
            if let Some(areas) = weak.upgrade() {
                areas.carry_out(output);
            }
        };
        let driver = areas.supervisor.spawn(&areas.mailbox, host, route).await;
        areas.driver.get_or_init(|| driver);
        areas.supervisor.start();
        Ok(areas)
    }

    pub fn host(&self) -> &Driver<Host> {
        self.driver.get().expect("the field is set before the areas are shared")
    }

    /// Passes a new link or an order to the host through `make`, and waits for the reply.
    pub async fn call(&self, make: impl FnOnce(&mut Host, Moment, CallId)) -> Reply {
        let (sender, reply) = oneshot::channel();
        let id = {
            let calls = &mut *self.calls.lock();
            calls.last_id += 1;
            calls.waiting.insert(CallId(calls.last_id), sender);
            CallId(calls.last_id)
        };
        self.host().with(|host, now| make(host, now, id));
        let reply = self.supervisor.stopped().run_until_cancelled(reply).await;
        reply.and_then(Result::ok).unwrap_or_else(|| Reply::Refused(shutting_down()))
    }

    /// Delivers the reply to a call, and returns whether the caller was still waiting.
    pub fn reply(&self, call: CallId, reply: Reply) -> bool {
        let sender = self.calls.lock().waiting.remove(&call);
        sender.is_some_and(|sender| sender.send(reply).is_ok())
    }

    pub fn get(&self, id: &AreaId) -> Option<Arc<Area>> {
        self.running.lock().get(id).cloned()
    }

    pub fn failure(&self, id: &AreaId) -> Option<String> {
        self.host().read(|host| host.failure(id).map(Error::to_string))
    }

    /// Describes the areas that are awake, and those that have failed.
    pub fn describe(&self) -> Vec<AreaInfo> {
        let hosted = self.host().read(Host::cluster_status).hosted;
        let running = self.running.lock().clone();
        let describe = |(id, area): (AreaId, Arc<Area>)| {
            let lease = hosted.get(&shard_of(&id, self.settings.shards()));
            let (epoch, standby) =
                lease.filter(|_| self.settings.cluster.is_some()).cloned().unwrap_or_default();
            (id, AreaInfo { epoch, standby: standby.unwrap_or_default(), ..area.describe() })
        };
        let mut areas: BTreeMap<_, _> = running.into_iter().map(describe).collect();
        self.host().read(|host| {
            for (id, error) in host.failures() {
                let area = areas.entry(id.clone()).or_default();
                area.name = id.to_string();
                area.state = "failed".to_owned();
                area.failure = error.to_string();
                area.seal_lag_ms = 0;
            }
        });
        areas.into_values().collect()
    }

    /// Waits until a host outside a cluster has claimed its shard.
    pub async fn claimed(&self) {
        self.host().until(|host| host.cluster_status().hosted.first_key_value().map(drop)).await;
        self.publish();
    }

    /// Tells the directories which shards this host has, and drops the areas of any other shard.
    fn publish(&self) {
        let hosted = self.host().read(Host::cluster_status).hosted.into_iter();
        let hosted: BTreeMap<_, _> = hosted.map(|(shard, (epoch, _))| (shard, epoch)).collect();
        self.node_state
            .shards
            .send_if_modified(|shards| std::mem::replace(shards, hosted) != *shards);
        self.host().read(|host| self.running.lock().retain(|id, _| host.hosts(id)));
    }

    /// Keeps [`report_backlog`](Self::report_backlog) up to date, forever.
    pub async fn count_reports(self: Arc<Self>) {
        loop {
            if let Ok(ids) = self.archive.report_ids().await {
                self.report_backlog.store(ids.len() as u32, Relaxed);
            }
            tokio::time::sleep(BACKLOG_INTERVAL).await;
        }
    }

    /// Whether this host posts a report to the webhook. The hosts of a cluster share one outbox, so
    /// they divide the ids as they divide the shards.
    pub fn posts_report(&self, id: &str) -> bool {
        let shard = (hash_bytes(id.as_bytes()) % u64::from(self.settings.shards())) as u32;
        self.settings.cluster.is_none() || self.node_state.shards.borrow().contains_key(&shard)
    }

    /// Keeps the directories up to date until `stop` is cancelled, and then stops all areas.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        while stop.run_until_cancelled(self.changed.notified()).await.is_some() {
            self.publish();
        }
        drop(tokio::time::timeout(FINAL_DRAIN_TIMEOUT, self.drain()).await);
        self.supervisor.stop();
        self.links.close_all(shutting_down());
        std::mem::take(&mut *self.running.lock())
            .values()
            .for_each(|area| area.stop(shutting_down()));
    }

    /// Hands over or stores all areas, and waits until the host has no role in any shard.
    pub async fn drain(&self) {
        self.mailbox.post(HostInput::Coordinator(CoordinatorInput::Drain));
        let drained = self.host().until(|host| host.is_drained().then_some(()));
        self.supervisor.stopped().run_until_cancelled(drained).await;
    }
}
