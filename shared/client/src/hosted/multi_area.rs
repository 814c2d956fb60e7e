//! A client that is in one area, and may watch several others.

use std::{collections::BTreeMap, marker::PhantomData, ops::Range, time::Duration};

use hushnet_base::{AreaId, Error, ErrorKind, InvalidSetting, Moment, TokenBucket, limits};
use hushnet_protocol::{Ticket, holder_of};
use hushnet_sim::Game;

use super::Session;
use crate::{
    Seating,
    frame::{Event, Frame, LeaveReason, Stats},
    input_delay::InputDelay,
    pending_frame::Outcomes,
    seat_choice::SeatChoice,
    settings::{ClientSettings, FeedChoice},
};

/// How many new areas the client may start to watch: per second, and in a burst. Any more have to
/// wait.
const OPEN_RATE: (u32, u32) = (4, 12);
/// How long an area is still watched after it was last wanted. This avoids reconnecting when a
/// player moves back and forth near a border.
const LINGER: Duration = Duration::from_secs(1);
/// How many hand-overs in a row are remembered, to detect a loop.
const MAX_HAND_OVER_CHAIN: usize = 256;

/// The highest speed of a replay.
const MAX_SPEED: f32 = 16.0;

/// The running state machines for one area. Dropping them closes their links.
pub trait AreaClient<G: Game>: Sized {
    /// Starts a client for another area, which tries this client's relay first.
    fn start_another(&self, settings: ClientSettings) -> Self;

    /// Reads a clock that the clients of all areas share.
    fn now(&self) -> Moment;

    /// Calls the session, unless it is still starting.
    fn with<T>(&self, call: impl FnOnce(&mut Session<G>, Moment) -> T) -> Option<T>;

    /// Reads the session, unless it is still starting.
    fn read<T>(&self, read: impl FnOnce(&Session<G>) -> T) -> Option<T>;

    /// Returns the error that has stopped the machines' driver, if any.
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Returns whether the game's state has arrived, or the error that has ended this client.
    fn is_loaded(&self) -> Result<bool, Error> {
        self.check()?;
        self.read(|s| s.check().map(|()| s.timeline().is_some())).unwrap_or(Ok(false))
    }
}

/// An area that is watched, but is not the current one.
struct WatchedArea<M> {
    client: M,
    last_wanted: Moment,
}

/// Runs one [`AreaClient`] for each area, and follows the first local player from area to area.
pub struct MultiAreaClient<G: Game, M> {
    /// The settings for the current area.
    settings: ClientSettings,
    /// The client for the current area.
    current: M,
    /// The clients for the other areas.
    watched: BTreeMap<AreaId, WatchedArea<M>>,
    /// The client that shows a stretch of the past.
    replay: Option<M>,
    /// The area to move to as soon as its state has arrived.
    destination: Option<AreaId>,
    /// Whether the move is a hand-over, and the destination's session has not been told so yet.
    handed_over: bool,
    /// Whether the first local player has stepped in, and so wants a seat in the next area too.
    has_stepped_in: bool,
    /// The areas that have handed the player over since it last had a seat.
    hand_over_chain: Vec<AreaId>,
    /// The areas passed to [`set_interest`](Self::set_interest).
    user_interest: Vec<AreaId>,
    /// The areas that [`Game::interest`] returned for the last frame.
    game_interest: Vec<AreaId>,
    open_rate: TokenBucket,
    /// The summed counters of the areas that are no longer watched.
    past_stats: Stats,
    /// The outcomes of effects and commands in areas that are no longer watched. The next frame
    /// delivers them.
    outcomes: Vec<Outcomes<G>>,
    has_warned_of_interest: bool,
    game: PhantomData<fn() -> G>,
}

