//! A hosted client's session, which runs the game. The game loop calls it directly. While no loop
//! does, the session's own timeouts keep the game running.

mod inputs;
mod situation;
mod stepping;

use std::{collections::VecDeque, time::Duration};

use hushnet_base::{
    Error, ErrorKind, LinkId, Moment, NetAction, StateMachine, TokenBucket, limits, player_id,
    trace,
};
use hushnet_proto::{Renewal, client_message, entry};
use hushnet_protocol::{AreaTime, ClockEstimator, Lineage, Rules, codec::encode_input};
use hushnet_sim::{Game, GameError, Timeline};
use tracing::{Span, info_span};

use self::situation::Stillness;
use super::{
    ClientOutput, CrowdSender, DeltaSyncInput, Halt, LinksInput, Route, Terms,
    follower::Follower,
    input_traces::InputTraces,
    local_player::{LocalPlayer, Outbox},
    playout::Playout,
    replay::Playback,
    route::ByRoute,
};
use crate::{
    frame::{CommandId, Frame, Stats},
    input_delay::{DelayControl, InputDelay},
    pending_frame::{Outcomes, PendingFrame},
    seat_choice::SeatChoice,
    settings::ClientSettings,
};

/// When the user chose to play on this device. Of two devices with one identity, the later choice
/// wins. A reconnect repeats the original time, so that it never displaces a device that the user
/// has chosen since.
#[derive(Clone, Copy)]
struct DeviceChoice {
    made_at: Moment,
    /// The same time on the host's clock, or 0 until a welcome has reported it.
    stamp_ms: u64,
}

/// What the last step tried to reach.
#[derive(Clone, Copy, Default)]
struct StepTarget {
    /// The head that the timeline should have. A step that runs out of budget stops short of it.
    head: u64,
    /// The area time to display.
    time: AreaTime,
}

/// Owns the timeline, and the local players who write to it.
pub struct Session<G: Game> {
    settings: ClientSettings,
    rules: Option<Rules>,
    lineage: Lineage,
    /// Set for as long as the user wants to play on this device.
    choice: Option<DeviceChoice>,
    /// The anchor that was last reported to [`Links`](super::Links).
    reported_anchor: Option<u64>,
    /// Whether the host has been asked for another `Start` since the timeline was last restored.
    has_requested_start: bool,
    /// The epoch of the host's clock, if `clock` is synchronized with the host itself.
    epoch: Option<u64>,
    /// The epoch in the feed's last welcome.
    feed_epoch: Option<u64>,
    /// Whether the area is paused or counting down.
    halt: Halt,
    terms: Terms,
    stillness: Stillness,
    /// The span of joining the area, which ends when the first state arrives.
    join_span: Span,
    /// Limits how many local inputs are traced.
    trace_rate: TokenBucket,
    input_traces: InputTraces,
    /// The time between the feed's writes.
    feed_interval: Duration,
    crowd_sender: CrowdSender,
    links: ByRoute<Option<LinkId>>,
    /// The most recent link that was opened to replace the feed link.
    successor: Option<LinkId>,
    /// Whether each route's link has failed, and no new one has been welcomed yet.
    lost: ByRoute<bool>,
    wanted: ByRoute<bool>,
    /// The reason for the most recent link failure.
    last_link_error: Option<String>,
    /// See [`play_if_feed_fails`](Self::play_if_feed_fails).
    plays_if_feed_fails: bool,
    follower: Follower<G>,
    local_players: Vec<LocalPlayer<G>>,
    clock: ClockEstimator,
    playout: Playout,
    /// Takes the place of `playout` in a replay.
    playback: Option<Playback>,
    delay: DelayControl,
    /// The slack that was last reported to [`DeltaSync`](super::DeltaSync).
    slack: Duration,
    /// The number of ticks that were due when intents were last sampled.
    sampled: u64,
    target: StepTarget,
    stepped_at: Moment,
    outbox: Outbox<G>,
    pending: PendingFrame<G>,
    failure: Option<Error>,
    out: VecDeque<ClientOutput<G>>,
}

