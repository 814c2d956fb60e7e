//! Decides which host or relay a client is redirected to.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::{AreaId, CloseReason, LinkId, Moment};
use hushnet_proto::{Load, Register};
use hushnet_protocol::admission::LinkPurpose;
use hushnet_sim::hash_bytes;

use crate::relay::RETRY_WHEN_FULL;

/// How often a node reports its load.
pub const LOAD_INTERVAL: Duration = Duration::from_millis(500);
/// A node that has not reported for this long is sent no clients. The clients of a dead node take
/// as long to time out, so they are not sent back to it.
const STALE_AFTER: Duration = Duration::from_secs(2);
/// A node that has not reported for this long is left out of listings too.
const UNLISTED_AFTER: Duration = Duration::from_secs(4);

/// The number of equal shares into which a draining relay's watchers are divided.
const SHARES: u64 = 32;

/// The shard of an area, out of `shards`. Stored areas depend on this never changing.
pub fn shard_of(area: &AreaId, shards: u32) -> u32 {
    (hash_bytes(area.as_str().as_bytes()) % u64::from(shards.max(1))) as u32
}

#[derive(Clone)]
struct Node {
    registration: Register,
    /// The node's last reported load, plus the watchers that were sent to it since.
    load: Load,
    reported_at: Moment,
}

/// The nodes that have registered. Each directory builds this from the nodes' own reports, so any
/// number of directories can run side by side.
#[derive(Clone, Default)]
pub struct Registry {
    nodes: BTreeMap<LinkId, Node>,
}

impl Registry {
    /// Adds a node. A host is refused if its shard configuration conflicts with that of a live
    /// host.
    pub fn register(
        &mut self,
        now: Moment,
        link: LinkId,
        registration: Register,
    ) -> Result<(), CloseReason> {
        self.nodes.retain(|_, node| node.registration.address != registration.address);
        let clashes = |other: &&Register| {
            let shares_leases = other.shard.is_none() && registration.shard.is_none();
            let has_another = other.shard.zip(registration.shard).is_some_and(|(a, b)| a != b);
            other.shards.min(registration.shards) > 0
                && (other.shards != registration.shards || !(shares_leases || has_another))
        };
        if let Some(Register { address, shard, shards, .. }) =
            self.live_nodes(now).map(|node| &node.registration).find(clashes)
        {
            return Err(CloseReason::refused(match shard {
                Some(shard) => format!("{address} already hosts shard {shard}/{shards}"),
                None => format!("{address} is in a cluster with {shards} shards"),
            }));
        }
        self.nodes.insert(link, Node { registration, load: Load::default(), reported_at: now });
        Ok(())
    }

    /// Records a node's load, and returns whether the node is still registered.
    pub fn report(&mut self, now: Moment, link: LinkId, load: Load) -> bool {
        let Some(node) = self.nodes.get_mut(&link) else { return false };
        node.load = load;
        node.reported_at = now;
        true
    }

    /// Removes a node.
    pub fn forget(&mut self, link: LinkId) {
        self.nodes.remove(&link);
    }

    /// The registrations of the nodes that have reported recently.
    pub fn registrations(&self, now: Moment) -> Vec<Register> {
        let listed = self.nodes.values().filter(|node| now < node.reported_at + UNLISTED_AFTER);
        listed.map(|node| node.registration.clone()).collect()
    }

    fn live_nodes(&self, now: Moment) -> impl Iterator<Item = &Node> {
        self.nodes.values().filter(move |node| now < node.reported_at + STALE_AFTER)
    }

    /// The close reason that redirects a link. The audience is sent to a relay if there is one, and
    /// any other link to the area's host.
    pub fn redirect(&mut self, now: Moment, area: &AreaId, purpose: &LinkPurpose) -> CloseReason {
        if !purpose.is_of_audience() {
            return self.to_host(now, area);
        }
        if !matches!(purpose, LinkPurpose::Watch(_)) {
            return self.to_origin(now, area).unwrap_or_else(|| self.to_host(now, area));
        }
        // Without a retry hint, watchers use their own back-off. With it, a whole audience would
        // retry four times a second.
        self.to_relay(now).unwrap_or_else(|| CloseReason { retry: None, ..self.to_host(now, area) })
    }

