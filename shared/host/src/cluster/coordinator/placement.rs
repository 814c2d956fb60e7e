//! Decides which host should have each shard, and which should be its standby. There is no leader:
//! every host computes this from the same Leases.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use hushnet_base::Moment;
use hushnet_proto::Pod;

use super::Coordinator;
use crate::cluster::{
    peers::UNREACHABLE_AFTER,
    shard::{Hosting, Phase, Shard, id_of},
};

/// How long a shard's host and standby must both be silent before another host claims the shard,
/// which loses any seals that storage lacks. Their own Leases must have expired too.
const BOTH_LOST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a hand-over waits for the shard's areas to finish.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);

/// A number of shards for each host, by id.
type ShardCounts = BTreeMap<String, usize>;

/// A shard that this host should hand to another, to balance the cluster.
struct Handover {
    shard: u32,
    to: String,
}

/// The id with the lowest count, among those that `fits` accepts.
fn least_loaded(counts: &ShardCounts, fits: impl Fn(&str) -> bool) -> Option<String> {
    let fitting = counts.iter().filter(|(id, _)| fits(id));
    fitting.min_by_key(|&(_, count)| count).map(|(id, _)| id.clone())
}

impl Coordinator {
    pub(super) fn place(&mut self, now: Moment) {
        let informed = self.membership.is_informed(now);
        let handover = self.handover(now).filter(|_| informed);
        for (index, wanted) in self.plan_standbys(now, handover.as_ref()) {
            let wanted = if informed { wanted } else { self.shards[&index].lease.standby.clone() };
            self.maintain_sessions(now, index, id_of(&wanted));
            let shard = self.shard(index);
            let settled = wanted == shard.lease.standby;
            let idle = shard.pending.is_none();
            if let Some(hosting) = &mut shard.hosting {
                hosting.waits_for_storage &= wanted.is_none() && !settled;
            }
            if !informed || !idle {
                continue;
            }
            if settled {
                let handed_over = handover.as_ref().is_some_and(|handover| handover.shard == index);
                self.keep_or_leave(now, index, handed_over);
            } else {
                self.change_standby(index, wanted.as_ref());
            }
        }
        if informed {
            self.claim(now);
        }
    }

    /// The other hosts that are not draining.
    fn eligible_hosts(&self) -> impl Iterator<Item = &Pod> {
        let staying =
            self.membership.others().filter(|lease| !lease.draining).map(|lease| &lease.pod);
        staying.filter(|pod| !self.peers.is_draining(&pod.id))
    }

    fn counts(&self) -> ShardCounts {
        let eligible_hosts = self
            .eligible_hosts()
            .chain([&self.settings.pod].into_iter().filter(|_| !self.membership.draining));
        let mut counts: ShardCounts = eligible_hosts.map(|pod| (pod.id.clone(), 0)).collect();
        for shard in self.shards.values() {
            let lease = shard.pending.as_ref().map_or(&shard.lease, |pending| &pending.lease);
            if let Some(count) = id_of(&lease.host).and_then(|id| counts.get_mut(id)) {
                *count += 1;
            }
        }
        counts
    }

    fn hosted(&self) -> impl Iterator<Item = (u32, &Shard, &Hosting)> {
        self.shards
            .iter()
            .filter_map(|(&index, shard)| Some((index, shard, shard.hosting.as_ref()?)))
    }

    fn is_reachable(&self, now: Moment, id: &str) -> bool {
        self.peers.is_responsive(now, id) && self.peers.outbound_link(id).is_some()
    }

    /// The shard that this host should hand over, if any. Only the host with the most shards hands
    /// one over, and one at a time, so that no shard moves needlessly.
    fn handover(&self, now: Moment) -> Option<Handover> {
        let counts = self.counts();
        let (most_loaded, most) = counts.iter().max_by_key(|&(id, count)| (count, Reverse(id)))?;
        let target = least_loaded(&counts, |id| self.is_reachable(now, id))?;
        let settled = counts.values().sum::<usize>() == self.shards.len()
            && self.hosted().all(|(_, _, hosting)| hosting.leaving_since.is_none());
        if *most_loaded != self.settings.pod.id || *most < counts[&target] + 2 || !settled {
            return None;
        }
        let cost = |(_, shard, hosting): &(u32, &Shard, &Hosting)| {
            (hosting.areas.len(), id_of(&shard.lease.standby) != Some(&target))
        };
        let (shard, ..) = self.hosted().min_by_key(cost)?;
        Some(Handover { shard, to: target })
    }

