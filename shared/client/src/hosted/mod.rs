//! A client of a hosted area, made of four state machines that send each other messages.
//!
//! ```text
//! network -> Links -> DeltaSync <-> Session <-> the game loop
//!              '----> Repair   <-----'
//! ```
//!
//! A client has up to two links. It starts as a watcher, with a feed link. Its first intent opens
//! the host link, and once it has a seat the feed link is closed. The feed link may be a series of
//! HTTP requests, which only `Links` can tell.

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
mod replay;
mod route;
mod router;
mod segments;
mod session;

pub use crowd_sender::CrowdSender;
pub(crate) use crowd_sender::outcome_of;
pub use delta_sync::DeltaSync;
pub use links::Links;
pub use machines::ClientMachines;
pub use messages::{
    ClientOutput, DeltaSyncInput, FeedUpdate, Halt, HashComparison, LinksInput, RepairInput,
    SessionInput, Terms, Update, WelcomeInfo,
};
pub use multi_area::{AreaClient, MultiAreaClient};
pub use repair::Repair;
pub use route::Route;
pub use router::{InlineClient, Router};
pub use session::Session;
