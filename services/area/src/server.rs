//! A running server.

use std::sync::Arc;

use hushnet_base::{AreaId, Error, ErrorKind, InvalidSetting, limits};
use hushnet_directory::Directory;
use hushnet_host::{AreaOrder, OrderOutcome};
use hushnet_node::Node;
use hushnet_runtime::wait;
use hushnet_sim::Game;
use hushnet_transport::Url;

use crate::{
    AreaStats, ServerBuilder,
    areas::{Areas, Reply},
    dispatch::Dispatcher,
    storage::own_archive,
};

/// Hosts areas of the game `G` on background threads. Dropping it stops them.
///
/// Unless it is one shard of several, it is also the directory and the relay of its event.
pub struct Server<G: Game> {
    node: Node,
    areas: Arc<Areas<G>>,
}

impl<G: Game> ServerBuilder<G> {
    /// Binds the address, and starts the areas on background threads.
    pub fn start(self) -> Result<Server<G>, Error> {
        self.settings.validate()?;
        self.serving.validate()?;
        InvalidSetting::check("the number of areas", self.most_areas, 1..=16_384)?;
        let most = if self.cluster.is_some() { limits::SHARDS } else { 4096 };
        InvalidSetting::check("the number of shards", self.shards(), 1..=most)?;
        InvalidSetting::check("the shard", self.shard.0, 0..=self.shard.1 - 1)?;
        Server::start(self)
    }
}

impl<G: Game> Server<G> {
    /// Settings for a server.
    pub fn builder() -> ServerBuilder<G> {
        ServerBuilder::new()
    }

    fn start(mut plan: ServerBuilder<G>) -> Result<Self, Error> {
        if plan.areas.is_empty() {
            plan.areas.push(AreaId::default());
        }
        plan.node.data.clone_from(&plan.data);
        // A folder that is in use is the better error than the port that goes with it.
        let archive = match &plan.cluster {
            Some(cluster) => cluster.archive.clone(),
            None => own_archive(plan.data.as_deref(), plan.retention)?,
        };
        let node = Node::bind(&plan.node, &plan.areas[0])?;
        let shards = (plan.fixed_shard(), plan.shards());
        let areas =
            wait(Areas::open(plan, archive, node.dialer(None)?, node.node_state().clone()))?;
        node.spawn(|stop| areas.clone().tend(stop));

        let woken = if shards.0.is_some() { wait(wake_first(areas.clone())) } else { Ok(()) };
        if let Err(error) = woken.and_then(|()| node.register(shards, &areas.audience)) {
            node.shutdown();
            return Err(error);
        }
        let reception =
            Arc::new(Dispatcher { areas: areas.clone(), directory: Directory::new(&node) });
        node.open(reception, Dispatcher::take);
        Ok(Self { node, areas })
    }

    /// The join URL of the first area.
    pub fn url(&self) -> &Url {
        self.node.url()
    }

    /// What an area has done since it woke, or `None` if it is not awake here.
    pub fn stats(&self, area: &AreaId) -> Option<AreaStats> {
        Some(self.areas.get(area)?.stats(self.areas.failure(area)))
    }

    /// Stores every area, tells every client that the server is going, and blocks until it has gone.
    /// It fails if its recording is not whole.
    pub fn shutdown(self) -> Result<(), Error> {
        self.node.shutdown();
        self.areas.tape.as_ref().map_or(Ok(()), |tape| tape.close())
    }
}

/// A host on its own starts only if the areas that it keeps awake do.
async fn wake_first<G: Game>(areas: Arc<Areas<G>>) -> Result<(), Error> {
    areas.claimed().await;
    for id in &areas.plan.areas {
        loop {
            let reply =
                areas.call(|host, now, call| host.steer(now, call, id, AreaOrder::Wake)).await;
            let failure = areas.host().read(|host| host.obstacle(id).cloned());
            match (reply, failure) {
                (Reply::Answered(OrderOutcome::Invalid(cause)), _) => {
                    return Err(Error::new(ErrorKind::NoSuchArea, cause));
                }
                (Reply::Answered(OrderOutcome::Failed(_)), Some(error)) => return Err(error),
                // A long journal can take longer to replay than one call waits.
                (Reply::Answered(OrderOutcome::Failed(_)), None)
                    if areas.host().read(|host| host.is_waking(id)) => {}
                (Reply::Answered(OrderOutcome::Failed(cause)), None) => {
                    return Err(Error::new(ErrorKind::Stopped, cause));
                }
                _ => break,
            }
        }
    }
    Ok(())
}

/// Why it can host no area at all, if so.
pub fn breakdown_of<G: Game>(server: &Server<G>) -> Option<String> {
    let panic = || Some(format!("the steward has failed: {}", server.areas.supervisor.failure()?));
    server.areas.unfit.get().cloned().or_else(panic)
}

/// Its socket and tasks.
pub fn node_of<G: Game>(server: &Server<G>) -> &Node {
    &server.node
}

/// Why an area has stopped, if its game has failed and it is not tried again.
pub fn failure_of<G: Game>(server: &Server<G>, area: &AreaId) -> Option<String> {
    server.areas.failure(area).filter(|_| server.areas.host().read(|host| host.has_given_up(area)))
}
