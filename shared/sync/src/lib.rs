//! hushnet's protocol, as state machines with no clock and no I/O.
//!
//! Each machine is a [`Part`]: it is handed the time and its mail, and asked for its output. The
//! actors and the simulator drive the same parts, and hold no protocol rule themselves.

pub mod admission;
pub mod client;
pub mod cluster;
pub mod codec;
mod conditioner;
pub mod delta;
mod dial;
pub mod directory;
pub mod host;
pub mod inline;
pub mod limits;
mod lineage;
pub mod lobbies;
pub mod mesh;
pub mod relay;
pub mod server;
pub mod trace;

mod clock;
mod pacing;
mod part;
mod rules;

pub use clock::Sample;
pub use conditioner::{Conditioner, Conditions};
pub use lineage::Lineage;
pub use pacing::Bucket;
pub use part::{
    Address, Channel, Closure, Io, LinkId, Moment, NetAction, NetEvent, Part, earliest,
};
pub use rules::{AreaTime, InvalidSetting, Rules};
