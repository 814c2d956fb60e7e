//! Routes messages between a hosted client's state machines, whatever drives them.

use hushnet_base::{
    InputSender, IoRequest, Moment, StateMachine, earliest,
    inline::{InlineActor, run_until_idle},
};
use hushnet_sim::Game;

use super::{
    ClientMachines, ClientOutput, DeltaSync, DeltaSyncInput, Links, LinksInput, Repair,
    RepairInput, Session, SessionInput,
};

/// The senders to a client's four state machines.
pub struct Router<G: Game> {
    /// Sends to [`Links`].
    pub links: InputSender<LinksInput>,
    /// Sends to [`DeltaSync`].
    pub delta_sync: InputSender<DeltaSyncInput>,
    /// Sends to [`Session`].
    pub session: InputSender<SessionInput<G>>,
    /// Sends to [`Repair`].
    pub repair: InputSender<RepairInput>,
}

impl<G: Game> Router<G> {
    /// Delivers an output to the machine that it is for, or returns it if it is for the network.
    pub fn route(&self, output: ClientOutput<G>) -> Option<IoRequest> {
        match output {
            ClientOutput::Links(input) => (self.links)(input),
            ClientOutput::DeltaSync(input) => (self.delta_sync)(input),
            ClientOutput::Session(input) => (self.session)(input),
            ClientOutput::Repair(input) => (self.repair)(input),
            ClientOutput::Dial(link, _, address) => return Some(IoRequest::Dial(link, address)),
            ClientOutput::Fetch(id, request) => return Some(IoRequest::Fetch(id, request)),
            ClientOutput::Net(action) => match LinksInput::of_action(action) {
                Ok(input) => (self.links)(input),
                Err(action) => return Some(IoRequest::Net(action)),
            },
        }
        None
    }
}

/// A client whose state machines all run on the caller's thread.
pub struct InlineClient<G: Game> {
    /// Links, liveness and clock samples. Network events go into its inbox.
    pub links: InlineActor<Links<G>>,
    /// Deltas and acks.
    pub delta_sync: InlineActor<DeltaSync<G>>,
    /// The timeline and the game.
    pub session: InlineActor<Session<G>>,
    repair: InlineActor<Repair<G>>,
    router: Router<G>,
}

impl<G: Game> From<ClientMachines<G>> for InlineClient<G> {
    fn from(machines: ClientMachines<G>) -> Self {
        let links = InlineActor::new(machines.links);
        let delta_sync = InlineActor::new(machines.delta_sync);
        let session = InlineActor::new(machines.session);
        let repair = InlineActor::new(machines.repair);
        let router = Router {
            links: links.inbox.address(),
            delta_sync: delta_sync.inbox.address(),
            session: session.inbox.address(),
            repair: repair.inbox.address(),
        };
        Self { links, delta_sync, session, repair, router }
    }
}

impl<G: Game> InlineClient<G> {
    /// Runs the machines until all are idle, in a pseudo-random order seeded by `order`. `inspect`
    /// sees every output. Returns the I/O that the caller must do.
    pub fn run_until_idle(
        &mut self,
        now: Moment,
        order: u64,
        mut inspect: impl FnMut(&ClientOutput<G>),
    ) -> Vec<IoRequest> {
        let mut io = Vec::new();
        run_until_idle(4, order, |index| {
            let turn = match index {
                0 => self.links.turn(now),
                1 => self.delta_sync.turn(now),
                2 => self.session.turn(now),
                _ => self.repair.turn(now),
            };
            turn.deliver(|output| {
                inspect(&output);
                io.extend(self.router.route(output));
            })
        });
        io
    }

    /// The earliest timeout of the four machines.
    pub fn deadline(&self) -> Option<Moment> {
        earliest([
            self.links.machine.poll_timeout(),
            self.delta_sync.machine.poll_timeout(),
            self.session.machine.poll_timeout(),
            self.repair.machine.poll_timeout(),
        ])
    }
}
