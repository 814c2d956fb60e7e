//! One host: whom it admits, and the life of each of its areas from waking to sleeping.
//!
//! ```text
//! links and operators -> Host <-> its areas' parts
//!                         |
//!                      Steward <-> the Leases, other hosts and storage
//! ```
//!
//! [`Host`] decides everything, and its driver only carries out the [`HostOutput`]: a server with
//! sockets, disks and actors, and the simulator with virtual ones. A host never runs game code, which
//! may be slow. It hands that to the driver as a [`Preparation`] or a [`Launch`].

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
