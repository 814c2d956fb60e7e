//! A watcher that runs no game and no actors: the real transport part, a timer, and a task for each link.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use hushnet_base::{CloseReason, LinkId, NetAction, NetEvent, StateMachine};
use hushnet_client::hosted::{
    ClientOutput, CrowdSender, DeltaSyncInput, Links, LinksInput, RepairInput,
};
use hushnet_proto::{CloseCode, Watch, client_message, hello::Purpose, server_message::Kind};
use hushnet_protocol::{Lineage, admission::hello_with};
use hushnet_sim::Game;
use hushnet_transport::{Dialer, Dialled, LinkTable, random_number};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio_util::sync::CancellationToken;

use crate::{
    meter::{Meter, Tracker},
    voting::Urn,
};

/// How long a slow reader takes over each message.
const DAWDLE: Duration = Duration::from_secs(5);

pub(crate) struct LightWatcher<G: Game> {
    pub tracker: Arc<Tracker>,
    meter: Arc<Meter>,
    ticket: String,
    dialer: Dialer,
    lines: LinkTable,
    state: Mutex<State<G>>,
    /// Its timer must be set anew, or it has left.
    nudge: Notify,
    origin: Instant,
}

struct State<G: Game> {
    links: Links<G>,
    lineage: Lineage,
    /// Its place among those who are joining, until it has its snapshot or a refusal.
    permit: Option<OwnedSemaphorePermit>,
    joined: bool,
    voting: Option<Box<(CrowdSender, Arc<Urn>)>>,
    left: bool,
}

impl<G: Game> LightWatcher<G> {
    pub fn new(
        meter: Arc<Meter>,
        tracker: Arc<Tracker>,
        (ticket, dialer): (String, Dialer),
        permit: Option<OwnedSemaphorePermit>,
    ) -> Arc<Self> {
        let state = Mutex::new(State {
            links: Links::new(random_number()),
            lineage: Lineage::default(),
            permit,
            joined: false,
            voting: None,
            left: false,
        });
        Arc::new(Self {
            tracker,
            meter,
            ticket,
            dialer,
            lines: LinkTable::default(),
            state,
            nudge: Notify::new(),
            origin: Instant::now(),
        })
    }

    pub fn vote(&self, urn: Arc<Urn>, choice: u8) {
        let mut voice = CrowdSender::default();
        voice
            .vote(self.origin.elapsed(), urn.poll, choice)
            .expect("a first vote is within the limits");
        self.state.lock().voting = Some(Box::new((voice, urn)));
    }

    pub fn leave(&self) {
        self.state.lock().left = true;
        self.lines.end(CloseReason::new(CloseCode::Done, "the watcher has left"));
        self.nudge.notify_one();
    }

    /// Serves the timers until the watcher is at its end.
    pub async fn run(self: Arc<Self>) {
        loop {
            self.handle(None);
            let due = match &*self.state.lock() {
                state if state.left => None,
                state if self.dawdles(state) => Some(self.origin.elapsed() + DAWDLE),
                state => state.links.poll_timeout(),
            };
            let Some(due) = due else { return };
            drop(tokio::time::timeout_at((self.origin + due).into(), self.nudge.notified()).await);
        }
    }

    async fn follow(
        self: Arc<Self>,
        planned: (LinkId, CancellationToken),
        address: Option<String>,
    ) {
        let id = planned.0;
        let report = |news| {
            match news {
                Dialled::Opened => self.handle(Some(LinksInput::Opened(id))),
                Dialled::Untrusted(reason) => self.handle(Some(LinksInput::Untrusted(reason))),
                Dialled::Net(event) => self.hear(id, event),
            }
            let dawdle =
                self.dawdles(&self.state.lock()).then(|| Box::pin(tokio::time::sleep(DAWDLE)));
            async {
                if let Some(dawdle) = dawdle {
                    dawdle.await;
                }
            }
        };
        self.lines.dial(planned, &self.dialer, address, report).await;
    }

    /// A slow reader must not take its own slowness for the server's silence.
    fn dawdles(&self, state: &State<G>) -> bool {
        self.tracker.slow && state.joined && self.tracker.online.load(Relaxed)
    }

    fn hear(self: &Arc<Self>, id: LinkId, event: NetEvent) {
        self.meter.count_bytes(&event);
        if let NetEvent::Closed(close_reason) = &event
            && matches!(close_reason.code, CloseCode::Full | CloseCode::Denied)
            && self.state.lock().permit.take().is_some()
        {
            self.meter.refused.fetch_add(1, Relaxed);
            *self.meter.refusal.lock() = Some(close_reason.reason.clone());
        }
        self.handle(Some(LinksInput::Net(id, event)));
    }

    fn handle(self: &Arc<Self>, mail: Option<LinksInput>) {
        let (state, now) = (&mut *self.state.lock(), self.origin.elapsed());
        let (dawdles, due) = (self.dawdles(state), state.links.poll_timeout());
        match mail {
            Some(mail) => state.links.handle(now, mail),
            None if dawdles => {}
            None => state.links.handle_timeout(now),
        }
        while let Some(mail) = state.links.poll_output() {
            self.meter.observe(&self.tracker, &mail);
            self.route(state, mail);
        }
        if state.links.poll_timeout() < due {
            self.nudge.notify_one();
        }
    }

    fn route(self: &Arc<Self>, state: &mut State<G>, mail: ClientOutput<G>) {
        match mail {
            ClientOutput::Dial(id, _, address) => {
                tokio::spawn(self.clone().follow((id, self.lines.plan(id)), address));
            }
            ClientOutput::Net(action) => self.lines.act(action),
            ClientOutput::Exchange(
                DeltaSyncInput::Opened(id, _) | DeltaSyncInput::Approached(id),
            ) => {
                let resume_tick = Some(self.tracker.reached.load(Relaxed)).filter(|&tick| tick > 0);
                let watch = Purpose::Watch(Watch {
                    resume_tick,
                    incarnation: state.lineage.id_at(resume_tick.unwrap_or(0)),
                    ..Watch::default()
                });
                self.lines.act(hello_with(
                    id,
                    G::ID,
                    &self.tracker.area.id,
                    watch,
                    [self.ticket.clone(), String::new()],
                ));
            }
            ClientOutput::Exchange(DeltaSyncInput::Welcomed(.., greeting)) => {
                state.lineage = greeting.lineage
            }
            ClientOutput::Exchange(DeltaSyncInput::Down(_, _, reason)) => {
                // A redirect has no reason, and keeps its place.
                state.permit.take_if(|_| reason.is_some());
                self.nudge.notify_one();
            }
            ClientOutput::Exchange(DeltaSyncInput::Received(_, _, Kind::Receipts(all))) => {
                if let Some((voice, urn)) = state.voting.as_deref_mut() {
                    all.receipts
                        .iter()
                        .filter_map(|r| voice.take_receipt(r))
                        .for_each(|(.., outcome)| urn.note(outcome));
                }
            }
            // It speaks when its feed comes, as a session does.
            ClientOutput::Exchange(DeltaSyncInput::Received(id, _, Kind::Feed(_))) => {
                let crowd_input =
                    state.voting.as_mut().and_then(|v| v.0.poll(self.origin.elapsed()));
                if let Some(crowd_input) = crowd_input {
                    self.lines.act(NetAction::to_server(
                        id,
                        client_message::Kind::CrowdInput(crowd_input),
                    ));
                }
            }
            ClientOutput::Repair(RepairInput::Snapshot(..)) if !state.joined => {
                (state.joined, state.permit) = (true, None);
                self.meter.join.record([self.origin.elapsed()]);
            }
            _ => {}
        }
    }
}
