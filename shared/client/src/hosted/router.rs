//! Which of a participant's parts gets which mail, whatever runs them.

use hushnet_base::{
    InputSender, IoRequest, Moment, StateMachine, earliest,
    inline::{InlineActor, settle},
};
use hushnet_sim::Game;

use super::{
    ClientMachines, ClientOutput, DeltaSync, DeltaSyncInput, Links, LinksInput, Repair,
    RepairInput, Session, SessionInput,
};

/// The addresses of a participant's four parts.
pub struct Router<G: Game> {
    /// The transport part.
    pub links: InputSender<LinksInput>,
    /// The sync part.
    pub exchange: InputSender<DeltaSyncInput>,
    /// The rollback part.
    pub session: InputSender<SessionInput<G>>,
    /// The recovery part.
    pub repair: InputSender<RepairInput>,
}

impl<G: Game> Router<G> {
    /// Delivers mail to its part, or returns it if it is for the network.
    pub fn route(&self, mail: ClientOutput<G>) -> Option<IoRequest> {
        match mail {
            ClientOutput::Links(mail) => (self.links)(mail),
            ClientOutput::Exchange(mail) => (self.exchange)(mail),
            ClientOutput::Session(mail) => (self.session)(mail),
            ClientOutput::Repair(mail) => (self.repair)(mail),
            ClientOutput::Dial(link, _, address) => return Some(IoRequest::Dial(link, address)),
            ClientOutput::Net(action) => return Some(IoRequest::Net(action)),
        }
        None
    }
}

/// A participant whose parts all run on the caller's thread.
pub struct InlineClient<G: Game> {
    /// Links, liveness and clock samples. News from the network goes into its inbox.
    pub links: InlineActor<Links<G>>,
    /// Deltas and acks.
    pub exchange: InlineActor<DeltaSync<G>>,
    /// The timeline and the game.
    pub session: InlineActor<Session<G>>,
    repair: InlineActor<Repair<G>>,
    router: Router<G>,
}

impl<G: Game> From<ClientMachines<G>> for InlineClient<G> {
    fn from(parts: ClientMachines<G>) -> Self {
        let (links, exchange) = (InlineActor::new(parts.links), InlineActor::new(parts.exchange));
        let (session, repair) = (InlineActor::new(parts.session), InlineActor::new(parts.repair));
        let router = Router {
            links: links.inbox.address(),
            exchange: exchange.inbox.address(),
            session: session.inbox.address(),
            repair: repair.inbox.address(),
        };
        Self { links, exchange, session, repair, router }
    }
}

impl<G: Game> InlineClient<G> {
    /// Runs the parts, in an order drawn from `order`, until all are idle. `inspect` sees all their
    /// mail. Returns what the network is to do.
    pub fn settle(
        &mut self,
        now: Moment,
        order: u64,
        mut inspect: impl FnMut(&ClientOutput<G>),
    ) -> Vec<IoRequest> {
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
