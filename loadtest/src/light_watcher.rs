//! A cheap watcher that runs no game and no actors. It has only the real `Links` state machine, a
//! timer, and a task for each link.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use hushnet_base::{CloseReason, LinkId, NetAction, NetEvent, StateMachine};
use hushnet_client::{
    ClientSettings,
    hosted::{ClientOutput, CrowdSender, DeltaSyncInput, Links, LinksInput, RepairInput},
};
use hushnet_peer::{Connector, Destination};
use hushnet_proto::{CloseCode, Watch, client_message, hello::Purpose, server_message::Kind};
use hushnet_protocol::{Lineage, admission::hello_with};
use hushnet_sim::Game;
use hushnet_transport::{DialEvent, LinkTable};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio_util::sync::CancellationToken;

use crate::{
    meter::{Meter, Tracker},
    voting::ReceiptCounter,
};

/// How long a slow reader waits after each message.
const SLOW_READ_PAUSE: Duration = Duration::from_secs(5);

pub(crate) struct LightWatcher<G: Game> {
    pub tracker: Arc<Tracker>,
    meter: Arc<Meter>,
    ticket: String,
    connector: Connector,
    link_table: LinkTable,
    state: Mutex<State<G>>,
    /// Wakes the timer task when the deadline has changed or the watcher has left.
    wake_timer: Notify,
    origin: Instant,
}

struct State<G: Game> {
    links: Links<G>,
    lineage: Lineage,
    /// The ramp's permit to join, which is held until a snapshot arrives or the join fails.
    permit: Option<OwnedSemaphorePermit>,
    joined: bool,
    /// Set once the watcher has voted or pointed.
    crowd: Option<Box<CrowdPart>>,
    left: bool,
}

#[derive(Default)]
struct CrowdPart {
    sender: CrowdSender,
    receipt_counter: Option<Arc<ReceiptCounter>>,
}

impl<G: Game> LightWatcher<G> {
    pub fn new(
        meter: Arc<Meter>,
        tracker: Arc<Tracker>,
        (settings, connector): (ClientSettings, Connector),
        permit: Option<OwnedSemaphorePermit>,
    ) -> Arc<Self> {
        let state = Mutex::new(State {
            links: Links::new(&settings),
            lineage: Lineage::default(),
            permit,
            joined: false,
            crowd: None,
            left: false,
        });
        Arc::new(Self {
            tracker,
            meter,
            ticket: settings.ticket,
            connector,
            link_table: LinkTable::default(),
            state,
            wake_timer: Notify::new(),
            origin: Instant::now(),
        })
    }

    pub fn vote(&self, receipt_counter: Arc<ReceiptCounter>, choice: u8) {
        let state = &mut *self.state.lock();
        let crowd = state.crowd.get_or_insert_default();
        crowd
            .sender
            .vote(self.origin.elapsed(), receipt_counter.poll, choice, &[])
            .expect("a first vote is within the limits");
        crowd.receipt_counter = Some(receipt_counter);
    }

    pub fn point(&self, x: f32, y: f32) {
        self.state.lock().crowd.get_or_insert_default().sender.point(x, y);
    }

    pub fn leave(&self) {
        self.state.lock().left = true;
        self.link_table.close_all(CloseReason::new(CloseCode::Done, "the watcher has left"));
        self.wake_timer.notify_one();
    }

    /// Runs the timers until the watcher leaves or has no deadline left.
    pub async fn run(self: Arc<Self>) {
        loop {
            self.handle(None);
            let due = match &*self.state.lock() {
                state if state.left => None,
                state if self.reads_slowly(state) => Some(self.origin.elapsed() + SLOW_READ_PAUSE),
                state => state.links.poll_timeout(),
            };
            let Some(due) = due else { return };
            drop(
                tokio::time::timeout_at((self.origin + due).into(), self.wake_timer.notified())
                    .await,
            );
        }
    }

    /// Dials one link or makes one request, and handles its events until it ends.
    async fn run_link(
        self: Arc<Self>,
        planned: (LinkId, CancellationToken),
        destination: Destination,
    ) {
        let id = planned.0;
        let report = |dialled| {
            match dialled {
                DialEvent::Opened => self.handle(Some(LinksInput::Opened(id))),
                DialEvent::Untrusted(reason) => self.handle(Some(LinksInput::Untrusted(reason))),
                DialEvent::Net(event) => self.handle_net_event(id, event),
            }
            let pause = self
                .reads_slowly(&self.state.lock())
                .then(|| Box::pin(tokio::time::sleep(SLOW_READ_PAUSE)));
            async {
                if let Some(pause) = pause {
                    pause.await;
                }
            }
        };
        self.connector.run(&self.link_table, planned, destination, report).await;
    }

