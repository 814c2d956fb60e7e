//! The four parts for one area, on the page's one thread.

use std::{cell::RefCell, rc::Rc};

use hushnet_base::{IoRequest, Moment};
use hushnet_client::{
    ClientSettings,
    hosted::{AreaClient, ClientMachines, InlineClient, LinksInput, Session},
};
use hushnet_sim::Game;

use crate::net::{Net, number_of};

pub(crate) struct Presence<G: Game> {
    pub number: u32,
    parts: RefCell<InlineClient<G>>,
    net: Rc<RefCell<Net>>,
}

impl<G: Game> Presence<G> {
    pub fn start(settings: ClientSettings, relay: Option<String>, net: Rc<RefCell<Net>>) -> Self {
        let (mut parts, number) = (ClientMachines::new(settings), net.borrow_mut().enrol());
        parts.links.suggest_relay(relay);
        Self { number, parts: RefCell::new(parts.into()), net }
    }

    pub fn deliver(&self, mail: LinksInput) {
        self.parts.borrow().links.inbox.post(mail);
        self.settle();
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.parts.borrow().deadline()
    }

    /// Runs the parts until they have done all that is due.
    pub fn settle(&self) {
        let now = self.now();
        for io in self.parts.borrow_mut().settle(now, 0, |_| {}) {
            match io {
                IoRequest::Net(action) => self.net.borrow_mut().act(self.number, action),
                IoRequest::Dial(id, address) => {
                    self.net.borrow_mut().dial(number_of(self.number, id), address)
                }
                IoRequest::Note(_) => {}
            }
        }
    }
}

impl<G: Game> AreaClient<G> for Presence<G> {
    fn start_another(&self, settings: ClientSettings) -> Self {
        let relay = self.parts.borrow().links.part.relay().map(str::to_owned);
        Self::start(settings, relay, self.net.clone())
    }

    fn now(&self) -> Moment {
        self.net.borrow().now
    }

    fn with<T>(&self, call: impl FnOnce(&mut Session<G>, Moment) -> T) -> Option<T> {
        let result = call(&mut self.parts.borrow_mut().session.part, self.now());
        self.settle();
        Some(result)
    }

    fn read<T>(&self, read: impl FnOnce(&Session<G>) -> T) -> Option<T> {
        Some(read(&self.parts.borrow().session.part))
    }
}

impl<G: Game> Drop for Presence<G> {
    fn drop(&mut self) {
        self.net.borrow_mut().dismiss(self.number);
    }
}
