//! Which of a participant's parts gets which mail, whatever runs them.

use hushnet_sim::Game;

use super::{
    Exchange, ExchangeMail, Links, LinksMail, Mail, Parts, Repair, RepairMail, Session, SessionMail,
};
use crate::{
    Address, Io, Moment, Part, earliest,
    inline::{Cell, settle},
};

/// The addresses of a participant's four parts.
pub struct Router<G: Game> {
    /// The transport part.
    pub links: Address<LinksMail>,
    /// The sync part.
    pub exchange: Address<ExchangeMail>,
    /// The rollback part.
    pub session: Address<SessionMail<G>>,
    /// The recovery part.
    pub repair: Address<RepairMail>,
}

impl<G: Game> Router<G> {
    /// Delivers mail to its part, or returns it if it is for the network.
    pub fn route(&self, mail: Mail<G>) -> Option<Io> {
        match mail {
            Mail::Links(mail) => (self.links)(mail),
            Mail::Exchange(mail) => (self.exchange)(mail),
            Mail::Session(mail) => (self.session)(mail),
            Mail::Repair(mail) => (self.repair)(mail),
            Mail::Dial(link, _, address) => return Some(Io::Dial(link, address)),
            Mail::Net(action) => return Some(Io::Net(action)),
        }
        None
    }
}

/// A participant whose parts all run on the caller's thread.
pub struct Inline<G: Game> {
    /// Links, liveness and clock samples. News from the network goes into its inbox.
    pub links: Cell<Links<G>>,
    /// Deltas and acks.
    pub exchange: Cell<Exchange<G>>,
    /// The timeline and the game.
    pub session: Cell<Session<G>>,
    repair: Cell<Repair<G>>,
    router: Router<G>,
}

impl<G: Game> From<Parts<G>> for Inline<G> {
    fn from(parts: Parts<G>) -> Self {
        let (links, exchange) = (Cell::new(parts.links), Cell::new(parts.exchange));
        let (session, repair) = (Cell::new(parts.session), Cell::new(parts.repair));
        let router = Router {
            links: links.inbox.address(),
            exchange: exchange.inbox.address(),
            session: session.inbox.address(),
            repair: repair.inbox.address(),
        };
        Self { links, exchange, session, repair, router }
    }
}

impl<G: Game> Inline<G> {
    /// Runs the parts, in an order drawn from `order`, until all are idle. `inspect` sees all their
    /// mail. Returns what the network is to do.
    pub fn settle(
        &mut self,
        now: Moment,
        order: u64,
        mut inspect: impl FnMut(&Mail<G>),
    ) -> Vec<Io> {
        let mut io = Vec::new();
        settle(4, order, |index| {
            let turn = match index {
                0 => self.links.turn(now),
                1 => self.exchange.turn(now),
                2 => self.session.turn(now),
                _ => self.repair.turn(now),
            };
            turn.deliver(|mail| {
                inspect(&mail);
                io.extend(self.router.route(mail));
            })
        });
        io
    }

    /// When the next part is due.
    pub fn deadline(&self) -> Option<Moment> {
        earliest([
            self.links.part.poll_timeout(),
            self.exchange.part.poll_timeout(),
            self.session.part.poll_timeout(),
            self.repair.part.poll_timeout(),
        ])
    }
}
