//! A client's four state machines for one area, run inline on the page's thread.

use std::{cell::RefCell, rc::Rc};

use hushnet_base::{IoRequest, Moment};
use hushnet_client::{
    ClientSettings,
    hosted::{AreaClient, ClientMachines, InlineClient, LinksInput, Session},
};
use hushnet_sim::Game;

use crate::net::{Net, number_of};

pub(crate) struct InlineAreaClient<G: Game> {
    /// Tells this area's links apart from other areas' in the page's link numbers.
    pub number: u32,
    machines: RefCell<InlineClient<G>>,
    net: Rc<RefCell<Net>>,
}

impl<G: Game> InlineAreaClient<G> {
    pub fn start(settings: ClientSettings, relay: Option<String>, net: Rc<RefCell<Net>>) -> Self {
        let mut machines = ClientMachines::new(settings);
        let number = net.borrow_mut().add_member();
        machines.links.suggest_relay(relay);
        Self { number, machines: RefCell::new(machines.into()), net }
    }

    pub fn deliver(&self, input: LinksInput) {
        self.machines.borrow().links.inbox.post(input);
        self.settle();
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.machines.borrow().deadline()
    }

    /// Runs the state machines until all are idle, and queues their I/O.
    pub fn settle(&self) {
        let now = self.now();
        for io in self.machines.borrow_mut().run_until_idle(now, 0, |_| {}) {
            match io {
                IoRequest::Net(action) => self.net.borrow_mut().act(self.number, action),
                IoRequest::Dial(id, address) => {
                    self.net.borrow_mut().dial(number_of(self.number, id), address)
                }
                IoRequest::Fetch(id, request) => {
                    self.net.borrow_mut().fetch(number_of(self.number, id), request)
                }
                IoRequest::LogEvent(_) => {}
            }
        }
    }
}

impl<G: Game> AreaClient<G> for InlineAreaClient<G> {
    fn start_another(&self, settings: ClientSettings) -> Self {
        let relay = self.machines.borrow().links.machine.relay().map(str::to_owned);
        Self::start(settings, relay, self.net.clone())
    }

    fn now(&self) -> Moment {
        self.net.borrow().now
    }

    fn with<T>(&self, call: impl FnOnce(&mut Session<G>, Moment) -> T) -> Option<T> {
        let result = call(&mut self.machines.borrow_mut().session.machine, self.now());
        self.settle();
        Some(result)
    }

    fn read<T>(&self, read: impl FnOnce(&Session<G>) -> T) -> Option<T> {
        Some(read(&self.machines.borrow().session.machine))
    }
}

impl<G: Game> Drop for InlineAreaClient<G> {
    fn drop(&mut self) {
        self.net.borrow_mut().remove_member(self.number);
    }
}
