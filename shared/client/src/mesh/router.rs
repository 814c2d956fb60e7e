//! Which of a peer's parts gets which mail, whatever runs them.

use hushnet_base::{ClientId, InputSender, LinkId, NetAction};
use hushnet_sim::Game;

use super::{
    DeltaSyncInput, LinksInput, PathKind, RepairInput, SessionInput, messages::MeshOutput,
};

/// What a router leaves to its driver.
pub enum MeshIoRequest {
    /// Open a link to this peer, by a way that is no worse than this.
    Dial(LinkId, ClientId, PathKind),
    /// Send on a link, or close it.
    Net(NetAction),
}

/// The addresses of a peer's four parts.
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
    pub fn route(&self, mail: MeshOutput<G>) -> Option<MeshIoRequest> {
        match mail {
            MeshOutput::Links(mail) => (self.links)(mail),
            MeshOutput::Exchange(mail) => (self.exchange)(mail),
            MeshOutput::Session(mail) => (self.session)(mail),
            MeshOutput::Repair(mail) => (self.repair)(mail),
            MeshOutput::Dial(link, peer, worst) => {
                return Some(MeshIoRequest::Dial(link, peer, worst));
            }
            MeshOutput::Net(action) => return Some(MeshIoRequest::Net(action)),
        }
        None
    }
}
