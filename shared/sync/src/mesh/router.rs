//! Which of a peer's parts gets which mail, whatever runs them.

use hushnet_sim::Game;

use super::{ExchangeMail, LinksMail, Mail, RepairMail, SessionMail, Way};
use crate::{Address, LinkId, NetAction, admission::ClientId};

/// What a router leaves to its driver.
pub enum Io {
    /// Open a link to this peer, by a way that is no worse than this.
    Dial(LinkId, ClientId, Way),
    /// Send on a link, or close it.
    Net(NetAction),
}

/// The addresses of a peer's four parts.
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
            Mail::Dial(link, peer, worst) => return Some(Io::Dial(link, peer, worst)),
            Mail::Net(action) => return Some(Io::Net(action)),
        }
        None
    }
}
