//! A peer of a mesh, made of four state machines that send each other messages. There is no host,
//! so each peer decides for itself when a tick is final.
//!
//! ```text
//! network -> Links -> DeltaSync <-> Session <-> the game loop
//!              '<---> Repair   <----->'
//! ```
//!
//! These terms are used throughout the module:
//!
//! - *Claims* are what a heartbeat says about its sender's history, chiefly the hashes of its last
//!   few checkpoints, which are called the *hash window*.
//! - A *digest* is a hash of which facts have applied. Equal digests with different state hashes
//!   mean that the game is not deterministic, or that a state was corrupted.
//! - A state is *backed* if some peer with a seat has it. Only such a state can win a verdict.
//! - A *verdict* decides which of two differing histories wins.
//! - A *transfer* carries the winning history: a snapshot, and the facts since.
//! - A peer's *depth* is how long a fact takes to reach it from the nearest player.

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
