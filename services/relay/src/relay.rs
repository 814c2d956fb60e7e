//! Starts an area's feed when its first watcher connects, and ends it after its last has left.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use hushnet_base::{AreaId, CloseReason, Error};
use hushnet_host::relay::{Audience, Fanout, FanoutInput, RelaySettings, Uplink, admit};
use hushnet_node::{IncomingLink, Node, NodeRole, NodeSettings, NodeState};
use hushnet_proto::{AreaInfo, CloseCode, NodeInfo};
use hushnet_transport::{Dialer, addresses_of, random_number};
use parking_lot::Mutex;

use crate::{
    SnapshotCache,
    feed::{Feed, serve_feed},
};

/// The most areas that one relay follows at once.
const MAX_FEEDS: usize = 4096;
/// How often a feed is checked for watchers. It ends at the first check that finds none.
const LINGER: Duration = Duration::from_secs(5);

/// The time that a drain allows for each watcher's handshake with another relay.
const MOVE_TIME: Duration = Duration::from_millis(2);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A game and an area. A watcher that names the wrong game gets a separate feed, which the host
/// then refuses.
type Key = (String, AreaId);

struct Relay {
    feeds: Mutex<BTreeMap<Key, Arc<Feed>>>,
    /// Held while a feed starts, so that concurrent watchers do not start it twice.
    starting: tokio::sync::Mutex<()>,
    node_state: Arc<NodeState>,
    audience: Arc<Audience>,
    snapshot_cache: SnapshotCache,
    upstream: Dialer,
    checks_tickets: bool,
}

/// Starts a relay. It follows `upstream`, which is a host or another relay. With `None`, it asks
/// its directories for each area's host. `area` is the area that its URL names.
pub fn start(
    settings: &NodeSettings,
    area: &AreaId,
    relay_settings: RelaySettings,
    upstream: Option<&str>,
) -> Result<Node, Error> {
    relay_settings.validate()?;
    let node = Node::bind(settings, area)?;
    let audience = Arc::new(Audience::new(relay_settings));
    node.register((None, 0), &audience)?;
    let upstream = node.dialer(upstream)?;
    let relay = Arc::new(Relay {
        feeds: Mutex::default(),
        starting: tokio::sync::Mutex::default(),
        node_state: node.node_state().clone(),
        audience,
        snapshot_cache: SnapshotCache::default(),
        upstream,
        checks_tickets: settings.access.ticket_keys.is_some(),
    });
    node.open(relay, Relay::serve_link);
    Ok(node)
}

impl NodeRole for Relay {
    fn describe(&self) -> NodeInfo {
        let (watchers, capacity) = self.audience.load();
        let areas = self.feeds.lock().len() as u32;
        NodeInfo {
            role: "relay".to_owned(),
            areas,
            watchers: watchers as u32,
            watcher_capacity: capacity as u32,
            ..NodeInfo::default()
        }
    }

    fn areas(&self) -> Vec<AreaInfo> {
        let feeds = self.feeds.lock().clone();
        feeds.values().map(|feed| feed.describe()).collect()
    }

    /// Asks the watchers to move, and waits until they have. Only a directory can say where they
    /// should go, so a relay that no directory lists does not wait.
    fn drain(self: Arc<Self>, deadline: Duration) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let watchers = || self.audience.load().0;
            let within = (MOVE_TIME * watchers() as u32).min(deadline / 2);
            self.audience.freeze_interval();
            while watchers() > 0 && self.node_state.is_listed() {
                // Sleep first, so that a directory has time to name the relays that take over.
                tokio::time::sleep(DRAIN_POLL_INTERVAL).await;
                let (feeds, successors) =
                    (self.feeds.lock().clone(), self.node_state.successors.lock().clone());
                for feed in feeds.values() {
                    feed.io.fanout.post(FanoutInput::Drain(within, successors.clone()));
                }
            }
        })
    }
}

impl Relay {
    fn upstream_address(&self) -> &str {
        addresses_of(&self.upstream.url)
            .split(',')
            .next()
            .expect("a split yields at least one item")
    }

    async fn serve_link(self: Arc<Self>, incoming: IncomingLink) -> Result<(), CloseReason> {
        admit(&incoming.request, addresses_of(&self.upstream.url), self.node_state.is_draining())?;
        let key = (incoming.request.game.clone(), incoming.request.area.clone());
        let io = Box::pin(self.feed(key)).await?.io.clone();
        serve_feed(&io.links, &io.fanout, incoming).await;
        Ok(())
    }

    /// Returns the feed for `key`, and starts it if it is not running.
    async fn feed(self: Arc<Self>, key: Key) -> Result<Arc<Feed>, CloseReason> {
        let _starting = self.starting.lock().await;
        if let Some(feed) = self.feeds.lock().get(&key) {
            return Ok(feed.clone());
        }
        if self.feeds.lock().len() >= MAX_FEEDS {
            return Err(CloseReason::full("the relay has reached its limit of areas", LINGER));
        }
        let mut uplink = Uplink::new(
            key.0.clone(),
            key.1.clone(),
            self.upstream_address().to_owned(),
            random_number(),
        );
        uplink.checks_tickets = self.checks_tickets;
        let fanout = Fanout::new(self.audience.clone(), self.snapshot_cache.new_slot());
        let feed = Arc::new(
            Feed::start(
                uplink,
                fanout,
                self.upstream.clone(),
                key.1.clone(),
                self.node_state.event_log.clone(),
            )
            .await,
        );
        self.feeds.lock().insert(key.clone(), feed.clone());
        tokio::spawn(self.clone().supervise_feed(key, feed.clone()));
        Ok(feed)
    }

    /// Ends a feed once it is refused, fails, or has no watchers.
    async fn supervise_feed(self: Arc<Self>, key: Key, feed: Arc<Feed>) {
        let close_reason = loop {
            match tokio::time::timeout(LINGER, feed.refusal()).await {
                Ok(refusal) => break refusal,
                Err(_) if feed.is_wanted() => {}
                Err(_) => break CloseReason::new(CloseCode::Done, "nobody watches this area"),
            }
        };
        self.feeds.lock().remove(&key);
        feed.io.links.close_all(close_reason);
    }
}
