//! A watcher that runs no game and no actors: one task around the real transport part.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use hushnet_proto::{CloseCode, Watch, client_message, hello::Purpose, server_message::Kind};
use hushnet_sim::Game;
use hushnet_sync::{
    Closure, LinkId, NetAction, NetEvent, Part,
    admission::hello_with,
    client::{ExchangeMail, Links, LinksMail, Mail, RepairMail, Voice},
};
use hushnet_transport::{DialError, Dialer, Link, random_number};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};

use crate::{
    meter::{Meter, Tracker},
    voting::Urn,
};

/// How long a slow reader takes over each message.
const DAWDLE: Duration = Duration::from_secs(5);

pub(crate) struct Light<G: Game> {
    pub tracker: Arc<Tracker>,
    meter: Arc<Meter>,
    ticket: String,
    state: Mutex<State<G>>,
    /// Its timer must be set anew, or it has left.
    nudge: Notify,
    origin: Instant,
}

struct State<G: Game> {
    links: Links<G>,
    birth: u64,
    dial: Option<(LinkId, Option<String>)>,
    /// The link that is being dialled or is open.
    current: Option<LinkId>,
    link: Option<Link>,
    /// Its place among those who are joining, until it has its snapshot or a refusal.
    permit: Option<OwnedSemaphorePermit>,
    joined: bool,
    voting: Option<Box<(Voice, Arc<Urn>)>>,
    left: bool,
}

