//! Who should host each shard, and who should stand by. All hosts work it out from the same Leases.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use hushnet_base::Moment;
use hushnet_proto::Pod;

use super::Coordinator;
use crate::cluster::{
    peers::SILENCE,
    shard::{Hosting, Phase, Shard, id_of},
};

/// How long both hosts of a shard must be out of reach before their last seals are given up.
const LOST: Duration = Duration::from_secs(5);
/// How long a shard that leaves waits for an area that does not finish.
const FINISHING: Duration = Duration::from_secs(2);

/// How many shards each host that takes any has.
type Counts = BTreeMap<String, usize>;

fn least(counts: &Counts, fits: impl Fn(&str) -> bool) -> Option<String> {
    let fitting = counts.iter().filter(|(id, _)| fits(id));
    fitting.min_by_key(|&(_, count)| count).map(|(id, _)| id.clone())
}

impl Coordinator {
    pub(super) fn place(&mut self, now: Moment) {
        let informed = self.roll.is_informed(now);
        let gift = self.gift(now).filter(|_| informed);
        for (index, wanted) in self.plan_standbys(now, gift.as_ref()) {
            let wanted = if informed { wanted } else { self.shards[&index].lease.standby.clone() };
            self.tend_ties(now, index, id_of(&wanted));
            let shard = self.shard(index);
            let (settled, idle) = (wanted == shard.lease.standby, shard.pending.is_none());
            shard
                .hosting
                .iter_mut()
                .for_each(|hosting| hosting.storing &= wanted.is_none() && !settled);
            match () {
                _ if !informed || !idle => {}
                _ if !settled => self.change_standby(index, wanted.as_ref()),
                _ => self.keep_or_leave(
                    now,
                    index,
                    gift.as_ref().is_some_and(|gift| gift.0 == index),
                ),
            }
        }
        if informed {
            self.claim(now);
        }
    }

    /// The other hosts that take shards.
    fn takers(&self) -> impl Iterator<Item = &Pod> {
        let staying = self.roll.others().filter(|lease| !lease.draining).map(|lease| &lease.pod);
        staying.filter(|pod| !self.peers.is_draining(&pod.id))
    }

    fn counts(&self) -> Counts {
        let takers =
            self.takers().chain([&self.settings.pod].into_iter().filter(|_| !self.roll.draining));
        let mut counts: Counts = takers.map(|pod| (pod.id.clone(), 0)).collect();
        for shard in self.shards.values() {
            let lease = shard.pending.as_ref().map_or(&shard.lease, |pending| &pending.lease);
            id_of(&lease.host)
                .and_then(|id| counts.get_mut(id))
                .into_iter()
                .for_each(|count| *count += 1);
        }
        counts
    }

    fn hosted(&self) -> impl Iterator<Item = (u32, &Shard, &Hosting)> {
        self.shards
            .iter()
            .filter_map(|(&index, shard)| Some((index, shard, shard.hosting.as_ref()?)))
    }

    fn is_reachable(&self, now: Moment, id: &str) -> bool {
        self.peers.is_near(now, id) && self.peers.outlet(id).is_some()
    }

    /// The shard that this host should give away, and to whom. Only the host that has most gives,
    /// one at a time, so no shard moves in vain.
    fn gift(&self, now: Moment) -> Option<(u32, String)> {
        let counts = self.counts();
        let (richest, most) = counts.iter().max_by_key(|&(id, count)| (count, Reverse(id)))?;
        let poorest = least(&counts, |id| self.is_reachable(now, id))?;
        let settled = counts.values().sum::<usize>() == self.shards.len()
            && self.hosted().all(|(_, _, hosting)| hosting.leaving.is_none());
        if *richest != self.settings.pod.id || *most < counts[&poorest] + 2 || !settled {
            return None;
        }
        let cost = |(_, shard, hosting): &(u32, &Shard, &Hosting)| {
            (hosting.areas.len(), id_of(&shard.lease.standby) != Some(&poorest))
        };
        Some((self.hosted().min_by_key(cost)?.0, poorest))
    }

