//! The parts of a simulated area.

use hushnet_sim::Game;
use hushnet_sync::{
    Io, Moment, Part,
    cluster::Tenure,
    earliest,
    host::{AreaNews, Authority, Gate, Office, Parts, Router, Sequencer, Snapshots},
    inline::{Cell, Queue, settle},
    relay::Fanout,
};

use crate::judges::Author;

pub(crate) struct Area<G: Game> {
    pub tenure: Tenure,
    pub author: Author,
    pub gate: Cell<Gate>,
    pub sequencer: Cell<Sequencer>,
    pub authority: Cell<Authority<G>>,
    snapshots: Cell<Snapshots>,
    office: Cell<Office>,
    pub relay: Cell<Fanout>,
    pub router: Router,
    /// For its host.
    pub news: Queue<AreaNews>,
    /// When its parts next have anything to do. Whoever gives them mail sets it to zero.
    pub due: Option<Moment>,
}

impl<G: Game> Area<G> {
    pub fn new(tenure: Tenure, author: Author, parts: Parts<G>) -> Self {
        let (gate, sequencer) = (Cell::new(parts.gate), Cell::new(parts.sequencer));
        let (authority, snapshots) = (Cell::new(parts.authority), Cell::new(parts.snapshots));
        let (office, relay, news) =
            (Cell::new(parts.office), Cell::new(parts.relay), Queue::default());
        let router = Router {
            gate: gate.inbox.address(),
            sequencer: sequencer.inbox.address(),
            authority: authority.inbox.address(),
            snapshots: snapshots.inbox.address(),
            office: office.inbox.address(),
            relay: relay.inbox.address(),
            host: news.address(),
        };
        let due = Some(Moment::ZERO);
        Self {
            tenure,
            author,
            gate,
            sequencer,
            authority,
            snapshots,
            office,
            relay,
            router,
            news,
            due,
        }
    }

    /// Its router, for mail from outside.
    pub fn wake(&mut self) -> &Router {
        self.due = Some(Moment::ZERO);
        &self.router
    }

    /// Runs the parts until all are idle. Returns whether any did anything.
    pub fn settle(&mut self, now: Moment, order: u64, mut carry_out: impl FnMut(Io)) -> bool {
        if self.due.is_none_or(|due| due > now) {
            return false;
        }
        let worked = settle(6, order, |part| {
            let turn = match part {
                0 => self.gate.turn(now),
                1 => self.sequencer.turn(now),
                2 => self.authority.turn(now),
                3 => self.snapshots.turn(now),
                4 => self.office.turn(now),
                _ => self.relay.turn(now),
            };
            turn.deliver(|mail| self.router.route(mail).into_iter().for_each(&mut carry_out))
        });
        self.due = earliest([
            self.gate.part.poll_timeout(),
            self.sequencer.part.poll_timeout(),
            self.snapshots.part.poll_timeout(),
            self.office.part.poll_timeout(),
            self.relay.part.poll_timeout(),
        ]);
        worked
    }
}
