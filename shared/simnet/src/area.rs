//! The parts of a simulated area.

use hushnet_base::{
    IoRequest, Moment, StateMachine, earliest,
    inline::{InlineActor, InputQueue, settle},
};
use hushnet_host::{
    area::{
        AreaEvent, AreaMachines, AreaMessages, Authority, PlayerLinks, Router, Sequencer, Snapshots,
    },
    cluster::Assignment,
    relay::Fanout,
};

use crate::judges::Author;

pub(crate) struct Area {
    pub assignment: Assignment,
    pub author: Author,
    pub gate: InlineActor<PlayerLinks>,
    pub sequencer: InlineActor<Sequencer>,
    pub authority: InlineActor<Authority>,
    snapshots: InlineActor<Snapshots>,
    area_messages: InlineActor<AreaMessages>,
    pub relay: InlineActor<Fanout>,
    pub router: Router,
    /// For its host.
    pub news: InputQueue<AreaEvent>,
    /// When its parts next have anything to do. Whoever gives them mail sets it to zero.
    pub due: Option<Moment>,
}

impl Area {
    pub fn new(assignment: Assignment, author: Author, parts: AreaMachines) -> Self {
        let (gate, sequencer) = (InlineActor::new(parts.gate), InlineActor::new(parts.sequencer));
        let (authority, snapshots) =
            (InlineActor::new(parts.authority), InlineActor::new(parts.snapshots));
        let (area_messages, relay, news) = (
            InlineActor::new(parts.area_messages),
            InlineActor::new(parts.relay),
            InputQueue::default(),
        );
        let router = Router {
            gate: gate.inbox.address(),
            sequencer: sequencer.inbox.address(),
            authority: authority.inbox.address(),
            snapshots: snapshots.inbox.address(),
            area_messages: area_messages.inbox.address(),
            relay: relay.inbox.address(),
            host: news.address(),
        };
        let due = Some(Moment::ZERO);
        Self {
            assignment,
            author,
            gate,
            sequencer,
            authority,
            snapshots,
            area_messages,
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
    pub fn settle(
        &mut self,
        now: Moment,
        order: u64,
        mut carry_out: impl FnMut(IoRequest),
    ) -> bool {
        if self.due.is_none_or(|due| due > now) {
            return false;
        }
        let worked = settle(6, order, |part| {
            let turn = match part {
                0 => self.gate.turn(now),
                1 => self.sequencer.turn(now),
                2 => self.authority.turn(now),
                3 => self.snapshots.turn(now),
                4 => self.area_messages.turn(now),
                _ => self.relay.turn(now).map(Into::into),
            };
            turn.deliver(|mail| self.router.route(mail).into_iter().for_each(&mut carry_out))
        });
        self.due = earliest([
            self.gate.part.poll_timeout(),
            self.sequencer.part.poll_timeout(),
            self.snapshots.part.poll_timeout(),
            self.area_messages.part.poll_timeout(),
            self.relay.part.poll_timeout(),
        ]);
        worked
    }
}
