//! A participant's rollback part. The game loop calls it directly, and when no loop does, its
//! timeouts keep the game running.

mod inputs;
mod stepping;

use std::{collections::VecDeque, time::Duration};

use hushnet_base::{
    Error, ErrorKind, LinkId, Moment, NetAction, StateMachine, TokenBucket, limits, player_id,
    trace,
};
use hushnet_proto::{client_message, entry};
use hushnet_protocol::{AreaTime, ClockEstimator, Lineage, Rules, codec::encode_input};
use hushnet_sim::{Game, GameError, Timeline};
use tracing::{Span, info_span};

use super::{
    ClientOutput, CrowdSender, DeltaSyncInput, LinksInput, Route,
    follower::Follower,
    input_traces::InputTraces,
    local_player::{LocalPlayer, Outbox},
    playout::Playout,
    route::ByRoute,
};
use crate::{
    frame::{CommandId, Frame, Stats, Status},
    input_delay::{DelayControl, InputDelay},
    pending_frame::{Outcomes, PendingFrame},
    settings::ClientSettings,
};

/// When a person chose to play. A reconnect repeats it, so that it never throws out a device that
/// the person has chosen since.
#[derive(Clone, Copy)]
struct Choice {
    made_at: Moment,
    /// The same on the host's clock, once a welcome has said so, and until then 0.
    stamp_ms: u64,
}

/// Owns the timeline, and the local players who write to it.
pub struct Session<G: Game> {
    settings: ClientSettings,
    rules: Option<Rules>,
    lineage: Lineage,
    /// Since when the person wants to play on this device.
    choice: Option<Choice>,
    /// The anchor that the links were last told.
    told_anchor: Option<u64>,
    /// The epoch of the host whose clock is followed.
    epoch: Option<u64>,
    /// The epoch in the feed's last welcome.
    feed_epoch: Option<u64>,
    /// No tick runs before this time, and whether that is for as long as an operator says.
    halt: (AreaTime, bool),
    /// It lasts until the first state is here.
    join_span: Span,
    samples: TokenBucket,
    checks: InputTraces,
    interval: Duration,
    voice: CrowdSender,
    links: ByRoute<Option<LinkId>>,
    /// The last link that was to take over the feed.
    approached: Option<LinkId>,
    lost: ByRoute<bool>,
    wanted: ByRoute<bool>,
    last_loss: Option<String>,
    /// See [`insist`](Self::insist).
    insists: bool,
    follower: Follower<G>,
    authors: Vec<LocalPlayer<G>>,
    clock: ClockEstimator,
    playout: Playout,
    delay: DelayControl,
    /// The ticks that were due when intents were last sampled.
    sampled: u64,
    /// The head that the last step aimed for, and the area time that it showed.
    aim: (u64, AreaTime),
    stepped_at: Moment,
    outbox: Outbox<G>,
    stage: PendingFrame<G>,
    failure: Option<Error>,
    out: VecDeque<ClientOutput<G>>,
}

impl<G: Game> Session<G> {
    pub(super) fn new(settings: ClientSettings) -> Self {
        Self {
            rules: None,
            lineage: Lineage::default(),
            choice: None,
            told_anchor: None,
            epoch: None,
            feed_epoch: None,
            halt: (0, false),
            join_span: trace::root(
                || true,
                || info_span!("join", area = %settings.area, client = %settings.client),
            ),
            samples: TokenBucket::new(limits::TRACED_INPUTS, 1),
            checks: InputTraces::default(),
            interval: Duration::ZERO,
            voice: CrowdSender::default(),
            links: ByRoute::default(),
            approached: None,
            lost: ByRoute::default(),
            wanted: ByRoute { feed: true, host: false },
            last_loss: None,
            insists: false,
            follower: Follower::new(settings.keeps_evidence),
            authors: settings.players().into_iter().map(LocalPlayer::new).collect(),
            clock: ClockEstimator::default(),
            playout: Playout::new(Moment::ZERO, 0),
            delay: DelayControl::new(settings.input_delay),
            sampled: 0,
            aim: (0, 0),
            stepped_at: Moment::ZERO,
            outbox: Outbox { entries: Vec::new(), events: Vec::new() },
            stage: PendingFrame::default(),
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
                encode_input::<G>(changed)?;
            }
            author.set_intent(now, intent);
        }
        self.stage.framed_at = Some(now);
        self.guard(|session| session.step(now));
        self.check()?;

        let status = self.status(now, &rules);
        let timeline = self.follower.timeline.as_ref().expect("a timeline is never dropped");
        Ok(Some(self.stage.frame(timeline, &self.settings.area, &rules, self.aim.1, status)))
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

    /// Notes that the game has handed its first player over to this area, and insists on a seat.
    pub(super) fn expect_hand_over(&mut self, now: Moment) {
        self.authors[0].handed_over = true;
        self.insist(now);
    }

