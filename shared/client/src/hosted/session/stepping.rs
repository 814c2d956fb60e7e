//! How a session advances its timeline.

use hushnet_base::{Moment, NetAction, limits, player_number};
use hushnet_proto::{self as proto, client_message, entry};
use hushnet_protocol::{AreaTime, Rules};
use hushnet_sim::{Game, GameError, Timeline, World};

use super::{Session, StepTarget};
use crate::{
    frame::Event,
    hosted::{
        input_traces::query_of,
        local_player::LocalPlayer,
        messages::{ClientOutput, DeltaSyncInput, LinksInput, RepairInput},
        playout::Playout,
        route::Route,
    },
    input_delay::LAZY_TIME,
    pending_frame::STEP_BUDGET,
};

impl<G: Game> Session<G> {
    /// Restores the timeline from a checkpoint, if it needs one and one is available. The timeline
    /// follows the host while a local player has a seat, and the feed otherwise.
    pub(super) fn restore_if_ready(&mut self, now: Moment, rules: &Rules) -> Result<(), GameError> {
        let route = if self.has_seat() { Route::Host } else { Route::Feed };
        let awaits_seat =
            |local: &LocalPlayer<G>| local.wants_seat() && local.queue_position.is_none();
        // A seat was requested with no anchor, so the host will start from its own checkpoint.
        // Starting from the feed in the meantime would skip the ticks between the feed's checkpoint
        // and the host's.
        if route == Route::Feed
            && self.follower.current().is_none()
            && self.links.host.is_some()
            && self.local_players.iter().any(awaits_seat)
        {
            return Ok(());
        }
        let Some(start) = self.follower.next_start(route, rules).map(World::tick) else {
            return Ok(());
        };
        if route == Route::Host && self.request_skipped_ticks(start, rules) {
            return Ok(());
        }
        // First run the ticks before the checkpoint that are already sealed here, so that their
        // effects are not skipped.
        if let Some(timeline) = self.follower.current() {
            timeline.advance(start.min(timeline.sealed()).min(timeline.head() + STEP_BUDGET))?;
            self.collect();
        }
        let Some(restored) = self.follower.restore(route, rules, &self.settings) else {
            return Ok(());
        };
        let timeline =
            self.follower.timeline.as_mut().expect("restoring a checkpoint creates the timeline");
        self.out.push_back(ClientOutput::Repair(RepairInput::Adopted));
        self.join_span = tracing::Span::none();
        self.has_requested_start = false;

        let live = timeline.sealed().saturating_sub(rules.ticks_in(rules.flush));
        let live = self.playback.as_ref().map_or(live, |playback| playback.ticks.start);
        match restored.unsettled {
            None => timeline.ignore_effects_before(live),
            Some(from) if from < restored.checkpoint => {
                self.outbox.events.push(Event::Skipped { from, to: restored.checkpoint });
            }
            Some(_) => {}
        }
        let head = restored.head.unwrap_or(live);
        if restored.repaired {
            self.pending.counts.recoveries += 1;
            self.outbox.events.push(Event::Repaired { tick: restored.checkpoint });
        }
        let head = if route == Route::Feed { head.min(timeline.sealed()) } else { head };
        let head = head.max(restored.checkpoint);
        match route {
            Route::Host => {
                for local in &mut self.local_players {
                    local.reinsert(timeline);
                }
            }
            Route::Feed => self.playout = Playout::new(now, rules.time_of(head.saturating_sub(1))),
        }
        timeline.advance(head.min(timeline.head() + STEP_BUDGET))?;
        self.stillness.note(now, timeline.head());
        self.collect();
        Ok(())
    }

    /// Asks the host to start again from the anchor, if restoring the checkpoint `start` would skip
    /// ticks that the host should still have. This happens to a client that began to watch just
    /// before it got its seat. Returns whether it has asked, which it does once for each restore.
    fn request_skipped_ticks(&mut self, start: u64, rules: &Rules) -> bool {
        let is_gap = self.follower.current().is_some_and(|timeline| timeline.sealed() < start);
        let kept = start.saturating_sub(rules.ticks_in(limits::RESUMABLE))..start;
        let anchor = self.follower.anchor().filter(|tick| is_gap && kept.contains(tick));
        let Some((link, anchor)) = self.links.host.zip(anchor) else { return false };
        if std::mem::replace(&mut self.has_requested_start, true) {
            return false;
        }
        self.follower.end_log(Route::Host);
        let request = client_message::Kind::StartRequest(proto::StartRequest { anchor });
        self.out.push_back(ClientOutput::Net(NetAction::to_server(link, request)));
        true
    }

    /// Applies pending corrections, and reports any rollback to the host.
    pub(super) fn correct(&mut self) -> Result<(), GameError> {
        let rollback = self.follower.current().map_or(Ok(None), Timeline::correct)?;
        self.input_traces.end(rollback.as_ref());
        if let Some(rollback) = rollback {
            let report = proto::Rollback {
                tick: rollback.tick,
                depth: rollback.depth as u32,
                player: player_number(rollback.player),
                query: query_of(&rollback),
            };
            self.out.push_back(ClientOutput::Links(LinksInput::Diagnostics(
                self.delay.ticks(),
                Some(report),
            )));
        }
        Ok(())
    }

