//! Everything that an [`AreaServer`](crate::AreaServer) is started with.

use std::{path::PathBuf, sync::Arc, time::Duration};

use hushnet_base::{AreaId, InvalidSetting, limits};
use hushnet_host::{area::AreaSettings, game::HostedGame, relay::RelaySettings};
use hushnet_node::NodeSettings;
use hushnet_sim::{NEEDS_SETUP, Setup};
use hushnet_store::{JournalStore, LeaseStore};

use crate::Webhook;

/// What the hosts of a cluster share.
pub struct Cluster {
    /// This host's name in the Leases.
    pub name: String,
    /// The number of shards.
    pub shards: u32,
    /// The Leases, which say who hosts each shard.
    pub leases: Arc<dyn LeaseStore>,
    /// The storage that holds the journals of all hosts.
    pub archive: Arc<dyn JournalStore>,
}

/// A server's settings. [`ServerBuilder`](crate::ServerBuilder) and the command line both fill
/// them in, and the builder's methods describe them.
pub struct ServerSettings {
    /// The game that every area runs.
    pub game: Arc<dyn HostedGame>,
    /// The socket, the key, the access rules and the data folder.
    pub node: NodeSettings,
    /// How each area is run.
    pub area: AreaSettings,
    /// How watchers are served.
    pub relay: RelaySettings,
    /// The areas that never sleep. The first goes into the join URL.
    pub kept_awake: Vec<AreaId>,
    /// Takes their place if there are none. It is kept awake only if it can be created, so that a
    /// game which needs a setup can start with no area.
    pub default_area: AreaId,
    /// The setup that the areas which never sleep are created with.
    pub setup: Setup,
    /// Where reports are posted.
    pub webhook: Option<Webhook>,
    /// The seed of the game's random generator, or `None` for a random one.
    pub seed: Option<u64>,
    /// The file to record the first area to.
    pub recording: Option<PathBuf>,
    /// How long journal files are kept once they are not needed to resume.
    pub retention: Duration,
    /// How long an area that nobody wants stays awake.
    pub sleep_after: Duration,
    /// How many areas may be awake.
    pub max_areas: usize,
    /// The shard that a host outside a cluster serves.
    pub shard: u32,
    /// The number of shards, for a host outside a cluster.
    pub shard_count: u32,
    /// The cluster, if this is one of its hosts.
    pub cluster: Option<Cluster>,
}

impl ServerSettings {
    /// The default settings for a game.
    pub fn new(game: Arc<dyn HostedGame>) -> Self {
        Self {
            area: game.settings().into(),
            game,
            node: NodeSettings::default(),
            relay: RelaySettings::default(),
            kept_awake: Vec::new(),
            default_area: AreaId::default(),
            setup: Setup::default(),
            webhook: None,
            seed: None,
            recording: None,
            retention: Duration::from_secs(3600),
            sleep_after: Duration::from_secs(30),
            max_areas: 1024,
            shard: 0,
            shard_count: 1,
            cluster: None,
        }
    }

    pub(crate) fn validate(&self) -> Result<(), InvalidSetting> {
        self.area.validate()?;
        self.relay.validate()?;
        InvalidSetting::check("the number of areas", self.max_areas, 1..=16_384)?;
        let max_shards = if self.cluster.is_some() { limits::SHARDS } else { 4096 };
        InvalidSetting::check("the number of shards", self.shards(), 1..=max_shards)?;
        InvalidSetting::check("the shard", self.shard, 0..=self.shards() - 1)
    }

    /// The area that the join URL names.
    pub fn first_area(&self) -> &AreaId {
        self.kept_awake.first().unwrap_or(&self.default_area)
    }

    /// Keeps the default area awake if none is named, unless the game refuses it for having no
    /// setup.
    pub(crate) fn choose_kept_awake(&mut self) {
        let refuses =
            |setup: &Setup| self.game.create(&self.area.new_area(&self.default_area, setup)).err();
        let needs_setup =
            || refuses(&self.setup).is_some_and(|it| it.to_string().ends_with(NEEDS_SETUP));
        if self.kept_awake.is_empty() && !(self.setup.is_missing() && needs_setup()) {
            self.kept_awake.push(self.default_area.clone());
        }
    }

    pub(crate) fn shards(&self) -> u32 {
        self.cluster.as_ref().map_or(self.shard_count, |cluster| cluster.shards)
    }

    /// The directory that knows the other shards, if there are any.
    pub(crate) fn directory(&self) -> Option<String> {
        self.node.directories.as_ref()?.split(',').next().map(str::to_owned)
    }

    /// The one shard of a host that is in no cluster.
    pub(crate) fn fixed_shard(&self) -> Option<u32> {
        self.cluster.is_none().then_some(self.shard)
    }
}
