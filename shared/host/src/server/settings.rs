//! A host's settings.

use std::time::Duration;

use hushnet_base::AreaId;

use crate::{area::AreaSettings, cluster::CoordinatorSettings};

/// How a host runs.
#[derive(Clone, Debug)]
pub struct HostSettings {
    /// Who it is in its cluster.
    pub coordinator: CoordinatorSettings,
    /// How its areas are run. Their `start_in` counts from the origin of the host's clock.
    pub area: AreaSettings,
    /// The seed of the games' random generators, or else each area gets a random one.
    pub seed: Option<u64>,
    /// A random number, new in each process.
    pub entropy: u64,
    /// The areas that never sleep.
    pub kept_awake: Vec<AreaId>,
    /// How many areas may be awake.
    pub most_areas: usize,
    /// How long an area that nobody wants stays awake.
    pub sleep_after: Duration,
    /// How many areas storage has already.
    pub stored_areas: usize,
    /// Where a host with a fixed shard sends those who want another.
    pub directory: Option<String>,
}
