//! A participant in many areas: the one that it is in, and those that it watches.

use std::{collections::BTreeMap, marker::PhantomData, time::Duration};

use hushnet_base::{AreaId, Error, ErrorKind, InvalidSetting, Moment, TokenBucket, limits};
use hushnet_protocol::{Ticket, holder_of};
use hushnet_sim::Game;

use super::Session;
use crate::{
    frame::{Event, Frame, Stats},
    input_delay::InputDelay,
    pending_frame::Outcomes,
    settings::ClientSettings,
};

/// Areas that it starts to watch per second, and in a burst. More wait their turn.
const OPENINGS: (u32, u32) = (4, 12);
/// How long an area is still watched after it was last wanted, for a player who dithers at a border.
const LINGER: Duration = Duration::from_secs(1);
/// How many areas that have sent its player on are remembered.
const LONGEST_CIRCLE: usize = 256;

/// The running parts for one area. Dropping them ends their links.
pub trait AreaClient<G: Game>: Sized {
    /// Starts those for another area, which try this one's relay first.
    fn start_another(&self, settings: ClientSettings) -> Self;

    /// A clock that all members share.
    fn now(&self) -> Moment;

    /// Calls the session, unless it is still starting.
    fn with<T>(&self, call: impl FnOnce(&mut Session<G>, Moment) -> T) -> Option<T>;

    /// Reads the session, unless it is still starting.
    fn read<T>(&self, read: impl FnOnce(&Session<G>) -> T) -> Option<T>;

    /// The error that has stopped whatever drives the parts.
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Whether the game's state is here, or the error that has ended it.
    fn is_loaded(&self) -> Result<bool, Error> {
        self.check()?;
        self.read(|s| s.check().map(|()| s.timeline().is_some())).unwrap_or(Ok(false))
    }
}

/// Follows the first local player from area to area.
pub struct MultiAreaClient<G: Game, M> {
    /// Those of the area that it is in.
    settings: ClientSettings,
    home: M,
    /// The others, and when each was last wanted.
    watched: BTreeMap<AreaId, (M, Moment)>,
    /// The area that it moves to as soon as that one's state is here.
    bound_for: Option<AreaId>,
    /// Whether its player waits there, and that area's session is yet to be told.
    handed_over: bool,
    /// The areas that have sent its player on since it last had a seat.
    sent_on_by: Vec<AreaId>,
    /// The other areas that its user wants, and those that its game wants.
    declared: Vec<AreaId>,
    derived: Vec<AreaId>,
    openings: TokenBucket,
    /// The counts of areas that are no longer watched.
    past: Stats,
    /// What has come of effects and commands in areas that it has left. The next frame brings it.
    outcomes: Vec<Outcomes<G>>,
    has_warned_of_interest: bool,
    game: PhantomData<fn() -> G>,
}

impl<G: Game, M: AreaClient<G>> MultiAreaClient<G, M> {
    /// `home` has started, with these settings.
    pub fn new(home: M, settings: ClientSettings) -> Self {
        Self {
            settings,
            home,
            watched: BTreeMap::new(),
            bound_for: None,
            handed_over: false,
            sent_on_by: Vec::new(),
            declared: Vec::new(),
            derived: Vec::new(),
            openings: TokenBucket::new(OPENINGS.0, OPENINGS.1),
            past: Stats::default(),
            outcomes: Vec::new(),
            has_warned_of_interest: false,
            game: PhantomData,
        }
    }

    /// The area that it is in.
    pub fn area(&self) -> &AreaId {
        &self.settings.area
    }

    /// That area's member.
    pub fn home(&self) -> &M {
        &self.home
    }

    /// Calls that area's session.
    pub fn at_home<T>(&self, call: impl FnOnce(&mut Session<G>, Moment) -> T) -> T {
        self.home.with(call).expect("an area is entered only once its member has started")
    }

    /// All its members.
    pub fn members(&self) -> impl Iterator<Item = &M> {
        [&self.home].into_iter().chain(self.watched.values().map(|(member, _)| member))
    }

    /// See [`Session::frame`].
    pub fn frame(
        &mut self,
        mut intent: impl FnMut(usize, &G) -> Option<G::Input>,
    ) -> Result<Option<Frame<G>>, Error> {
        let arrived = self.arrive()?;
        self.home.check()?;
        let (staying, first) = (self.bound_for.is_none(), self.settings.client.player(0));
        let by_slot = |slot: usize, seen: &G| staying.then(|| intent(slot, seen))?;
        let Some(mut frame) = self.at_home(|session, now| session.frame(now, by_slot))? else {
            return Ok(None);
        };
        // A move that is waiting may date from an earlier stay. If not, the host repeats it.
        for event in frame.events().iter().filter(|_| !arrived) {
            match event {
                Event::Moved { player, area, .. } if *player == first => self.follow(area),
                Event::Unseated { player, .. } if *player == first => self.sent_on_by.clear(),
                _ => {}
            }
        }
        self.derived = frame.state().interest(first);
        let (wanted, limit) = (self.derived.len(), limits::INTEREST);
        if wanted > limit && !std::mem::replace(&mut self.has_warned_of_interest, true) {
            tracing::warn!(
                "the game is interested in {wanted} areas, and only the first {limit} are watched"
            );
        }
        self.derived.truncate(limit);
        self.tend();
        let others = self.watched.values().map(|(member, _)| member);
        let news =
            others.filter_map(|member| member.with(|session, _| session.take_outcomes(false)));
        for Outcomes { effects, events } in self.outcomes.drain(..).chain(news) {
            frame.effects.extend(effects);
            frame.events.extend(events);
        }
        Ok(Some(frame))
    }