impl<G: Game> Session<G> {
    pub(super) fn new(settings: ClientSettings) -> Self {
        Self {
            rules: None,
            lineage: Lineage::default(),
            choice: None,
            reported_anchor: None,
            has_requested_start: false,
            epoch: None,
            feed_epoch: None,
            halt: Halt::default(),
            terms: Terms::default(),
            stillness: Stillness::default(),
            join_span: trace::root(
                || true,
                || info_span!("join", area = %settings.area, client = %settings.client),
            ),
            trace_rate: TokenBucket::new(limits::TRACED_INPUTS, 1),
            input_traces: InputTraces::default(),
            feed_interval: Duration::ZERO,
            crowd_sender: CrowdSender::default(),
            links: ByRoute::default(),
            successor: None,
            lost: ByRoute::default(),
            wanted: ByRoute { feed: true, host: false },
            last_link_error: None,
            plays_if_feed_fails: false,
            follower: Follower::new(settings.keeps_evidence),
            local_players: settings.players().into_iter().map(LocalPlayer::new).collect(),
            clock: ClockEstimator::default(),
            playout: Playout::new(Moment::ZERO, 0),
            playback: settings.replay.clone().map(Playback::new),
            delay: DelayControl::new(settings.input_delay),
            slack: Duration::ZERO,
            sampled: 0,
            target: StepTarget::default(),
            stepped_at: Moment::ZERO,
            outbox: Outbox { entries: Vec::new(), events: Vec::new() },
            pending: PendingFrame::default(),
            failure: None,
            out: VecDeque::new(),
            settings,
        }
    }

    /// Applies corrections, asks for each local player's intent given the corrected state, and runs
    /// the ticks that are due. Returns `None` until the first snapshot has arrived.
    pub fn frame(
        &mut self,
        now: Moment,
        mut intent: impl FnMut(usize, &G) -> Option<G::Input>,
    ) -> Result<Option<Frame<G>>, Error> {
        self.check()?;
        self.run_guarded(|session| session.correct());
        self.check()?;
        let (Some(timeline), Some(rules)) = (&self.follower.timeline, self.rules) else {
            return Ok(None);
        };
        for (slot, local) in self.local_players.iter_mut().enumerate() {
            let intent = intent(slot, timeline.present().game());
            if let Some(changed) = intent.as_ref().filter(|&new| Some(new) != local.intent()) {
                encode_input::<G>(changed)?;
            }
            local.set_intent(now, intent);
        }
        self.pending.last_frame_at = Some(now);
        self.run_guarded(|session| session.step(now));
        self.check()?;

        let situation = self.situation(now, &rules);
        let timeline = self.follower.timeline.as_ref().expect("a timeline is never dropped");
        Ok(Some(self.pending.frame(
            timeline,
            &self.settings.area,
            &rules,
            self.target.time,
            situation,
        )))
    }

    /// The next frame of a replay, at `speed` times the game's own pace. Returns `None` while the
    /// replay is loading.
    pub(super) fn replay_frame(
        &mut self,
        now: Moment,
        speed: f32,
    ) -> Result<Option<Frame<G>>, Error> {
        let (Some(playback), Some(timeline), Some(rules)) =
            (&mut self.playback, &self.follower.timeline, &self.rules)
        else {
            return self.check().map(|()| None);
        };
        playback.speed = speed;
        playback.show_frame(now, rules, timeline.head(), timeline.sealed());
        if playback.is_loaded() {
            self.frame(now, |_, _| None)
        } else {
            self.check().map(|()| None)
        }
    }

    /// Asks for a seat for a local player, or gives up its seat or its place in the queue.
    pub fn choose_seat(&mut self, now: Moment, slot: usize, wants_seat: bool) {
        self.set_choice(now, slot, SeatChoice::of(wants_seat));
    }

    pub(super) fn set_choice(&mut self, now: Moment, slot: usize, choice: SeatChoice) {
        let Some(local) = self.local_players.get_mut(slot) else { return };
        local.choose(now, choice);
        self.run_guarded(|session| session.correct().and_then(|()| session.step(now)));
    }