    /// Takes out what settles the effects and the commands that the game loop knows of, for a peer
    /// that has moved to another area. With `is_final`, all that is still open is given up first.
    pub(super) fn take_outcomes(&mut self, is_final: bool) -> Outcomes<G> {
        if is_final {
            self.authors.iter_mut().for_each(|author| author.give_up(&mut self.outbox));
            self.stage.events.append(&mut self.outbox.events);
            if let Some(timeline) = &mut self.follower.timeline {
                timeline.revoke(u64::MAX);
                self.stage.collect(timeline);
            }
        }
        self.stage.take_outcomes()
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

    /// A watcher waits for its feed, and speaks in the packet that acks it. The relay's turns thus
    /// pace the whole audience, whose votes would otherwise come at once and crowd out the players.
    fn speak(&mut self, now: Moment) {
        if self.links.feed.is_none() {
            self.take_turn(now);
        }
    }

    fn take_turn(&mut self, now: Moment) {
        let crowd_input = self.voice.poll(now).map(client_message::Kind::CrowdInput);
        if let Some((link, crowd_input)) = self.links.feed.or(self.links.host).zip(crowd_input) {
            self.out.push_back(ClientOutput::Net(NetAction::to_server(link, crowd_input)));
        }
    }

    /// Changes the input delay. It grows at once, and shrinks by a tick every other tick.
    pub fn set_input_delay(&mut self, delay: InputDelay) -> Result<(), Error> {
        delay.validate()?;
        self.delay.set(delay);
        Ok(())
    }

    /// Calls its players this from their next link to the host on. The name must be valid.
    pub(super) fn set_name(&mut self, name: String) {
        self.settings.name = name;
    }

    /// Shows this ticket from now on.
    pub fn set_ticket(&mut self, ticket: String) {
        self.settings.ticket = ticket;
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

    /// The best place that a local player has in the queue. 1 is next.
    pub fn queue_position(&self) -> Option<u32> {
        self.authors.iter().filter_map(|author| author.queue_position).min()
    }

    /// Why the feed link is down, while it is.
    pub fn outage(&self) -> Option<&str> {
        self.last_loss.as_deref().filter(|_| self.lost.feed)
    }

    /// What this participant has done so far.
    pub fn stats(&self) -> Stats {
        Stats {
            feed_gaps: self.follower.feed_gaps,
            input_delay: self.delay.ticks(),
            round_trip: self.clock.round_trip(),
            ..self.stage.stats(self.timeline())
        }
    }

    /// How many states, facts, effects and events are held.
    pub fn footprint(&self) -> usize {
        let authors: usize = self.authors.iter().map(LocalPlayer::footprint).sum();
        self.follower.footprint() + authors + self.stage.footprint()
    }

    /// Injects a fault: see [`World::corrupt`].
    pub fn corrupt(&mut self) {
        self.guard(|session| session.follower.current().map_or(Ok(()), Timeline::corrupt));
    }

    /// Runs game code, keeps its error for good, and passes on what came of it.
    fn guard(&mut self, work: impl FnOnce(&mut Self) -> Result<(), GameError>) {
        if self.failure.is_none() {
            self.failure = work(self).err().map(Error::from);
        }
        self.flush();
    }

    fn has_seat(&self) -> bool {
        self.authors.iter().any(LocalPlayer::has_seat)
    }

    fn status(&mut self, now: Moment, rules: &Rules) -> Status {
        let route = if self.has_seat() { Route::Host } else { Route::Feed };
        let wait =
            rules.time_of(rules.first_tick).max(self.halt.0).saturating_sub(self.clock.read(now));
        let due = rules.ticks_due(self.clock.read(now));
        match (route, self.queue_position()) {
            _ if self.lost[route] => Status::Reconnecting,
            _ if self.halt.1 => Status::Paused,
            _ if wait > 0 => Status::Starting { starts_in: Duration::from_micros(wait as u64) },
            (Route::Host, _) if !self.follower.follows(route) => Status::Joining,
            (Route::Host, _) if self.aim.0 < due => Status::Stalled,
            (Route::Host, _) => Status::Playing,
            (Route::Feed, Some(position)) => Status::Queued { position },
            _ if self.authors.iter().any(LocalPlayer::wants_seat) => Status::Joining,
            _ => Status::Watching,
        }
    }

    /// Sends the authors' entries, and asks for the links that are needed now.
    fn flush(&mut self) {
        let mut entries = std::mem::take(&mut self.outbox.entries);
        if let Some(entry::Kind::Fact(fact)) = entries.first_mut() {
            let (player, tick) = (player_id(fact.player), fact.tick);
            let span = trace::root(
                || self.samples.take(self.stepped_at),
                || info_span!("input authored", %player, tick),
            );
            fact.trace = trace::context_of(&span);
        }
        if let Some(link) = self.links.host.filter(|_| !entries.is_empty()) {
            self.out.push_back(ClientOutput::Exchange(DeltaSyncInput::Send(link, entries)));
        }
        self.stage.events.append(&mut self.outbox.events);
        self.stage.trim();
        let alive = self.failure.is_none();
        let wanted = ByRoute {
            feed: alive && !(self.has_seat() && self.follower.route == Route::Host),
            host: alive && self.authors.iter().any(LocalPlayer::needs_host),
        };
        let is_playing = wanted.host || self.authors.iter().any(|author| author.intent().is_some());
        let choice = self.choice.unwrap_or(Choice { made_at: self.stepped_at, stamp_ms: 0 });
        self.choice = is_playing.then_some(choice);
        if wanted.host && self.told_anchor != self.follower.anchor() {
            self.told_anchor = self.follower.anchor();
            self.out.push_back(ClientOutput::Links(LinksInput::Anchor(self.told_anchor)));
        }
        if wanted != self.wanted {
            self.wanted = wanted;
            self.out.push_back(ClientOutput::Links(LinksInput::Want(wanted)));
        }
    }
}