    /// Goes where the area that it is in has sent its player, unless that leads in a circle.
    ///
    /// An area that has lost ticks may have forgotten that the player came back, so that each of
    /// several areas names the next. The player then stays, and joins as by its own choice.
    fn follow(&mut self, to: &AreaId) {
        if self.sent_on_by.contains(&self.settings.area) {
            return self.sent_on_by.clear();
        }
        if self.sent_on_by.len() == LONGEST_CIRCLE {
            self.sent_on_by.remove(0);
        }
        self.sent_on_by.push(self.settings.area.clone());
        self.bound_for = (*to != self.settings.area).then(|| to.clone());
        self.handed_over = true;
        self.tend();
    }

    /// Enters the area that it is bound for, and returns whether it has.
    fn arrive(&mut self) -> Result<bool, Error> {
        let Some(area) = self.bound_for.clone() else { return Ok(false) };
        let Some((new, _)) = self.watched.get(&area) else { return Ok(false) };
        self.handed_over = self.handed_over && new.with(Session::expect_hand_over).is_none();
        if !new.is_loaded().inspect_err(|_| self.bound_for = None)? {
            return Ok(false);
        }
        let (new, _) = self.watched.remove(&area).expect("it was just found");
        let old = std::mem::replace(&mut self.home, new);
        self.watched
            .insert(std::mem::replace(&mut self.settings.area, area), (old, self.home.now()));
        self.bound_for = None;
        Ok(true)
    }

    /// Starts to watch what is wanted, the first ones first, and lets go of the rest.
    fn tend(&mut self) {
        let now = self.home.now();
        let wanted = self.bound_for.iter().chain(&self.declared).chain(&self.derived);
        for area in wanted.filter(|&area| *area != self.settings.area) {
            if let Some((_, wanted_at)) = self.watched.get_mut(area) {
                *wanted_at = now;
            } else if self.openings.take(now) {
                self.settings.areas_before += 1;
                let settings = ClientSettings { area: area.clone(), ..self.settings.clone() };
                self.watched.insert(area.clone(), (self.home.start_another(settings), now));
            }
        }
        for (_, (gone, _)) in self.watched.extract_if(.., |_, (_, at)| *at + LINGER < now) {
            gone.read(|session| self.past.absorb(&session.stats()));
            let outcomes = gone.with(|session, _| session.take_outcomes(true));
            self.outcomes.extend(outcomes.filter(|all| all.effects.len() + all.events.len() > 0));
        }
    }

    /// Moves to another area by its own choice.
    pub fn go_to(&mut self, area: AreaId) {
        self.bound_for = (area != self.settings.area).then_some(area);
        self.handed_over = false;
        self.sent_on_by.clear();
        self.tend();
    }

    /// Watches these areas, beside those that the game names.
    pub fn set_interest(&mut self, areas: impl IntoIterator<Item = AreaId>) -> Result<(), Error> {
        let areas: Vec<_> = areas.into_iter().collect();
        InvalidSetting::check("the number of areas to watch", areas.len(), 0..=limits::INTEREST)?;
        self.declared = areas;
        self.tend();
        Ok(())
    }

    /// A frame of each other area whose state is here, or the reason why it cannot be watched.
    pub fn neighbours(&mut self) -> Vec<Result<Frame<G>, Error>> {
        self.tend();
        let frame = |(member, _): &(M, Moment)| {
            let frame = || member.with(|s, now| s.frame(now, |_, _| None)).unwrap_or(Ok(None));
            member.check().and_then(|()| frame()).transpose()
        };
        self.watched.values().filter_map(frame).collect()
    }

    /// Changes the settings of all members, present and future.
    fn change(
        &mut self,
        settings: ClientSettings,
        change: impl Fn(&mut Session<G>, &ClientSettings),
    ) -> Result<(), Error> {
        settings.validate()?;
        self.members().for_each(|member| _ = member.with(|session, _| change(session, &settings)));
        self.settings = settings;
        Ok(())
    }

    /// See [`Session::set_input_delay`].
    pub fn set_input_delay(&mut self, input_delay: InputDelay) -> Result<(), Error> {
        let settings = ClientSettings { input_delay, ..self.settings.clone() };
        self.change(settings, |session, valid| drop(session.set_input_delay(valid.input_delay)))
    }

    /// Calls its players this from their next seat on.
    pub fn set_name(&mut self, name: String) -> Result<(), Error> {
        let settings = ClientSettings { name, ..self.settings.clone() };
        self.change(settings, |session, valid| session.set_name(valid.name.clone()))
    }

    /// Shows a newer ticket, with the same subject, from now on.
    pub fn set_ticket(&mut self, ticket: &Ticket) -> Result<(), Error> {
        let (client, ticket) = holder_of(ticket);
        if client != self.settings.client {
            return Err(Error::new(ErrorKind::Invalid, "the new ticket has another subject"));
        }
        let settings = ClientSettings { ticket, ..self.settings.clone() };
        self.change(settings, |session, valid| session.set_ticket(valid.ticket.clone()))
    }

    /// The counts of all areas, and the rest of the one that it is in.
    pub fn stats(&self) -> Stats {
        let mut all = self.members().filter_map(|member| member.read(Session::stats));
        let mut stats = all.next().unwrap_or_default();
        all.chain([self.past]).for_each(|other| stats.absorb(&other));
        stats
    }
}
