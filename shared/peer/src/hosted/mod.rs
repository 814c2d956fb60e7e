//! A peer in hosted areas: the one that it is in, and those that it watches.

mod interest;
mod member;

use std::sync::Arc;

use hushnet_sim::{AreaId, Game, PlayerId};
use hushnet_sync::{
    InvalidSetting,
    admission::ClientId,
    client::{Error, ErrorKind, Event, Frame, InputDelay, Session, Stats},
    limits,
};
pub(crate) use interest::Interest;
pub(crate) use member::{Kit, Member};
use tokio_util::task::TaskTracker;

pub(crate) struct Hosted<G: Game> {
    pub home: Arc<Member<G>>,
    /// The area that it moves to as soon as that one's state is here.
    bound_for: Option<AreaId>,
    /// Whether its player waits there.
    handed_over: bool,
    interest: Interest<G>,
    /// The other areas that its user wants, and those that its game wants.
    declared: Vec<AreaId>,
    derived: Vec<AreaId>,
}

impl<G: Game> Hosted<G> {
    pub fn new(home: Member<G>, interest: Interest<G>) -> Self {
        let (home, declared, derived) = (Arc::new(home), Vec::new(), Vec::new());
        Self { home, bound_for: None, handed_over: false, interest, declared, derived }
    }

    /// `first` is the player whom it follows from area to area.
    pub fn frame(
        &mut self,
        first: PlayerId,
        mut intent: impl FnMut(usize, &G) -> Option<G::Input>,
    ) -> Result<Frame<G>, Error> {
        let arrived = self.arrive()?;
        self.home.is_loaded()?;
        let staying = self.bound_for.is_none();
        let by_slot = |slot: usize, seen: &G| staying.then(|| intent(slot, seen))?;
        let frame = self.home.session.with(|session, now| session.frame(now, by_slot))?;
        let frame = frame.expect("an area is entered only with its state");
        // A move that is waiting may date from an earlier stay. If not, the host repeats it.
        for event in frame.events().iter().filter(|_| !arrived) {
            match event {
                Event::Moved { player, area, .. } if *player == first => {
                    self.go_to(area.clone());
                    self.handed_over = true;
                }
                _ => {}
            }
        }
        self.derived = frame.state().interest(first);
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

    pub fn go_to(&mut self, area: AreaId) {
        self.bound_for = (area != *self.home.area()).then_some(area);
        self.handed_over = false;
        self.tend();
    }

    pub fn set_interest(&mut self, areas: impl IntoIterator<Item = AreaId>) -> Result<(), Error> {
        let areas: Vec<_> = areas.into_iter().collect();
        InvalidSetting::check("the number of areas to watch", areas.len(), 0..=limits::INTEREST)?;
        self.declared = areas;
        self.tend();
        Ok(())
    }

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

    pub fn set_input_delay(&mut self, delay: InputDelay) -> Result<(), Error> {
        let mut members = self.interest.members().chain([&self.home]);
        members.try_for_each(|member| {
            member.session.with(|session, _| session.set_input_delay(delay))
        })?;
        drop(members);
        self.interest.settings.input_delay = delay;
        Ok(())
    }

    pub fn set_ticket(&mut self, (client, ticket): (ClientId, String)) -> Result<(), Error> {
        if client != self.interest.settings.client {
            return Err(Error::new(ErrorKind::Invalid, "the new ticket has another subject"));
        }
        for member in self.interest.members().chain([&self.home]) {
            member.session.with(|session, _| session.set_ticket(ticket.clone()));
        }
        self.interest.settings.ticket = ticket;
        Ok(())
    }

    pub fn corrupt(&self) {
        self.home.session.with(|session, _| session.corrupt());
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.home.session.read(Session::stats);
        self.interest.add_stats(&mut stats);
        stats
    }

    /// The tasks of its links.
    pub fn tasks(&self) -> TaskTracker {
        self.interest.kit.tasks.clone()
    }
}