impl<G: Game, M: AreaClient<G>> MultiAreaClient<G, M> {
    /// Creates the client. `current` must already have started, with `settings`.
    pub fn new(current: M, settings: ClientSettings) -> Self {
        Self {
            settings,
            current,
            watched: BTreeMap::new(),
            replay: None,
            destination: None,
            handed_over: false,
            has_stepped_in: false,
            hand_over_chain: Vec::new(),
            user_interest: Vec::new(),
            game_interest: Vec::new(),
            open_rate: TokenBucket::new(OPEN_RATE.0, OPEN_RATE.1),
            past_stats: Stats::default(),
            outcomes: Vec::new(),
            has_warned_of_interest: false,
            game: PhantomData,
        }
    }

    /// The current area.
    pub fn area(&self) -> &AreaId {
        &self.settings.area
    }

    /// The client for the current area.
    pub fn current(&self) -> &M {
        &self.current
    }

    /// Calls the session of the current area.
    pub fn with_current_session<T>(&self, call: impl FnOnce(&mut Session<G>, Moment) -> T) -> T {
        self.current.with(call).expect("an area is entered only after its client has started")
    }

    /// The clients for all areas, with the current area's first.
    pub fn clients(&self) -> impl Iterator<Item = &M> {
        let watched = self.watched.values().map(|watched| &watched.client);
        [&self.current].into_iter().chain(watched).chain(&self.replay)
    }

    /// See [`Session::frame`].
    pub fn frame(
        &mut self,
        mut intent: impl FnMut(usize, &G) -> Option<G::Input>,
    ) -> Result<Option<Frame<G>>, Error> {
        let arrived = self.arrive()?;
        self.current.check()?;
        let staying = self.destination.is_none();
        let first = self.settings.client.player(0);
        let by_slot = |slot: usize, seen: &G| staying.then(|| intent(slot, seen))?;
        let Some(mut frame) =
            self.with_current_session(|session, now| session.frame(now, by_slot))?
        else {
            return Ok(None);
        };
        // Ignore the events of the first frame after arriving: a buffered move may be from an
        // earlier visit. If the move is still valid, the host repeats it.
        for event in frame.events().iter().filter(|_| !arrived) {
            match event {
                Event::Moved { player, area, .. } if *player == first => self.follow(area),
                Event::Unseated { player, reason, .. } if *player == first => {
                    use LeaveReason::{Expired, Moved, Passive};
                    self.has_stepped_in &= matches!(reason, Expired | Moved | Passive);
                    self.hand_over_chain.clear();
                }
                _ => {}
            }
        }
        if self.is_moving() && self.has_stepped_in && frame.situation.seat == Seating::Watching {
            frame.situation.seat = Seating::Joining;
        }
        self.game_interest = frame.state().interest(first);
        let (wanted, limit) = (self.game_interest.len(), limits::INTEREST);
        if wanted > limit && !std::mem::replace(&mut self.has_warned_of_interest, true) {
            tracing::warn!(
                "the game is interested in {wanted} areas, and only the first {limit} are watched"
            );
        }
        self.game_interest.truncate(limit);
        self.update_watched();
        let others = self.watched.values().map(|watched| &watched.client);
        let outcomes =
            others.filter_map(|client| client.with(|session, _| session.take_outcomes(false)));
        for Outcomes { effects, events } in self.outcomes.drain(..).chain(outcomes) {
            frame.effects.extend(effects);
            frame.events.extend(events);
        }
        Ok(Some(frame))
    }

    /// See [`Session::choose_seat`].
    pub fn choose_seat(&mut self, slot: usize, wants_seat: bool) {
        if slot == 0 {
            self.has_stepped_in = wants_seat;
            if wants_seat && self.is_moving() {
                return;
            }
        }
        self.current.with(|session, now| session.choose_seat(now, slot, wants_seat));
    }

