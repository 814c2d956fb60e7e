//! Bots that join a server as any client does.

use std::{sync::Arc, time::Duration};

use hushnet_actor::{runtime, wait};
use hushnet_peer::{Harness, Peer, connect};
use hushnet_sim::{Bot, Tools};
use hushnet_sync::{
    Conditions,
    client::{Error, Frame, Stats, Status},
};
use hushnet_transport::{Url, random_number};
use parking_lot::Mutex;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::{CancellationToken, DropGuard};

/// Bots at play. Dropping it makes them leave.
pub(crate) struct Bots<G: Tools> {
    peers: Vec<Arc<Mutex<Peer<G>>>>,
    _stop: DropGuard,
}

/// One turn of a game loop with a bot at the controls.
pub(crate) fn play<G: Tools>(peer: &mut Peer<G>, bot: &mut dyn Bot<G>) -> Result<Frame<G>, Error> {
    let (frame, me) = (peer.frame(|seen, me| bot.intent(seen, me))?, peer.player());
    if frame.status() == Status::Playing
        && let Some(command) = bot.command(frame.state(), me)
    {
        // A bot does not mind a command that is refused.
        drop(peer.command(me, command));
    }
    Ok(frame)
}

pub(crate) fn tick_period<G: Tools>(peer: &Peer<G>) -> Duration {
    Duration::from_secs(1) / peer.tick_rate()
}

impl<G: Tools> Bots<G> {
    pub fn join(url: &Url, count: u16, conditions: Conditions) -> Result<Self, Error> {
        let (stop, Conditions { rtt, jitter, loss }) = (CancellationToken::new(), conditions);
        let mut bots = Self { peers: Vec::new(), _stop: stop.clone().drop_guard() };
        for number in 1..=count {
            let builder = Peer::builder(url).name(format!("bot {number}"));
            let peer =
                wait(connect(builder.condition_link(rtt, jitter, loss), Harness::default()))?;
            let peer = Arc::new(Mutex::new(peer));
            runtime().spawn(stop.clone().run_until_cancelled_owned(drive(peer.clone())));
            bots.peers.push(peer);
        }
        Ok(bots)
    }

    pub fn stats(&self) -> Result<Vec<Stats>, Error> {
        self.peers.iter().map(|peer| peer.lock()).map(|p| p.check().map(|()| p.stats())).collect()
    }
}

async fn drive<G: Tools>(peer: Arc<Mutex<Peer<G>>>) {
    let mut bot = G::bot(random_number());
    let mut frames = tokio::time::interval(tick_period(&peer.lock()));
    frames.set_missed_tick_behavior(MissedTickBehavior::Skip);
    // The peer keeps its error, for whoever asks for its stats.
    while play(&mut peer.lock(), &mut *bot).is_ok() {
        frames.tick().await;
    }
}
