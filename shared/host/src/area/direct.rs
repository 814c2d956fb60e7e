//! An area with no links and no clock, for tests of a game's rules. It has a real area's seats and
//! authority, and runs one tick at a time.

use std::{sync::Arc, time::Duration};

use hushnet_base::{AreaId, ClientId, CloseReason, Error, PlayerId, StateMachine};
use hushnet_proto::{CrowdInput, Fact, Receipt, Run, UnseatedReason, place::State};
use hushnet_protocol::{AreaJournal, admission::Rights};
use hushnet_sim::{Game, GameError, World};

use super::{
    AreaOutput, AreaSettings, Authority, AuthorityInput,
    seats::{Change, Request, Seats, Window},
};
use crate::{
    game::{HostedGame, hosted},
    relay::FanoutInput,
};

/// An area whose every fact applies at the next tick.
pub struct DirectArea {
    settings: AreaSettings,
    seats: Seats,
    authority: Authority,
    /// The facts of the next tick.
    facts: Vec<Fact>,
    /// What players have been told of their seats since this was last emptied.
    pub places: Vec<(PlayerId, State)>,
    /// The answers to ballots since this was last emptied.
    pub receipts: Vec<Receipt>,
}

impl DirectArea {
    /// Starts an area from this state.
    pub fn new<G: Game>(
        area: &AreaId,
        world: &World<G>,
        settings: AreaSettings,
    ) -> Result<Self, Error> {
        let game: Arc<dyn HostedGame> = hosted::<G>();
        let journal = AreaJournal::new(settings.rules, world)?;
        let state = game.load(journal.base.snapshot.clone(), world.setup())?;
        Ok(Self {
            seats: Seats::new(&settings, game.default_input()),
            authority: Authority::new(G::ID, area, state, &journal, &settings, Duration::ZERO),
            facts: Vec::new(),
            places: Vec::new(),
            receipts: Vec::new(),
            settings,
        })
    }

    fn window(&self) -> Window {
        let tick = self.authority.state().tick();
        let now = Duration::from_micros(self.settings.rules.time_of(tick) as u64);
        Window { now, sealed: tick, first_open: tick, present: tick, last_open: tick }
    }

    /// Asks the game about the applicants, and collects what has changed.
    fn settle(&mut self) -> Result<(), GameError> {
        let window = self.window();
        self.seats.ask_soon();
        while let Some(applicants) = self.seats.poll_applicants(window.now) {
            let admissions = self.authority.admit(applicants)?;
            self.seats.admit(window, admissions);
        }
        self.seats.send_due_notices(window);
        for change in std::mem::take(&mut self.seats.changes) {
            match change {
                Change::Fact(fact) => self.facts.push(fact),
                Change::Place(player, state) => self.places.push((player, state)),
            }
        }
        Ok(())
    }

    /// Asks for a seat. `data` is that of the player's ticket.
    pub fn request_seat(
        &mut self,
        player: PlayerId,
        name: &str,
        data: String,
    ) -> Result<(), GameError> {
        let rights = &Rights { data, ..Rights::default() };
        self.seats.request(self.window(), Request { player, name, rights, follows: false });
        self.settle()
    }

    /// Gives up a seat, or a place in the queue.
    pub fn leave(&mut self, player: PlayerId) -> Result<(), GameError> {
        self.seats.unseat(self.window(), player, Some(UnseatedReason::Asked));
        self.settle()
    }

    /// Ends the link of a player's client.
    pub fn disconnect(&mut self, player: PlayerId) {
        self.seats.disconnect(self.window(), ClientId::of(player).0);
    }

    /// Accepts a player's input change or command for the next tick.
    pub fn accept(&mut self, fact: Fact) -> Result<(), CloseReason> {
        let window = self.window();
        self.seats.accept(window, Fact { tick: window.present, ..fact })
    }

    /// Passes on an input of the authority, such as an operator's command.
    pub fn send(&mut self, input: AuthorityInput) {
        self.authority.handle(self.window().now, input);
        while self.authority.poll_output().is_some() {}
    }

    /// Adds cheers, ballots or pointers for the next tick.
    pub fn add_crowd_input(&mut self, input: CrowdInput) {
        self.authority.counter.add(input);
    }

    /// Runs the next tick, and returns it with all its facts and reports.
    pub fn step(&mut self) -> Result<Run, GameError> {
        let Window { now, present: tick, .. } = self.window();
        self.settle()?;
        self.authority.counter.make_due();
        let facts = self.facts.extract_if(.., |fact| fact.tick <= tick).collect();
        let executed = self.authority.run(now, Run { end: tick + 1, facts, ..Run::default() })?;
        for reply in executed.replies {
            if let AreaOutput::Relay(FanoutInput::Receipts(receipts)) = reply {
                self.receipts.extend(receipts);
            }
        }
        self.seats.on_seal();
        self.seats.dismiss(self.window(), executed.unseats);
        self.seats.sweep(self.window());
        self.settle().map(|()| executed.run)
    }
}