    /// Follows a hand-over to `to`, unless the hand-overs form a loop.
    ///
    /// An area that has lost ticks may have forgotten that the player came back, so that several
    /// areas each redirect to the next. The player then stays where it is, and joins as if by its
    /// own choice.
    fn follow(&mut self, to: &AreaId) {
        if self.hand_over_chain.contains(&self.settings.area) {
            return self.hand_over_chain.clear();
        }
        if self.hand_over_chain.len() == MAX_HAND_OVER_CHAIN {
            self.hand_over_chain.remove(0);
        }
        self.hand_over_chain.push(self.settings.area.clone());
        self.destination = (*to != self.settings.area).then(|| to.clone());
        self.handed_over = true;
        self.update_watched();
    }

    /// Makes the destination the current area if its state has arrived, and returns whether it did.
    fn arrive(&mut self) -> Result<bool, Error> {
        let Some(area) = self.destination.clone() else { return Ok(false) };
        let Some(WatchedArea { client: new, .. }) = self.watched.get(&area) else {
            return Ok(false);
        };
        self.handed_over = self.handed_over && new.with(Session::expect_hand_over).is_none();
        if !new.is_loaded().inspect_err(|_| self.destination = None)? {
            return Ok(false);
        }
        let new = self.watched.remove(&area).expect("the destination is watched").client;
        let old = std::mem::replace(&mut self.current, new);
        if self.has_stepped_in {
            old.with(|session, now| session.set_choice(now, 0, SeatChoice::ByIntent));
            self.current.with(|session, now| session.choose_seat(now, 0, true));
        }
        let old_area = std::mem::replace(&mut self.settings.area, area);
        self.watched.insert(old_area, WatchedArea { client: old, last_wanted: self.current.now() });
        self.destination = None;
        Ok(true)
    }

    /// Starts clients for the wanted areas in order of priority, and drops those that have not been
    /// wanted for [`LINGER`].
    fn update_watched(&mut self) {
        let now = self.current.now();
        let wanted = self.destination.iter().chain(&self.user_interest).chain(&self.game_interest);
        for area in wanted.filter(|&area| *area != self.settings.area) {
            if let Some(watched) = self.watched.get_mut(area) {
                watched.last_wanted = now;
            } else if self.open_rate.take(now) {
                self.settings.areas_before += 1;
                let settings = ClientSettings { area: area.clone(), ..self.settings.clone() };
                let client = self.current.start_another(settings);
                self.watched.insert(area.clone(), WatchedArea { client, last_wanted: now });
            }
        }
        let expired = self.watched.extract_if(.., |_, watched| watched.last_wanted + LINGER < now);
        for (_, WatchedArea { client: gone, .. }) in expired {
            gone.read(|session| self.past_stats.add_counters(&session.stats()));
            let outcomes = gone.with(|session, _| session.take_outcomes(true));
            self.outcomes.extend(outcomes.filter(|all| all.effects.len() + all.events.len() > 0));
        }
    }

    /// Whether the client is waiting for the state of an area that it is moving to.
    pub fn is_moving(&self) -> bool {
        self.destination.is_some()
    }

    /// Moves to another area without a hand-over.
    pub fn go_to(&mut self, area: AreaId) {
        self.destination = (area != self.settings.area).then_some(area);
        self.handed_over = false;
        self.hand_over_chain.clear();
        self.update_watched();
    }

    /// Watches these areas, in addition to those that [`Game::interest`] returns.
    pub fn set_interest(&mut self, areas: impl IntoIterator<Item = AreaId>) -> Result<(), Error> {
        let areas: Vec<_> = areas.into_iter().collect();
        InvalidSetting::check("the number of areas to watch", areas.len(), 0..=limits::INTEREST)?;
        self.user_interest = areas;
        self.update_watched();
        Ok(())
    }

    /// For each watched area, a frame or the reason why it cannot be watched. Areas that are still
    /// loading are left out.
    pub fn neighbours(&mut self) -> Vec<Result<Frame<G>, Error>> {
        self.update_watched();
        let frame = |WatchedArea { client, .. }: &WatchedArea<M>| {
            let frame = || client.with(|s, now| s.frame(now, |_, _| None)).unwrap_or(Ok(None));
            client.check().and_then(|()| frame()).transpose()
        };
        self.watched.values().filter_map(frame).collect()
    }

