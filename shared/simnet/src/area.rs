//! The state machines of one area on a simulated host.

use hushnet_base::{
    IoRequest, Moment, StateMachine, earliest,
    inline::{InlineActor, InputQueue, run_until_idle},
};
use hushnet_host::{
    area::{
        AreaEvent, AreaMachines, AreaMessages, Authority, PlayerLinks, Router, Sequencer, Snapshots,
    },
    cluster::Assignment,
    relay::Fanout,
};

use crate::judges::Author;

/// A running area: its state machines, and the router that connects them.
pub(crate) struct Area {
    pub assignment: Assignment,
    pub author: Author,
    pub player_links: InlineActor<PlayerLinks>,
    pub sequencer: InlineActor<Sequencer>,
    pub authority: InlineActor<Authority>,
    snapshots: InlineActor<Snapshots>,
    area_messages: InlineActor<AreaMessages>,
    pub relay: InlineActor<Fanout>,
    pub router: Router,
    /// The events that the area's host has not collected yet.
    pub events: InputQueue<AreaEvent>,
    /// The earliest deadline of the machines. Code that queues an input for them must set this to
    /// zero, as [`wake`](Self::wake) does, or the input waits until the deadline.
    pub due: Option<Moment>,
}

impl Area {
    pub fn new(assignment: Assignment, author: Author, machines: AreaMachines) -> Self {
        let player_links = InlineActor::new(machines.player_links);
        let sequencer = InlineActor::new(machines.sequencer);
        let authority = InlineActor::new(machines.authority);
        let snapshots = InlineActor::new(machines.snapshots);
        let area_messages = InlineActor::new(machines.area_messages);
        let relay = InlineActor::new(machines.relay);
        let events = InputQueue::default();
        let router = Router {
            player_links: player_links.inbox.address(),
            sequencer: sequencer.inbox.address(),
            authority: authority.inbox.address(),
            snapshots: snapshots.inbox.address(),
            area_messages: area_messages.inbox.address(),
            relay: relay.inbox.address(),
            host: events.address(),
        };
        let due = Some(Moment::ZERO);
        Self {
            assignment,
            author,
            player_links,
            sequencer,
            authority,
            snapshots,
            area_messages,
            relay,
            router,
            events,
            due,
        }
    }

    /// Marks the area as due, and returns its router so that the caller can queue an input.
    pub fn wake(&mut self) -> &Router {
        self.due = Some(Moment::ZERO);
        &self.router
    }

    /// Runs the machines until all are idle, in an order seeded by `order`. Returns whether any
    /// machine did anything.
    pub fn settle(&mut self, now: Moment, order: u64, mut execute: impl FnMut(IoRequest)) -> bool {
        if self.due.is_none_or(|due| due > now) {
            return false;
        }
        let worked = run_until_idle(6, order, |index| {
            let turn = match index {
                0 => self.player_links.turn(now),
                1 => self.sequencer.turn(now),
                2 => self.authority.turn(now),
                3 => self.snapshots.turn(now),
                4 => self.area_messages.turn(now),
                _ => self.relay.turn(now).map(Into::into),
            };
            turn.deliver(|output| {
                if let Some(io) = self.router.route(output) {
                    execute(io);
                }
            })
        });
        self.due = earliest([
            self.player_links.machine.poll_timeout(),
            self.sequencer.machine.poll_timeout(),
            self.snapshots.machine.poll_timeout(),
            self.area_messages.machine.poll_timeout(),
            self.relay.machine.poll_timeout(),
        ]);
        worked
    }
}
