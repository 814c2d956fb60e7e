//! How a session handles its inputs and timeouts.

use hushnet_base::{LinkId, Moment, PlayerId, StateMachine, earliest, trace};
use hushnet_proto::{Place, Play, Watch, hello::Purpose};
use hushnet_protocol::{ClockEstimator, admission::hello_with};
use hushnet_sim::Game;

use super::{Session, StepTarget};
use crate::{
    frame::Event,
    hosted::{
        local_player::LocalPlayer,
        messages::{ClientOutput, LinksInput, SessionInput, Terms, Update, WelcomeInfo},
        route::Route,
    },
    pending_frame::{IDLE_STEP, LOOP_STALLED},
};

impl<G: Game> Session<G> {
    fn send_hello(&mut self, now: Moment, link: LinkId, route: Route) {
        let slots = |fits: fn(&LocalPlayer<G>) -> bool| {
            self.local_players.iter().filter(|local| fits(local)).map(LocalPlayer::slot).collect()
        };
        let purpose = match route {
            Route::Feed => Purpose::Watch(Watch {
                resume_tick: self.follower.resume_tick(),
                incarnation: self
                    .lineage
                    .id_at(self.follower.resume_tick().or(self.follower.anchor()).unwrap_or(0)),
                anchor: self.follower.anchor(),
                ..Watch::default()
            }),
            Route::Host => Purpose::Play(Play {
                name: self.settings.name.clone(),
                slots: slots(LocalPlayer::wants_seat),
                following: slots(LocalPlayer::follows_hand_over),
                instance: self.settings.instance,
                anchor: self.follower.anchor(),
                chosen_at_ms: self.choice.map_or(0, |choice| choice.stamp_ms),
                chosen_ago_ms: self.choice.map_or(0, |choice| {
                    now.saturating_sub(choice.made_at).as_millis().try_into().unwrap_or(u32::MAX)
                }),
            }),
        };
        let ticket_and_trace = [self.settings.ticket.clone(), trace::context_of(&self.join_span)];
        self.out.push_back(ClientOutput::Net(hello_with(
            link,
            G::ID,
            &self.settings.area,
            purpose,
            ticket_and_trace,
        )));
    }

    /// Discards everything that depends on the ticks from `from` on, which the area's servers have
    /// lost.
    fn revoke(&mut self, from: u64) {
        let to = self.follower.revoke(from).max(self.relied_on_end());
        self.outbox.events.extend((from < to).then_some(Event::Revoked { from, to }));
        for local in &mut self.local_players {
            local.abandon_seat(&mut self.outbox);
            local.past_commands_end = local.past_commands_end.min(from);
        }
        if let Some(timeline) = &mut self.follower.timeline {
            self.pending.collect(timeline);
        }
        self.clock = ClockEstimator::default();
        self.epoch = None;
        self.target = StepTarget::default();
    }

    /// The end of the ticks that hold commands which the game loop must take as applied, whether or
    /// not their seals have arrived.
    fn relied_on_end(&self) -> u64 {
        self.local_players.iter().map(|local| local.past_commands_end).max().unwrap_or(0)
    }

