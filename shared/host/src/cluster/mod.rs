//! Decides which host has which shard, and when a seal may be released.
//!
//! ```text
//! the Leases <-> Coordinator <-> the other hosts' coordinators
//!                  ^   '----> storage
//!                  '--------> its areas
//! ```
//!
//! Each host has a Lease that shows it to be alive. Each shard has a Lease that names its host and
//! its standby. The host replicates the shard's areas to the standby, which takes over if the host
//! is lost.
//!
//! A seal is released once the standby holds it. If there is no standby, storage must hold the
//! seal, and the host's own Lease must be fresh. A host outside a cluster runs the same
//! [`Coordinator`], with its Leases in memory.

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
