//! One running area: its actors, and what happens when they fail.

use std::sync::Arc;

use hushnet_actor::{Crew, Mailbox, Station, runtime};
use hushnet_proto::{AreaInfo, CloseCode, Event, EventKind, Participant};
use hushnet_service::Diary;
use hushnet_sim::{AreaId, Game};
use hushnet_sync::{
    Closure,
    admission::ClientId,
    cluster::{StewardMail, Tenure},
    codec::Snapshot,
    host::{Gate, Parts, Sequencer, Snapshots},
    relay::Fanout,
};
use hushnet_transport::Dialer;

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
    /// The letters that the newest state, released or not, has to send, and the operator commands
    /// that wait for it.
    backlog: Box<dyn Fn() -> (usize, usize) + Send + Sync>,
}

/// The supervisor for an area's actors. Its clock is the one that their parts are made with.
pub(crate) async fn new_crew() -> Crew {
    Crew::new(MAIL_LIMIT).await
}

impl Area {
    pub async fn start<G: Game>(
        crew: Crew,
        parts: Parts<G>,
        steward: (Tenure, Arc<Mailbox<StewardMail>>),
        dialer: Dialer,
        diary: Arc<Diary>,
    ) -> Arc<Self> {
        let wiring = Arc::new(Wiring::new(&crew, steward, dialer, diary));
        let router = || {
            let wiring = wiring.clone();
            move |mail| wiring.route(mail)
        };
        let gate = crew.hire(&wiring.gate, parts.gate, router()).await;
        let sequencer = crew.hire(&wiring.sequencer, parts.sequencer, router()).await;
        let authority = crew.hire(&wiring.authority, parts.authority, router()).await;
        let snapshots = crew.hire(&wiring.snapshots, parts.snapshots, router()).await;
        crew.hire(&wiring.office, parts.office, router()).await;
        let relay = crew.hire(&wiring.relay, parts.relay, router()).await;
        crew.start();
        let backlog = Box::new(move || {
            authority.read(|a| (a.world().post().outbox().len(), a.commands_waiting()))
        });
        let area = Arc::new(Self { wiring, crew, gate, sequencer, relay, snapshots, backlog });
        runtime().spawn(area.clone().end_on_failure());
        area
    }

    async fn end_on_failure(self: Arc<Self>) {
        let id = &self.wiring.tenure.area;
        self.crew.stopped().run_until_cancelled(self.wiring.failed.cancelled()).await;
        if let Some(failure) = self.failure() {
            tracing::error!(area = %id, failure, "the area has stopped");
            let event = Event {
                kind: EventKind::AreaFailed.into(),
                detail: failure.clone(),
                ..Event::default()
            };
            self.wiring.diary.note(id.as_str(), event);
            self.wiring.lines.end(stopped(id, &failure));
            self.wiring.tell_steward(StewardMail::Failed);
            self.stop();
        }
    }

    pub fn failure(&self) -> Option<String> {
        let of_actor = || {
            let cause = self.crew.failure()?;
            Some(format!(
                "an actor failed after tick {}: {cause}",
                self.sequencer.read(Sequencer::counts).sealed
            ))
        };
        self.wiring.failure.get().cloned().or_else(of_actor)
    }

    /// Whether anybody is here, holds a seat, or waits for one of its letters or for its start.
    pub fn is_wanted(&self) -> bool {
        self.wiring.lines.has_visitors()
            || self.sequencer.read(Sequencer::counts).seated > 0
            || (self.backlog)() != (0, 0)
            || self.sequencer.read(|s| s.describe(self.crew.now()).state != "running")
    }

    pub fn stop(&self) {
        self.crew.stop();
    }

    pub fn commands_waiting(&self) -> usize {
        (self.backlog)().1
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
        match self.failure() {
            Some(failure) => {
                AreaInfo { state: "failed".to_owned(), failure, seal_lag_ms: 0, ..area }
            }
            None => area,
        }
    }

    pub fn describe_player(&self, client: ClientId, participant: &mut Participant) {
        self.gate.read(|gate| gate.describe(client, participant));
        self.sequencer.read(|s| s.describe_client(self.crew.now(), client, participant));
    }

    pub fn stats(&self) -> AreaStats {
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
            failure: self.failure(),
        }
    }
}

/// The answer to all who want an area that has failed.
pub(crate) fn stopped(id: &AreaId, failure: &str) -> Closure {
    Closure::new(CloseCode::AreaFailed, format!("the area {id} has stopped: {failure}"))
}