    fn handle_welcome(&mut self, now: Moment, link: LinkId, route: Route, info: WelcomeInfo) {
        self.rules = Some(info.rules);
        self.lost[route] = false;
        self.links[route] = Some(link);
        self.follower.keep_snapshot_from(route, Some(link));
        let fork = self.lineage.fork(&info.lineage);
        let end = self.follower.highest_sealed.max(self.relied_on_end());
        if let Some(fork) = fork.filter(|fork| !fork.can_resume_at(end)) {
            self.revoke(fork.tick.max(info.rules.first_tick));
        }
        self.lineage = info.lineage;
        self.terms = match route {
            Route::Feed => info.terms,
            Route::Host => Terms { idle_limit: info.terms.idle_limit, ..self.terms },
        };
        if let Some(choice) = self.choice.as_mut().filter(|choice| choice.stamp_ms == 0) {
            choice.stamp_ms = info.chosen_at_ms;
        }
        if route == Route::Host && self.epoch.replace(info.epoch) != Some(info.epoch) {
            (self.clock, self.sampled) = (ClockEstimator::default(), 0);
        }
        // A relay may lag behind the host, so its word on pauses counts only while there is no host
        // link.
        if route == Route::Host || self.links.host.is_none() {
            let is_reset = route == Route::Feed
                && self.feed_epoch.replace(info.epoch).is_some_and(|old| old != info.epoch);
            if is_reset || (route == Route::Feed && self.halt != info.halt) {
                (self.clock, self.epoch) = (ClockEstimator::default(), None);
            }
            self.halt = info.halt;
        }
        // A relay's clock reading is second-hand, so it is used only until the host has given one.
        if route == Route::Host || self.epoch.is_none() {
            self.clock.add(info.sample);
        }
        self.crowd_sender.repeat(now);
    }

    fn handle_link_down(&mut self, route: Route, reason: Option<String>) {
        let was_up = self.links[route].take().is_some();
        if route == Route::Host {
            for local in &mut self.local_players {
                local.handle_link_down(&mut self.outbox);
            }
        }
        self.follower.keep_snapshot_from(route, None);
        // Only a feed that the timeline follows can be resumed on a new link.
        if route == Route::Host || !self.follower.follows(route) {
            self.follower.forget(route);
        }
        self.lost[route] = reason.is_some();
        if let Some(reason) = reason {
            if was_up {
                self.outbox.events.push(Event::Disconnected { reason: reason.clone() });
            }
            self.last_link_error = Some(reason);
        }
    }

    fn handle_updates(&mut self, link: LinkId, route: Route, updates: Vec<Update<G>>) {
        for update in updates {
            match &update {
                Update::Fact(tick, fact) if route == Route::Host => {
                    let local =
                        self.local_players.iter_mut().find(|local| local.player == fact.player);
                    let timeline = self.follower.fed_by(route);
                    if let Some(ticks) =
                        local.and_then(|local| local.handle_echo(*tick, fact, timeline))
                    {
                        self.note_echo(fact.player, ticks);
                    }
                }
                Update::Seal(tick, _) if route == Route::Host => {
                    if let Some(timeline) = self.follower.fed_by(route) {
                        for local in &mut self.local_players {
                            local.postpone(*tick, timeline);
                        }
                    }
                }
                Update::Trace(tick, player, context)
                    if self.local_players.iter().all(|local| local.player != *player) =>
                {
                    if let Some(timeline) = self.follower.fed_by(route) {
                        self.input_traces.begin(context, *player, *tick, timeline.head());
                    }
                }
                _ => {}
            }
            if let Err(close_reason) = self.follower.apply(route, update) {
                return self
                    .out
                    .push_back(ClientOutput::Links(LinksInput::Close(link, close_reason)));
            }
        }
    }

    /// Records that the host has accepted a local fact, `ticks` later than it was intended.
    fn note_echo(&mut self, player: PlayerId, ticks: u64) {
        self.delay.note_accepted(ticks > 0);
        if ticks > 0 {
            self.pending.counts.late_facts += 1;
            self.outbox.events.push(Event::Late { player, ticks });
        }
    }

    fn handle_places(&mut self, now: Moment, places: Vec<Place>) {
        for Place { slot, state } in places {
            if let Some((local, state)) = self.local_players.get_mut(slot as usize).zip(state) {
                // The player may lose its seat here while another local player keeps the timeline
                // going. Withdraw its predicted facts first, so that the timeline never finalizes a
                // fact that the host has not accepted.
                if let Some(timeline) = self.follower.predicting() {
                    local.withdraw(timeline);
                }
                local.handle_place(now, state, &mut self.outbox);
                if let Some(timeline) = self.follower.predicting() {
                    local.reinsert(timeline);
                }
            }
        }
    }
}

