//! The handle that a game loop holds.

use std::{sync::Arc, time::Duration};

use hushnet_actor::wait;
use hushnet_sim::{AreaId, Game, PlayerId};
use hushnet_sync::{
    InvalidSetting,
    client::{CommandId, Error, ErrorKind, Event, Frame, InputDelay, Session, Stats},
    limits,
};
use hushnet_transport::Url;

use crate::{PeerBuilder, interest::Interest, member::Member};

/// How long [`Peer::leave`] waits for its last packet to get out.
const FAREWELL: Duration = Duration::from_millis(500);

/// One participant. It is in one area, where it watches until it has an intent and plays while it
/// has one. It can watch other areas too.
///
/// Background threads keep it connected, reconnect it, and keep its game running when no loop
/// calls [`frame`](Self::frame). Dropping it leaves the area.
pub struct Peer<G: Game> {
    home: Arc<Member<G>>,
    /// The area that it moves to as soon as that one's state is here.
    bound_for: Option<AreaId>,
    /// Whether its player waits there.
    handed_over: bool,
    interest: Interest<G>,
    /// The other areas that its user wants, and those that its game wants.
    declared: Vec<AreaId>,
    derived: Vec<AreaId>,
    players: Vec<PlayerId>,
}

impl<G: Game> Peer<G> {
    pub(crate) fn new(home: Member<G>, interest: Interest<G>) -> Self {
        let (home, players) = (Arc::new(home), interest.settings.players());
        Self {
            home,
            bound_for: None,
            handed_over: false,
            interest,
            declared: Vec::new(),
            derived: Vec::new(),
            players,
        }
    }

    /// Connects with the default settings, and blocks until the game's state is here.
    pub fn connect(url: &Url) -> Result<Self, Error> {
        Self::builder(url).connect()
    }

    /// Settings for a peer that will join this URL.
    pub fn builder(url: &Url) -> PeerBuilder<G> {
        PeerBuilder::new(url.clone())
    }

    /// The id that the first local player has in the game, whenever it has a seat.
    pub fn player(&self) -> PlayerId {
        self.players[0]
    }

    /// The ids of all local players.
    pub fn players(&self) -> &[PlayerId] {
        &self.players
    }

    /// How many ticks make a second in this area.
    pub fn tick_rate(&self) -> u32 {
        let rules = self.home.session.read(Session::rules);
        rules.expect("connecting waits for the rules").tick_rate
    }

    /// Runs the ticks that are due, and says what to show. Call it once for each picture.
    ///
    /// `intent` is asked for each local player, and is shown the corrected state. `Some` takes or
    /// keeps a seat. `None` is hands off, and after a while gives the seat up.
    ///
    /// When the game hands the first local player over, the peer follows, and its frames show the
    /// new area.
    ///
    /// An intent that is too large, or a move to an area that cannot be had, fails this call alone.
    /// Any other error is final.
    pub fn frame(
        &mut self,
        mut intent: impl FnMut(&G, PlayerId) -> Option<G::Input>,
    ) -> Result<Frame<G>, Error> {
        let arrived = self.arrive()?;
        self.check()?;
        let staying = self.bound_for.is_none();
        let by_slot = |slot: usize, seen: &G| staying.then(|| intent(seen, self.players[slot]))?;
        let frame = self.home.session.with(|session, now| session.frame(now, by_slot))?;
        let frame = frame.expect("an area is entered only with its state");
        // A move that is waiting may date from an earlier stay. If not, the host repeats it.
        for event in frame.events().iter().filter(|_| !arrived) {
            match event {
                Event::Moved { player, area, .. } if *player == self.player() => {
                    self.go_to(area.clone());
                    self.handed_over = true;
                }
                _ => {}
            }
        }
        self.derived = frame.state().interest(self.player());
        self.derived.truncate(limits::INTEREST);
        self.tend();
        Ok(frame)
    }

    /// Enters the area that it is bound for, and returns whether it has.
    fn arrive(&mut self) -> Result<bool, Error> {
        let Some(new) = self.bound_for.as_ref().and_then(|area| self.interest.get(area)).cloned()
        else {
            return Ok(false);
        };
        let loaded = new.is_loaded().inspect_err(|_| self.bound_for = None)?;
        if loaded {
            let old = std::mem::replace(&mut self.home, new);
            self.interest.swap(old, self.home.area());
            self.bound_for = None;
        } else if std::mem::take(&mut self.handed_over) {
            new.session.with(Session::insist);
        }
        Ok(loaded)
    }

    fn tend(&mut self) {
        let wanted = self.bound_for.iter().chain(&self.declared).chain(&self.derived);
        self.interest.want(&self.home, wanted.filter(|&area| area != self.home.area()));
    }

    /// The area that it is in.
    pub fn area(&self) -> &AreaId {
        self.home.area()
    }

    /// Moves to another area by its own choice, as a stranger there. Frames show the old area
    /// until the new one's state is here.
    pub fn go_to(&mut self, area: AreaId) {
        self.bound_for = (area != *self.area()).then_some(area);
        self.handed_over = false;
        self.tend();
    }

    /// Watches these areas, at most eight, beside those that [`Game::interest`] names. It starts on
    /// four new ones a second, and lets go of one a second after it was last wanted.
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
        let frame = |member: &Arc<Member<G>>| {
            member
                .is_loaded()
                .and_then(|_| member.session.with(|s, now| s.frame(now, |_, _| None)))
                .transpose()
        };
        self.interest.members().filter_map(frame).collect()
    }

    /// Cheers, with a kind from 0 to 7. It needs no seat, and is lost while no link is up.
    pub fn cheer(&mut self, kind: u8) -> Result<(), Error> {
        self.home.session.with(|session, now| session.cheer(now, kind))
    }

    /// Votes in one of [`Game::polls`]. It needs no seat, and only an identity's first vote counts.
    /// The receipt comes as an `Event::Voted`.
    pub fn vote(&mut self, poll: u64, choice: u8) -> Result<(), Error> {
        self.home.session.with(|session, now| session.vote(now, poll, choice))
    }

    /// Issues a command for a local player who has a seat. It applies exactly once and in order,
    /// or comes back as an `Event::CommandFailed`.
    pub fn command(&mut self, player: PlayerId, command: G::Command) -> Result<CommandId, Error> {
        self.check()?;
        let slot = self.players.iter().position(|&local| local == player).ok_or_else(|| {
            Error::new(ErrorKind::Invalid, format!("{player} is not a player of this peer"))
        })?;
        self.home.session.with(|session, now| session.command(now, slot, command))
    }

    /// Changes the input delay. No input is lost or doubled by the change.
    pub fn set_input_delay(&mut self, delay: InputDelay) -> Result<(), Error> {
        let mut members = self.interest.members().chain([&self.home]);
        members.try_for_each(|member| {
            member.session.with(|session, _| session.set_input_delay(delay))
        })?;
        drop(members);
        self.interest.settings.input_delay = delay;
        Ok(())
    }

    /// What this peer has done so far.
    pub fn stats(&self) -> Stats {
        let mut stats = self.home.session.read(Session::stats);
        self.interest.add_stats(&mut stats);
        stats
    }

    /// The error that has ended this peer, if one has.
    pub fn check(&self) -> Result<(), Error> {
        self.home.is_loaded().map(drop)
    }

    /// Leaves the area, and blocks for up to half a second so that the server hears of it even if
    /// the process ends next.
    pub fn leave(self) {
        let tasks = self.interest.kit.tasks.clone();
        drop(self);
        tasks.close();
        wait(async move { drop(tokio::time::timeout(FAREWELL, tasks.wait()).await) });
    }
}
