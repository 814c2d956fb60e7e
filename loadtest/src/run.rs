//! One test: the ramp, the hold, and the figures.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed, mpsc},
    time::{Duration, Instant},
};

use hushnet_base::Error;
use hushnet_client::{Event, Stats};
use hushnet_peer::Peer;
use hushnet_runtime::runtime;
use hushnet_sim::Tools;
use tokio_util::sync::CancellationToken;

use crate::{
    Bots, Figures, Plan, Second,
    meter::{Meter, Times},
    ramp::{Ramp, Watcher},
    voting::{Election, Urn},
};

/// The tester is saturated if one of its timers in a hundred fires later than this many ms.
const SATURATED: f64 = 50.0;

/// A test in progress. Its owner calls [`step`](Self::step) many times a second.
pub struct LoadTest<G: Tools> {
    ramp: Arc<Ramp>,
    bots: Bots<G>,
    watchers: Vec<Watcher<G>>,
    /// Watchers as they are started, and then `None`.
    arrivals: mpsc::Receiver<Option<Result<Watcher<G>, Error>>>,
    started: Instant,
    hold: Option<Hold>,
    election: Option<Election>,
    urn: Option<Arc<Urn>>,
    churning: bool,
    replaced: usize,
    seconds: Vec<Second>,
    /// Those of the whole hold.
    delay: Times,
    lag: Times,
    stop: CancellationToken,
}

/// How things stood when all had joined.
struct Hold {
    since: Instant,
    feed_bytes: u64,
    newest: Vec<Option<(u64, Instant)>>,
}

impl<G: Tools> LoadTest<G> {
    /// Connects the players, and starts the watchers' ramp. It needs at least one area.
    pub fn start(plan: Plan) -> Result<Self, Error> {
        let meter = Arc::<Meter>::default();
        let mut bots = Bots::measured(meter.clone(), plan.minter.clone());
        for (number, area) in (0..plan.players + plan.step_in).zip(plan.areas.iter().cycle()) {
            bots.add(&plan.url.with_area(area.clone()), plan.conditions, number >= plan.players)?;
        }
        let (ramp, (arrived, arrivals)) = (Arc::new(Ramp::new(plan, meter)), mpsc::channel());
        let stop = CancellationToken::new();
        runtime().spawn(stop.clone().run_until_cancelled_owned(ramp.clone().ramp(arrived)));
        runtime().spawn(stop.clone().run_until_cancelled_owned(ramp.meter.clone().watch_lag()));
        let (watchers, seconds, delay, lag) = Default::default();
        let (started, hold, election, urn) = (Instant::now(), None, None, None);
        Ok(Self {
            ramp,
            bots,
            watchers,
            arrivals,
            started,
            hold,
            election,
            urn,
            churning: true,
            replaced: 0,
            seconds,
            delay,
            lag,
            stop,
        })
    }

    /// Does what is due. Returns for how long all have been there, once they are.
    pub fn step(&mut self) -> Result<Option<Duration>, Error> {
        let (meter, voters) = (self.ramp.meter.clone(), self.ramp.plan.voters);
        let second_is_over = self.started.elapsed().as_secs_f64()
            >= self.seconds.last().map_or(0.0, |s| s.seconds) + 1.0;
        let mut complete = false;
        for arrival in self.arrivals.try_iter() {
            match arrival {
                Some(watcher) => self.watchers.push(watcher?),
                None => complete = true,
            }
        }
        if second_is_over || complete {
            let holding = self.hold.is_some();
            self.seconds.push(Second {
                seconds: self.started.elapsed().as_secs_f64(),
                watchers: self.online(),
                delay_ms: meter.delay.drain(holding.then_some(&self.delay)),
                lag_ms: meter.lag.drain(holding.then_some(&self.lag)),
            });
        }
        if complete {
            let newest = self.ramp.areas.iter().map(|area| *area.newest.lock()).collect();
            self.hold = Some(Hold {
                since: Instant::now(),
                feed_bytes: meter.feed_bytes.load(Relaxed),
                newest,
            });
            self.election = (voters > 0).then(Election::new);
            meter.holding.store(true, Relaxed);
        }
        // An area that had sent no batch yet is timed from its first.
        for (first, area) in
            self.hold.iter_mut().flat_map(|hold| &mut hold.newest).zip(&self.ramp.areas)
        {
            *first = first.or_else(|| *area.newest.lock());
        }
        let held = self.hold.as_ref().map(|hold| hold.since.elapsed());
        self.churn(held.unwrap_or_default());
        self.vote()?;
        Ok(held)
    }

    /// Replaces the last watchers in turn, so that it spares those with other parts to play.
    fn churn(&mut self, held: Duration) {
        let Plan { simulating, slow_readers, voters, churn, .. } = self.ramp.plan;
        let spared = (simulating + slow_readers)
            .max(voters * self.ramp.areas.len())
            .min(self.watchers.len());
        while self.churning
            && spared < self.watchers.len()
            && self.replaced < (held.as_secs_f64() * churn as f64) as usize
        {
            let number = spared + self.replaced % (self.watchers.len() - spared);
            if let Watcher::Light(old) = &self.watchers[number] {
                old.leave();
                self.watchers[number] = self.ramp.light(number, old.tracker.slow, None);
            }
            self.replaced += 1;
        }
    }

