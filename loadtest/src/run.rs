//! Runs one test: ramps the load up, holds it, and computes the figures.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed, mpsc},
    time::{Duration, Instant},
};

use hushnet_base::{Error, Rng, limits};
use hushnet_client::{Event, Stats};
use hushnet_peer::Peer;
use hushnet_runtime::runtime;
use hushnet_sim::Tools;
use hushnet_transport::random_number;
use tokio_util::sync::CancellationToken;

use crate::{
    Bots, Figures, LoadSettings, Second,
    meter::{DurationHistogram, FeedProgress, Meter},
    ramp::{Ramp, RampEvent, Watcher},
    voting::{ReceiptCounter, VoteTest},
};

/// The tester counts as saturated if its timers' 99th percentile lag exceeds this, in milliseconds.
const SATURATED: f64 = 50.0;

/// A test in progress. Its owner calls [`step`](Self::step) many times a second.
pub struct LoadTest<G: Tools> {
    ramp: Arc<Ramp>,
    bots: Bots<G>,
    watchers: Vec<Watcher<G>>,
    arrivals: mpsc::Receiver<RampEvent<G>>,
    started: Instant,
    hold: Option<Hold>,
    vote_test: Option<VoteTest>,
    receipt_counter: Option<Arc<ReceiptCounter>>,
    pointed_at: Instant,
    churning: bool,
    replaced: usize,
    seconds: Vec<Second>,
    /// The feed's delay over the whole hold.
    delay: DurationHistogram,
    /// The tester's timer lag over the whole hold.
    lag: DurationHistogram,
    stop: CancellationToken,
}

/// The start of the hold, when all watchers had joined. Rates are measured from here.
struct Hold {
    since: Instant,
    feed_bytes: u64,
    newest: Vec<Option<FeedProgress>>,
}

impl<G: Tools> LoadTest<G> {
    /// Connects the players, and starts the watchers' ramp. It needs at least one area.
    pub fn start(settings: LoadSettings) -> Result<Self, Error> {
        let meter = Arc::<Meter>::default();
        let ramp = Arc::new(Ramp::new(settings, meter.clone())?);
        let settings = &ramp.settings;
        let mut bots = Bots::measured(meter, settings.minter.clone());
        let places = (0..settings.players + settings.step_in).zip(settings.areas.iter().cycle());
        let places = places.map(|(number, area)| {
            (settings.url.with_area(area.clone()), number >= settings.players)
        });
        bots.add_all(places, settings.conditions)?;
        let (arrived, arrivals) = mpsc::channel();
        let stop = CancellationToken::new();
        runtime().spawn(stop.clone().run_until_cancelled_owned(ramp.clone().ramp(arrived)));
        runtime().spawn(stop.clone().run_until_cancelled_owned(ramp.meter.clone().watch_lag()));
        Ok(Self {
            ramp,
            bots,
            watchers: Vec::new(),
            arrivals,
            started: Instant::now(),
            hold: None,
            vote_test: None,
            receipt_counter: None,
            pointed_at: Instant::now(),
            churning: true,
            replaced: 0,
            seconds: Vec::new(),
            delay: DurationHistogram::default(),
            lag: DurationHistogram::default(),
            stop,
        })
    }

