//! A node's Prometheus metrics. No label names an area or a client, so the number of series is
//! fixed.

use std::sync::atomic::Ordering::Relaxed;

use hushnet_node::NodeState;
use hushnet_proto::{AreaInfo, EventKind};
use prometheus::{Gauge, IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder};

pub(crate) fn render(node_state: &NodeState) -> prometheus::Result<String> {
    let node = node_state.describe();
    let areas = node_state.areas();
    let registry = Registry::new_custom(Some("hushnet".to_owned()), None)?;
    let sum =
        |figure: fn(&AreaInfo) -> u32| areas.iter().map(figure).map(f64::from).sum::<f64>() + 0.0;
    let longest = |millis: fn(&AreaInfo) -> u32| {
        f64::from(areas.iter().map(millis).max().unwrap_or(0)) / 1000.0
    };
    for (name, help, value) in [
        (
            "ready",
            "Whether the node should be sent clients.",
            f64::from(node_state.unready().is_none()),
        ),
        ("uptime_seconds", "How long the node has run.", node.uptime_seconds.into()),
        ("links", "Links of clients.", node.links.into()),
        ("watchers", "Watchers that take their feed from this node.", node.watchers.into()),
        ("watcher_capacity", "How many watchers the node takes.", node.watcher_capacity.into()),
        ("bans", "Identities that are banned.", node.bans.into()),
        ("areas", "Areas that are hosted or relayed.", node.areas.into()),
        (
            "areas_failed",
            "Areas that have stopped, or cannot wake.",
            sum(|area| (area.state == "failed").into()),
        ),
        (
            "areas_paused",
            "Areas that an operator has paused.",
            sum(|area| (area.state == "paused").into()),
        ),
        ("shards_backed", "Shards that the node stands by for.", node.standby_shards.into()),
        (
            "shards_exposed",
            "Its shards in a cluster that have no standby.",
            node.exposed_shards.into(),
        ),
        (
            "reports_unacknowledged",
            "Reports in this node's storage that the backend has not acknowledged.",
            node.unacknowledged_reports.into(),
        ),
        ("players", "Seats in use.", sum(|area| area.players)),
        ("players_queued", "Players who wait for a seat.", sum(|area| area.queued)),
        (
            "players_lagging",
            "Players whose facts have come late in the last 10 s.",
            sum(|area| area.lagging_players),
        ),
        (
            "seal_lag_seconds",
            "How far the slowest area's seal is behind its clock.",
            longest(|area| area.seal_lag_ms),
        ),
        (
            "flush_interval_seconds",
            "The time between two writes to a watcher.",
            longest(|area| area.flush_interval_ms),
        ),
    ] {
        let gauge = Gauge::new(name, help)?;
        gauge.set(value);
        registry.register(Box::new(gauge))?;
    }
    let info = Opts::new("node_info", "The node's role and version.");
    let info = IntGauge::with_opts(
        info.const_label("role", node.role).const_label("version", node.version),
    )?;
    info.set(1);
    registry.register(Box::new(info))?;

    let requests = IntCounter::new("feed_requests_total", "GETs of the feed over HTTP.")?;
    requests.inc_by(node_state.feed_requests.load(Relaxed));
    registry.register(Box::new(requests))?;

    let events = IntCounterVec::new(
        Opts::new("events_total", "Events, as the admin API lists them."),
        &["kind"],
    )?;
    for (kind, name) in EventKind::named() {
        events.with_label_values(&[name]).inc_by(node_state.event_log.count(kind));
    }
    registry.register(Box::new(events))?;
    TextEncoder::new().encode_to_string(&registry.gather())
}
