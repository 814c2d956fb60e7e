//! Starts the watchers.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed, mpsc},
    time::{Duration, Instant},
};

use hushnet_base::{ClientId, Conditions, Error, limits};
use hushnet_client::{ClientSettings, FeedChoice};
use hushnet_peer::{Connector, Harness, Peer, connect};
use hushnet_runtime::runtime;
use hushnet_sim::Tools;
use hushnet_transport::{Dialer, Identity, SharedSocket, random_number};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    Equipment, LoadSettings, Transports,
    light_watcher::LightWatcher,
    meter::{AreaMeter, Meter, Tracker},
    players::CONNECT_TIMEOUT,
    settings::{self, PER_SOCKET},
    transports::new_secret,
};

/// The number of sockets above which more watchers share each one. A process may be limited to
/// 1,024 open files.
const SOCKETS: usize = 256;
/// The most watchers that a socket's buffer has room for.
const MAX_PER_SOCKET: usize = 256;
/// How many joins may be in progress at once. More would only queue up on loopback.
pub(crate) const JOINING: u32 = 64;
/// A watcher has lost its feed if it is behind its area's newest batch by this much more than the
/// longest time between two writes.
const GRACE: Duration = Duration::from_secs(2);

pub(crate) enum Watcher<G: Tools> {
    /// A watcher that runs the game.
    Full(Box<Peer<G>>, Arc<Tracker>),
    /// A watcher that only receives the feed.
    Light(Arc<LightWatcher<G>>),
}

/// What the ramp reports to the test.
pub(crate) enum RampEvent<G: Tools> {
    Started(Result<Watcher<G>, Error>),
    /// Every watcher has joined or failed.
    Finished,
}

/// Starts watchers, and spreads them over the areas and sockets.
pub(crate) struct Ramp {
    pub settings: LoadSettings,
    pub meter: Arc<Meter>,
    pub areas: Vec<Arc<AreaMeter>>,
    sockets: Vec<SharedSocket>,
    transports: Transports,
}

impl Ramp {
    pub fn new(settings: LoadSettings, meter: Arc<Meter>) -> Result<Self, Error> {
        let areas = settings
            .areas
            .iter()
            .map(|id| AreaMeter::new(id.clone(), *id == settings.areas[0]))
            .collect();
        let last =
            (settings.watchers / PER_SOCKET).min(SOCKETS).max(settings.watchers / MAX_PER_SOCKET);
        let sockets = (0..=last).map(|_| SharedSocket::default()).collect();
        Ok(Self { transports: Transports::new(&settings)?, settings, meter, areas, sockets })
    }

    pub fn light<G: Tools>(
        &self,
        number: usize,
        slow: bool,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Watcher<G> {
        let tracker = Tracker::new(self.areas[number % self.areas.len()].clone(), slow);
        let socket = &self.sockets[number % self.sockets.len()];
        let Equipment { transport, fetcher } = self.transports.equip(number, socket);
        let mut settings =
            ClientSettings::new(tracker.area.id.clone(), ClientId::from_number(0), random_number());
        settings.ticket =
            self.settings.minter.as_ref().map(settings::fresh_ticket).unwrap_or_default();
        if fetcher.is_some() {
            (settings.feed, settings.credential.secret) = (FeedChoice::Segments, new_secret());
        }
        let dialer = Dialer {
            url: self.settings.url.clone(),
            identity: Identity::generate(),
            socket: Some(socket.clone()),
            conditions: Conditions::default(),
        };
        let connector = Connector { dialer, transport, fetcher };
        let light = LightWatcher::new(self.meter.clone(), tracker, (settings, connector), permit);
        runtime().spawn(light.clone().run());
        Watcher::Light(light)
    }

    async fn full<G: Tools>(&self, number: usize) -> Result<Watcher<G>, Error> {
        let area = &self.areas[number % self.areas.len()];
        let started = Instant::now();
        let meter = self.meter.clone();
        let tracker = Tracker::new(area.clone(), false);
        let tracked = tracker.clone();
        let socket = &self.sockets[number % self.sockets.len()];
        let Equipment { transport, fetcher } = self.transports.equip(number, socket);
        let harness = Harness {
            socket: Some(socket.clone()),
            transport,
            fetcher,
            probe: Some(Arc::new(move |area, output| {
                if *area == tracked.area.id {
                    meter.observe(&tracked, output);
                }
            })),
        };
        let builder = settings::builder(
            &self.settings.url.with_area(area.id.clone()),
            self.settings.minter.as_ref(),
        );
        let peer = connect(
            if number == 0 { builder } else { builder.connect_timeout(CONNECT_TIMEOUT) },
            harness,
        )
        .await?;
        self.meter.join.record([started.elapsed()]);
        Ok(Watcher::Full(peer.into(), tracker))
    }

    pub async fn ramp<G: Tools>(self: Arc<Self>, arrived: mpsc::Sender<RampEvent<G>>) {
        let joining = Arc::new(Semaphore::new(JOINING as usize));
        let started = Instant::now();
        let LoadSettings { watchers, ramp, simulating, slow_readers, .. } = self.settings;
        for number in 0..watchers {
            if !ramp.is_zero() {
                tokio::time::sleep_until(
                    (started + ramp.mul_f64(number as f64 / watchers as f64)).into(),
                )
                .await;
            }
            // The first watcher takes all permits and joins alone, so that a wrong URL fails at
            // once.
            let places = if number == 0 { JOINING } else { 1 };
            let permit = joining.clone().acquire_many_owned(places).await.ok();
            if number < simulating {
                let (ramp, arrived) = (self.clone(), arrived.clone());
                tokio::spawn(async move {
                    drop((arrived.send(RampEvent::Started(ramp.full(number).await)), permit))
                });
            } else {
                let is_slow = number < simulating + slow_readers;
                drop(arrived.send(RampEvent::Started(Ok(self.light(number, is_slow, permit)))));
            }
        }
        drop(joining.acquire_many(JOINING).await);
        drop(arrived.send(RampEvent::Finished));
    }
}

impl<G: Tools> Watcher<G> {
    pub fn tracker(&self) -> &Tracker {
        match self {
            Self::Full(_, tracker) => tracker,
            Self::Light(light) => &light.tracker,
        }
    }

    /// Whether `tick` is close to the area's newest batch, and that batch is recent.
    pub fn keeps_up(&self, tick: u64) -> bool {
        let area = &self.tracker().area;
        let interval = Duration::from_millis(self.tracker().interval_ms.load(Relaxed).into());
        let limit = interval.max(limits::LONGEST_FLUSH) + GRACE;
        let newest =
            area.newest.lock().filter(|newest| newest.at.elapsed() < limit).zip(area.rules());
        newest.is_some_and(|(newest, rules)| tick > 0 && tick + rules.ticks_in(limit) >= newest.end)
    }

    pub fn is_connected(&self) -> bool {
        let tracker = self.tracker();
        tracker.online.load(Relaxed)
            && (tracker.slow || self.keeps_up(tracker.reached.load(Relaxed)))
    }
}
