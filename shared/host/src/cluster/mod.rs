//! Which host has which shard, and when a seal may be released.
//!
//! ```text
//! the Leases <-> Steward <-> the other hosts' stewards
//!                 ^   '----> storage
//!                 '--------> its areas
//! ```
//!
//! A seal is released once the standby in its shard's Lease holds it. With no standby, storage must
//! hold it, and the host's own Lease must be fresh. A host on its own is the same steward, with its
//! Leases in memory.

mod coordinator;
mod membership;
mod memory_leases;
mod messages;
mod peers;
mod replica;
mod settings;
mod shard;

pub use coordinator::{ClusterStatus, Coordinator};
pub use memory_leases::MemoryLeases;
pub use messages::{Assignment, CoordinatorInput};
pub use messages::{CoordinatorOutput, WriteOutcome};
pub use settings::CoordinatorSettings;
