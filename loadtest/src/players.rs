//! Bots that join a server as any client does.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt, future::BoxFuture, stream};
use hushnet_access::Minter;
use hushnet_base::{AreaId, Conditions, Error, player_number};
use hushnet_client::{
    Event, Frame, LeaveReason, Stats, Status,
    hosted::{ClientOutput, DeltaSyncInput, SessionInput, Update},
};
use hushnet_peer::{Harness, Peer, PeerBuilder, Probe, connect};
use hushnet_proto::{entry, fact};
use hushnet_runtime::{runtime, wait};
use hushnet_sim::{Bot, FactKind, Tools};
use hushnet_transport::{Identity, SharedSocket, Url, fingerprint_of, random_number};
use parking_lot::Mutex;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use crate::{
    meter::Meter,
    ramp::JOINING,
    settings::{self, PER_SOCKET},
};

/// How long a step-in bot plays before it stops.
const PLAY_TIME: Duration = Duration::from_secs(2);
/// How long a step-in bot then has no intent. This is long enough to give up its seat.
const REST_TIME: Duration = Duration::from_secs(5);
/// The most input changes per bot whose latency is being measured at once.
const TIMED: usize = 256;
/// How long a bot tries to reach a server that is under load, or over a poor link.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

struct Player<G: Tools> {
    peer: Peer<G>,
    played_at: Option<Instant>,
    /// Whether the bot keeps switching between watching and playing.
    steps_in: bool,
}

/// A group of bots that play. They leave when the group is dropped.
pub struct Bots<G: Tools> {
    players: Vec<Arc<Mutex<Player<G>>>>,
    /// How many bots have begun to connect.
    started: usize,
    meter: Arc<Meter>,
    minter: Option<Minter>,
    socket: SharedSocket,
    stop: CancellationToken,
}

/// Runs one frame of a game loop in which a bot controls the peer's player.
pub fn play<G: Tools>(peer: &mut Peer<G>, bot: &mut dyn Bot<G>) -> Result<Frame<G>, Error> {
    let (frame, me) = (peer.frame(|seen, me| bot.intent(seen, me))?, peer.player());
    if frame.status() == Status::Playing
        && let Some(command) = bot.command(frame.state(), me)
    {
        // A bot does not mind a command that is refused.
        drop(peer.command(me, command));
    }
    Ok(frame)
}

/// The length of a tick in a peer's area.
pub fn tick_period<G: Tools>(peer: &Peer<G>) -> Duration {
    Duration::from_secs(1) / peer.tick_rate()
}

impl<G: Tools> Bots<G> {
    /// Creates an empty group. `minter` signs the bots' tickets, if they need any.
    pub fn new(minter: Option<Minter>) -> Self {
        Self::measured(Arc::default(), minter)
    }

    pub(crate) fn measured(meter: Arc<Meter>, minter: Option<Minter>) -> Self {
        Self {
            players: Vec::new(),
            started: 0,
            meter,
            minter,
            socket: SharedSocket::default(),
            stop: CancellationToken::new(),
        }
    }

    /// Connects a new bot. If `steps_in` is true, it keeps switching between watching and playing.
    pub fn add(&mut self, url: &Url, conditions: Conditions, steps_in: bool) -> Result<(), Error> {
        let builder = settings::builder(url, self.minter.as_ref());
        let player = wait(self.connect(builder, conditions, steps_in))?;
        self.players.push(player);
        Ok(())
    }

    /// Like [`add`](Self::add) for many bots, each with its URL and whether it steps in. The first
    /// connects alone, so that a wrong URL fails at once.
    pub(crate) fn add_all(
        &mut self,
        mut bots: impl Iterator<Item = (Url, bool)>,
        conditions: Conditions,
    ) -> Result<(), Error> {
        let Some((url, steps_in)) = bots.next() else { return Ok(()) };
        self.add(&url, conditions, steps_in)?;
        let connect = |(url, steps_in)| {
            self.connect(settings::builder(&url, self.minter.as_ref()), conditions, steps_in)
        };
        let joins = stream::iter(bots.map(connect).collect::<Vec<_>>());
        let players: Vec<_> = wait(joins.buffer_unordered(JOINING as usize).try_collect())?;
        self.players.extend(players);
        Ok(())
    }

    /// Connects a bot with a fixed identity, so that it gets its seat back after a restart.
    pub fn add_as(&mut self, url: &Url, identity: Identity) -> Result<(), Error> {
        let mut builder = Peer::builder(url);
        if let Some(minter) = &self.minter {
            let subject = format!("bot-{}", fingerprint_of(&identity).client());
            builder = builder.ticket(minter.mint_all(&subject).parse()?);
        }
        let player = wait(self.connect(builder.identity(identity), Conditions::default(), false))?;
        self.players.push(player);
        Ok(())
    }

