//! A host's settings.

use std::time::Duration;

use hushnet_base::AreaId;
use hushnet_sim::Setup;

use crate::{area::AreaSettings, cluster::CoordinatorSettings};

/// How a host runs.
#[derive(Clone, Debug)]
pub struct HostSettings {
    /// The host's identity and role in its cluster.
    pub coordinator: CoordinatorSettings,
    /// The settings for every area. Their `start_in` counts from the origin of the host's clock.
    pub area: AreaSettings,
    /// The seed from which each area's seed is derived. With `None`, each area gets a random seed.
    pub seed: Option<u64>,
    /// Seeds the host's own random generator. It must differ in each process.
    pub entropy: u64,
    /// The areas that never sleep.
    pub kept_awake: Vec<AreaId>,
    /// The setup that those areas are created with.
    pub setup: Setup,
    /// How many areas may be awake.
    pub max_areas: usize,
    /// How long an area that nobody wants stays awake.
    pub sleep_after: Duration,
    /// How many areas storage has already.
    pub stored_areas: usize,
    /// The directory to which a host with a fixed shard redirects the clients of other shards.
    pub directory: Option<String>,
}