    /// Picks a standby for each shard of this host. The standbys are spread evenly, so that if this
    /// host is lost, its shards are spread evenly too.
    fn plan_standbys(&self, now: Moment, handover: Option<&Handover>) -> Vec<(u32, Option<Pod>)> {
        let fit = self.eligible_hosts().filter(|pod| self.peers.is_responsive(now, &pod.id));
        let pods: BTreeMap<_, _> = fit.map(|pod| (pod.id.as_str(), pod)).collect();
        let mut counts: ShardCounts = pods.keys().map(|&id| (id.to_owned(), 0)).collect();
        let linked = pods.keys().filter(|id| self.is_reachable(now, id)).count();
        let quota = self.hosted().count().div_ceil(linked.max(1));
        let is_allowed = |hosting: &Hosting, id: &str| {
            hosting.excluded.as_ref().is_none_or(|excluded| excluded.id != id)
        };
        let mut plan = Vec::new();
        for (index, shard, hosting) in self.hosted() {
            let handed_over = handover
                .filter(|handover| handover.shard == index)
                .map(|handover| handover.to.as_str());
            let id =
                handed_over.or(id_of(&shard.lease.standby)).filter(|id| is_allowed(hosting, id));
            let fixed = handed_over.is_some() || hosting.leaving_since.is_some();
            let count =
                id.and_then(|id| counts.get_mut(id)).filter(|count| fixed || **count < quota);
            plan.push((index, hosting, count.map(|count| *count += 1).and(id).map(str::to_owned)));
        }
        let fill = |(index, hosting, kept): (u32, &Hosting, Option<String>)| {
            let id = kept.or_else(|| {
                let id = least_loaded(&counts, |id| {
                    self.is_reachable(now, id) && is_allowed(hosting, id)
                })?;
                counts.entry(id.clone()).and_modify(|count| *count += 1);
                Some(id)
            });
            (index, id.map(|id| pods[id.as_str()].clone()))
        };
        plan.into_iter().map(fill).collect()
    }

    /// Handles a shard whose Lease already names the right standby. Rewrites the Lease if it needs
    /// confirming, and takes the next step of a hand-over or a drain.
    fn keep_or_leave(&mut self, now: Moment, index: u32, handed_over: bool) {
        let term = self.membership.term;
        let should_leave = handed_over || self.membership.draining;
        let Shard { lease, confirmed_term, hosting: Some(hosting), .. } = self.shard(index) else {
            return;
        };
        if lease.version.is_empty() || (lease.standby.is_none() && *confirmed_term != term) {
            return self.propose(index, |_| {});
        }
        // A standby that has not caught up would need a while to take over, so the shard stays
        // until it has.
        let standby_is_current = id_of(&lease.standby)
            .map(|id| hosting.standby_sessions.get(id).is_some_and(|t| t.acked >= t.target));
        if should_leave && standby_is_current != Some(false) {
            hosting.leaving_since.get_or_insert(now);
        }
        let Some(since) = hosting.leaving_since else { return };
        let busy = hosting
            .areas
            .values()
            .filter(|kept| matches!(kept.phase, Phase::Running | Phase::Finishing));
        let busy: Vec<_> = busy.map(|kept| kept.assignment.clone()).collect();
        let empty = hosting.areas.is_empty();
        if !busy.is_empty() && now < since + FINISH_TIMEOUT {
            for assignment in &busy {
                self.finish(assignment);
            }
        } else if standby_is_current.is_some() || empty {
            self.propose(index, |lease| {
                lease.epoch += 1;
                let host = lease.host.take().filter(|_| standby_is_current.is_some());
                lease.host = std::mem::replace(&mut lease.standby, host);
            });
        } else {
            self.close_all(index);
        }
    }

    /// Claims each shard for which this host is the standby and whose host is lost. Also claims its
    /// share of the shards that have neither a host nor a standby.
    fn claim(&mut self, now: Moment) {
        let mut counts = self.counts();
        let me = self.settings.pod.clone();
        for index in self.shards.keys().copied().collect::<Vec<_>>() {
            let Shard { lease, listed: true, pending: None, .. } = &self.shards[&index] else {
                continue;
            };
            let is_lost = |pod: &Option<Pod>, silence: Duration| {
                pod.as_ref().is_none_or(|pod| {
                    !self.membership.is_listed(pod) && self.peers.is_silent(now, &pod.id, silence)
                })
            };
            let may_lose_ticks = lease.standby.is_some();
            let silence = if may_lose_ticks { BOTH_LOST_TIMEOUT } else { Duration::ZERO };
            // A draining standby does not wait for silence. A host whose own Lease is gone cannot
            // replace its standby, so the drain would never end.
            let host_timeout =
                if self.membership.draining { Duration::ZERO } else { UNREACHABLE_AFTER };
            if self.is_me(&lease.standby) && is_lost(&lease.host, host_timeout) {
                self.shard(index).session = None;
                self.propose(index, |lease| {
                    lease.epoch += 1;
                    std::mem::swap(&mut lease.host, &mut lease.standby);
                });
            } else if is_lost(&lease.host, silence)
                && is_lost(&lease.standby, silence)
                && let Some(claimant) = least_loaded(&counts, |_| true)
            {
                let is_new = lease.epoch == 0;
                let unix_seconds = (self.settings.origin + now).as_secs();
                counts.entry(claimant.clone()).and_modify(|count| *count += 1);
                if claimant == me.id {
                    self.propose(index, |lease| {
                        lease.epoch = if is_new { unix_seconds.max(1) } else { lease.epoch + 1 };
                        lease.lost_at =
                            if may_lose_ticks || is_new { lease.epoch } else { lease.lost_at };
                        lease.host = Some(me.clone());
                        lease.standby = None;
                    });
                }
            }
        }
    }
}
