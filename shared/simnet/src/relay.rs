//! A simulated relay of one area.

use std::{sync::Arc, time::Duration};

use hushnet_proto::CloseCode;
use hushnet_sync::{
    Closure, Moment, Part,
    admission::Admitted,
    earliest,
    host::Mail,
    relay::{Fanout, FanoutMail, Uplink, UplinkMail},
};

use crate::{
    Scenario, Who,
    cell::{Cell, Turn, settle},
    door::{Caller, Door, Room},
    network::{Arrival, Network},
};

pub(crate) struct Relay {
    door: Door,
    upstream: String,
    pub draining: bool,
    /// Makes the uplink for each start of its feed.
    subscribe: Box<dyn Fn() -> Uplink>,
    uplink: Cell<Uplink>,
    fanout: Cell<Fanout>,
}

impl Relay {
    pub fn new(node: usize, game: &str, scenario: &Scenario, who: Who, seed: u64) -> Self {
        let upstream = scenario.entry_of(who).to_string();
        let (game, area, entry) = (game.to_owned(), scenario.area.clone(), upstream.clone());
        let subscribe =
            Box::new(move || Uplink::new(game.clone(), area.clone(), entry.clone(), seed));
        let (uplink, fanout) =
            (Cell::new(subscribe()), Cell::new(Fanout::new(Arc::default(), None)));
        Self { door: Door::new(node), upstream, draining: false, subscribe, uplink, fanout }
    }

    pub fn arrive(&mut self, time: Duration, arrival: Arrival, net: &mut Network) {
        let caller = self.door.arrive(time, arrival, net);
        if matches!(caller, Some(Caller::Visit(..))) && self.uplink.part.refusal().is_some() {
            self.uplink = Cell::new((self.subscribe)());
            self.fanout = Cell::new(Fanout::new(Arc::default(), None));
        }
        match caller {
            Some(Caller::Visit(link, visit)) => match visit.purpose {
                _ if self.draining => self.door.refuse(
                    time,
                    link,
                    Closure::new(CloseCode::Moved, "this relay is draining"),
                    net,
                ),
                Admitted::Watch(watch) => {
                    self.fanout.post(FanoutMail::Opened(link, Some(visit.client), watch));
                }
                Admitted::Relay(watch) => self.fanout.post(FanoutMail::Opened(link, None, watch)),
                _ => self.door.refuse(time, link, Closure::moved(&self.upstream), net),
            },
            Some(Caller::Dialled(_, link)) => self.uplink.post(UplinkMail::Dialled(link)),
            Some(Caller::Event(Room::Dialler, link, event)) => {
                self.uplink.post(UplinkMail::Net(link, event));
            }
            Some(Caller::Event(_, link, event)) => self.fanout.post(FanoutMail::Net(link, event)),
            None => {}
        }
    }

    pub fn watchers(&self) -> usize {
        self.fanout.part.counts().watchers
    }

    pub fn drain(&mut self) {
        self.draining = true;
        self.fanout.post(FanoutMail::Drain(Duration::from_millis(500), Vec::new()));
    }

    /// Runs the parts until both are idle, and says when the next one is due.
    pub fn settle(
        &mut self,
        (time, now): (Duration, Moment),
        order: u64,
        net: &mut Network,
    ) -> Option<Moment> {
        settle(2, order, |index| {
            match if index == 0 { self.uplink.turn(now) } else { self.fanout.turn(now) } {
                Turn::Idle => return false,
                Turn::Worked | Turn::Sent(Mail::Note(_)) => {}
                Turn::Sent(Mail::Relay(mail)) => self.fanout.post(mail),
                Turn::Sent(Mail::Voices(voices)) => self.uplink.post(UplinkMail::Voices(voices)),
                Turn::Sent(Mail::Audience(count)) => self.uplink.post(UplinkMail::Audience(count)),
                Turn::Sent(Mail::Dial(link, address)) => {
                    self.door.dial(time, (Room::Dialler, link), address, net)
                }
                Turn::Sent(Mail::Net(action)) => self.door.act(time, action, net),
                Turn::Sent(other) => unreachable!("a relay has no part for {other:?}"),
            }
            true
        });
        if let Some(closure) = self.uplink.part.refusal() {
            self.door.clear(time, |_| true, closure, net);
        }
        earliest([self.uplink.part.poll_timeout(), self.fanout.part.poll_timeout()])
    }
}
