//! A participant's rollback part. The game loop calls it directly, and when no loop does, its
//! timeouts keep the game running.

use std::{collections::VecDeque, time::Duration};

use hushnet_proto::{Hello, Place, Play, Watch, client_message, hello::Purpose};
use hushnet_sim::{EffectEvent, Game, GameError, PlayerId, Timeline, World};

use super::{
    ByRoute, CommandId, Error, ErrorKind, Event, ExchangeMail, Frame, InputDelay, LinksMail, Mail,
    RepairMail, Route, Settings, Stats, Status,
    author::{Author, Outbox},
    delay::DelayControl,
    follower::{Follower, Update},
    playout::Playout,
};
use crate::{
    AreaTime, LinkId, Moment, NetAction, Part, Rules,
    clock::{Clock, Sample},
    codec::encode_input,
    limits,
    rules::micros,
};

/// A game loop that has not called for this long has let go of the controls.
const LOOP_STALLED: Duration = Duration::from_millis(250);
/// How often a player's game is stepped while no loop does it.
const IDLE_STEP: Duration = Duration::from_millis(50);
/// The most ticks that one call catches up on, so that no call takes long.
const STEP_BUDGET: u64 = 1024;
/// Effect deliveries and events kept for a game loop that does not collect them.
const EFFECTS_CAP: usize = 4096;
const EVENTS_CAP: usize = 256;

/// Mail for [`Session`].
pub enum SessionMail<G: Game> {
    /// A link is ready for its hello.
    Opened(LinkId, Route),
    /// The server has answered the hello.
    Welcomed(Route, Rules, Sample),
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
    /// The participant cannot go on.
    Failed(Error),
}

/// Owns the timeline, and the local players who write to it.
pub struct Session<G: Game> {
    settings: Settings,
    rules: Option<Rules>,
    links: ByRoute<Option<LinkId>>,
    lost: ByRoute<bool>,
    wanted: ByRoute<bool>,
    last_loss: Option<String>,
    follower: Follower<G>,
    authors: Vec<Author<G>>,
    clock: Clock,
    playout: Playout,
    delay: DelayControl,
    /// The ticks that were due when intents were last sampled.
    sampled: u64,
    /// The head that the last step aimed for, and the area time that it showed.
    aim: (u64, AreaTime),
    framed_at: Option<Moment>,
    stepped_at: Moment,
    outbox: Outbox<G>,
    effects: VecDeque<EffectEvent<G::Effect>>,
    stats: Stats,
    failure: Option<Error>,
    out: VecDeque<Mail<G>>,
}

