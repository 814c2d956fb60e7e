//! One running area's actors.

use std::sync::Arc;

use hushnet_actor::{Crew, Mailbox, Station, runtime};
use hushnet_proto::{AreaInfo, Participant};
use hushnet_service::Diary;
use hushnet_sim::Game;
use hushnet_sync::{
    Closure,
    admission::ClientId,
    cluster::Tenure,
    codec::Snapshot,
    host::{AreaNews, Gate, Parts, Router, Sequencer, Snapshots},
    relay::Fanout,
    server::HostMail,
};
use hushnet_transport::{Dialer, Lines};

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
    /// Watchers that take the feed from this server itself.
    pub watchers: usize,
    /// Relays that do.
    pub relays: usize,
    /// Input changes in sealed ticks.
    pub input_changes: u64,
    /// Those of them that the feed carried.
    pub input_changes_fed: u64,
    /// UDP payload sent to those watchers and relays, handshakes and snapshots included.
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
    crew: Crew,
    gate: Arc<Station<Gate>>,
    sequencer: Arc<Station<Sequencer>>,
    relay: Arc<Station<Fanout>>,
    snapshots: Arc<Station<Snapshots>>,
}

impl Area {
    /// Spawns the actors, on the clock of their host's. They wait for [`run`](Self::run).
    pub async fn new<G: Game>(
        parts: Parts<G>,
        tenure: Tenure,
        (host_crew, host): (&Crew, Mailbox<HostMail>),
        dialer: Dialer,
        diary: Arc<Diary>,
    ) -> Arc<Self> {
        let crew = Crew::new(MAIL_LIMIT).await.on_clock_of(host_crew);
        let (gate, sequencer, authority) = (crew.mailbox(), crew.mailbox(), crew.mailbox());
        let (snapshots, office, relay) = (crew.mailbox(), crew.mailbox(), crew.mailbox());
        let sender = tenure.clone();
        let router = Router {
            gate: gate.address(),
            sequencer: sequencer.address(),
            authority: authority.address(),
            snapshots: snapshots.address(),
            office: office.address(),
            relay: relay.address(),
            host: Box::new(move |news| host.post(HostMail::Area(sender.clone(), news))),
        };
        let (backpressure, lines) = (gate.clone(), Lines::default());
        let wiring = Arc::new(Wiring { router, backpressure, lines, diary, tenure, dialer });
        let route = || {
            let wiring = wiring.clone();
            move |mail| wiring.route(mail)
        };
        let gate = crew.hire(&gate, parts.gate, route()).await;
        let sequencer = crew.hire(&sequencer, parts.sequencer, route()).await;
        crew.hire_for_game(&authority, parts.authority, route()).await;
        let snapshots = crew.hire(&snapshots, parts.snapshots, route()).await;
        crew.hire(&office, parts.office, route()).await;
        let relay = crew.hire(&relay, parts.relay, route()).await;
        Arc::new(Self { wiring, crew, gate, sequencer, relay, snapshots })
    }

    /// Starts the actors' timers. The host is told if one of them panics.
    pub fn run(self: Arc<Self>) {
        self.crew.start();
        runtime().spawn(async move {
            self.crew.stopped().cancelled().await;
            if let Some(cause) = self.crew.failure() {
                let tick = self.sequencer.read(Sequencer::counts).sealed;
                let failure = format!("an actor failed after tick {tick}: {cause}");
                (self.wiring.router.host)(AreaNews::Failed(failure));
            }
        });
    }

    pub fn stop(&self, closure: Closure) {
        self.wiring.lines.end(closure);
        self.crew.stop();
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshots.read(|snapshots| snapshots.newest().clone())
    }

    pub fn describe(&self) -> AreaInfo {
        let (mut area, snapshot) =
            (self.sequencer.read(|s| s.describe(self.crew.now())), self.snapshot());
        self.relay.read(|relay| relay.describe(&mut area));
        (area.checkpoint_tick, area.checkpoint_hash) =
            (snapshot.tick, format!("{:016x}", snapshot.hash));
        area
    }

    pub fn describe_player(&self, client: ClientId, participant: &mut Participant) {
        self.gate.read(|gate| gate.describe(client, participant));
        self.sequencer.read(|s| s.describe_client(self.crew.now(), client, participant));
    }

    pub fn stats(&self, failure: Option<String>) -> AreaStats {
        let (counts, relay) =
            (self.sequencer.read(Sequencer::counts), self.relay.read(Fanout::counts));
        AreaStats {
            sealed_tick: counts.sealed,
            players: counts.seated,
            queued: counts.queued,
            watchers: relay.watchers,
            relays: relay.relays,
            input_changes: counts.input_changes,
            input_changes_fed: counts.input_changes_fed,
            watcher_bytes: self.wiring.lines.counted_bytes(),
            watcher_messages: relay.messages_after_join,
            refused: relay.refused + self.gate.read(Gate::refused),
            fast_clocks: self.gate.read(|gate| gate.fast_clocks().count()),
            failure,
        }
    }
}
