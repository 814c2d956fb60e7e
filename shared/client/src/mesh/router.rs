//! Routes messages between a mesh peer's state machines, whatever drives them.

use hushnet_base::{ClientId, InputSender, LinkId, NetAction};
use hushnet_sim::Game;

use super::{
    DeltaSyncInput, LinksInput, PathKind, RepairInput, SessionInput, messages::MeshOutput,
};

/// An output for the network, which the router returns for the driver to carry out.
pub enum MeshIoRequest {
    /// Open a link to this peer, over this kind of path or a better one.
    Dial(LinkId, ClientId, PathKind),
    /// Send on a link, or close it.
    Net(NetAction),
}

/// The senders to a peer's four state machines.
pub struct Router<G: Game> {
    /// Sends to [`Links`](super::Links).
    pub links: InputSender<LinksInput>,
    /// Sends to [`DeltaSync`](super::DeltaSync).
    pub delta_sync: InputSender<DeltaSyncInput>,
    /// Sends to [`Session`](super::Session).
    pub session: InputSender<SessionInput<G>>,
    /// Sends to [`Repair`](super::Repair).
    pub repair: InputSender<RepairInput>,
}

impl<G: Game> Router<G> {
    /// Delivers an output to the machine that it is for, or returns it if it is for the network.
    pub fn route(&self, output: MeshOutput<G>) -> Option<MeshIoRequest> {
        match output {
            MeshOutput::Links(input) => (self.links)(input),
            MeshOutput::DeltaSync(input) => (self.delta_sync)(input),
            MeshOutput::Session(input) => (self.session)(input),
            MeshOutput::Repair(input) => (self.repair)(input),
            MeshOutput::Dial(link, peer, worst) => {
                return Some(MeshIoRequest::Dial(link, peer, worst));
            }
            MeshOutput::Net(action) => return Some(MeshIoRequest::Net(action)),
        }
        None
    }
}
