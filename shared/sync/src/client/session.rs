//! A participant's rollback part. The game loop calls it directly, and when no loop does, its
//! timeouts keep the game running.

mod mail;
mod stepping;

use std::{collections::VecDeque, time::Duration};

use hushnet_proto::client_message;
use hushnet_sim::{EffectEvent, Game, GameError, Timeline};
pub use mail::SessionMail;

use super::{
    ByRoute, CommandId, Error, ErrorKind, Event, ExchangeMail, Frame, InputDelay, LinksMail, Mail,
    Route, Settings, Stats, Status, Voice,
    author::{Author, Outbox},
    delay::DelayControl,
    follower::Follower,
    playout::Playout,
};
use crate::{
    AreaTime, LinkId, Moment, NetAction, Part, Rules, clock::Clock, codec::encode_input,
    rules::micros,
};

/// A game loop that has not called for this long has let go of the controls.
const LOOP_STALLED: Duration = Duration::from_millis(250);
/// Events kept for a game loop that does not collect them.
const EVENTS_CAP: usize = 256;

/// Owns the timeline, and the local players who write to it.
pub struct Session<G: Game> {
    settings: Settings,
    rules: Option<Rules>,
    birth: Option<u64>,
    /// The epoch of the host whose clock is followed.
    epoch: Option<u64>,
    interval: Duration,
    voice: Voice,
    links: ByRoute<Option<LinkId>>,
    lost: ByRoute<bool>,
    wanted: ByRoute<bool>,
    last_loss: Option<String>,
    /// See [`insist`](Self::insist).
    insists: bool,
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
            birth: None,
            epoch: None,
            interval: Duration::ZERO,
            voice: Voice::default(),
            links: ByRoute::default(),
            lost: ByRoute::default(),
            wanted: ByRoute { feed: true, host: false },
            last_loss: None,
            insists: false,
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
            area: self.settings.area.clone(),
            crowd: timeline.present().roster().crowd().clone(),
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

    /// Asks for seats, and gets its first state with them, if no feed will have it.
    pub fn insist(&mut self, now: Moment) {
        self.insists = true;
        self.handle_timeout(now);
    }

    /// Cheers. A cheer is lost if no link is up.
    pub fn cheer(&mut self, now: Moment, kind: u8) -> Result<(), Error> {
        self.check()?;
        self.voice.cheer(now, kind)?;
        self.speak(now);
        Ok(())
    }

    /// Votes. The vote is sent again until its receipt comes.
    pub fn vote(&mut self, now: Moment, poll: u64, choice: u8) -> Result<(), Error> {
        self.check()?;
        self.voice.vote(now, poll, choice)?;
        self.speak(now);
        Ok(())
    }

    fn speak(&mut self, now: Moment) {
        let voices = self.voice.poll(now).map(client_message::Kind::Voices);
        if let Some((link, voices)) = self.links.feed.or(self.links.host).zip(voices) {
            self.out.push_back(Mail::Net(NetAction::to_server(link, voices)));
        }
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
