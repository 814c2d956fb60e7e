//! The parts of the protocol that clients and servers both need. Nothing here reads a clock or
//! does I/O.
pub mod admission;
mod clock;
pub mod codec;
pub mod delta;
mod journal;
mod leases;
mod lineage;
mod mesh_rules;
pub mod redial;
mod rules;
mod storage;
mod ticket;

pub use clock::{ClockEstimator, ClockSample};
pub use journal::{AreaJournal, base_of};
pub use leases::{LeaseRequest, LeaseResponse, PodLease};
pub use lineage::{Fork, Lineage};
pub use mesh_rules::{MeshRules, check_lobby};
pub use rules::{AreaTime, Rules, micros};
pub use storage::{LoadedArea, StorageWrite};
pub use ticket::{Ticket, client_of_subject, holder_of, key_of_secret};
