//! The parts of the protocol that clients and servers both need. Nothing here reads a clock or
//! does I/O.
pub mod admission;
pub mod batches;
mod clock;
pub mod codec;
mod crowd_codec;
mod crowd_counter;
pub mod delta;
mod draws;
mod hostless;
mod journal;
mod leases;
mod lineage;
mod mesh_rules;
mod packing;
pub mod redial;
mod rules;
pub mod segments;
mod setup_transfer;
mod state_json;
mod storage;
mod ticket;

pub use clock::{ClockEstimator, ClockSample};
pub use crowd_counter::{CHEER_COUNTS, Count, CrowdCounter, add_cheers, cheer_index};
pub use draws::Candidates;
pub use hostless::facts_of_host;
pub use journal::{AreaJournal, base_of};
pub use leases::{LeaseRequest, LeaseResponse, PodLease};
pub use lineage::{Fork, Lineage};
pub use mesh_rules::{MeshRules, check_lobby};
pub use packing::PlayerTable;
pub use rules::{AreaTime, Rules, VOTE_MARGIN, micros};
pub use setup_transfer::{SetupReceiver, SetupSender};
pub use state_json::{report_json, state_json};
pub use storage::{LoadedArea, StorageWrite};
pub use ticket::{Ticket, client_of_subject, holder_of, key_of_secret, player_of_subject};
