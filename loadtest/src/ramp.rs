//! Starts the watchers.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed, mpsc},
    time::{Duration, Instant},
};

use hushnet_base::{Conditions, Error, limits};
use hushnet_peer::{Harness, Peer, connect};
use hushnet_runtime::runtime;
use hushnet_sim::Tools;
use hushnet_transport::{Dialer, Identity, SharedSocket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    Plan,
    light_watcher::LightWatcher,
    meter::{AreaMeter, Meter, Tracker},
    plan::{self, PER_SOCKET},
    players::PATIENCE,
};

/// Sockets are files, of which a process may have as few as 1,024. Beyond these, more watchers share one.
const SOCKETS: usize = 256;
/// The most watchers that a socket's buffer has room for.
const MOST_PER_SOCKET: usize = 256;
/// Joins under way at once. More would only queue on loopback.
const JOINING: u32 = 64;
/// A watcher that is further behind its area's newest batch than this has lost its feed.
const BEHIND: Duration = limits::LONGEST_FLUSH.saturating_add(Duration::from_secs(2));

pub(crate) enum Watcher<G: Tools> {
    Full(Box<Peer<G>>, Arc<Tracker>),
    Light(Arc<LightWatcher<G>>),
}

/// What starts watchers.
pub(crate) struct Ramp {
    pub plan: Plan,
    pub meter: Arc<Meter>,
    pub areas: Vec<Arc<AreaMeter>>,
    sockets: Vec<SharedSocket>,
}

impl Ramp {
    pub fn new(plan: Plan, meter: Arc<Meter>) -> Self {
        let areas = plan.areas.iter().cloned().map(AreaMeter::new).collect();
        let last = (plan.watchers / PER_SOCKET).min(SOCKETS).max(plan.watchers / MOST_PER_SOCKET);
        let sockets = (0..=last).map(|_| SharedSocket::default()).collect();
        Self { plan, meter, areas, sockets }
    }

    pub fn light<G: Tools>(
        &self,
        number: usize,
        slow: bool,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Watcher<G> {
        let tracker = Tracker::new(self.areas[number % self.areas.len()].clone(), slow);
        let ticket = self.plan.minter.as_ref().map(plan::fresh_ticket).unwrap_or_default();
        let (url, socket) =
            (self.plan.url.clone(), Some(self.sockets[number % self.sockets.len()].clone()));
        let dialer = Dialer {
            url,
            identity: Identity::generate(),
            socket,
            conditions: Conditions::default(),
        };
        let light = LightWatcher::new(self.meter.clone(), tracker, (ticket, dialer), permit);
        runtime().spawn(light.clone().run());
        Watcher::Light(light)
    }

    async fn full<G: Tools>(&self, number: usize) -> Result<Watcher<G>, Error> {
        let (area, started) = (&self.areas[number % self.areas.len()], Instant::now());
        let (meter, tracker) = (self.meter.clone(), Tracker::new(area.clone(), false));
        let tracked = tracker.clone();
        let harness = Harness {
            socket: Some(self.sockets[number % self.sockets.len()].clone()),
            probe: Some(Arc::new(move |area, mail| {
                if *area == tracked.area.id {
                    meter.observe(&tracked, mail);
                }
            })),
        };
        let builder =
            plan::builder(&self.plan.url.with_area(area.id.clone()), self.plan.minter.as_ref());
        let peer =
            connect(if number == 0 { builder } else { builder.connect_timeout(PATIENCE) }, harness)
                .await?;
        self.meter.join.record([started.elapsed()]);
        Ok(Watcher::Full(peer.into(), tracker))
    }

    pub async fn ramp<G: Tools>(
        self: Arc<Self>,
        arrived: mpsc::Sender<Option<Result<Watcher<G>, Error>>>,
    ) {
        let (joining, started) = (Arc::new(Semaphore::new(JOINING as usize)), Instant::now());
        let Plan { watchers, ramp, simulating, slow_readers, .. } = self.plan;
        for number in 0..watchers {
            if !ramp.is_zero() {
                tokio::time::sleep_until(
                    (started + ramp.mul_f64(number as f64 / watchers as f64)).into(),
                )
                .await;
            }
            // The first goes alone, so that a wrong URL fails at once.
            let places = if number == 0 { JOINING } else { 1 };
            let permit = joining.clone().acquire_many_owned(places).await.ok();
            if number < simulating {
                let (ramp, arrived) = (self.clone(), arrived.clone());
                tokio::spawn(
                    async move { drop((arrived.send(Some(ramp.full(number).await)), permit)) },
                );
            } else {
                drop(arrived.send(Some(Ok(self.light(
                    number,
                    number < simulating + slow_readers,
                    permit,
                )))));
            }
        }
        drop(joining.acquire_many(JOINING).await);
        drop(arrived.send(None));
    }
}

impl<G: Tools> Watcher<G> {
    pub fn tracker(&self) -> &Tracker {
        match self {
            Self::Full(_, tracker) => tracker,
            Self::Light(light) => &light.tracker,
        }
    }

    pub fn keeps_up(&self, tick: u64) -> bool {
        let area = &self.tracker().area;
        let newest = area.newest.lock().filter(|(_, at)| at.elapsed() < BEHIND).zip(area.rules());
        newest
            .is_some_and(|((newest, _), rules)| tick > 0 && tick + rules.ticks_in(BEHIND) >= newest)
    }

    pub fn is_connected(&self) -> bool {
        let tracker = self.tracker();
        tracker.online.load(Relaxed)
            && (tracker.slow || self.keeps_up(tracker.reached.load(Relaxed)))
    }
}
