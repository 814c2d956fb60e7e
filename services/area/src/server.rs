//! A running server.

use std::sync::Arc;

use hushnet_actor::wait;
use hushnet_directory::Directory;
use hushnet_service::Node;
use hushnet_sim::{AreaId, Game};
use hushnet_sync::{
    client::{Error, ErrorKind},
    server::{Outcome, Steer},
};
use hushnet_transport::Url;

use crate::{
    AreaStats, ServerBuilder,
    areas::{Areas, Reply},
    reception::Reception,
    storage::own_archive,
};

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
        let areas = wait(Areas::open(plan, archive, node.dialer(None)?, node.bureau().clone()))?;
        node.spawn(|stop| areas.clone().tend(stop));

        let woken = if shards.0.is_some() { wait(wake_first(areas.clone())) } else { Ok(()) };
        if let Err(error) = woken.and_then(|()| node.register(shards, &areas.audience)) {
            node.shutdown();
            return Err(error);
        }
        let reception =
            Arc::new(Reception { areas: areas.clone(), directory: Directory::new(&node) });
        node.open(reception, Reception::take);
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
            let reply = areas.call(|host, now, call| host.steer(now, call, id, Steer::Wake)).await;
            let failure = areas.host().read(|host| host.obstacle(id).cloned());
            match (reply, failure) {
                (Reply::Answered(Outcome::Invalid(cause)), _) => {
                    return Err(Error::new(ErrorKind::NoSuchArea, cause));
                }
                (Reply::Answered(Outcome::Failed(_)), Some(error)) => return Err(error),
                // A long journal can take longer to replay than one call waits.
                (Reply::Answered(Outcome::Failed(_)), None)
                    if areas.host().read(|host| host.is_waking(id)) => {}
                (Reply::Answered(Outcome::Failed(cause)), None) => {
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
    let panic = || Some(format!("the steward has failed: {}", server.areas.crew.failure()?));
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
