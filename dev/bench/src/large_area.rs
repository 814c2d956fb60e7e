//! Measures a server with one area of many busy players, on real sockets.
//!
//! A machine cannot run the game once for each of them. So one is a real peer, which checks the
//! hashes. The others run no game: they send recorded inputs, and unpack and ack every delta.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use hushnet_arcade::Yard;
use hushnet_base::{Channel, CloseReason, Conditions, LinkId, Moment, NetAction, NetEvent};
use hushnet_proto::{
    Delta, Ping, Play, ServerMessage, Urgent, client_message, entry, hello::Purpose,
    server_message::Kind,
};
use hushnet_protocol::{
    AreaTime, Rules,
    admission::hello,
    codec::encode_fact,
    delta::{DeltaStore, Direction, Neighbour},
    micros,
};
use hushnet_runtime::runtime;
use hushnet_sim::{Fact, FactKind, Game};
use hushnet_transport::{Dialer, Identity, Link, Url, fingerprint_of};
use parking_lot::Mutex;
use prost::Message;
use tokio::task::JoinSet;

use crate::{
    loop_threads::{rates, until},
    matches::{Server, seat},
    recorded_inputs::{PERIOD, RecordedInputs},
};

/// How long a real peer's lazy facts wait on a short round trip.
const PATIENCE: Duration = Duration::from_millis(84);
/// A real peer pings four times a second.
const PING_FRAMES: usize = 15;

pub(crate) struct Costs {
    /// The time from one sealed tick to the next, for the slowest player.
    pub tick_ms: f64,
    pub cores: f64,
    pub micros_per_fact: f64,
    /// The share of all players' input changes that have not reached the slowest one.
    pub missing_percent: f64,
}

/// What one player has received.
#[derive(Default)]
struct Progress {
    sealed: AtomicU64,
    facts: AtomicU64,
}

struct LightPlayer {
    link: Link,
    store: DeltaStore,
    host: Neighbour,
    /// The round of the host's `Start`, which follows the seat.
    round: Option<u32>,
    /// The area's time minus the player's own.
    offset: AreaTime,
    progress: Arc<Progress>,
}

impl LightPlayer {
    fn send(&self, action: NetAction) {
        if let NetAction::Send(_, channel, message) = action {
            self.link.send(channel, message);
        }
    }

    fn receive(&mut self, now: Moment, kind: Kind) -> Result<(), CloseReason> {
        match kind {
            Kind::Welcome(welcome) => self.offset = welcome.clock - micros(now),
            // A clock reading is only ever late, so the quickest one gives the largest offset.
            Kind::Pong(pong) => self.offset = self.offset.max(pong.clock - micros(now)),
            Kind::Start(start) => {
                self.round = Some(start.round);
                self.host.receive_from(start.next_id);
            }
            Kind::Delta(delta) if Some(delta.round) == self.round => {
                self.host.handle_ack(now, &delta, &self.store);
                let (entries, mut facts) = (self.host.handle_entries(now, delta)?, 0);
                for entry in entries {
                    match entry {
                        entry::Kind::Seal(seal) => self.progress.sealed.store(seal.tick, Relaxed),
                        _ => facts += 1,
                    }
                }
                self.progress.facts.fetch_add(facts, Relaxed);
            }
            _ => {}
        }
        Ok(())
    }
}

async fn play(
    url: Url,
    inputs: RecordedInputs,
    seat: usize,
    progress: Arc<Progress>,
) -> Result<()> {
    let (identity, origin) = (Identity::generate(), Instant::now());
    let player = fingerprint_of(&identity).client().player(0);
    let dialer = Dialer { url, identity, socket: None, conditions: Conditions::default() };
    let Ok((link, reader)) = dialer.dial(None).await else { bail!("a player cannot connect") };
    let (mut store, mut host) =
        (DeltaStore::new(1024), Neighbour::new(Direction::UP, Direction::DOWN));
    host.send_from(1, &mut store);
    host.set_patience(PATIENCE);
    let me = Mutex::new(LightPlayer { link, store, host, round: None, offset: 0, progress });
    let purpose = Purpose::Play(Play { name: "bot".into(), slots: vec![0], ..Play::default() });
    me.lock().send(hello(LinkId(0), Yard::ID, dialer.url.area(), purpose));
    let cause = Mutex::new(String::new());
    let reading = reader.run(|event| {
        if let NetEvent::Closed(close_reason) = event {
            *cause.lock() = close_reason.reason.to_string();
        } else if let NetEvent::Received(Channel::Stream | Channel::Datagram, message) = event
            && let Ok(ServerMessage { kind: Some(kind) }) = ServerMessage::decode(message)
        {
            let me = &mut *me.lock();
            me.receive(origin.elapsed(), kind).unwrap_or_else(|refusal| me.link.fail(refusal));
        }
        async {}
    });
    let playing = async {
        let mut frames = tokio::time::interval(PERIOD);
        for frame in 1.. {
            frames.tick().await;
            let (me, now) = (&mut *me.lock(), origin.elapsed());
            if frame % PING_FRAMES == 0 {
                let ping = Ping { sent: now.as_micros() as u64, ..Ping::default() };
                me.send(NetAction::to_server(LinkId(0), client_message::Kind::Ping(ping)));
            }
            let Some(round) = me.round else { continue };
            let (last, value) = (inputs.pad(seat, frame - 1), inputs.pad(seat, frame));
            let tick = Rules::default().ticks_due(micros(now) + me.offset);
            let fact = Fact { player, kind: FactKind::Input { sequence: frame as u64, value } };
            me.store.push(now, entry::Kind::Fact(encode_fact::<Yard>(tick, &fact)?));
            if last.heading() != value.heading() || (value.jump && !last.jump) {
                me.store.push(now, entry::Kind::Urgent(Urgent {}));
            }
            for delta in me.host.transmit(now, &mut me.store) {
                let delta = client_message::Kind::Delta(Delta { round, ..delta });
                me.send(NetAction::to_server(LinkId(0), delta));
            }
        }
        anyhow::Ok(())
    };
    tokio::select! {
        () = reading => bail!("a player's link has ended: {}", cause.lock()),
        outcome = playing => outcome,
    }
}

pub(crate) fn measure(inputs: &RecordedInputs, time: Duration) -> Result<Costs> {
    let players = inputs.players();
    let server = Server::start(&format!("--seats {players}"))?;
    let real = seat(&server.url, &inputs.of_first_seat(), None)?;
    let progress: Vec<_> = (1..players).map(|_| Arc::<Progress>::default()).collect();
    let mut tasks = JoinSet::new();
    for (seat, progress) in (1..).zip(&progress) {
        tasks.spawn_on(play(server.url.clone(), inputs.clone(), seat, progress.clone()), runtime());
        std::thread::sleep(PERIOD / 3);
    }
    until("all have a seat", || progress.iter().all(|it| it.sealed.load(Relaxed) > 0))?;
    let slowest = |counter: fn(&Progress) -> &AtomicU64| {
        progress.iter().map(|it| counter(it).load(Relaxed)).min().unwrap_or(0) as f64
    };
    let [micros, ticks, facts] =
        rates(time, || Ok([server.micros()?, slowest(|it| &it.sealed), slowest(|it| &it.facts)]))?;
    let ended = tasks.try_join_next();
    ensure!(ended.is_none(), "{ended:?}");
    real.finish()?;
    Ok(Costs {
        tick_ms: 1e3 / ticks,
        cores: micros / 1e6,
        micros_per_fact: micros / facts / players as f64,
        missing_percent: (100.0 - 100.0 * facts / ticks / players as f64).max(0.0),
    })
}
