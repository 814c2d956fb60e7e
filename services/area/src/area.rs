//! One running area: its actors, and what happens when they fail.

use std::{sync::Arc, time::Instant};

use hushnet_actor::{Crew, Station, runtime};
use hushnet_proto::CloseCode;
use hushnet_sim::{AreaId, Game};
use hushnet_sync::{
    Closure, Rules,
    client::{Error, ErrorKind},
    host::{AreaSettings, Gate, HostClock, Parts, Sequencer},
    relay::Fanout,
};

use crate::wiring::Wiring;

/// Mail that may wait for an area's actors: a quarter of a second from 64 busy players.
const MAIL_LIMIT: usize = 2048;

/// What an area has done so far.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AreaStats {
    /// The first tick that is not sealed.
    pub sealed_tick: u64,
    /// Seats in use, with those held for a disconnected player.
    pub players: usize,
    /// Players who wait for a seat.
    pub queued: usize,
    /// Links that take the feed.
    pub watchers: usize,
    /// Input changes in sealed ticks.
    pub input_changes: u64,
    /// Those of them that the feed carried.
    pub input_changes_fed: u64,
    /// UDP payload sent to all watchers, handshakes and snapshots included.
    pub watcher_bytes: u64,
    /// Messages that watchers sent after their hello.
    pub watcher_messages: u64,
    /// Links that were closed for breaking the protocol.
    pub refused: u64,
    /// Connected clients whose clock runs implausibly fast.
    pub fast_clocks: usize,
    /// Why the area has stopped, if it has.
    pub failure: Option<String>,
}

pub(crate) struct Area {
    pub wiring: Arc<Wiring>,
    pub crew: Crew,
    gate: Arc<Station<Gate>>,
    sequencer: Arc<Station<Sequencer>>,
    relay: Arc<Station<Fanout>>,
    rules: Rules,
    clock: HostClock,
}

impl Area {
    pub async fn start<G: Game>(id: &AreaId, settings: &AreaSettings) -> Result<Arc<Self>, Error> {
        let world = settings.first_world::<G>(id).ok_or_else(|| {
            Error::new(ErrorKind::NoSuchArea, format!("the game has no area named {id}"))
        })?;
        let crew = Crew::new(MAIL_LIMIT).await;
        let parts = Parts::new(crew.now(), settings, world)?;
        let wiring = Arc::new(Wiring::new(&crew));
        let router = || {
            let wiring = wiring.clone();
            move |mail| wiring.route(mail)
        };
        let gate = crew.hire(&wiring.gate, parts.gate, router()).await;
        let sequencer = crew.hire(&wiring.sequencer, parts.sequencer, router()).await;
        crew.hire(&wiring.authority, parts.authority, router()).await;
        crew.hire(&wiring.snapshots, parts.snapshots, router()).await;
        let relay = crew.hire(&wiring.relay, parts.relay, router()).await;
        crew.start();
        let (rules, clock) = (settings.rules, parts.clock);
        let area = Arc::new(Self { wiring, crew, gate, sequencer, relay, rules, clock });
        runtime().spawn(area.clone().end_on_failure(id.clone()));
        Ok(area)
    }

    async fn end_on_failure(self: Arc<Self>, id: AreaId) {
        self.crew.stopped().run_until_cancelled(self.wiring.game_failed.cancelled()).await;
        if let Some(failure) = self.failure() {
            tracing::error!(area = %id, failure, "the area has stopped");
            let reason = format!("the area {id} has stopped: {failure}");
            self.wiring.end(Closure::new(CloseCode::AreaFailed, reason));
            self.crew.stop();
        }
    }

    pub fn failure(&self) -> Option<String> {
        let of_actor = || {
            let tick = self.sequencer.read(Sequencer::counts).sealed;
            Some(format!("an actor failed after tick {tick}: {}", self.crew.failure()?))
        };
        self.wiring.game_failure.get().cloned().or_else(of_actor)
    }

    pub fn stats(&self) -> AreaStats {
        let (counts, relay) =
            (self.sequencer.read(Sequencer::counts), self.relay.read(Fanout::counts));
        AreaStats {
            sealed_tick: counts.sealed,
            players: counts.seated,
            queued: counts.queued,
            watchers: relay.watchers,
            input_changes: counts.input_changes,
            input_changes_fed: counts.input_changes_fed,
            watcher_bytes: self.wiring.watcher_bytes(),
            watcher_messages: relay.messages_after_join,
            refused: relay.refused + self.gate.read(Gate::refused),
            fast_clocks: self.gate.read(|gate| gate.fast_clocks().count()),
            failure: self.failure(),
        }
    }

    pub fn tick_times(&self) -> impl Fn(u64) -> Instant + Send + Sync + use<> {
        let (origin, rules, clock) = (Instant::now() - self.crew.now(), self.rules, self.clock);
        move |tick| origin + clock.moment_of(rules.time_of(tick))
    }
}
