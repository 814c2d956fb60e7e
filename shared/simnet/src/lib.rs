//! A whole event on virtual time: the real protocol parts, a seeded network, faults, and judges.
//!
//! Nothing here reads a clock or opens a socket, so one [`Scenario`] always gives one [`Report`].

mod agenda;
mod area;
mod client;
mod directory;
mod disk;
mod door;
mod fault;
pub mod generated;
mod host;
mod judges;
mod lineage;
mod network;
mod operator;
mod past;
mod peer;
mod relay;
mod report;
mod rogue;
mod scenario;
mod simulation;
mod storage;
mod topology;

pub use client::Client;
pub use fault::{Fault, FaultKind, Who};
pub use host::Host;
pub use hushnet_sync::{Conditioner, Conditions};
pub use past::Past;
pub use peer::MeshPeer;
pub use report::{BotRates, Report};
pub use scenario::Scenario;
pub use simulation::{Simulation, Work, simulate};
pub use topology::Topology;