impl<G: Game> Light<G> {
    pub fn new(
        meter: Arc<Meter>,
        tracker: Arc<Tracker>,
        ticket: String,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Arc<Self> {
        let state = Mutex::new(State {
            links: Links::new(random_number()),
            birth: 0,
            dial: None,
            current: None,
            link: None,
            permit,
            joined: false,
            voting: None,
            left: false,
        });
        Arc::new(Self {
            tracker,
            meter,
            ticket,
            state,
            nudge: Notify::new(),
            origin: Instant::now(),
        })
    }

    pub fn vote(&self, urn: Arc<Urn>, choice: u8) {
        let mut voice = Voice::default();
        voice
            .vote(self.origin.elapsed(), urn.poll, choice)
            .expect("a first vote is within the limits");
        self.state.lock().voting = Some(Box::new((voice, urn)));
    }

    pub fn leave(&self) {
        let mut state = self.state.lock();
        state.left = true;
        state
            .link
            .take()
            .inspect(|link| link.close(&Closure::new(CloseCode::Done, "the watcher has left")));
        self.nudge.notify_one();
    }

    pub async fn run(self: Arc<Self>, dialer: Dialer) {
        while self.tend(|state| state.dial.is_some()).await {
            let Some((id, address)) = self.state.lock().dial.take() else { continue };
            let link = async {
                let (link, reader) = match Box::pin(dialer.dial(address.as_deref())).await {
                    Ok(opened) => opened,
                    Err(DialError::Untrusted(reason)) => {
                        return self.handle(Some(LinksMail::Untrusted(reason)));
                    }
                    Err(DialError::Failed(closure)) => {
                        return self.hear(id, NetEvent::Closed(closure));
                    }
                };
                self.state.lock().link = Some(link);
                self.handle(Some(LinksMail::Opened(id)));
                let report = |event| {
                    self.hear(id, event);
                    let dawdle = self
                        .dawdles(&self.state.lock())
                        .then(|| Box::pin(tokio::time::sleep(DAWDLE)));
                    async {
                        if let Some(dawdle) = dawdle {
                            dawdle.await;
                        }
                    }
                };
                reader.run(report).await;
            };
            tokio::select! {
                () = link => {}
                _ = self.tend(|state| state.current != Some(id)) => {}
            }
        }
    }

    /// Serves the timers until `done`. Returns `false` if the watcher is at its end first.
    async fn tend(&self, done: impl Fn(&State<G>) -> bool) -> bool {
        loop {
            self.handle(None);
            let due = {
                let state = self.state.lock();
                if state.left || done(&state) {
                    return !state.left;
                }
                if self.dawdles(&state) {
                    Some(self.origin.elapsed() + DAWDLE)
                } else {
                    state.links.poll_timeout()
                }
            };
            let Some(due) = due else { return false };
            drop(tokio::time::timeout_at((self.origin + due).into(), self.nudge.notified()).await);
        }
    }

    /// A slow reader must not take its own slowness for the server's silence.
    fn dawdles(&self, state: &State<G>) -> bool {
        self.tracker.slow && state.joined && state.link.is_some()
    }

    fn hear(&self, id: LinkId, event: NetEvent) {
        self.meter.count_bytes(&event);
        if let NetEvent::Closed(closure) = &event
            && matches!(closure.code, CloseCode::Full | CloseCode::Denied)
            && self.state.lock().permit.take().is_some()
        {
            self.meter.refused.fetch_add(1, Relaxed);
            *self.meter.refusal.lock() = Some(closure.reason.clone());
        }
        self.handle(Some(LinksMail::Net(id, event)));
    }

    fn handle(&self, mail: Option<LinksMail>) {
        let (state, now) = (&mut *self.state.lock(), self.origin.elapsed());
        let dawdles = self.dawdles(state);
        match mail {
            Some(mail) => state.links.handle(now, mail),
            None if dawdles => {}
            None => state.links.handle_timeout(now),
        }
        while let Some(mail) = state.links.poll_output() {
            self.meter.observe(&self.tracker, &mail);
            self.route(state, mail);
        }
    }

    fn route(&self, state: &mut State<G>, mail: Mail<G>) {
        match mail {
            Mail::Dial(id, _, address) => {
                (state.dial, state.current) = (Some((id, address)), Some(id))
            }
            Mail::Net(action) => state.act(action),
            Mail::Exchange(ExchangeMail::Opened(id, _)) => {
                let resume_tick = Some(self.tracker.reached.load(Relaxed)).filter(|&tick| tick > 0);
                let watch =
                    Purpose::Watch(Watch { resume_tick, birth: state.birth, ..Watch::default() });
                state.act(hello_with(
                    id,
                    G::ID,
                    &self.tracker.area.id,
                    watch,
                    [self.ticket.clone(), String::new()],
                ));
            }
            Mail::Exchange(ExchangeMail::Welcomed(.., greeting)) => state.birth = greeting.birth,
            Mail::Exchange(ExchangeMail::Down(_, _, reason)) => {
                (state.current, state.link) = (None, None);
                // A redirect has no reason, and keeps its place.
                state.permit.take_if(|_| reason.is_some());
                self.nudge.notify_one();
            }
            Mail::Exchange(ExchangeMail::Received(_, _, Kind::Receipts(all))) => {
                if let Some((voice, urn)) = state.voting.as_deref_mut() {
                    all.receipts
                        .iter()
                        .filter_map(|r| voice.take_receipt(r))
                        .for_each(|(.., outcome)| urn.note(outcome));
                }
            }
            // It speaks when its feed comes, as a session does.
            Mail::Exchange(ExchangeMail::Received(id, _, Kind::Feed(_))) => {
                let voices = state.voting.as_mut().and_then(|v| v.0.poll(self.origin.elapsed()));
                if let Some(voices) = voices {
                    state.act(NetAction::to_server(id, client_message::Kind::Voices(voices)));
                }
            }
            Mail::Repair(RepairMail::Snapshot(..)) if !state.joined => {
                (state.joined, state.permit) = (true, None);
                self.meter.join.record([self.origin.elapsed()]);
            }
            _ => {}
        }
    }
}

impl<G: Game> State<G> {
    fn act(&self, action: NetAction) {
        match (&self.link, action) {
            (Some(link), NetAction::Send(_, channel, message)) => link.send(channel, message),
            (Some(link), NetAction::Close(_, closure)) => link.close(&closure),
            (None, _) => {}
        }
    }
}
