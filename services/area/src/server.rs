//! A running server.

use std::sync::Arc;

use hushnet_actor::wait;
use hushnet_directory::Directory;
use hushnet_service::Node;
use hushnet_sim::{AreaId, Game};
use hushnet_sync::client::Error;
use hushnet_transport::Url;

use crate::{AreaStats, ServerBuilder, areas::Areas, reception::Reception, storage::Storage};

/// Hosts areas of the game `G` on background threads. Dropping it stops them.
///
/// Unless it is one shard of several, it is also the directory and the relay of its event.
pub struct Server<G: Game> {
    node: Node,
    areas: Arc<Areas<G>>,
}

impl<G: Game> Server<G> {
    /// Settings for a server.
    pub fn builder() -> ServerBuilder<G> {
        ServerBuilder::new()
    }

    pub(crate) fn start(mut plan: ServerBuilder<G>) -> Result<Self, Error> {
        let (storage, were_awake) = Storage::open(plan.data.as_deref(), plan.retention)?;
        if plan.areas.is_empty() {
            plan.areas.push(AreaId::default());
        }
        plan.node.data.clone_from(&plan.data);
        let node = Node::bind(&plan.node, &plan.areas[0])?;
        let elsewhere = plan.node.directories.as_ref().and_then(|all| all.split(',').next());
        let (elsewhere, shard, first) =
            (elsewhere.map(str::to_owned), plan.shard, plan.areas.clone());
        let areas =
            Arc::new(Areas::new(plan, storage, node.dialer(None)?, node.bureau().diary.clone()));
        node.spawn(|stop| areas.clone().tend(stop));

        let waking = areas.clone();
        let woken = wait(async move {
            for id in first.iter().filter(|id| waking.hosts(id)) {
                waking.wake(id).await?;
            }
            // They may have letters to send, or seats to hold.
            for id in were_awake.iter().filter(|id| waking.hosts(id)) {
                if let Err(error) = waking.wake(id).await {
                    tracing::error!(area = %id, %error, "the area cannot wake");
                }
            }
            Ok(())
        });
        if let Err(error) = woken.and_then(|()| node.register(Some(shard), &areas.audience)) {
            node.shutdown();
            return Err(error);
        }
        let reception = Arc::new(Reception {
            areas: areas.clone(),
            directory: Directory::new(&node),
            elsewhere,
        });
        node.open(reception, Reception::take);
        Ok(Self { node, areas })
    }

    /// The join URL of the first area.
    pub fn url(&self) -> &Url {
        self.node.url()
    }

    /// What an area has done since it woke, or `None` if it is not awake here.
    pub fn stats(&self, area: &AreaId) -> Option<AreaStats> {
        self.areas.get(area).map(|area| area.stats())
    }

    /// Tells every client that the server is going, and blocks for up to 5 s until it has gone.
    pub fn shutdown(self) {
        self.node.shutdown();
    }
}

/// Its socket and tasks.
pub fn node_of<G: Game>(server: &Server<G>) -> &Node {
    &server.node
}

/// Why an area has stopped, if it has. Unlike its stats, this does not visit every link.
pub fn failure_of<G: Game>(server: &Server<G>, area: &AreaId) -> Option<String> {
    server.areas.get(area)?.failure()
}
