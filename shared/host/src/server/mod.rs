//! One host: which links it admits, and the lifecycle of each of its areas from waking to sleeping.
//!
//! ```text
//! links and operators -> Host <-> its areas' state machines
//!                         |
//!                    Coordinator <-> the Leases, other hosts and storage
//! ```
//!
//! [`Host`] makes every decision, and its driver only carries out each [`HostOutput`]. The real
//! server drives it with sockets, disks and actors, and the simulator with virtual ones. Game code
//! may be slow, so the host never runs any. It hands that work to the driver as a [`Preparation`]
//! or a [`Launch`].

mod calls;
mod failures;
mod host;
mod jobs;
mod lifecycle;
mod messages;
mod settings;

pub use host::Host;
pub use jobs::{Launch, Preparation, Prepared};
pub use messages::{HostInput, HostOutput};
pub use settings::HostSettings;