    /// The furthest head that a player may run to: the ticks that are due by the clock, but no more
    /// than the prediction limit past the last seal.
    pub(super) fn prediction_limit(&mut self, now: Moment, rules: &Rules) -> u64 {
        let shown = self.follower.current().map_or(0, |timeline| timeline.sealed());
        let sealed = self.follower.sealed(Route::Host).unwrap_or(0).max(shown);
        rules.ticks_due(self.clock.read(now)).min(sealed + rules.ticks_in(rules.prediction))
    }

    /// Turns intents into facts, at most once per tick. The facts are for the last tick that this
    /// step runs, plus the input delay.
    fn sample_intents(&mut self, now: Moment, rules: &Rules) {
        let due = rules.ticks_due(self.clock.read(now));
        if due <= self.sampled.max(rules.first_tick) {
            return;
        }
        self.sampled = due;
        let before = self.delay.ticks();
        self.delay.adapt(now, due, self.clock.round_trip(), rules);
        if self.delay.ticks() != before || due.is_multiple_of(rules.tick_rate.into()) {
            self.out
                .push_back(ClientOutput::Links(LinksInput::Diagnostics(self.delay.ticks(), None)));
        }
        let slack = self.delay.slack(now, self.clock.round_trip(), rules);
        if std::mem::replace(&mut self.slack, slack) != slack {
            self.out.push_back(ClientOutput::DeltaSync(DeltaSyncInput::Slack(slack)));
        }
        let last = self.prediction_limit(now, rules).saturating_sub(1);
        let head = self.follower.predicting().map_or(0, |timeline| timeline.head());
        let tick = last.max(head) + u64::from(self.delay.ticks());
        for local in &mut self.local_players {
            local.sample(tick, last >= head, self.follower.predicting(), &mut self.outbox);
        }
    }

    /// Updates the seat requests, samples the intents, and runs the ticks that are due.
    pub(super) fn step(&mut self, now: Moment) -> Result<(), GameError> {
        self.stepped_at = now;
        let linked = self.links.host.is_some();
        for local in &mut self.local_players {
            local.update_request(now, self.settings.passive_after, linked, &mut self.outbox);
        }
        let Some(rules) = self.rules else { return Ok(()) };
        let seated = self.has_seat();
        let is_drawn = self.pending.loop_is_live(now);
        if seated {
            self.sample_intents(now, &rules);
        }
        let route = self.follower.route;
        let Some(timeline) = self.follower.current() else { return Ok(()) };
        let sealed = timeline.sealed();
        self.target = match route {
            Route::Host if seated => {
                let time = self.clock.read(now);
                let head = rules.ticks_due(time).min(sealed + rules.ticks_in(rules.prediction));
                StepTarget { head, time }
            }
            Route::Host => StepTarget { head: timeline.head(), time: AreaTime::MAX },
            Route::Feed if let Some(playback) = &self.playback => {
                let time = playback.time(&rules);
                StepTarget { head: rules.ticks_due(time).min(sealed), time }
            }
            Route::Feed => {
                let end = rules.time_of(sealed) - 1;
                if !is_drawn {
                    // No game loop is drawing, so there is no need for a jitter buffer.
                    self.playout = Playout::new(now, end);
                }
                let time = self.playout.advance(now, end, self.feed_interval.max(rules.flush));
                StepTarget { head: rules.ticks_due(time).min(sealed), time }
            }
        };
        timeline.advance(self.target.head.min(timeline.head() + STEP_BUDGET))?;
        if seated
            && route == Route::Host
            && timeline.take_urgency(rules.ticks_in(LAZY_TIME) as usize)
        {
            self.outbox.entries.push(entry::Kind::Urgent(proto::Urgent {}));
        }
        self.stillness.note(now, timeline.head());
        self.collect();
        Ok(())
    }

    /// Takes the effects and the checkpoints that the timeline has produced.
    fn collect(&mut self) {
        while let Some(comparison) = self.follower.poll_comparison() {
            self.pending.counts.checkpoint = Some((comparison.tick, comparison.ours));
            if comparison.ours == comparison.theirs {
                self.pending.counts.checkpoints_verified += 1;
            } else {
                self.pending.counts.hash_mismatches += 1;
                self.outbox.events.push(Event::Desynced { tick: comparison.tick });
            }
            let link = self.links[self.follower.route];
            self.out.push_back(ClientOutput::Repair(RepairInput::Compared(link, comparison)));
        }
        if let Some(bundle) =
            self.follower.evidence.as_mut().and_then(|evidence| evidence.ready.take())
        {
            self.pending.bundle.get_or_insert(bundle);
        }
        let Some(timeline) = self.follower.current() else { return };
        for local in &mut self.local_players {
            local.forget_final(timeline.final_state());
        }
        self.pending.collect(timeline);
    }
}
