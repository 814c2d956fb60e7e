//! A participant in a hosted area: four parts, and the mail between them.
//!
//! ```text
//! network -> Links -> Exchange <-> Session <-> the game loop
//!              '----> Repair  <-----'
//! ```
//!
//! A participant has up to two links. The feed link makes it a watcher. Its first intent opens
//! the host link, and once it has a seat there the feed link is closed.

mod crowd_sender;
mod delta_sync;
mod follower;
mod input_traces;
mod links;
mod local_player;
mod machines;
mod messages;
mod multi_area;
mod playout;
mod relay_switch;
mod repair;
mod route;
mod router;
mod session;

pub use crowd_sender::CrowdSender;
pub use delta_sync::DeltaSync;
pub use links::Links;
pub use machines::ClientMachines;
pub use messages::{
    ClientOutput, DeltaSyncInput, HashComparison, LinksInput, RepairInput, SessionInput, Update,
    WelcomeInfo,
};
pub use multi_area::{AreaClient, MultiAreaClient};
pub use repair::Repair;
pub use route::Route;
pub use router::{InlineClient, Router};
pub use session::Session;
