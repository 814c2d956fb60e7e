//! One running area's actors.

use std::sync::Arc;

use hushnet_base::{ClientId, CloseReason};
use hushnet_host::{
    area::{AreaEvent, AreaMachines, PlayerLinks, Router, Sequencer, Snapshots},
    cluster::Assignment,
    relay::Fanout,
    server::HostInput,
};
use hushnet_node::EventLog;
use hushnet_proto::{AreaInfo, Participant};
use hushnet_protocol::codec::EncodedSnapshot;
use hushnet_runtime::{Driver, Mailbox, Supervisor, runtime};
use hushnet_transport::{Dialer, LinkTable};

use crate::area_io::AreaIo;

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
    pub wiring: Arc<AreaIo>,
    supervisor: Supervisor,
    gate: Arc<Driver<PlayerLinks>>,
    sequencer: Arc<Driver<Sequencer>>,
    relay: Arc<Driver<Fanout>>,
    snapshots: Arc<Driver<Snapshots>>,
}

impl Area {
    /// Spawns the actors, on the clock of their host's. They wait for [`run`](Self::run).
    pub async fn new(
        parts: AreaMachines,
        assignment: Assignment,
        (host_supervisor, host): (&Supervisor, Mailbox<HostInput>),
        dialer: Dialer,
        event_log: Arc<EventLog>,
    ) -> Arc<Self> {
        let supervisor = Supervisor::new(MAIL_LIMIT).await.on_clock_of(host_supervisor);
        let (gate, sequencer, authority) =
            (supervisor.mailbox(), supervisor.mailbox(), supervisor.mailbox());
        let (snapshots, area_messages, relay) =
            (supervisor.mailbox(), supervisor.mailbox(), supervisor.mailbox());
        let sender = assignment.clone();
        let router = Router {
            gate: gate.address(),
            sequencer: sequencer.address(),
            authority: authority.address(),
            snapshots: snapshots.address(),
            area_messages: area_messages.address(),
            relay: relay.address(),
            host: Box::new(move |news| host.post(HostInput::Area(sender.clone(), news))),
        };
        let (backpressure, lines) = (gate.clone(), LinkTable::default());
        let wiring =
            Arc::new(AreaIo { router, backpressure, lines, event_log, assignment, dialer });
        let route = || {
            let wiring = wiring.clone();
            move |mail| wiring.route(mail)
        };
        let gate = supervisor.spawn(&gate, parts.gate, route()).await;
        let sequencer = supervisor.spawn(&sequencer, parts.sequencer, route()).await;
        supervisor.spawn_for_game(&authority, parts.authority, route()).await;
        let snapshots = supervisor.spawn(&snapshots, parts.snapshots, route()).await;
        supervisor.spawn(&area_messages, parts.area_messages, route()).await;
        let route = route();
        let relay = supervisor.spawn(&relay, parts.relay, move |output| route(output.into())).await;
        Arc::new(Self { wiring, supervisor, gate, sequencer, relay, snapshots })
    }

    /// Starts the actors' timers. The host is told if one of them panics.
    pub fn run(self: Arc<Self>) {
        self.supervisor.start();
        runtime().spawn(async move {
            self.supervisor.stopped().cancelled().await;
            if let Some(cause) = self.supervisor.failure() {
                let tick = self.sequencer.read(Sequencer::counts).sealed;
                let failure = format!("an actor failed after tick {tick}: {cause}");
                (self.wiring.router.host)(AreaEvent::Failed(failure));
            }
        });
    }

    pub fn stop(&self, close_reason: CloseReason) {
        self.wiring.lines.end(close_reason);
        self.supervisor.stop();
    }

    pub fn snapshot(&self) -> EncodedSnapshot {
        self.snapshots.read(|snapshots| snapshots.newest().clone())
    }

    pub fn describe(&self) -> AreaInfo {
        let (mut area, snapshot) =
            (self.sequencer.read(|s| s.describe(self.supervisor.now())), self.snapshot());
        self.relay.read(|relay| relay.describe(&mut area));
        (area.checkpoint_tick, area.checkpoint_hash) =
            (snapshot.tick, format!("{:016x}", snapshot.hash));
        area
    }

    pub fn describe_player(&self, client: ClientId, participant: &mut Participant) {
        self.gate.read(|gate| gate.describe(client, participant));
        self.sequencer.read(|s| s.describe_client(self.supervisor.now(), client, participant));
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
            refused: relay.refused + self.gate.read(PlayerLinks::refused),
            fast_clocks: self.gate.read(|gate| gate.fast_clocks().count()),
            failure,
        }
    }
}
