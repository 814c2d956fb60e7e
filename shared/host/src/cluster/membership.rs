//! Tracks which hosts are alive. Each host renews its own Lease, and removes any other that it has
//! seen unchanged for too long.
//!
//! Renewals and removals are compare-and-swaps, so a host whose renewals all succeed knows that it
//! has not been removed. Clocks are never compared between hosts. They only need to run at about
//! the same speed.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::Moment;
use hushnet_proto::Pod;
use hushnet_protocol::{LeaseRequest, LeaseResponse, PodLease};

/// How often a host renews its Lease and lists all Leases.
pub(super) const ROUND: Duration = Duration::from_millis(400);
/// How long after sending a successful renewal a host relies on its Lease. This is shorter than
/// [`EXPIRY`], so the host stops before any other can remove it.
const FRESH_FOR: Duration = Duration::from_millis(1500);
/// How long a Lease may stay unchanged before others remove it. A failover takes this long, plus up
/// to two rounds.
const EXPIRY: Duration = Duration::from_secs(2);
/// If more time than this passes between one listing and the request for the next, the store may
/// have been down. That time does not count towards an expiry, because nobody could renew.
const MAX_LISTING_GAP: Duration = Duration::from_millis(1200);
/// After a gap of this length the expiry timers restart, so that all hosts have time to reconnect.
/// A shorter one is more likely a single slow or throttled answer.
const OUTAGE: Duration = Duration::from_secs(4);

struct Seen {
    lease: PodLease,
    since: Moment,
}

/// The next step for a host that leaves the cluster.
pub(super) enum Departure {
    /// A renewal is in flight, so the version to remove is not known yet.
    Wait,
    /// Send this request, which removes the host's Lease.
    Remove(LeaseRequest),
    /// The Lease's version is unknown, so the Lease is left to expire.
    Done,
}

pub(super) struct Membership {
    pub me: Pod,
    pub draining: bool,
    /// A counter that rises whenever this host's Lease may have been removed.
    pub term: u64,
    /// The version of this host's Lease, or `None` if it must be learned from the next listing.
    version: Option<String>,
    fresh_until: Moment,
    /// When the renewal in flight was sent.
    renewing: Option<Moment>,
    /// When the listing in flight was requested.
    listing: Option<Moment>,
    /// When the last listing arrived.
    listed: Option<Moment>,
    pub round_at: Moment,
    others: BTreeMap<String, Seen>,
}

impl Membership {
    pub fn new(me: Pod) -> Self {
        Self {
            me,
            draining: false,
            term: 1,
            version: Some(String::new()),
            fresh_until: Moment::ZERO,
            renewing: None,
            listing: None,
            listed: None,
            round_at: Moment::ZERO,
            others: BTreeMap::new(),
        }
    }

    /// Whether it is certain that this host's Lease has not been removed.
    pub fn is_fresh(&self, now: Moment) -> bool {
        now < self.fresh_until
    }

    /// Whether this host's Lease is fresh and its last listing is recent. Only then may it change a
    /// shard's Lease.
    pub fn is_informed(&self, now: Moment) -> bool {
        self.is_fresh(now) && self.listed.is_some_and(|listed| now < listed + MAX_LISTING_GAP)
    }

    pub fn is_listed(&self, pod: &Pod) -> bool {
        pod.id == self.me.id || self.others.contains_key(&pod.id)
    }

    pub fn others(&self) -> impl Iterator<Item = &PodLease> {
        self.others.values().map(|seen| &seen.lease)
    }

    fn own(&self) -> Option<PodLease> {
        let version = self.version.clone()?;
        Some(PodLease { pod: self.me.clone(), draining: self.draining, version })
    }

    /// Starts a round, and returns its renewal and its listing. Each is skipped if the previous one
    /// is still in flight.
    pub fn round(&mut self, now: Moment) -> impl Iterator<Item = LeaseRequest> + use<> {
        self.round_at = now + ROUND;
        let renewal = self.own().filter(|_| self.renewing.is_none()).map(LeaseRequest::Renew);
        self.renewing = self.renewing.or(renewal.as_ref().map(|_| now));
        let listing = self.listing.is_none().then_some(LeaseRequest::List);
        self.listing.get_or_insert(now);
        renewal.into_iter().chain(listing)
    }

    /// Stops renewing this host's Lease, and says how to remove it.
    pub fn leave(&mut self) -> Departure {
        self.round_at = Moment::MAX;
        if self.renewing.is_some() {
            return Departure::Wait;
        }
        match self.own() {
            Some(lease) => Departure::Remove(LeaseRequest::Remove(lease)),
            None => Departure::Done,
        }
    }

    pub fn on_renewed(&mut self, answer: LeaseResponse) {
        let Some(sent) = self.renewing.take() else { return };
        if let LeaseResponse::Changed(version) = answer {
            self.version = Some(version);
            self.fresh_until = sent + FRESH_FOR;
        } else {
            self.version = None;
            self.fresh_until = Moment::ZERO;
            self.term += 1;
        }
    }

    /// Ends the listing in flight, and returns when it was requested.
    pub fn end_listing(&mut self) -> Option<Moment> {
        self.listing.take()
    }

    /// Records a listing, and returns the requests that remove the expired Leases.
    pub fn on_listed(
        &mut self,
        (sent, now): (Moment, Moment),
        all: Vec<PodLease>,
    ) -> Vec<LeaseRequest> {
        let listed = self.listed.replace(now).filter(|&listed| sent < listed + OUTAGE);
        // Half a round of a gap does count, so that a Lease expires even if every listing has one.
        let paused = listed.map(|listed| match sent < listed + MAX_LISTING_GAP {
            true => Duration::ZERO,
            false => now - listed - ROUND / 2,
        });
        let (own, others): (Vec<_>, _) = all.into_iter().partition(|l| l.pod.id == self.me.id);
        let own = own.into_iter().next().map(|lease| lease.version);
        self.version.get_or_insert(own.unwrap_or_default());
        let before = std::mem::take(&mut self.others);
        for lease in others {
            let same = before.get(&lease.pod.id).filter(|seen| seen.lease == lease);
            let since = same.zip(paused).map_or(now, |(seen, paused)| seen.since + paused);
            self.others.insert(lease.pod.id.clone(), Seen { lease, since });
        }
        let expired = self.others.values().filter(|seen| sent >= seen.since + EXPIRY);
        expired.map(|seen| LeaseRequest::Remove(seen.lease.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first of these listings, in milliseconds, at which an unchanged Lease is removed.
    fn removed_at(listings: &[u64]) -> Option<u64> {
        let mut membership = Membership::new(Pod::default());
        let pod = Pod { id: "dead".to_owned(), ..Pod::default() };
        let lease = PodLease { pod, draining: false, version: "1".to_owned() };
        listings.iter().copied().find(|&ms| {
            let now = Moment::ZERO + Duration::from_millis(ms);
            !membership.on_listed((now, now), vec![lease.clone()]).is_empty()
        })
    }

    #[test]
    fn a_slow_answer_pauses_the_wait_for_a_lease_and_an_outage_restarts_it() {
        assert_eq!(removed_at(&[0, 1000, 1600, 2000]), Some(2000));
        assert_eq!(removed_at(&[0, 1000, 1600, 3600, 4000, 4400]), Some(4000));
        assert_eq!(removed_at(&[0, 1000, 1600, 6000, 7000, 7600, 8000]), Some(8000));
        assert_eq!(removed_at(&Vec::from_iter((0..20).map(|n| n * 1600))), Some(16_000));
    }
}