    /// Whether the watcher is reading slowly at present. Its timeouts are then suspended, so that
    /// it does not mistake its own slowness for a silent server.
    fn reads_slowly(&self, state: &State<G>) -> bool {
        self.tracker.slow && state.joined && self.tracker.online.load(Relaxed)
    }

    fn handle_net_event(self: &Arc<Self>, id: LinkId, event: NetEvent) {
        self.meter.count_bytes(&self.tracker, id, &event);
        if let NetEvent::Closed(close_reason) = &event
            && matches!(close_reason.code, CloseCode::Full | CloseCode::Denied)
            && self.state.lock().permit.take().is_some()
        {
            self.meter.refused.fetch_add(1, Relaxed);
            *self.meter.refusal.lock() = Some(close_reason.reason.clone());
        }
        self.handle(Some(LinksInput::Net(id, event)));
    }

    /// Handles an input, or a timeout if there is none, and then routes all outputs.
    fn handle(self: &Arc<Self>, input: Option<LinksInput>) {
        let state = &mut *self.state.lock();
        let now = self.origin.elapsed();
        let reads_slowly = self.reads_slowly(state);
        let due = state.links.poll_timeout();
        match input {
            Some(input) => state.links.handle(now, input),
            None if reads_slowly => {}
            None => state.links.handle_timeout(now),
        }
        while let Some(output) = state.links.poll_output() {
            self.meter.observe(&self.tracker, &output);
            self.route(state, output);
        }
        if state.links.poll_timeout() < due {
            self.wake_timer.notify_one();
        }
    }

    fn act(&self, state: &mut State<G>, action: NetAction) {
        match LinksInput::of_action(action) {
            Ok(input) => state.links.handle(self.origin.elapsed(), input),
            Err(action) => self.link_table.act(action),
        }
    }

    fn route(self: &Arc<Self>, state: &mut State<G>, output: ClientOutput<G>) {
        let connect = |id, destination| {
            tokio::spawn(
                self.clone().run_link((id, self.link_table.register_dial(id)), destination),
            );
        };
        match output {
            ClientOutput::Dial(id, _, address) => connect(id, Destination::Address(address)),
            ClientOutput::Fetch(id, request) => connect(id, Destination::Http(request)),
            ClientOutput::Net(action) => self.act(state, action),
            ClientOutput::DeltaSync(
                DeltaSyncInput::Opened(id, _) | DeltaSyncInput::SuccessorOpened(id),
            ) => {
                let resume_tick = Some(self.tracker.reached.load(Relaxed)).filter(|&tick| tick > 0);
                let watch = Purpose::Watch(Watch {
                    resume_tick,
                    incarnation: state.lineage.id_at(resume_tick.unwrap_or(0)),
                    ..Watch::default()
                });
                self.act(
                    state,
                    hello_with(
                        id,
                        G::ID,
                        &self.tracker.area.id,
                        watch,
                        [self.ticket.clone(), String::new()],
                    ),
                );
            }
            ClientOutput::DeltaSync(DeltaSyncInput::Welcomed(.., welcome)) => {
                state.lineage = welcome.lineage
            }
            ClientOutput::DeltaSync(DeltaSyncInput::Down(_, _, reason)) => {
                // A redirect has no reason, and the watcher keeps its permit through it.
                state.permit.take_if(|_| reason.is_some());
                self.wake_timer.notify_one();
            }
            ClientOutput::DeltaSync(DeltaSyncInput::Received(_, _, Kind::Receipts(all))) => {
                if let Some(CrowdPart { sender, receipt_counter: Some(receipt_counter) }) =
                    state.crowd.as_deref_mut()
                {
                    for (.., outcome) in all.receipts.iter().filter_map(|r| sender.take_receipt(r))
                    {
                        receipt_counter.note(outcome);
                    }
                }
            }
            // Send votes only when the feed arrives, as a real session does.
            ClientOutput::DeltaSync(DeltaSyncInput::Feed(id, _)) => {
                let crowd_input =
                    state.crowd.as_mut().and_then(|crowd| crowd.sender.poll(self.origin.elapsed()));
                if let Some(crowd_input) = crowd_input {
                    self.act(
                        state,
                        NetAction::to_server(id, client_message::Kind::CrowdInput(crowd_input)),
                    );
                }
            }
            ClientOutput::Repair(RepairInput::Snapshot(..)) if !state.joined => {
                state.joined = true;
                state.permit = None;
                self.meter.join.record([self.origin.elapsed()]);
            }
            _ => {}
        }
    }
}