    /// Returns a future that connects a bot and starts its game loop.
    fn connect(
        &mut self,
        builder: PeerBuilder<G>,
        conditions: Conditions,
        steps_in: bool,
    ) -> BoxFuture<'static, Result<Arc<Mutex<Player<G>>>, Error>> {
        if self.started.is_multiple_of(PER_SOCKET) {
            self.socket = SharedSocket::default();
        }
        let is_patient = !self.players.is_empty() || !conditions.is_perfect();
        let builder = if is_patient { builder.connect_timeout(CONNECT_TIMEOUT) } else { builder };
        self.started += 1;
        let Conditions { rtt, jitter, loss } = conditions;
        let builder = builder.name(format!("bot {}", self.started)).comes_to_play(!steps_in);
        let harness = Harness {
            socket: Some(self.socket.clone()),
            probe: Some(latency_and_seal_probe(self.meter.clone())),
            ..Harness::default()
        };
        let (meter, stop) = (self.meter.clone(), self.stop.clone());
        Box::pin(async move {
            let peer = connect(builder.condition_link(rtt, jitter, loss), harness).await?;
            let player = Arc::new(Mutex::new(Player { peer, played_at: None, steps_in }));
            runtime().spawn(stop.run_until_cancelled_owned(drive(player.clone(), meter)));
            Ok(player)
        })
    }

    /// The sum of the bots' statistics, and how many bots have played in the last few seconds.
    /// Those that step in are not counted as playing.
    pub fn stats(&self) -> Result<(Stats, usize), Error> {
        let (mut sum, mut playing) = (Stats::default(), 0);
        for player in self.players.iter().map(|player| player.lock()) {
            player.peer.health()?;
            sum.add_counters(&player.peer.stats());
            let has_played = player.played_at.is_some_and(|at| at.elapsed() < REST_TIME);
            playing += usize::from(has_played && !player.steps_in);
        }
        Ok((sum, playing))
    }
}

impl<G: Tools> Drop for Bots<G> {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

async fn drive<G: Tools>(player: Arc<Mutex<Player<G>>>, meter: Arc<Meter>) {
    let steps_in = player.lock().steps_in;
    let mut bot = G::bot(random_number());
    let mut frames = tokio::time::interval(tick_period(&player.lock().peer));
    frames.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut intends_from =
        Instant::now() + REST_TIME.mul_f64((random_number() % 1000) as f64 / 1000.0);
    let mut asked_at = None;
    loop {
        frames.tick().await;
        let player = &mut *player.lock();
        let now = Instant::now();
        let intends = !steps_in || now >= intends_from;
        let was_watching = player.played_at.is_none_or(|at| at < intends_from);
        let frame = if intends {
            play(&mut player.peer, &mut *bot)
        } else {
            player.peer.frame(|_, _| None)
        };
        // The peer keeps its error, and `Bots::stats` reports it.
        let Ok(frame) = frame else { return };
        for event in frame.events() {
            let count = match event {
                Event::Unseated { reason: LeaveReason::Moved, .. } => &meter.hand_overs,
                Event::Unseated { .. } if !steps_in => &meter.seats_lost,
                _ => continue,
            };
            count.fetch_add(1, Relaxed);
        }
        let playing = frame.status() == Status::Playing;
        player.played_at = playing.then_some(now).or(player.played_at);
        if steps_in && intends {
            let asked = *asked_at.get_or_insert(now);
            if playing && was_watching && meter.holding.load(Relaxed) {
                meter.step_in.record([asked.elapsed()]);
            }
            if playing && now > asked + PLAY_TIME {
                intends_from = now + REST_TIME;
                asked_at = None;
            }
        }
    }
}

/// An input change that the host has not echoed yet.
struct Unechoed {
    /// The area, the player and the sequence number.
    key: (AreaId, u64, u64),
    made_at: Instant,
    is_urgent: bool,
}

/// Returns a probe that times each input change, from when it is made until the host echoes it.
/// It also notes the seals.
fn latency_and_seal_probe<G: Tools>(meter: Arc<Meter>) -> Probe<G> {
    let made = Mutex::new(VecDeque::new());
    Arc::new(move |area, output| match output {
        ClientOutput::DeltaSync(DeltaSyncInput::Send(_, entries)) => {
            let mut made = made.lock();
            let is_urgent = entries.iter().any(|entry| matches!(entry, entry::Kind::Urgent(_)));
            for entry in entries {
                if let entry::Kind::Fact(fact) = entry
                    && let Some(fact::Kind::Input(input)) = &fact.kind
                {
                    let key = (area.clone(), fact.player, input.sequence);
                    made.push_back(Unechoed { key, made_at: Instant::now(), is_urgent });
                }
            }
            let excess = made.len().saturating_sub(TIMED);
            made.drain(..excess);
        }
        ClientOutput::Session(SessionInput::Updates(.., updates)) => {
            if let Some(Update::Seal(tick, _)) =
                updates.iter().rfind(|update| matches!(update, Update::Seal(..)))
            {
                meter.note_seal(area, *tick);
            }
            let mut made = made.lock();
            for update in updates {
                if let Update::Fact(_, fact) = update
                    && let FactKind::Input { sequence, .. } = fact.kind
                    && let Some(at) = made.iter().rposition(|Unechoed { key, .. }| {
                        (&key.0, key.1, key.2) == (area, player_number(fact.player), sequence)
                    })
                    && let Some(echoed) = made.drain(..=at).next_back()
                    && meter.holding.load(Relaxed)
                {
                    let histogram = match echoed.is_urgent {
                        true => &meter.input_latency,
                        false => &meter.lazy_input_latency,
                    };
                    histogram.record([echoed.made_at.elapsed()]);
                }
            }
        }
        _ => {}
    })
}
