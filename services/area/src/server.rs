//! A running server: it takes each new link to its area.

use std::{
    collections::BTreeMap,
    marker::PhantomData,
    sync::Arc,
    time::{Duration, Instant},
};

use hushnet_actor::{runtime, wait};
use hushnet_proto::CloseCode;
use hushnet_sim::{AreaId, Game};
use hushnet_sync::{
    Closure,
    admission::{admit, no_such_area},
};
use hushnet_transport::{Greeting, Listener, Url};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{AreaStats, ServerBuilder, area::Area};

/// How long [`Server::shutdown`] waits for clients to be told, and for a game's last tick.
const FAREWELL: Duration = Duration::from_secs(2);

type Areas = BTreeMap<AreaId, Arc<Area>>;

/// Hosts areas of the game `G` on background threads. Dropping it stops them.
pub struct Server<G: Game> {
    listener: Listener,
    url: Url,
    local_url: Url,
    pub(crate) areas: Areas,
    stop: CancellationToken,
    tasks: TaskTracker,
    game: PhantomData<fn() -> G>,
}

impl<G: Game> Server<G> {
    /// Settings for a server.
    pub fn builder() -> ServerBuilder<G> {
        ServerBuilder::new()
    }

    pub(crate) fn new(listener: Listener, url: Url, local_url: Url) -> Self {
        let (stop, tasks) = (CancellationToken::new(), TaskTracker::new());
        Self { listener, url, local_url, areas: Areas::new(), stop, tasks, game: PhantomData }
    }

    /// Starts to take links.
    pub(crate) fn open(&self) {
        let (listener, areas) = (self.listener.clone(), Arc::new(self.areas.clone()));
        let (stop, tasks) = (self.stop.clone(), self.tasks.clone());
        let accept = async move {
            while let Some(Some(handshake)) = stop.run_until_cancelled(listener.accept()).await {
                let areas = areas.clone();
                tasks.spawn(async move {
                    if let Some(greeting) = handshake.await {
                        Box::pin(serve(greeting, G::ID, &areas)).await;
                    }
                });
            }
            listener.close(&shutting_down()).await;
            for area in areas.values() {
                area.crew.stopped().cancelled().await;
            }
        };
        self.tasks.spawn_on(accept, runtime());
    }

    /// The join URL of the first area.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// What an area has done so far, or `None` if the server has no such area.
    pub fn stats(&self, area: &AreaId) -> Option<AreaStats> {
        self.areas.get(area).map(|area| area.stats())
    }

    /// Tells every client that the server is going, and blocks for up to 2 s until it has gone.
    pub fn shutdown(self) {
        let tasks = self.tasks.clone();
        drop(self);
        wait(async move { drop(tokio::time::timeout(FAREWELL, tasks.wait()).await) });
    }
}

impl<G: Game> Drop for Server<G> {
    fn drop(&mut self) {
        self.stop.cancel();
        self.tasks.close();
        self.areas.values().for_each(|area| area.crew.stop());
    }
}

/// Tells when each tick of a server's first area is due.
pub fn tick_times<G: Game>(server: &Server<G>) -> impl Fn(u64) -> Instant + Send + Sync + use<G> {
    server.areas[server.url.area()].tick_times()
}

/// The first area's URL for this machine, whatever address is advertised.
pub fn local_url<G: Game>(server: &Server<G>) -> &Url {
    &server.local_url
}

/// Why an area has stopped, if it has. Unlike its stats, this does not visit every link.
pub fn failure_of<G: Game>(server: &Server<G>, area: &AreaId) -> Option<String> {
    server.areas.get(area)?.failure()
}

fn shutting_down() -> Closure {
    Closure::new(CloseCode::ShuttingDown, "the server is shutting down")
}

async fn serve(greeting: Greeting, game: &str, areas: &Areas) {
    let Greeting { link, reader, key, hello } = greeting;
    let admitted = admit(hello, game, key.map(|key| key.client())).and_then(|(id, admitted)| {
        Ok((areas.get(&id).ok_or_else(|| no_such_area(&id))?, admitted))
    });
    match admitted {
        Ok((area, admitted)) => area.wiring.serve(link, reader, admitted).await,
        Err(closure) => {
            tracing::debug!(%closure, "a link was not admitted");
            link.close(&closure);
        }
    }
}
