//! A peer of a mesh: four parts, and the mail between them. Nobody hosts, and nobody seals for
//! another.
//!
//! ```text
//! network -> Links -> Exchange <-> Session <-> the game loop
//!              '<---> Repair  <----->'
//! ```

mod clock;
mod delta_sync;
mod hash_window;
mod heartbeat;
mod history;
mod link_state;
mod links;
mod local_player;
mod machines;
mod messages;
mod repair;
mod router;
mod session;
mod settings;
mod validation;
mod verdict;

pub use delta_sync::DeltaSync;
pub use history::HistoryEvent;
pub use links::Links;
pub use machines::MeshMachines;
pub use messages::{DeltaSyncInput, LinksInput, MeshOutput, PathKind, RepairInput, SessionInput};
pub use repair::Repair;
pub use router::{MeshIoRequest, Router};
pub use session::Session;
pub use settings::PeerSettings;