    /// Redirects an HTTP request, which takes no watcher's place. All requests for an area go to the
    /// same relay, if there is any, so that only one has to follow the area.
    fn to_origin(&self, now: Moment, area: &AreaId) -> Option<CloseReason> {
        let relays =
            self.live_nodes(now).filter(|it| it.registration.shards == 0 && it.load.capacity > 0);
        let rank = |relay: &&Register| hash_bytes(format!("{area} {}", relay.internal).as_bytes());
        let relay = relays.map(|node| &node.registration).max_by_key(rank)?;
        Some(CloseReason::moved_to(&relay.address, &relay.internal))
    }

    /// Redirects to the area's host. If several claim its shard, the highest epoch wins.
    fn to_host(&self, now: Moment, area: &AreaId) -> CloseReason {
        let hosts = self.live_nodes(now).filter_map(|Node { registration, load, .. }| {
            Some((load.shards.get(&shard_of(area, registration.shards))?, registration))
        });
        let host = hosts.max_by_key(|&(epoch, _)| epoch);
        host.map_or_else(
            || CloseReason::hostless(area),
            |(_, o)| CloseReason::moved_to(&o.address, &o.internal),
        )
    }

    /// Picks the least loaded relay, and adds `watchers` to its load. Returns an error if that
    /// relay is full, and `None` if no relay takes watchers.
    fn reserve_relay(
        &mut self,
        now: Moment,
        watchers: u64,
    ) -> Option<Result<&Register, CloseReason>> {
        // A node that registers with no shards is a relay.
        let relays = self
            .nodes
            .values_mut()
            .filter(|n| n.registration.shards == 0 && now < n.reported_at + STALE_AFTER);
        let fullness =
            |load: &Load| (u128::from(load.watchers) << 32) / u128::from(load.capacity.max(1));
        let relay =
            relays.filter(|node| node.load.capacity > 0).min_by_key(|node| fullness(&node.load))?;
        if relay.load.watchers >= relay.load.capacity {
            return Some(Err(CloseReason::full("all relays are full", RETRY_WHEN_FULL)));
        }
        relay.load.watchers = relay.load.watchers.saturating_add(watchers);
        Some(Ok(&relay.registration))
    }

    /// Redirects a watcher to the least loaded relay. Returns `None` if no relay takes watchers.
    pub fn to_relay(&mut self, now: Moment) -> Option<CloseReason> {
        let moved = |relay: &Register| CloseReason::moved_to(&relay.address, &relay.internal);
        self.reserve_relay(now, 1).map(|relay| relay.map_or_else(|full| full, moved))
    }

    /// The relays to which a draining relay should send its `watchers`, one address for each equal
    /// share. Dialling them directly saves each watcher a handshake with a directory.
    pub fn successors(&self, now: Moment, watchers: u64) -> Vec<String> {
        let mut projected = self.clone();
        let share = watchers.div_ceil(SHARES);
        (0..SHARES)
            .map_while(|_| Some(projected.reserve_relay(now, share)?.ok()?.address.clone()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draining_relay_s_watchers_even_out_the_others_and_overfill_none() {
        let (mut registry, now) = (Registry::default(), Moment::ZERO);
        for (link, (address, watchers, capacity)) in
            (0..).map(LinkId).zip([("draining", 3200, 0), ("busy", 1600, 5000), ("idle", 0, 5000)])
        {
            registry
                .register(now, link, Register { address: address.into(), ..Default::default() })
                .unwrap();
            registry.report(now, link, Load { watchers, capacity, ..Default::default() });
        }
        let shares = |watchers, name| {
            registry.successors(now, watchers).iter().filter(|it| *it == name).count()
        };
        assert_eq!(["draining", "busy", "idle"].map(|name| shares(3200, name)), [0, 8, 24]);
        assert_eq!(["busy", "idle"].map(|name| shares(32_000, name)), [4, 5]);
    }
}