    fn vote(&mut self) -> Result<(), Error> {
        let Some(election) = self.election.as_mut().filter(|election| !election.is_over()) else {
            return Ok(());
        };
        let first = &self.ramp.areas[0];
        let voters = self
            .watchers
            .iter_mut()
            .filter(|w| Arc::ptr_eq(&w.tracker().area, first) && !w.tracker().slow);
        let (mut voters, mut seen): (Vec<_>, _) =
            (voters.take(self.ramp.plan.voters).collect(), None);
        for voter in &mut voters {
            if let Watcher::Full(peer, _) = voter {
                for event in seen.insert(peer.frame(|_, _| None)?).events() {
                    if let (Event::Voted { outcome, .. }, Some(urn)) = (event, &self.urn) {
                        urn.note(*outcome);
                    }
                }
            }
        }
        let Some(frame) = seen else { return Ok(()) };
        election.step(&frame, voters.len(), |number, urn, choice| {
            self.urn.get_or_insert_with(|| urn.clone());
            match &mut voters[number] {
                // A peer that has failed shows as a vote with no receipt.
                Watcher::Full(peer, _) => drop(peer.vote(urn.poll, choice)),
                Watcher::Light(light) => light.vote(urn.clone(), choice),
            }
        });
        Ok(())
    }

    /// How many watchers have a link now.
    pub fn online(&self) -> usize {
        self.watchers.iter().filter(|watcher| watcher.tracker().online.load(Relaxed)).count()
    }

    /// Whether the vote, if there is one, is still under way.
    pub fn is_voting(&self) -> bool {
        self.election.as_ref().is_some_and(|election| !election.is_over())
    }

    /// Stops the churn, so that the last newcomers can join before the figures are taken.
    pub fn stop_churn(&mut self) {
        self.churning = false;
    }

    /// A watcher that runs the game.
    pub fn viewer(&mut self) -> Option<&mut Peer<G>> {
        self.watchers
            .iter_mut()
            .find_map(|w| if let Watcher::Full(peer, _) = w { Some(&mut **peer) } else { None })
    }

    /// One point for each second so far.
    pub fn seconds(&self) -> &[Second] {
        &self.seconds
    }

    /// The figures so far.
    pub fn figures(&self) -> Result<Figures, Error> {
        let (meter, areas) = (&self.ramp.meter, &self.ramp.areas);
        let ((players, players_playing), mut watched, mut simulating) =
            (self.bots.stats()?, Stats::default(), 0);
        for watcher in &self.watchers {
            if let Watcher::Full(peer, _) = watcher {
                let stats = peer.health().map(|()| peer.stats())?;
                simulating += usize::from(
                    stats.checkpoints_verified > 0 && watcher.keeps_up(stats.final_tick),
                );
                watched.absorb(&stats);
            }
        }
        let newest: Vec<_> = areas.iter().map(|area| *area.newest.lock()).collect();
        let final_tick =
            newest.iter().flatten().map(|&(end, _)| end.saturating_sub(1)).max().unwrap_or(0);
        let spans = self.hold.iter().flat_map(|hold| hold.newest.iter().zip(&newest));
        let rates = spans
            .filter_map(|(then, now)| then.zip(*now))
            .map(|(then, now)| (now.0 - then.0) as f64 / (now.1 - then.1).as_secs_f64().max(0.001));
        let feed_rate = |hold: &Hold| {
            let bytes = (meter.feed_bytes.load(Relaxed) - hold.feed_bytes) as f64;
            bytes / hold.since.elapsed().as_secs_f64() / self.online().max(1) as f64
        };
        let tenths = |figure: f64| (figure * 10.0).round() / 10.0;
        Ok(Figures {
            players_playing,
            watchers_connected: self
                .watchers
                .iter()
                .filter(|watcher| watcher.is_connected())
                .count(),
            watchers_simulating: simulating,
            watchers_refused: meter.refused.load(Relaxed),
            refusal: meter.refusal.lock().clone(),
            checkpoints_verified: watched.checkpoints_verified + players.checkpoints_verified,
            hash_mismatches: watched.hash_mismatches + players.hash_mismatches,
            feed_gaps: meter.gaps.load(Relaxed),
            disconnects: meter.disconnects.load(Relaxed),
            watcher_messages_after_join: meter.messages.load(Relaxed),
            first_tick: (!meter.first_tick_inverted.load(Relaxed)).min(final_tick),
            final_tick,
            slowest_tick_rate: tenths(rates.reduce(f64::min).unwrap_or(0.0)),
            rollbacks: players.rollbacks,
            raw_rollbacks: players.raw_rollbacks,
            hand_overs: meter.hand_overs.load(Relaxed),
            seats_lost: meter.seats_lost.load(Relaxed),
            watchers_replaced: self.replaced as u64,
            flush_interval_ms: meter.interval_ms.load(Relaxed),
            feed_bytes_per_watcher_second: tenths(self.hold.as_ref().map_or(0.0, feed_rate)),
            delay_ms: self.delay.spread(),
            join_ms: meter.join.spread(),
            all_joined_ms: self
                .hold
                .as_ref()
                .map(|hold| (hold.since - self.started).as_millis() as u64),
            input_latency_ms: meter.input_latency.spread(),
            step_in_ms: (self.ramp.plan.step_in > 0).then(|| meter.step_in.spread()),
            votes: self.election.as_ref().map(|election| election.votes.clone()),
            tester_lag_ms: self.lag.spread(),
            tester_saturated: self.lag.spread().p99 > SATURATED,
        })
    }
}

impl<G: Tools> Drop for LoadTest<G> {
    fn drop(&mut self) {
        self.stop.cancel();
        for watcher in self.watchers.drain(..).chain(self.arrivals.try_iter().flatten().flatten()) {
            if let Watcher::Light(light) = watcher {
                light.leave();
            }
        }
    }
}