impl<G: Game> Session<G> {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            rules: None,
            links: ByRoute::default(),
            lost: ByRoute::default(),
            wanted: ByRoute { feed: true, host: false },
            last_loss: None,
            follower: Follower::new(),
            authors: settings.players().into_iter().map(Author::new).collect(),
            clock: Clock::default(),
            playout: Playout::new(Moment::ZERO, 0),
            delay: DelayControl::new(settings.input_delay),
            sampled: 0,
            aim: (0, 0),
            framed_at: None,
            stepped_at: Moment::ZERO,
            outbox: Outbox { entries: Vec::new(), events: Vec::new() },
            effects: VecDeque::new(),
            stats: Stats::default(),
            failure: None,
            out: VecDeque::new(),
            settings,
        }
    }

    /// Takes in corrections, asks each local player's intent on the corrected state, and runs
    /// the ticks that are due. There is no frame before the first snapshot.
    pub fn frame(
        &mut self,
        now: Moment,
        mut intent: impl FnMut(usize, &G) -> Option<G::Input>,
    ) -> Result<Option<Frame<G>>, Error> {
        self.check()?;
        self.guard(|session| session.correct());
        self.check()?;
        let (Some(timeline), Some(rules)) = (&self.follower.timeline, self.rules) else {
            return Ok(None);
        };
        for (slot, author) in self.authors.iter_mut().enumerate() {
            let intent = intent(slot, timeline.present().game());
            if let Some(changed) = intent.as_ref().filter(|&new| Some(new) != author.intent()) {
                encode_input::<G>(changed).map_err(|e| Error::new(ErrorKind::TooLarge, e))?;
            }
            author.set_intent(now, intent);
        }
        self.framed_at = Some(now);
        self.guard(|session| session.step(now));
        self.check()?;

        let status = self.status(now, &rules);
        let timeline = self.follower.timeline.as_ref().expect("a timeline is never dropped");
        let into_tick = self.aim.1.saturating_sub(rules.time_of(timeline.head().saturating_sub(1)));
        Ok(Some(Frame {
            previous: timeline.previous().clone(),
            state: timeline.present().game().clone(),
            ticks: timeline.head(),
            blend: (into_tick as f32 / micros(rules.period()) as f32).clamp(0.0, 1.0),
            status,
            effects: self.effects.drain(..).collect(),
            events: std::mem::take(&mut self.outbox.events),
        }))
    }

    /// Issues a local player's command, for the next tick plus the input delay.
    pub fn command(
        &mut self,
        now: Moment,
        slot: usize,
        command: G::Command,
    ) -> Result<CommandId, Error> {
        self.check()?;
        let tick = self.rules.map_or(0, |rules| self.predictable(now, &rules));
        let Some(author) = self.authors.get_mut(slot) else {
            return Err(Error::new(ErrorKind::Invalid, format!("there is no local player {slot}")));
        };
        let timeline = self.follower.predicting();
        let tick = timeline.as_ref().map_or(tick, |t| t.head().max(tick.saturating_sub(1)));
        let tick = tick + u64::from(self.delay.ticks());
        let id = author.command(now, tick, command, timeline, &mut self.outbox)?;
        self.flush();
        Ok(id)
    }

    /// Changes the input delay. It grows at once, and shrinks by a tick every other tick.
    pub fn set_input_delay(&mut self, delay: InputDelay) -> Result<(), Error> {
        delay.validate()?;
        self.delay.set(delay);
        Ok(())
    }

    /// The error that ended this participant, if one has.
    pub fn check(&self) -> Result<(), Error> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// The timeline, once the first snapshot has come.
    pub fn timeline(&self) -> Option<&Timeline<G>> {
        self.follower.timeline.as_ref()
    }

    /// The area's rules, once a server has answered.
    pub fn rules(&self) -> Option<Rules> {
        self.rules
    }

    /// Why the feed link is down, while it is.
    pub fn outage(&self) -> Option<&str> {
        self.last_loss.as_deref().filter(|_| self.lost.feed)
    }

    /// What this participant has done so far.
    pub fn stats(&self) -> Stats {
        let counts = self.timeline().map(Timeline::counts).unwrap_or_default();
        Stats {
            rollbacks: counts.rollbacks,
            raw_rollbacks: counts.raw_rollbacks,
            resimulated_ticks: counts.resimulated_ticks,
            final_tick: self.timeline().map_or(0, |timeline| timeline.final_state().tick()),
            players: self.timeline().map_or(0, |t| t.final_state().roster().seats().len()),
            feed_gaps: self.follower.feed_gaps,
            input_delay: self.delay.ticks(),
            round_trip: self.clock.round_trip(),
            ..self.stats
        }
    }

    /// How many states, facts, effects and events are held.
    pub fn footprint(&self) -> usize {
        let authors: usize = self.authors.iter().map(Author::footprint).sum();
        self.follower.footprint() + authors + self.effects.len() + self.outbox.events.len()
    }

    /// Injects a fault: see [`World::corrupt`].
    pub fn corrupt(&mut self) {
        self.guard(|session| session.follower.timeline.as_mut().map_or(Ok(()), Timeline::corrupt));
    }

    /// Runs game code, keeps its error for good, and passes on what came of it.
    fn guard(&mut self, work: impl FnOnce(&mut Self) -> Result<(), GameError>) {
        if self.failure.is_none() {
            self.failure = work(self).err().map(Error::from);
        }
        self.flush();
    }

    fn has_seat(&self) -> bool {
        self.authors.iter().any(Author::has_seat)
    }

    fn loop_is_live(&self, now: Moment) -> bool {
        self.framed_at.is_some_and(|framed_at| now < framed_at + LOOP_STALLED)
    }

    fn status(&mut self, now: Moment, rules: &Rules) -> Status {
        let route = if self.has_seat() { Route::Host } else { Route::Feed };
        let wait = rules.time_of(rules.first_tick).saturating_sub(self.clock.read(now));
        let due = rules.ticks_due(self.clock.read(now));
        let queued = self.authors.iter().filter_map(|author| author.queue_position).min();
        match (route, queued) {
            _ if self.lost[route] => Status::Reconnecting,
            _ if wait > 0 => Status::Starting { starts_in: Duration::from_micros(wait as u64) },
            (Route::Host, _) if !self.follower.follows(route) => Status::Joining,
            (Route::Host, _) if self.aim.0 < due => Status::Paused,
            (Route::Host, _) => Status::Playing,
            (Route::Feed, Some(position)) => Status::Queued { position },
            _ if self.authors.iter().any(Author::wants_seat) => Status::Joining,
            _ => Status::Watching,
        }
    }

    fn hello(&mut self, link: LinkId, route: Route) {
        self.links[route] = Some(link);
        let purpose = match route {
            Route::Feed => Purpose::Watch(Watch { resume_tick: self.follower.resume_tick() }),
            Route::Host => Purpose::Play(Play {
                name: self.settings.name.clone(),
                slots: self.authors.iter().filter(|a| a.wants_seat()).map(Author::slot).collect(),
                instance: self.settings.instance,
            }),
        };
        let hello = client_message::Kind::Hello(Hello {
            protocol: limits::PROTOCOL,
            game: G::ID.to_owned(),
            area: self.settings.area.to_string(),
            purpose: Some(purpose),
        });
        self.out.push_back(Mail::Net(NetAction::to_server(link, hello)));
    }

    fn lose_link(&mut self, route: Route, reason: Option<String>) {
        let was_up = self.links[route].take().is_some();
        if route == Route::Host {
            self.authors.iter_mut().for_each(|author| author.handle_link_down(&mut self.outbox));
        }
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
            self.stats.late_facts += 1;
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

    /// Moves to a snapshot of the route that fits whether there is a seat, if one is ready.
    fn adopt(&mut self, now: Moment, rules: &Rules) -> Result<(), GameError> {
        let route = if self.has_seat() { Route::Host } else { Route::Feed };
        let players: Vec<_> = self.authors.iter().map(|author| author.player).collect();
        let Some(adoption) = self.follower.adopt(route, rules, &players) else { return Ok(()) };
        let timeline = self.follower.timeline.as_mut().expect("it has just adopted a snapshot");
        self.out.push_back(Mail::Repair(RepairMail::Adopted));

        let live = timeline.sealed().saturating_sub(rules.ticks_in(rules.flush));
        let (head, final_tick) = adoption.before.unwrap_or_else(|| {
            timeline.ignore_effects_before(live);
            (live, adoption.checkpoint)
        });
        if final_tick < adoption.checkpoint {
            self.outbox.events.push(Event::Skipped { from: final_tick, to: adoption.checkpoint });
        }
        if adoption.repaired {
            self.stats.recoveries += 1;
            self.outbox.events.push(Event::Repaired { tick: adoption.checkpoint });
        }
        let head = head.max(adoption.checkpoint);
        match route {
            Route::Host => self.authors.iter_mut().for_each(|author| author.reinsert(timeline)),
            Route::Feed => self.playout = Playout::new(now, rules.time_of(head.saturating_sub(1))),
        }
        timeline.advance(head.min(timeline.head() + STEP_BUDGET))?;
        self.collect();
        Ok(())
    }

    fn correct(&mut self) -> Result<(), GameError> {
        self.follower.timeline.as_mut().map_or(Ok(None), Timeline::correct).map(drop)
    }

    /// The head that a player may run to: the clock's, up to the prediction limit.
    fn predictable(&mut self, now: Moment, rules: &Rules) -> u64 {
        let shown = self.timeline().map_or(0, Timeline::sealed);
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
        self.delay.adapt(now, due, self.clock.round_trip(), rules);
        let last = self.predictable(now, rules).saturating_sub(1);
        let head = self.follower.predicting().map_or(0, |timeline| timeline.head());
        let tick = last.max(head) + u64::from(self.delay.ticks());
        for author in &mut self.authors {
            author.sample(tick, last >= head, self.follower.predicting(), &mut self.outbox);
        }
    }

    fn step(&mut self, now: Moment) -> Result<(), GameError> {
        self.stepped_at = now;
        let (linger, linked) = (self.settings.passive_after, self.links.host.is_some());
        for author in &mut self.authors {
            author.update_wish(now, linger, linked, &mut self.outbox);
        }
        let Some(rules) = self.rules else { return Ok(()) };
        let (seated, watched) = (self.has_seat(), self.loop_is_live(now));
        if seated {
            self.sample_intents(now, &rules);
        }
        let Some(timeline) = &mut self.follower.timeline else { return Ok(()) };
        let sealed = timeline.sealed();
        self.aim = match self.follower.route {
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
                let time = self.playout.advance(now, end, rules.flush);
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
            if verdict.ours == verdict.theirs {
                self.stats.checkpoints_verified += 1;
            } else {
                self.stats.hash_mismatches += 1;
                self.outbox.events.push(Event::Desynced { tick: verdict.tick });
            }
            let link = self.links[self.follower.route];
            self.out.push_back(Mail::Repair(RepairMail::Verdict(link, verdict)));
        }
        let Some(timeline) = &mut self.follower.timeline else { return };
        self.authors.iter_mut().for_each(|author| author.forget_final(timeline.final_state()));
        // A peer that has never had a game loop has nobody to keep effects for.
        let effects = std::iter::from_fn(|| timeline.poll_effect());
        self.effects.extend(effects.filter(|_| self.framed_at.is_some()));
        let excess = self.effects.len().saturating_sub(EFFECTS_CAP);
        self.effects.drain(..excess);
        self.stats.effects_dropped += excess as u64;
    }

    /// Sends the authors' entries, and asks for the links that are needed now.
    fn flush(&mut self) {
        let entries = std::mem::take(&mut self.outbox.entries);
        if let Some(link) = self.links.host.filter(|_| !entries.is_empty()) {
            self.out.push_back(Mail::Exchange(ExchangeMail::Send(link, entries)));
        }
        // Failed commands are never dropped. Their number is bounded by the pending ones.
        let mut room = EVENTS_CAP;
        self.outbox.events.retain(|event| {
            room = room.saturating_sub(1);
            room > 0 || matches!(event, Event::CommandFailed { .. })
        });
        let alive = self.failure.is_none();
        let wanted = ByRoute {
            feed: alive && !(self.has_seat() && self.follower.route == Route::Host),
            host: alive && self.authors.iter().any(Author::needs_host),
        };
        if wanted != self.wanted {
            self.wanted = wanted;
            self.out.push_back(Mail::Links(LinksMail::Want(wanted)));
        }
    }
}