    /// Advances the test. Returns the time since all watchers joined, or `None` until they have.
    pub fn step(&mut self) -> Result<Option<Duration>, Error> {
        let meter = self.ramp.meter.clone();
        let voters = self.ramp.settings.voters;
        let second_is_over = self.started.elapsed().as_secs_f64()
            >= self.seconds.last().map_or(0.0, |s| s.seconds) + 1.0;
        let mut complete = false;
        for arrival in self.arrivals.try_iter() {
            match arrival {
                RampEvent::Started(watcher) => self.watchers.push(watcher?),
                RampEvent::Finished => complete = true,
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
            self.vote_test = (voters > 0).then(|| VoteTest::new(self.ramp.settings.poll));
            meter.holding.store(true, Relaxed);
        }
        // An area that had sent no batch when the hold began is measured from its first batch.
        for (first, area) in
            self.hold.iter_mut().flat_map(|hold| &mut hold.newest).zip(&self.ramp.areas)
        {
            *first = first.or_else(|| *area.newest.lock());
        }
        let held = self.hold.as_ref().map(|hold| hold.since.elapsed());
        self.churn(held.unwrap_or_default());
        self.vote()?;
        self.point()?;
        Ok(held)
    }

    /// Moves each pointer to a random position. A client sends its pointer twice a second.
    fn point(&mut self) -> Result<(), Error> {
        if self.hold.is_none() || self.pointed_at.elapsed() < limits::POINTER_INTERVAL / 2 {
            return Ok(());
        }
        self.pointed_at = Instant::now();
        let mut rng = Rng::new(random_number());
        for watcher in self.watchers.iter_mut().take(self.ramp.settings.pointers) {
            let [x, y] = [(); 2].map(|()| rng.fraction().to_num());
            match watcher {
                Watcher::Full(peer, _) => peer.point(x, y)?,
                Watcher::Light(light) => light.point(x, y),
            }
        }
        Ok(())
    }

    /// Replaces watchers round-robin. The first watchers are spared, because they simulate, read
    /// slowly or vote.
    fn churn(&mut self, held: Duration) {
        let LoadSettings { simulating, slow_readers, voters, churn, .. } = self.ramp.settings;
        let spared = (slow_readers + simulating.max(voters * self.ramp.areas.len()))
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
        let Some(vote_test) = self.vote_test.as_mut().filter(|vote_test| !vote_test.is_over())
        else {
            return Ok(());
        };
        let first = &self.ramp.areas[0];
        let voters = self
            .watchers
            .iter_mut()
            .filter(|w| Arc::ptr_eq(&w.tracker().area, first) && !w.tracker().slow);
        let mut voters: Vec<_> = voters.take(self.ramp.settings.voters).collect();
        let mut seen = None;
        for voter in &mut voters {
            if let Watcher::Full(peer, _) = voter {
                for event in seen.insert(peer.frame(|_, _| None)?).events() {
                    if let (Event::Voted { outcome, .. }, Some(receipt_counter)) =
                        (event, &self.receipt_counter)
                    {
                        receipt_counter.note(*outcome);
                    }
                }
            }
        }
        let Some(frame) = seen else { return Ok(()) };
        vote_test.step(&frame, voters.len(), |number, receipt_counter, choice| {
            self.receipt_counter.get_or_insert_with(|| receipt_counter.clone());
            match &mut voters[number] {
                // An error shows up later as a vote with no receipt.
                Watcher::Full(peer, _) => drop(peer.vote(receipt_counter.poll, choice)),
                Watcher::Light(light) => light.vote(receipt_counter.clone(), choice),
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
        self.vote_test.as_ref().is_some_and(|vote_test| !vote_test.is_over())
    }

    /// Stops the churn, so that the last replacements can join before the figures are taken.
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
        let (players, players_playing) = self.bots.stats()?;
        let mut watched = Stats::default();
        let mut simulating = 0;
        for watcher in &self.watchers {
            if let Watcher::Full(peer, _) = watcher {
                let stats = peer.health().map(|()| peer.stats())?;
                simulating += usize::from(
                    stats.checkpoints_verified > 0 && watcher.keeps_up(stats.final_tick),
                );
                watched.add_counters(&stats);
            }
        }
        let newest: Vec<_> = areas.iter().map(|area| *area.newest.lock()).collect();
        let final_tick =
            newest.iter().flatten().map(|newest| newest.end.saturating_sub(1)).max().unwrap_or(0);
        let spans = self.hold.iter().flat_map(|hold| hold.newest.iter().zip(&newest));
        let mut spans: Vec<_> = spans.filter_map(|(then, now)| then.zip(*now)).collect();
        if self.watchers.is_empty() {
            // A bot that has only passed through an area has seen too little of it.
            let seals = meter.seals.lock();
            spans.extend(seals.values().filter(|(then, now)| (now.at - then.at).as_secs() >= 1));
        }
        let rates = spans.into_iter().map(|(then, now)| {
            (now.end - then.end) as f64 / (now.at - then.at).as_secs_f64().max(0.001)
        });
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
            audience: meter.audience.load(Relaxed),
            watchers_refused: meter.refused.load(Relaxed),
            refusal: meter.refusal.lock().clone(),
            last_failure: meter.failure.lock().clone(),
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
            delay_ms: self.delay.percentiles(),
            join_ms: meter.join.percentiles(),
            all_joined_ms: self
                .hold
                .as_ref()
                .map(|hold| (hold.since - self.started).as_millis() as u64),
            input_latency_ms: meter.input_latency.percentiles(),
            lazy_input_latency_ms: meter.lazy_input_latency.percentiles(),
            step_in_ms: (self.ramp.settings.step_in > 0).then(|| meter.step_in.percentiles()),
            votes: self.vote_test.as_ref().map(|vote_test| vote_test.votes.clone()),
            tester_lag_ms: self.lag.percentiles(),
            tester_saturated: self.lag.percentiles().p99 > SATURATED,
        })
    }
}

impl<G: Tools> Drop for LoadTest<G> {
    fn drop(&mut self) {
        self.stop.cancel();
        let uncollected = self.arrivals.try_iter().filter_map(|event| match event {
            RampEvent::Started(watcher) => watcher.ok(),
            RampEvent::Finished => None,
        });
        for watcher in self.watchers.drain(..).chain(uncollected) {
            if let Watcher::Light(light) = watcher {
                light.leave();
            }
        }
    }
}