    /// A standby for each of its shards. They are spread evenly, so that a lost host's shards are too.
    fn plan_standbys(&self, now: Moment, gift: Option<&(u32, String)>) -> Vec<(u32, Option<Pod>)> {
        let fit = self.takers().filter(|pod| self.peers.is_near(now, &pod.id));
        let pods: BTreeMap<_, _> = fit.map(|pod| (pod.id.as_str(), pod)).collect();
        let mut counts: Counts = pods.keys().map(|&id| (id.to_owned(), 0)).collect();
        let linked = pods.keys().filter(|id| self.is_reachable(now, id)).count();
        let quota = self.hosted().count().div_ceil(linked.max(1));
        let is_welcome =
            |hosting: &Hosting, id: &str| hosting.shunned.as_ref().is_none_or(|s| s.0 != id);
        let mut plan = Vec::new();
        for (index, shard, hosting) in self.hosted() {
            let given = gift.filter(|gift| gift.0 == index).map(|gift| gift.1.as_str());
            let id = given.or(id_of(&shard.lease.standby)).filter(|id| is_welcome(hosting, id));
            let fixed = given.is_some() || hosting.leaving.is_some();
            let count =
                id.and_then(|id| counts.get_mut(id)).filter(|count| fixed || **count < quota);
            plan.push((index, hosting, count.map(|count| *count += 1).and(id).map(str::to_owned)));
        }
        let fill = |(index, hosting, kept): (u32, &Hosting, Option<String>)| {
            let id = kept.or_else(|| {
                let id =
                    least(&counts, |id| self.is_reachable(now, id) && is_welcome(hosting, id))?;
                counts.entry(id.clone()).and_modify(|count| *count += 1);
                Some(id)
            });
            (index, id.map(|id| pods[id.as_str()].clone()))
        };
        plan.into_iter().map(fill).collect()
    }

    /// Sees to a shard whose Lease names the standby that it should.
    fn keep_or_leave(&mut self, now: Moment, index: u32, given: bool) {
        let (term, go) = (self.roll.term, given || self.roll.draining);
        let Shard { lease, confirmed, hosting: Some(hosting), .. } = self.shard(index) else {
            return;
        };
        if lease.version.is_empty() || (lease.standby.is_none() && *confirmed != term) {
            return self.propose(index, |_| {});
        }
        // A standby that is not up to date could only take over after a while.
        let heir =
            id_of(&lease.standby).map(|id| hosting.ties.get(id).is_some_and(|t| t.held >= t.mark));
        if go && heir != Some(false) {
            hosting.leaving.get_or_insert(now);
        }
        let Some(since) = hosting.leaving else { return };
        let busy = hosting
            .areas
            .values()
            .filter(|kept| matches!(kept.phase, Phase::Running | Phase::Finishing));
        let (busy, empty): (Vec<_>, _) =
            (busy.map(|kept| kept.assignment.clone()).collect(), hosting.areas.is_empty());
        if !busy.is_empty() && now < since + FINISHING {
            busy.iter().for_each(|assignment| self.finish(assignment));
        } else if heir.is_some() || empty {
            self.propose(index, |lease| {
                lease.epoch += 1;
                let host = lease.host.take().filter(|_| heir.is_some());
                lease.host = std::mem::replace(&mut lease.standby, host);
            });
        } else {
            self.close_all(index);
        }
    }

    /// Claims the shards that it stands by for if their host is lost, and its share of those that
    /// have nobody.
    fn claim(&mut self, now: Moment) {
        let (mut counts, me) = (self.counts(), self.settings.pod.clone());
        for index in self.shards.keys().copied().collect::<Vec<_>>() {
            let Shard { lease, listed: true, pending: None, .. } = &self.shards[&index] else {
                continue;
            };
            let is_lost = |pod: &Option<Pod>, silence: Duration| {
                pod.as_ref().is_none_or(|pod| {
                    !self.roll.is_listed(pod) && self.peers.is_silent(now, &pod.id, silence)
                })
            };
            let lossy = lease.standby.is_some();
            let silence = if lossy { LOST } else { Duration::ZERO };
            // A host that is off the roll cannot replace a standby that has to go.
            let patience = if self.roll.draining { Duration::ZERO } else { SILENCE };
            if self.is_me(&lease.standby) && is_lost(&lease.host, patience) {
                self.shard(index).session = None;
                self.propose(index, |lease| {
                    lease.epoch += 1;
                    std::mem::swap(&mut lease.host, &mut lease.standby);
                });
            } else if is_lost(&lease.host, silence)
                && is_lost(&lease.standby, silence)
                && let Some(taker) = least(&counts, |_| true)
            {
                let (is_new, present) = (lease.epoch == 0, (self.settings.origin + now).as_secs());
                counts.entry(taker.clone()).and_modify(|count| *count += 1);
                if taker == me.id {
                    self.propose(index, |lease| {
                        lease.epoch = if is_new { present.max(1) } else { lease.epoch + 1 };
                        lease.lost_at = if lossy || is_new { lease.epoch } else { lease.lost_at };
                        (lease.host, lease.standby) = (Some(me.clone()), None);
                    });
                }
            }
        }
    }
}
