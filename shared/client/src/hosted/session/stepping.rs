//! How a session moves its timeline on.

use hushnet_base::{Moment, player_number};
use hushnet_proto as proto;
use hushnet_protocol::{AreaTime, Rules};
use hushnet_sim::{Game, GameError, Timeline, World};

use super::Session;
use crate::{
    frame::Event,
    hosted::{
        input_traces::query_of,
        local_player::LocalPlayer,
        messages::{ClientOutput, LinksInput, RepairInput},
        playout::Playout,
        route::Route,
    },
    pending_frame::STEP_BUDGET,
};

impl<G: Game> Session<G> {
    /// Moves to the route that fits whether there is a seat, if it has a checkpoint to start from.
    pub(super) fn adopt(&mut self, now: Moment, rules: &Rules) -> Result<(), GameError> {
        let route = if self.has_seat() { Route::Host } else { Route::Feed };
        let awaits_seat =
            |author: &LocalPlayer<G>| author.wants_seat() && author.queue_position.is_none();
        // The host has been asked for a seat with no anchor, so it will start from its own checkpoint.
        // To take up the feed meanwhile would skip the ticks between the feed's checkpoint and that.
        if route == Route::Feed
            && self.follower.current().is_none()
            && self.links.host.is_some()
            && self.authors.iter().any(awaits_seat)
        {
            return Ok(());
        }
        let Some(start) = self.follower.next_start(route, rules).map(World::tick) else {
            return Ok(());
        };
        // The ticks before it that are sealed here already need not be skipped.
        if let Some(timeline) = self.follower.current() {
            timeline.advance(start.min(timeline.sealed()).min(timeline.head() + STEP_BUDGET))?;
            self.collect();
        }
        let Some(adoption) = self.follower.adopt(route, rules, &self.settings) else {
            return Ok(());
        };
        let timeline = self.follower.timeline.as_mut().expect("it has just adopted a checkpoint");
        self.out.push_back(ClientOutput::Repair(RepairInput::Adopted));
        self.join_span = tracing::Span::none();

        let live = timeline.sealed().saturating_sub(rules.ticks_in(rules.flush));
        match adoption.unsettled {
            None => timeline.ignore_effects_before(live),
            Some(from) if from < adoption.checkpoint => {
                self.outbox.events.push(Event::Skipped { from, to: adoption.checkpoint });
            }
            Some(_) => {}
        }
        let head = adoption.head.unwrap_or(live);
        if adoption.repaired {
            self.stage.counts.recoveries += 1;
            self.outbox.events.push(Event::Repaired { tick: adoption.checkpoint });
        }
        let head = if route == Route::Feed { head.min(timeline.sealed()) } else { head };
        let head = head.max(adoption.checkpoint);
        match route {
            Route::Host => self.authors.iter_mut().for_each(|author| author.reinsert(timeline)),
            Route::Feed => self.playout = Playout::new(now, rules.time_of(head.saturating_sub(1))),
        }
        timeline.advance(head.min(timeline.head() + STEP_BUDGET))?;
        self.collect();
        Ok(())
    }

    pub(super) fn correct(&mut self) -> Result<(), GameError> {
        let rollback = self.follower.current().map_or(Ok(None), Timeline::correct)?;
        self.checks.end(rollback.as_ref());
        if let Some(rollback) = rollback {
            let (tick, depth, player) =
                (rollback.tick, rollback.depth as u32, player_number(rollback.player));
            let report = proto::Rollback { tick, depth, player, query: query_of(&rollback) };
            self.out.push_back(ClientOutput::Links(LinksInput::Vitals(
                self.delay.ticks(),
                Some(report),
            )));
        }
        Ok(())
    }

    /// The head that a player may run to: the clock's, up to the prediction limit.
    pub(super) fn predictable(&mut self, now: Moment, rules: &Rules) -> u64 {
        let shown = self.follower.current().map_or(0, |timeline| timeline.sealed());
        let sealed = self.follower.sealed(Route::Host).unwrap_or(0).max(shown);
        rules.ticks_due(self.clock.read(now)).min(sealed + rules.ticks_in(rules.prediction))
    }

    /// Turns intents into facts, once per tick, for the last tick that this step runs.
    fn sample_intents(&mut self, now: Moment, rules: &Rules) {
        let due = rules.ticks_due(self.clock.read(now));
        if due <= self.sampled.max(rules.first_tick) {
            return;
        }
        self.sampled = due;
        let before = self.delay.ticks();
        self.delay.adapt(now, due, self.clock.round_trip(), rules);
        if self.delay.ticks() != before || due.is_multiple_of(rules.tick_rate.into()) {
            self.out.push_back(ClientOutput::Links(LinksInput::Vitals(self.delay.ticks(), None)));
        }
        let last = self.predictable(now, rules).saturating_sub(1);
        let head = self.follower.predicting().map_or(0, |timeline| timeline.head());
        let tick = last.max(head) + u64::from(self.delay.ticks());
        for author in &mut self.authors {
            author.sample(tick, last >= head, self.follower.predicting(), &mut self.outbox);
        }
    }

    pub(super) fn step(&mut self, now: Moment) -> Result<(), GameError> {
        self.stepped_at = now;
        let (linger, linked) = (self.settings.passive_after, self.links.host.is_some());
        for author in &mut self.authors {
            author.update_wish(now, linger, linked, &mut self.outbox);
        }
        let Some(rules) = self.rules else { return Ok(()) };
        let (seated, watched) = (self.has_seat(), self.stage.loop_is_live(now));
        if seated {
            self.sample_intents(now, &rules);
        }
        let route = self.follower.route;
        let Some(timeline) = self.follower.current() else { return Ok(()) };
        let sealed = timeline.sealed();
        self.aim = match route {
            Route::Host if seated => {
                let time = self.clock.read(now);
                (rules.ticks_due(time).min(sealed + rules.ticks_in(rules.prediction)), time)
            }
            Route::Host => (timeline.head(), AreaTime::MAX),
            Route::Feed => {
                let end = rules.time_of(sealed) - 1;
                if !watched {
                    // Nobody sees the pace, so there is no reason to stay behind.
                    self.playout = Playout::new(now, end);
                }
                let time = self.playout.advance(now, end, self.interval.max(rules.flush));
                (rules.ticks_due(time).min(sealed), time)
            }
        };
        timeline.advance(self.aim.0.min(timeline.head() + STEP_BUDGET))?;
        self.collect();
        Ok(())
    }

    /// Takes the effects and the checkpoints that the timeline has produced.
    fn collect(&mut self) {
        while let Some(verdict) = self.follower.poll_verdict() {
            self.stage.counts.checkpoint = Some((verdict.tick, verdict.ours));
            if verdict.ours == verdict.theirs {
                self.stage.counts.checkpoints_verified += 1;
            } else {
                self.stage.counts.hash_mismatches += 1;
                self.outbox.events.push(Event::Desynced { tick: verdict.tick });
            }
            let link = self.links[self.follower.route];
            self.out.push_back(ClientOutput::Repair(RepairInput::Verdict(link, verdict)));
        }
        if let Some(bundle) =
            self.follower.evidence.as_mut().and_then(|evidence| evidence.ready.take())
        {
            self.stage.bundle.get_or_insert(bundle);
        }
        let Some(timeline) = self.follower.current() else { return };
        self.authors.iter_mut().for_each(|author| author.forget_final(timeline.final_state()));
        self.stage.collect(timeline);
    }
}
