//! Starts and stops a server that hosts areas.

use std::sync::Arc;

use hushnet_base::{AreaId, Error, ErrorKind};
use hushnet_directory::Directory;
use hushnet_host::{AreaOrder, Creation, OrderOutcome};
use hushnet_node::Node;
use hushnet_runtime::wait;

use crate::{
    AreaStats, ServerSettings,
    areas::{Areas, Reply},
    dispatch::Dispatcher,
    storage::local_archive,
    webhook::Sender,
};

/// Hosts areas on background threads. Dropping it stops them.
pub struct AreaServer {
    node: Node,
    areas: Arc<Areas>,
}

impl AreaServer {
    /// Checks the settings, binds the address, and starts the areas that are kept awake.
    pub fn start(mut settings: ServerSettings) -> Result<Self, Error> {
        settings.validate()?;
        settings.choose_kept_awake();
        // A second server on the same data folder would fail on its lock and on its port. The lock
        // gives the clearer error, so it is taken first.
        let archive = match &settings.cluster {
            Some(cluster) => cluster.archive.clone(),
            None => local_archive(settings.node.data.as_deref(), settings.retention)?,
        };
        let node = Node::bind(&settings.node, settings.first_area())?;
        let sender =
            settings.webhook.clone().map(|it| Sender::new(it, archive.clone())).transpose()?;
        let shards = (settings.fixed_shard(), settings.shards());
        let areas =
            wait(Areas::open(settings, archive, node.dialer(None)?, node.node_state().clone()))?;
        node.spawn(|stop| areas.clone().run(stop));
        let counting = areas.clone().count_reports();
        node.spawn(|stop| async move { _ = stop.run_until_cancelled(counting).await });
        if let Some(sender) = sender {
            let areas = areas.clone();
            let sending = sender.run(move |id| areas.posts_report(id));
            node.spawn(|stop| async move { _ = stop.run_until_cancelled(sending).await });
        }

        let woken =
            if shards.0.is_some() { wait(wake_initial_areas(areas.clone())) } else { Ok(()) };
        if let Err(error) = woken.and_then(|()| node.register(shards, &areas.audience)) {
            node.shutdown();
            return Err(error);
        }
        let dispatcher = Dispatcher { areas: areas.clone(), directory: Directory::new(&node) };
        node.open(Arc::new(dispatcher), Dispatcher::serve);
        Ok(Self { node, areas })
    }

    /// The server's socket and tasks.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// The areas that never sleep.
    pub fn kept_awake(&self) -> &[AreaId] {
        &self.areas.settings.kept_awake
    }

    /// What an area has done since it woke, or `None` if it is not awake here.
    pub fn stats(&self, area: &AreaId) -> Option<AreaStats> {
        Some(self.areas.get(area)?.stats(self.areas.failure(area)))
    }

    /// The error that keeps the server from hosting any area, if there is one.
    pub fn fatal_error(&self) -> Option<String> {
        let panic = || Some(format!("the host has failed: {}", self.areas.supervisor.failure()?));
        self.areas.misconfiguration.get().cloned().or_else(panic)
    }

    /// Why an area has stopped, if its game has failed and the server no longer retries it.
    pub fn permanent_failure(&self, area: &AreaId) -> Option<String> {
        let has_given_up = self.areas.host().read(|host| host.has_given_up(area));
        self.areas.failure(area).filter(|_| has_given_up)
    }

    /// Stores every area, closes every link, and blocks until the server has stopped. It fails if
    /// the recording is incomplete.
    pub fn shutdown(self) -> Result<(), Error> {
        self.node.shutdown();
        self.areas.recorder.as_ref().map_or(Ok(()), |recorder| recorder.close())
    }
}

/// Wakes the areas that are kept awake. A host outside a cluster fails to start if any of them
/// does.
async fn wake_initial_areas(areas: Arc<Areas>) -> Result<(), Error> {
    areas.claimed().await;
    for id in &areas.settings.kept_awake {
        loop {
            // A stored area with another setup is an error, so that a new setup is not ignored.
            let setup = &areas.settings.setup;
            let create = || AreaOrder::Create(Creation::Setup(setup.clone()));
            let order = if setup.is_missing() { AreaOrder::Wake } else { create() };
            let reply = areas.call(|host, now, call| host.handle_order(now, call, id, order)).await;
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
