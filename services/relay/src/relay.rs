//! Starts a feed when its first watcher comes, and ends it after its last has gone.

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

/// Areas that one relay follows at once.
const FEEDS: usize = 4096;
/// A feed ends when it has no watcher at one of these intervals.
const LINGER: Duration = Duration::from_secs(5);

/// The time that a drain gives each watcher to move: its handshake with another relay.
const MOVE_TIME: Duration = Duration::from_millis(2);
const DRAIN_CHECK: Duration = Duration::from_millis(100);

/// A game and an area. A watcher with the wrong game gets a feed of its own, which the host refuses.
type Key = (String, AreaId);

struct Relay {
    feeds: Mutex<BTreeMap<Key, Arc<Feed>>>,
    /// It is held while a feed starts.
    starting: tokio::sync::Mutex<()>,
    node_state: Arc<NodeState>,
    audience: Arc<Audience>,
    snapshot_cache: SnapshotCache,
    upstream: Dialer,
    checks_tickets: bool,
}

/// Starts a relay. It follows `upstream`, which is a host or another relay, or else asks its
/// directories for each area's host. `area` goes into its URL.
pub fn start(
    settings: &NodeSettings,
    area: &AreaId,
    serving: RelaySettings,
    upstream: Option<&str>,
) -> Result<Node, Error> {
    serving.validate()?;
    let (node, audience) = (Node::bind(settings, area)?, Arc::new(Audience::new(serving)));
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
    node.open(relay, Relay::take);
    Ok(node)
}

impl NodeRole for Relay {
    fn describe(&self) -> NodeInfo {
        let ((watchers, capacity), areas) = (self.audience.load(), self.feeds.lock().len() as u32);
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

    /// A directory says where its watchers go, so with none there is nothing to wait for.
    fn drain(self: Arc<Self>, deadline: Duration) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let watchers = || self.audience.load().0;
            let within = (MOVE_TIME * watchers() as u32).min(deadline / 2);
            self.audience.keep_pace();
            while watchers() > 0 && self.node_state.is_listed() {
                // The first wait lets a directory name the successors.
                tokio::time::sleep(DRAIN_CHECK).await;
                let (feeds, successors) =
                    (self.feeds.lock().clone(), self.node_state.successors.lock().clone());
                for feed in feeds.values() {
                    feed.wiring.fanout.post(FanoutInput::Drain(within, successors.clone()));
                }
            }
        })
    }
}

impl Relay {
    fn entry(&self) -> &str {
        addresses_of(&self.upstream.url).split(',').next().expect("a split yields something")
    }

    async fn take(self: Arc<Self>, visitor: IncomingLink) -> Result<(), CloseReason> {
        admit(&visitor.visit, self.entry(), self.node_state.is_draining())?;
        let key = (visitor.visit.game.clone(), visitor.visit.area.clone());
        let wiring = Box::pin(self.feed(key)).await?.wiring.clone();
        serve_feed(&wiring.lines, &wiring.fanout, visitor).await;
        Ok(())
    }

    async fn feed(self: Arc<Self>, key: Key) -> Result<Arc<Feed>, CloseReason> {
        let _starting = self.starting.lock().await;
        if let Some(feed) = self.feeds.lock().get(&key) {
            return Ok(feed.clone());
        }
        if self.feeds.lock().len() >= FEEDS {
            return Err(CloseReason::full("the relay follows as many areas as it can", LINGER));
        }
        let mut uplink =
            Uplink::new(key.0.clone(), key.1.clone(), self.entry().to_owned(), random_number());
        uplink.checks_tickets = self.checks_tickets;
        let fanout = Fanout::new(self.audience.clone(), self.snapshot_cache.shelf());
        let feed = Arc::new(
            Feed::start(
                uplink,
                fanout,
                self.upstream.clone(),
                (key.1.clone(), self.node_state.event_log.clone()),
            )
            .await,
        );
        self.feeds.lock().insert(key.clone(), feed.clone());
        tokio::spawn(self.clone().tend(key, feed.clone()));
        Ok(feed)
    }

    async fn tend(self: Arc<Self>, key: Key, feed: Arc<Feed>) {
        let close_reason = loop {
            match tokio::time::timeout(LINGER, feed.refusal()).await {
                Ok(refusal) => break refusal,
                Err(_) if feed.wiring.lines.has_visitors() => {}
                Err(_) => break CloseReason::new(CloseCode::Done, "nobody watches this area"),
            }
        };
        self.feeds.lock().remove(&key);
        feed.wiring.lines.end(close_reason);
    }
}
