//! A deterministic simulator. It runs the real protocol state machines on virtual time, over a
//! seeded network with injected faults, and its judges check the protocol's guarantees.
//!
//! Nothing here reads a clock or opens a socket, so one [`Scenario`] always gives one [`Report`].

mod area;
mod client;
mod cluster;
mod directory;
mod disk;
mod fault;
pub mod generated;
mod host;
mod http;
mod judges;
mod network;
mod operator;
mod peer;
mod recorded_history;
mod relay;
mod report;
mod rogue;
mod scenario;
mod schedule;
mod server_links;
mod simulation;
mod storage;
mod topology;

pub use client::Client;
pub use fault::{Fault, FaultKind, Who};
pub use host::Host;
pub use hushnet_base::{Conditioner, Conditions};
pub use peer::MeshPeer;
pub use recorded_history::RecordedHistory;
pub use report::{BotRates, Report};
pub use scenario::Scenario;
pub use simulation::{Simulation, Work, simulate};
pub use topology::Topology;