impl<G: Game> StateMachine for Session<G> {
    type In = SessionInput<G>;
    type Out = ClientOutput<G>;

    fn handle(&mut self, now: Moment, input: SessionInput<G>) {
        // A write of the feed has arrived, so crowd input can share the packet that acks it.
        if matches!(input, SessionInput::Interval(_) | SessionInput::Updates(_, Route::Feed, _)) {
            self.send_crowd_input(now);
        }
        match input {
            SessionInput::Opened(link, route) => {
                self.links[route] = Some(link);
                self.send_hello(now, link, route);
            }
            SessionInput::SuccessorOpened(link) => {
                self.successor = Some(link);
                self.send_hello(now, link, Route::Feed);
            }
            SessionInput::Welcomed(link, route, info) => {
                self.handle_welcome(now, link, route, info)
            }
            SessionInput::Interval(interval) => self.feed_interval = interval,
            SessionInput::Audience(watchers) => self.pending.audience = watchers,
            SessionInput::Receipts(receipts) => {
                let answers =
                    receipts.iter().filter_map(|receipt| self.crowd_sender.take_receipt(receipt));
                let voted = |(poll, choice, outcome)| Event::Voted { poll, choice, outcome };
                self.outbox.events.extend(answers.map(voted));
            }
            SessionInput::Down(route, reason) => self.handle_link_down(route, reason),
            SessionInput::Updates(link, route, updates) => {
                self.handle_updates(link, route, updates)
            }
            SessionInput::Places(places) => self.handle_places(now, places),
            SessionInput::Clock(sample) => self.clock.add(sample),
            SessionInput::Snapshot(link, world) => {
                let mut routes = [Route::Feed, Route::Host].into_iter();
                let next = (self.successor == Some(link)).then_some(Route::Feed);
                if let Some(route) = routes.find(|&route| self.links[route] == Some(link)).or(next)
                {
                    self.follower.store_snapshot(route, link, world);
                }
            }
            SessionInput::Forbidden => {
                if let Some(timeline) = self.follower.predicting() {
                    for local in &self.local_players {
                        local.withdraw(timeline);
                    }
                }
                for local in &mut self.local_players {
                    local.handle_forbidden(now, &mut self.outbox);
                }
            }
            SessionInput::Failed(error) => drop(self.failure.get_or_insert(error)),
        }
        if let Some(rules) = self.rules {
            self.run_guarded(|session| session.restore_if_ready(now, &rules));
        }
        if self.follower.route == Route::Feed {
            self.handle_timeout(now);
        }
        self.flush();
    }

    fn handle_timeout(&mut self, now: Moment) {
        self.send_crowd_input_unless_watching(now);
        if !self.pending.loop_is_live(now) {
            let needs_host_for_state =
                self.plays_if_feed_fails && self.lost.feed && self.timeline().is_none();
            for local in &mut self.local_players {
                local.set_intent(now, needs_host_for_state.then(G::Input::default));
            }
            self.run_guarded(|session| session.correct().and_then(|()| session.step(now)));
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        let stall = self.pending.last_frame_at.map(|last_frame_at| last_frame_at + LOOP_STALLED);
        let behind = self.timeline().is_some_and(|timeline| timeline.head() < self.target.head);
        let step = match stall {
            Some(stall) if self.stepped_at < stall => Some(stall),
            // A watcher with no game loop steps when the feed arrives, so it needs no timer.
            _ => (self.wanted.host || behind).then_some(self.stepped_at + IDLE_STEP),
        };
        let vote = self.crowd_sender.deadline().filter(|_| self.links.feed.is_none());
        earliest([step, vote]).filter(|_| self.failure.is_none())
    }

    fn poll_output(&mut self) -> Option<ClientOutput<G>> {
        self.out.pop_front()
    }
}