impl<G: Game> Part for Session<G> {
    type In = SessionMail<G>;
    type Out = Mail<G>;

    fn handle(&mut self, now: Moment, mail: SessionMail<G>) {
        match mail {
            SessionMail::Opened(link, route) => self.hello(link, route),
            SessionMail::Welcomed(route, rules, sample) => {
                (self.rules, self.lost[route]) = (Some(rules), false);
                self.clock.add(sample);
            }
            SessionMail::Down(route, reason) => self.lose_link(route, reason),
            SessionMail::Updates(link, route, updates) => self.take_updates(link, route, updates),
            SessionMail::Places(places) => self.take_places(now, places),
            SessionMail::Clock(sample) => self.clock.add(sample),
            SessionMail::Snapshot(link, world) => {
                let mut routes = [Route::Feed, Route::Host].into_iter();
                if let Some(route) = routes.find(|&route| self.links[route] == Some(link)) {
                    self.follower.offer(route, world);
                }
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
        if !self.loop_is_live(now) {
            self.authors.iter_mut().for_each(|author| author.set_intent(now, None));
            self.guard(|session| session.step(now));
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        let stall = self.framed_at.map(|framed_at| framed_at + LOOP_STALLED);
        let behind = self.timeline().is_some_and(|timeline| timeline.head() < self.aim.0);
        match stall {
            _ if self.failure.is_some() => None,
            Some(stall) if self.stepped_at < stall => Some(stall),
            // A watcher without a loop steps when the feed arrives, and needs no timer.
            _ => (self.wanted.host || behind).then_some(self.stepped_at + IDLE_STEP),
        }
    }

    fn poll_output(&mut self) -> Option<Mail<G>> {
        self.out.pop_front()
    }
}
