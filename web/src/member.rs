//! The four parts for one area. They hand each other their mail at once.

use std::{cell::RefCell, rc::Rc};

use hushnet_sim::Game;
use hushnet_sync::{
    Moment, Part,
    client::{LinksMail, Mail, Member, Parts, Session, Settings},
    earliest,
};

use crate::net::{Net, number_of};

pub(crate) struct Presence<G: Game> {
    pub number: u32,
    parts: RefCell<Parts<G>>,
    net: Rc<RefCell<Net>>,
}

impl<G: Game> Presence<G> {
    pub fn start(settings: Settings, relay: Option<String>, net: Rc<RefCell<Net>>) -> Self {
        let (mut parts, number) = (Parts::new(settings), net.borrow_mut().enrol());
        parts.links.suggest_relay(relay);
        Self { number, parts: parts.into(), net }
    }

    pub fn deliver(&self, mail: LinksMail) {
        self.parts.borrow_mut().links.handle(self.now(), mail);
        self.settle();
    }

    /// Wakes the parts that are due.
    pub fn wake(&self) {
        fn wake(part: &mut impl Part, now: Moment) {
            if part.poll_timeout().is_some_and(|at| at <= now) {
                part.handle_timeout(now);
            }
        }
        let (mut parts, now) = (self.parts.borrow_mut(), self.now());
        wake(&mut parts.links, now);
        wake(&mut parts.exchange, now);
        wake(&mut parts.repair, now);
        wake(&mut parts.session, now);
        drop(parts);
        self.settle();
    }

    pub fn deadline(&self) -> Option<Moment> {
        let Parts { links, exchange, session, repair } = &*self.parts.borrow();
        earliest([
            links.poll_timeout(),
            exchange.poll_timeout(),
            session.poll_timeout(),
            repair.poll_timeout(),
        ])
    }

    fn settle(&self) {
        let now = self.now();
        let Parts { links, exchange, session, repair } = &mut *self.parts.borrow_mut();
        while let Some(mail) = (links.poll_output())
            .or_else(|| exchange.poll_output())
            .or_else(|| repair.poll_output())
            .or_else(|| session.poll_output())
        {
            match mail {
                Mail::Links(mail) => links.handle(now, mail),
                Mail::Exchange(mail) => exchange.handle(now, mail),
                Mail::Session(mail) => session.handle(now, mail),
                Mail::Repair(mail) => repair.handle(now, mail),
                Mail::Net(action) => self.net.borrow_mut().act(self.number, action),
                Mail::Dial(id, _, address) => {
                    self.net.borrow_mut().dial(number_of(self.number, id), address)
                }
            }
        }
    }
}

impl<G: Game> Member<G> for Presence<G> {
    fn start_another(&self, settings: Settings) -> Self {
        let relay = self.parts.borrow().links.relay().map(str::to_owned);
        Self::start(settings, relay, self.net.clone())
    }

    fn now(&self) -> Moment {
        self.net.borrow().now
    }

    fn with<T>(&self, call: impl FnOnce(&mut Session<G>, Moment) -> T) -> Option<T> {
        let result = call(&mut self.parts.borrow_mut().session, self.now());
        self.settle();
        Some(result)
    }

    fn read<T>(&self, read: impl FnOnce(&Session<G>) -> T) -> Option<T> {
        Some(read(&self.parts.borrow().session))
    }
}

impl<G: Game> Drop for Presence<G> {
    fn drop(&mut self) {
        self.net.borrow_mut().dismiss(self.number);
    }
}
