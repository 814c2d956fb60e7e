//! What a session does with its mail and its timeouts.

use std::time::Duration;

use hushnet_proto::{Place, Play, Receipt, Watch, hello::Purpose};
use hushnet_sim::{Game, PlayerId, World};

use super::Session;
use crate::{
    LinkId, Moment, Part,
    admission::hello_with,
    client::{
        Error, Event, Greeting, LinksMail, Mail, Route, Update,
        author::Author,
        stage::{IDLE_STEP, LOOP_STALLED},
    },
    clock::{Clock, Sample},
    earliest, trace,
};

/// Mail for [`Session`].
pub enum SessionMail<G: Game> {
    /// A link is ready for its hello.
    Opened(LinkId, Route),
    /// So is one that takes over the feed once it is welcomed.
    Approached(LinkId),
    /// The server has answered the hello.
    Welcomed(LinkId, Route, Greeting),
    /// The feed has another time between its writes, or has written with no news.
    Interval(Duration),
    /// So many watch.
    Audience(u32),
    /// Votes were answered.
    Receipts(Vec<Receipt>),
    /// A link or a dial has ended: with a reason, unless it was no longer wanted.
    Down(Route, Option<String>),
    /// A link's history goes on.
    Updates(LinkId, Route, Vec<Update<G>>),
    /// Local players have new places.
    Places(Vec<Place>),
    /// The host has answered a ping.
    Clock(Sample),
    /// A snapshot arrived.
    Snapshot(LinkId, World<G>),
    /// The ticket does not allow playing.
    Forbidden,
    /// The participant cannot go on.
    Failed(Error),
}

impl<G: Game> Session<G> {
    fn hello(&mut self, now: Moment, link: LinkId, route: Route) {
        let slots = |fits: fn(&Author<G>) -> bool| {
            self.authors.iter().filter(|author| fits(author)).map(Author::slot).collect()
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
                slots: slots(Author::wants_seat),
                following: slots(Author::follows),
                instance: self.settings.instance,
                anchor: self.follower.anchor(),
                chosen_at_ms: self.choice.map_or(0, |choice| choice.stamp_ms),
                chosen_ago_ms: self.choice.map_or(0, |choice| {
                    now.saturating_sub(choice.made_at).as_millis().try_into().unwrap_or(u32::MAX)
                }),
            }),
        };
        let papers = [self.settings.ticket.clone(), trace::context_of(&self.join_span)];
        self.out.push_back(Mail::Net(hello_with(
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
        (self.clock, self.epoch, self.aim) = (Clock::default(), None, (0, 0));
    }

    fn take_welcome(&mut self, now: Moment, link: LinkId, route: Route, greeting: Greeting) {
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
            (self.clock, self.sampled) = (Clock::default(), 0);
        }
        // A relay may lag behind the host, so it has the say only while there is no link to that.
        if route == Route::Host || self.links.host.is_none() {
            let is_reset = route == Route::Feed
                && self.feed_epoch.replace(greeting.epoch).is_some_and(|old| old != greeting.epoch);
            if is_reset || (route == Route::Feed && self.halt != greeting.halt) {
                (self.clock, self.epoch) = (Clock::default(), None);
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
            if let Err(closure) = self.follower.apply(route, update) {
                return self.out.push_back(Mail::Links(LinksMail::Close(link, closure)));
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

impl<G: Game> Part for Session<G> {
    type In = SessionMail<G>;
    type Out = Mail<G>;

    fn handle(&mut self, now: Moment, mail: SessionMail<G>) {
        if matches!(mail, SessionMail::Interval(_) | SessionMail::Updates(_, Route::Feed, _)) {
            self.take_turn(now);
        }
        match mail {
            SessionMail::Opened(link, route) => {
                self.links[route] = Some(link);
                self.hello(now, link, route);
            }
            SessionMail::Approached(link) => {
                self.approached = Some(link);
                self.hello(now, link, Route::Feed);
            }
            SessionMail::Welcomed(link, route, greeting) => {
                self.take_welcome(now, link, route, greeting)
            }
            SessionMail::Interval(interval) => self.interval = interval,
            SessionMail::Audience(watchers) => self.stage.audience = watchers,
            SessionMail::Receipts(receipts) => {
                let answers =
                    receipts.iter().filter_map(|receipt| self.voice.take_receipt(receipt));
                let voted = |(poll, choice, outcome)| Event::Voted { poll, choice, outcome };
                self.outbox.events.extend(answers.map(voted));
            }
            SessionMail::Down(route, reason) => self.lose_link(route, reason),
            SessionMail::Updates(link, route, updates) => self.take_updates(link, route, updates),
            SessionMail::Places(places) => self.take_places(now, places),
            SessionMail::Clock(sample) => self.clock.add(sample),
            SessionMail::Snapshot(link, world) => {
                let mut routes = [Route::Feed, Route::Host].into_iter();
                let next = (self.approached == Some(link)).then_some(Route::Feed);
                if let Some(route) = routes.find(|&route| self.links[route] == Some(link)).or(next)
                {
                    self.follower.offer(route, link, world);
                }
            }
            SessionMail::Forbidden => {
                self.follower
                    .predicting()
                    .into_iter()
                    .for_each(|t| self.authors.iter().for_each(|a| a.withdraw(t)));
                self.authors
                    .iter_mut()
                    .for_each(|author| author.handle_forbidden(now, &mut self.outbox));
            }
            SessionMail::Failed(error) => drop(self.failure.get_or_insert(error)),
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

    fn poll_output(&mut self) -> Option<Mail<G>> {
        self.out.pop_front()
    }
}
