//! The actors of one running area.

use std::sync::Arc;

use hushnet_base::{ClientId, CloseReason};
use hushnet_host::{
    area::{AreaEvent, AreaMachines, PlayerLinks, Router, Sequencer, SequencerInput, Snapshots},
    cluster::Assignment,
    relay::Fanout,
    server::HostInput,
};
use hushnet_node::{EventLog, NodeState};
use hushnet_proto::{AreaInfo, Participant};
use hushnet_protocol::codec::EncodedSnapshot;
use hushnet_runtime::{Driver, Mailbox, Supervisor, runtime};
use hushnet_sim::Setup;
use hushnet_transport::{Dialer, LinkTable};

use crate::area_io::AreaIo;

/// How many inputs may be queued for an area's actors before its links stop being read. This is a
/// quarter of a second of traffic from 64 busy players.
const QUEUE_LIMIT: usize = 2048;

/// An area's counters and gauges since it last woke.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AreaStats {
    /// The first tick that is not sealed.
    pub sealed_tick: u64,
    /// Seats in use, including those held for disconnected players.
    pub players: usize,
    /// Players who wait for a seat.
    pub queued: usize,
    /// Watchers that get the feed directly from this server.
    pub watchers: usize,
    /// Relays that get the feed directly from this server.
    pub relays: usize,
    /// Input changes in sealed ticks.
    pub input_changes: u64,
    /// How many of those input changes the feed carried.
    pub input_changes_fed: u64,
    /// Bytes of UDP payload sent to those watchers and relays, including handshakes and snapshots.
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
    pub io: Arc<AreaIo>,
    pub setup: Setup,
    supervisor: Supervisor,
    player_links: Arc<Driver<PlayerLinks>>,
    sequencer: Arc<Driver<Sequencer>>,
    relay: Arc<Driver<Fanout>>,
    snapshots: Arc<Driver<Snapshots>>,
}

impl Area {
    /// Spawns the actors, which share the host's clock. They wait for [`run`](Self::run).
    pub async fn new(
        machines: AreaMachines,
        assignment: Assignment,
        (host_supervisor, host): (&Supervisor, Mailbox<HostInput>),
        dialer: Dialer,
        event_log: Arc<EventLog>,
    ) -> Arc<Self> {
        let setup = machines.authority.state().setup().clone();
        let supervisor = Supervisor::new(QUEUE_LIMIT).await.on_clock_of(host_supervisor);
        let player_links = supervisor.mailbox();
        let sequencer = supervisor.mailbox();
        let authority = supervisor.mailbox();
        let snapshots = supervisor.mailbox();
        let area_messages = supervisor.mailbox();
        let relay = supervisor.mailbox();
        let sender = assignment.clone();
        let router = Router {
            player_links: player_links.direct_address(),
            sequencer: sequencer.direct_address(),
            authority: authority.address(),
            snapshots: snapshots.address(),
            area_messages: area_messages.address(),
            relay: relay.address(),
            host: Box::new(move |event| host.post(HostInput::Area(sender.clone(), event))),
        };
        let backpressure = player_links.clone();
        let links = LinkTable::default();
        let io = Arc::new(AreaIo { router, backpressure, links, event_log, assignment, dialer });
        let route = || {
            let io = io.clone();
            move |output| io.route(output)
        };
        let player_links = supervisor.spawn(&player_links, machines.player_links, route()).await;
        let sequencer = supervisor.spawn(&sequencer, machines.sequencer, route()).await;
        supervisor.spawn_for_game(&authority, machines.authority, route()).await;
        let snapshots = supervisor.spawn(&snapshots, machines.snapshots, route()).await;
        supervisor.spawn(&area_messages, machines.area_messages, route()).await;
        let route = route();
        let relay =
            supervisor.spawn(&relay, machines.relay, move |output| route(output.into())).await;
        Arc::new(Self { io, setup, supervisor, player_links, sequencer, relay, snapshots })
    }

    /// Starts the actors' timers. The host is told if one of them panics.
    pub fn run(self: Arc<Self>) {
        self.supervisor.start();
        runtime().spawn(async move {
            self.supervisor.stopped().cancelled().await;
            if let Some(cause) = self.supervisor.failure() {
                let tick = self.sequencer.read(Sequencer::counts).sealed;
                let failure = format!("an actor failed after tick {tick}: {cause}");
                (self.io.router.host)(AreaEvent::Failed(failure));
            }
        });
    }

    pub fn stop(&self, close_reason: CloseReason) {
        self.io.links.close_all(close_reason);
        self.supervisor.stop();
    }

    pub fn snapshot(&self) -> EncodedSnapshot {
        self.snapshots.read(|snapshots| snapshots.newest().clone())
    }

    pub fn describe(&self) -> AreaInfo {
        let mut area = self.sequencer.read(|s| s.describe(self.supervisor.now()));
        let snapshot = self.snapshot();
        self.relay.read(|relay| relay.describe(&mut area));
        area.checkpoint_tick = snapshot.tick;
        area.checkpoint_hash = format!("{:016x}", snapshot.hash);
        area
    }

    pub fn describe_player(&self, client: ClientId, participant: &mut Participant) {
        self.player_links.read(|player_links| player_links.describe(client, participant));
        self.sequencer.read(|s| s.describe_client(self.supervisor.now(), client, participant));
    }

    /// Frees the seats and the places in the queue that are held for banned clients.
    pub fn unseat_banned(&self, node_state: &NodeState) {
        let clients = self.sequencer.read(Sequencer::clients_with_a_place);
        for client in clients.into_iter().filter(|&client| node_state.bans.contains(client)) {
            (self.io.router.sequencer)(SequencerInput::Banned(client));
        }
    }

    pub fn stats(&self, failure: Option<String>) -> AreaStats {
        let counts = self.sequencer.read(Sequencer::counts);
        let relay = self.relay.read(Fanout::counts);
        AreaStats {
            sealed_tick: counts.sealed,
            players: counts.seated,
            queued: counts.queued,
            watchers: relay.watchers,
            relays: relay.relays,
            input_changes: counts.input_changes,
            input_changes_fed: counts.input_changes_fed,
            watcher_bytes: self.io.links.counted_bytes(),
            watcher_messages: relay.messages_after_join,
            refused: relay.refused + self.player_links.read(PlayerLinks::refused),
            fast_clocks: self.player_links.read(|player_links| player_links.fast_clocks().count()),
            failure,
        }
    }
}
