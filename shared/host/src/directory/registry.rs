//! Where an area lives, and which relay a watcher goes to.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::{AreaId, CloseReason, LinkId, Moment};
use hushnet_proto::{Load, Register};
use hushnet_sim::hash_bytes;

use crate::relay::RETRY_WHEN_FULL;

/// How often a node reports its load.
pub const LOAD_INTERVAL: Duration = Duration::from_millis(500);
/// A node that has not reported for this long gets no clients. Those of a dead one come no sooner.
const STALE: Duration = Duration::from_secs(2);
/// After this long it is not listed either.
const GONE: Duration = Duration::from_secs(4);

/// The shares in which a draining relay's watchers go to others.
const SHARES: u64 = 32;

/// The shard of an area, out of `shards`. Stored areas depend on this never changing.
pub fn shard_of(area: &AreaId, shards: u32) -> u32 {
    (hash_bytes(area.as_str().as_bytes()) % u64::from(shards.max(1))) as u32
}

#[derive(Clone)]
struct Node {
    offer: Register,
    /// Its last report, plus the watchers sent to it since.
    load: Load,
    heard: Moment,
}

/// The nodes that have offered themselves. A directory keeps nothing else, so any number of
/// directories can run side by side.
#[derive(Clone, Default)]
pub struct Registry {
    nodes: BTreeMap<LinkId, Node>,
}

impl Registry {
    /// Adds a node. A host is refused if its shard clashes with that of a living one.
    pub fn register(
        &mut self,
        now: Moment,
        link: LinkId,
        offer: Register,
    ) -> Result<(), CloseReason> {
        self.nodes.retain(|_, node| node.offer.address != offer.address);
        let clashes = |other: &&Register| {
            let shares_leases = other.shard.is_none() && offer.shard.is_none();
            let has_another = other.shard.zip(offer.shard).is_some_and(|(a, b)| a != b);
            other.shards.min(offer.shards) > 0
                && (other.shards != offer.shards || !(shares_leases || has_another))
        };
        if let Some(Register { address, shard, shards, .. }) =
            self.living(now).map(|node| &node.offer).find(clashes)
        {
            return Err(CloseReason::refused(match shard {
                Some(shard) => format!("{address} already hosts shard {shard}/{shards}"),
                None => format!("{address} is in a cluster with {shards} shards"),
            }));
        }
        self.nodes.insert(link, Node { offer, load: Load::default(), heard: now });
        Ok(())
    }

    /// Takes a node's report, and returns whether the node is still registered.
    pub fn report(&mut self, now: Moment, link: LinkId, load: Load) -> bool {
        self.nodes.get_mut(&link).map(|node| (node.load, node.heard) = (load, now)).is_some()
    }

    /// Removes a node.
    pub fn forget(&mut self, link: LinkId) {
        self.nodes.remove(&link);
    }

    /// The nodes that have reported lately.
    pub fn offers(&self, now: Moment) -> Vec<Register> {
        let listed = self.nodes.values().filter(|node| now < node.heard + GONE);
        listed.map(|node| node.offer.clone()).collect()
    }

    fn living(&self, now: Moment) -> impl Iterator<Item = &Node> {
        self.nodes.values().filter(move |node| now < node.heard + STALE)
    }

    /// The answer to a hello.
    pub fn direct(&mut self, now: Moment, area: &AreaId, watches: bool) -> CloseReason {
        if !watches {
            return self.to_host(now, area);
        }
        // An audience must back off, and not come back four times a second.
        self.to_relay(now).unwrap_or_else(|| CloseReason { retry: None, ..self.to_host(now, area) })
    }

    /// Sends a link on to its area's host: the one with the highest epoch.
    fn to_host(&self, now: Moment, area: &AreaId) -> CloseReason {
        let hosts = self.living(now).filter_map(|Node { offer, load, .. }| {
            Some((load.shards.get(&shard_of(area, offer.shards))?, offer))
        });
        let host = hosts.max_by_key(|&(epoch, _)| epoch);
        host.map_or_else(
            || CloseReason::hostless(area),
            |(_, o)| CloseReason::moved_to(&o.address, &o.internal),
        )
    }

    /// The relay that is least full, with so many more watchers on its load if it has room.
    fn book(&mut self, now: Moment, watchers: u64) -> Option<Result<&str, CloseReason>> {
        let relays =
            self.nodes.values_mut().filter(|n| n.offer.shards == 0 && now < n.heard + STALE);
        let fullness =
            |load: &Load| (u128::from(load.watchers) << 32) / u128::from(load.capacity.max(1));
        let relay =
            relays.filter(|node| node.load.capacity > 0).min_by_key(|node| fullness(&node.load))?;
        if relay.load.watchers >= relay.load.capacity {
            return Some(Err(CloseReason::full("all relays are full", RETRY_WHEN_FULL)));
        }
        relay.load.watchers = relay.load.watchers.saturating_add(watchers);
        Some(Ok(&relay.offer.address))
    }

    /// Sends a watcher on to the relay that is least full, unless there are no relays.
    pub fn to_relay(&mut self, now: Moment) -> Option<CloseReason> {
        self.book(now, 1).map(|relay| relay.map_or_else(|full| full, CloseReason::moved))
    }

    /// Where so many watchers of a relay that drains should go, in equal shares. Going straight
    /// there saves each of them a handshake with a directory.
    pub fn successors(&self, now: Moment, watchers: u64) -> Vec<String> {
        let (mut plan, share) = (self.clone(), watchers.div_ceil(SHARES));
        (0..SHARES).map_while(|_| Some(plan.book(now, share)?.ok()?.to_owned())).collect()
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