    /// Starts to fetch these ticks of the current area, in place of any earlier replay.
    pub fn start_replay(&mut self, ticks: Range<u64>) -> Result<(), Error> {
        if self.settings.feed == FeedChoice::Link {
            return Err(Error::new(ErrorKind::Invalid, "a replay needs the server's web address"));
        }
        let rules = self.current.read(Session::rules).flatten().unwrap_or_default();
        let (length, longest) =
            (ticks.end.saturating_sub(ticks.start), rules.ticks_in(limits::LONGEST_REPLAY));
        InvalidSetting::check("the number of ticks of a replay", length, 1..=longest)?;
        InvalidSetting::check("the end of a replay", ticks.end, 1..=limits::TICKS)?;
        self.stop_replay();
        self.settings.areas_before += 1;
        let (feed, replay) = (FeedChoice::Segments, Some(ticks));
        let settings = ClientSettings { feed, replay, ..self.settings.clone() };
        self.replay = Some(self.current.start_another(settings));
        Ok(())
    }

    /// The replay's next frame, or `None` while it is loading or if there is none. An error ends it.
    pub fn replay_frame(&mut self, speed: f32) -> Result<Option<Frame<G>>, Error> {
        InvalidSetting::check("the speed of a replay", speed, 0.0..=MAX_SPEED)?;
        let Some(client) = &self.replay else { return Ok(None) };
        let frame = || client.with(|session, now| session.replay_frame(now, speed));
        client
            .check()
            .and_then(|()| frame().unwrap_or(Ok(None)))
            .inspect_err(|_| self.stop_replay())
    }

    /// The statistics of the replay alone.
    pub fn replay_stats(&self) -> Stats {
        self.replay.as_ref().and_then(|client| client.read(Session::stats)).unwrap_or_default()
    }

    /// Ends the replay, if there is one.
    pub fn stop_replay(&mut self) {
        if let Some(stats) = self.replay.take().and_then(|client| client.read(Session::stats)) {
            self.past_stats.add_counters(&stats);
        }
    }

    /// Validates new settings, and applies them to the current and future clients of all areas.
    fn change(
        &mut self,
        settings: ClientSettings,
        change: impl Fn(&mut Session<G>, &ClientSettings),
    ) -> Result<(), Error> {
        settings.validate()?;
        for client in self.clients() {
            client.with(|session, _| change(session, &settings));
        }
        self.settings = settings;
        Ok(())
    }

    /// See [`Session::set_input_delay`].
    pub fn set_input_delay(&mut self, input_delay: InputDelay) -> Result<(), Error> {
        let settings = ClientSettings { input_delay, ..self.settings.clone() };
        self.change(settings, |session, valid| drop(session.set_input_delay(valid.input_delay)))
    }

    /// Sets the players' name, from the next link to a host on.
    pub fn set_name(&mut self, name: String) -> Result<(), Error> {
        let settings = ClientSettings { name, ..self.settings.clone() };
        self.change(settings, |session, valid| session.set_name(valid.name.clone()))
    }

    /// Replaces the ticket. The new ticket must have the same subject.
    pub fn set_ticket(&mut self, ticket: &Ticket) -> Result<(), Error> {
        let (client, ticket) = holder_of(ticket);
        if client != self.settings.client {
            return Err(Error::new(
                ErrorKind::Invalid,
                "the new ticket is for a different subject",
            ));
        }
        let settings = ClientSettings { ticket, ..self.settings.clone() };
        self.change(settings, |session, valid| session.set_ticket(valid.ticket.clone()))
    }

    /// The current area's statistics, with the counters summed over all areas.
    pub fn stats(&self) -> Stats {
        let mut all = self.clients().filter_map(|client| client.read(Session::stats));
        let mut stats = all.next().unwrap_or_default();
        all.chain([self.past_stats]).for_each(|other| stats.add_counters(&other));
        stats
    }
}