    /// Issues a local player's command, for the next tick plus the input delay.
    pub fn command(
        &mut self,
        now: Moment,
        slot: usize,
        command: G::Command,
    ) -> Result<CommandId, Error> {
        self.check()?;
        let tick = self.rules.map_or(0, |rules| self.prediction_limit(now, &rules));
        let Some(local) = self.local_players.get_mut(slot) else {
            return Err(Error::new(ErrorKind::Invalid, format!("there is no local player {slot}")));
        };
        let timeline = self.follower.predicting();
        let tick = timeline.as_ref().map_or(tick, |t| t.head().max(tick.saturating_sub(1)));
        let tick = tick + u64::from(self.delay.ticks());
        let id = local.command(now, tick, command, timeline, &mut self.outbox)?;
        self.flush();
        Ok(id)
    }

    /// Makes the session request seats if the feed link fails before the first state has arrived,
    /// as when there is no room to watch. The first state then comes from the host.
    pub fn play_if_feed_fails(&mut self, now: Moment) {
        self.plays_if_feed_fails = true;
        self.handle_timeout(now);
    }

    /// Records that the first local player was handed over to this area. The session then requests
    /// a seat even if it cannot get the feed.
    pub(super) fn expect_hand_over(&mut self, now: Moment) {
        self.local_players[0].handed_over = true;
        self.play_if_feed_fails(now);
    }

    /// Takes the outcomes of the effects and commands that the game loop knows about, after the
    /// peer has moved to another area. With `is_final`, effects that are still predicted are
    /// cancelled and pending commands fail first.
    pub(super) fn take_outcomes(&mut self, is_final: bool) -> Outcomes<G> {
        if is_final {
            for local in &mut self.local_players {
                local.abandon_seat(&mut self.outbox);
            }
            self.pending.events.append(&mut self.outbox.events);
            if let Some(timeline) = &mut self.follower.timeline {
                timeline.revoke(u64::MAX);
                self.pending.collect(timeline);
            }
        }
        self.pending.take_outcomes()
    }

    /// Sends a cheer. It is lost if no link is up.
    pub fn cheer(&mut self, now: Moment, kind: u8) -> Result<(), Error> {
        self.check()?;
        self.crowd_sender.cheer(now, kind)?;
        self.send_crowd_input_unless_watching(now);
        Ok(())
    }

    /// Sends a vote, and resends it until its receipt arrives.
    pub fn vote(&mut self, now: Moment, poll: u64, choice: u8) -> Result<(), Error> {
        self.check()?;
        let open = self.timeline().map(|timeline| timeline.present().call_game(G::polls));
        self.crowd_sender.vote(now, poll, choice, &open.transpose()?.unwrap_or_default())?;
        self.send_crowd_input_unless_watching(now);
        Ok(())
    }

    /// Sends the pointer's position, at most twice a second.
    pub fn point(&mut self, now: Moment, x: f32, y: f32) -> Result<(), Error> {
        self.check()?;
        self.crowd_sender.point(x, y);
        self.send_crowd_input_unless_watching(now);
        Ok(())
    }

    /// Sends cheers and votes at once if there is no feed link.
    ///
    /// A watcher instead waits for the next write of the feed, and sends them in the packet that
    /// acks it. The relay staggers its writes, and so paces the whole audience. Otherwise all votes
    /// would arrive at once, and crowd out the players' packets.
    fn send_crowd_input_unless_watching(&mut self, now: Moment) {
        if self.links.feed.is_none() {
            self.send_crowd_input(now);
        }
    }

