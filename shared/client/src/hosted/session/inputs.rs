//! What a session does with its mail and its timeouts.

use hushnet_base::{LinkId, Moment, PlayerId, StateMachine, earliest, trace};
use hushnet_proto::{Place, Play, Watch, hello::Purpose};
use hushnet_protocol::{ClockEstimator, admission::hello_with};
use hushnet_sim::Game;

use super::Session;
use crate::{
    frame::Event,
    hosted::{
        local_player::LocalPlayer,
        messages::{ClientOutput, LinksInput, SessionInput, Update, WelcomeInfo},
        route::Route,
    },
    pending_frame::{IDLE_STEP, LOOP_STALLED},
};

impl<G: Game> Session<G> {
    fn hello(&mut self, now: Moment, link: LinkId, route: Route) {
        let slots = |fits: fn(&LocalPlayer<G>) -> bool| {
            self.authors.iter().filter(|author| fits(author)).map(LocalPlayer::slot).collect()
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
                following: slots(LocalPlayer::follows),
                instance: self.settings.instance,
                anchor: self.follower.anchor(),
                chosen_at_ms: self.choice.map_or(0, |choice| choice.stamp_ms),
                chosen_ago_ms: self.choice.map_or(0, |choice| {
                    now.saturating_sub(choice.made_at).as_millis().try_into().unwrap_or(u32::MAX)
                }),
            }),
        };
        let papers = [self.settings.ticket.clone(), trace::context_of(&self.join_span)];
        self.out.push_back(ClientOutput::Net(hello_with(
            link,
            G::ID,
            &self.settings.area,
            purpose,
            papers,
        )));
    }

    /// Lets go of all that rests on ticks which the area's servers have lost.
    fn revoke(&mut self, from: u64) {
        let to = self.follower.orphan(from);
        self.outbox.events.extend((from < to).then_some(Event::Revoked { from, to }));
        self.authors.iter_mut().for_each(|author| author.give_up(&mut self.outbox));
        if let Some(timeline) = &mut self.follower.timeline {
            self.stage.collect(timeline);
        }
        (self.clock, self.epoch, self.aim) = (ClockEstimator::default(), None, (0, 0));
    }

    fn take_welcome(&mut self, now: Moment, link: LinkId, route: Route, greeting: WelcomeInfo) {
        (self.rules, self.lost[route]) = (Some(greeting.rules), false);
        self.links[route] = Some(link);
        self.follower.keep_offer_of(route, Some(link));
        let fork = self.lineage.fork(&greeting.lineage);
        if let Some(fork) = fork.filter(|fork| !fork.keeps(self.follower.furthest)) {
            self.revoke(fork.tick.max(greeting.rules.first_tick));
        }
        self.lineage = greeting.lineage;
        if let Some(choice) = self.choice.as_mut().filter(|choice| choice.stamp_ms == 0) {
            choice.stamp_ms = greeting.chosen_at_ms;
        }
        if route == Route::Host && self.epoch.replace(greeting.epoch) != Some(greeting.epoch) {
            (self.clock, self.sampled) = (ClockEstimator::default(), 0);
        }
        // A relay may lag behind the host, so it has the say only while there is no link to that.
        if route == Route::Host || self.links.host.is_none() {
            let is_reset = route == Route::Feed
                && self.feed_epoch.replace(greeting.epoch).is_some_and(|old| old != greeting.epoch);
            if is_reset || (route == Route::Feed && self.halt != greeting.halt) {
                (self.clock, self.epoch) = (ClockEstimator::default(), None);
            }
            self.halt = greeting.halt;
        }
        // A relay's reading is second-hand, and serves only until the host has been asked.
        if route == Route::Host || self.epoch.is_none() {
            self.clock.add(greeting.sample);
        }
        self.voice.repeat(now);
    }

    fn lose_link(&mut self, route: Route, reason: Option<String>) {
        let was_up = self.links[route].take().is_some();
        if route == Route::Host {
            self.authors.iter_mut().for_each(|author| author.handle_link_down(&mut self.outbox));
        }
        self.follower.keep_offer_of(route, None);
        // Only a feed that is being played can go on where it stopped.
        if route == Route::Host || !self.follower.follows(route) {
            self.follower.forget(route);
        }
        self.lost[route] = reason.is_some();
        if let Some(reason) = reason {
            if was_up {
                self.outbox.events.push(Event::Disconnected { reason: reason.clone() });
            }
            self.last_loss = Some(reason);
        }
    }

    fn take_updates(&mut self, link: LinkId, route: Route, updates: Vec<Update<G>>) {
        for update in updates {
            match &update {
                Update::Fact(tick, fact) if route == Route::Host => {
                    let author = self.authors.iter_mut().find(|a| a.player == fact.player);
                    let timeline = self.follower.fed_by(route);
                    if let Some(ticks) = author.and_then(|a| a.handle_echo(*tick, fact, timeline)) {
                        self.note_echo(fact.player, ticks);
                    }
                }
                Update::Seal(tick, _) if route == Route::Host => {
                    if let Some(timeline) = self.follower.fed_by(route) {
                        self.authors.iter_mut().for_each(|author| author.postpone(*tick, timeline));
                    }
                }
                Update::Trace(tick, player, context)
                    if self.authors.iter().all(|a| a.player != *player) =>
                {
                    if let Some(timeline) = self.follower.fed_by(route) {
                        self.checks.begin(context, *player, *tick, timeline.head());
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

    fn note_echo(&mut self, player: PlayerId, ticks: u64) {
        self.delay.note_accepted(ticks > 0);
        if ticks > 0 {
            self.stage.counts.late_facts += 1;
            self.outbox.events.push(Event::Late { player, ticks });
        }
    }

    fn take_places(&mut self, now: Moment, places: Vec<Place>) {
        for Place { slot, state } in places {
            if let Some((author, state)) = self.authors.get_mut(slot as usize).zip(state) {
                // Another local player may keep this timeline going, and it must never finalize
                // a fact that the host has not.
                self.follower.predicting().into_iter().for_each(|t| author.withdraw(t));
                author.handle_place(now, state, &mut self.outbox);
                self.follower.predicting().into_iter().for_each(|t| author.reinsert(t));
            }
        }
    }
}

impl<G: Game> StateMachine for Session<G> {
    type In = SessionInput<G>;
    type Out = ClientOutput<G>;

    fn handle(&mut self, now: Moment, mail: SessionInput<G>) {
        if matches!(mail, SessionInput::Interval(_) | SessionInput::Updates(_, Route::Feed, _)) {
            self.take_turn(now);
        }
        match mail {
            SessionInput::Opened(link, route) => {
                self.links[route] = Some(link);
                self.hello(now, link, route);
            }
            SessionInput::Approached(link) => {
                self.approached = Some(link);
                self.hello(now, link, Route::Feed);
            }
            SessionInput::Welcomed(link, route, greeting) => {
                self.take_welcome(now, link, route, greeting)
            }
            SessionInput::Interval(interval) => self.interval = interval,
            SessionInput::Audience(watchers) => self.stage.audience = watchers,
            SessionInput::Receipts(receipts) => {
                let answers =
                    receipts.iter().filter_map(|receipt| self.voice.take_receipt(receipt));
                let voted = |(poll, choice, outcome)| Event::Voted { poll, choice, outcome };
                self.outbox.events.extend(answers.map(voted));
            }
            SessionInput::Down(route, reason) => self.lose_link(route, reason),
            SessionInput::Updates(link, route, updates) => self.take_updates(link, route, updates),
            SessionInput::Places(places) => self.take_places(now, places),
            SessionInput::Clock(sample) => self.clock.add(sample),
            SessionInput::Snapshot(link, world) => {
                let mut routes = [Route::Feed, Route::Host].into_iter();
                let next = (self.approached == Some(link)).then_some(Route::Feed);
                if let Some(route) = routes.find(|&route| self.links[route] == Some(link)).or(next)
                {
                    self.follower.offer(route, link, world);
                }
            }
            SessionInput::Forbidden => {
                self.follower
                    .predicting()
                    .into_iter()
                    .for_each(|t| self.authors.iter().for_each(|a| a.withdraw(t)));
                self.authors
                    .iter_mut()
                    .for_each(|author| author.handle_forbidden(now, &mut self.outbox));
            }
            SessionInput::Failed(error) => drop(self.failure.get_or_insert(error)),
        }
        if let Some(rules) = self.rules {
            self.guard(|session| session.adopt(now, &rules));
        }
        if self.follower.route == Route::Feed {
            self.handle_timeout(now);
        }
        self.flush();
    }

    fn handle_timeout(&mut self, now: Moment) {
        self.speak(now);
        if !self.stage.loop_is_live(now) {
            let shut_out = self.insists && self.lost.feed && self.timeline().is_none();
            for author in &mut self.authors {
                author.set_intent(now, shut_out.then(G::Input::default));
            }
            self.guard(|session| session.correct().and_then(|()| session.step(now)));
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        let stall = self.stage.framed_at.map(|framed_at| framed_at + LOOP_STALLED);
        let behind = self.timeline().is_some_and(|timeline| timeline.head() < self.aim.0);
        let step = match stall {
            Some(stall) if self.stepped_at < stall => Some(stall),
            // A watcher without a loop steps when the feed arrives, and needs no timer.
            _ => (self.wanted.host || behind).then_some(self.stepped_at + IDLE_STEP),
        };
        let vote = self.voice.deadline().filter(|_| self.links.feed.is_none());
        earliest([step, vote]).filter(|_| self.failure.is_none())
    }

    fn poll_output(&mut self) -> Option<ClientOutput<G>> {
        self.out.pop_front()
    }
}