    /// Sends the cheers and votes that are due.
    fn send_crowd_input(&mut self, now: Moment) {
        let crowd_input = self.crowd_sender.poll(now).map(client_message::Kind::CrowdInput);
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

    /// Sets the players' name, from the next link to the host on. The name must be valid.
    pub(super) fn set_name(&mut self, name: String) {
        self.settings.name = name;
    }

    /// Replaces the ticket, on the open links and on future ones.
    pub fn set_ticket(&mut self, ticket: String) {
        for link in [self.links.feed, self.links.host].into_iter().flatten() {
            let renewal = client_message::Kind::Renewal(Renewal { ticket: ticket.clone() });
            self.out.push_back(ClientOutput::Net(NetAction::to_server(link, renewal)));
        }
        self.settings.ticket = ticket;
    }

    /// Returns the error that has ended this client, if any.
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

    /// The best queue position of any local player, where 1 is next.
    pub fn queue_position(&self) -> Option<u32> {
        self.local_players.iter().filter_map(|local| local.queue_position).min()
    }

    /// Why the feed link is down, while it is.
    pub fn outage(&self) -> Option<&str> {
        self.last_link_error.as_deref().filter(|_| self.lost.feed)
    }

    /// The statistics so far.
    pub fn stats(&self) -> Stats {
        Stats {
            feed_gaps: self.follower.feed_gaps,
            input_delay: self.delay.ticks(),
            round_trip: self.clock.round_trip(),
            ..self.pending.stats(self.timeline())
        }
    }

    /// The number of states, facts, effects and events held, as a measure of memory use.
    pub fn footprint(&self) -> usize {
        let local_players: usize = self.local_players.iter().map(LocalPlayer::footprint).sum();
        self.follower.footprint() + local_players + self.pending.footprint()
    }

    /// Injects a fault: see [`World::corrupt`](hushnet_sim::World::corrupt).
    pub fn corrupt(&mut self) {
        self.run_guarded(|session| session.follower.current().map_or(Ok(()), Timeline::corrupt));
    }

    /// Runs `work`, which calls game code, unless the session has already failed. An error fails
    /// the session permanently. Then flushes the outputs.
    fn run_guarded(&mut self, work: impl FnOnce(&mut Self) -> Result<(), GameError>) {
        if self.failure.is_none() {
            self.failure = work(self).err().map(Error::from);
        }
        self.flush();
    }

    fn has_seat(&self) -> bool {
        self.local_players.iter().any(LocalPlayer::has_seat)
    }

    /// Forwards the local players' entries and events, and tells [`Links`](super::Links) if the
    /// anchor or the wanted routes have changed.
    fn flush(&mut self) {
        let mut entries = std::mem::take(&mut self.outbox.entries);
        if let Some(entry::Kind::Fact(fact)) = entries.first_mut() {
            let (player, tick) = (player_id(fact.player), fact.tick);
            let span = trace::root(
                || self.trace_rate.take(self.stepped_at),
                || info_span!("input authored", %player, tick),
            );
            fact.trace = trace::context_of(&span);
        }
        if let Some(link) = self.links.host.filter(|_| !entries.is_empty()) {
            self.out.push_back(ClientOutput::DeltaSync(DeltaSyncInput::Send(link, entries)));
        }
        self.pending.events.append(&mut self.outbox.events);
        self.pending.trim_events();
        let alive = self.failure.is_none();
        let wanted = ByRoute {
            feed: alive && !(self.has_seat() && self.follower.route == Route::Host),
            host: alive && self.local_players.iter().any(LocalPlayer::needs_host),
        };
        // A seated player does not dial the feed, so an earlier loss says nothing about it now.
        self.lost.feed &= wanted.feed || !alive;
        let is_playing =
            wanted.host || self.local_players.iter().any(|local| local.intent().is_some());
        let choice = self.choice.unwrap_or(DeviceChoice { made_at: self.stepped_at, stamp_ms: 0 });
        self.choice = is_playing.then_some(choice);
        if wanted.host && self.reported_anchor != self.follower.anchor() {
            self.reported_anchor = self.follower.anchor();
            self.out.push_back(ClientOutput::Links(LinksInput::Anchor(self.reported_anchor)));
        }
        if wanted != self.wanted {
            self.wanted = wanted;
            self.out.push_back(ClientOutput::Links(LinksInput::Want(wanted)));
        }
    }
}
