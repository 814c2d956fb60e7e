//! Which hosts are alive. Each renews a Lease, and removes any that it has seen unchanged for too long.
//!
//! A removal is a compare-and-swap, so a host whose renewals follow on from each other has not been
//! removed. No clock is compared with another: only their speeds must be about the same.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::Moment;
use hushnet_proto::Pod;
use hushnet_protocol::{LeaseRequest, LeaseResponse, PodLease};

/// How often a host renews its Lease, and lists all.
pub(super) const ROUND: Duration = Duration::from_millis(400);
/// How long after it sent a renewal a host counts on it.
const HOLD: Duration = Duration::from_millis(1500);
/// How long others let a Lease go unchanged. A failover takes this, and up to two rounds.
const LAPSE: Duration = Duration::from_secs(2);
/// After such a gap from one listing to the next request the store may have been down, so nobody is to blame.
const GAP: Duration = Duration::from_millis(1200);

struct Seen {
    lease: PodLease,
    since: Moment,
}

pub(super) struct Membership {
    pub me: Pod,
    pub draining: bool,
    /// It rises whenever this host may have been removed.
    pub term: u64,
    /// That of its own Lease, unless it must be looked up.
    version: Option<String>,
    fresh_until: Moment,
    /// When the renewal and the listing that are under way were sent, and when the last listing came.
    renewing: Option<Moment>,
    listing: Option<Moment>,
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

    /// Whether nobody can have removed this host's Lease.
    pub fn is_fresh(&self, now: Moment) -> bool {
        now < self.fresh_until
    }

    /// Whether it is also up to date on the others, and so fit to change a shard's Lease.
    pub fn is_informed(&self, now: Moment) -> bool {
        self.is_fresh(now) && self.listed.is_some_and(|listed| now < listed + GAP)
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

    /// The requests of one round.
    pub fn round(&mut self, now: Moment) -> impl Iterator<Item = LeaseRequest> + use<> {
        self.round_at = now + ROUND;
        let renewal = self.own().filter(|_| self.renewing.is_none()).map(LeaseRequest::Renew);
        self.renewing = self.renewing.or(renewal.as_ref().map(|_| now));
        let listing = self.listing.is_none().then_some(LeaseRequest::List);
        self.listing.get_or_insert(now);
        renewal.into_iter().chain(listing)
    }

    /// The request that takes this host off the roll, once no renewal is under way.
    pub fn leave(&mut self) -> Option<Option<LeaseRequest>> {
        self.round_at = Moment::MAX;
        self.renewing.is_none().then(|| self.own().map(LeaseRequest::Remove))
    }

    pub fn take_renewal(&mut self, answer: LeaseResponse) {
        let Some(sent) = self.renewing.take() else { return };
        if let LeaseResponse::Changed(version) = answer {
            (self.version, self.fresh_until) = (Some(version), sent + HOLD);
        } else {
            (self.version, self.fresh_until, self.term) = (None, Moment::ZERO, self.term + 1);
        }
    }

    /// Ends the listing that is under way, and says when it was sent.
    pub fn end_listing(&mut self) -> Option<Moment> {
        self.listing.take()
    }

    /// Returns the removals that are due.
    pub fn take_listing(
        &mut self,
        (sent, now): (Moment, Moment),
        all: Vec<PodLease>,
    ) -> Vec<LeaseRequest> {
        let unbroken = self.listed.replace(now).is_some_and(|before| sent < before + GAP);
        let (own, others): (Vec<_>, _) = all.into_iter().partition(|l| l.pod.id == self.me.id);
        let own = own.into_iter().next().map(|lease| lease.version);
        self.version.get_or_insert(own.unwrap_or_default());
        let before = std::mem::take(&mut self.others);
        for lease in others {
            let same = before.get(&lease.pod.id).filter(|seen| unbroken && seen.lease == lease);
            let since = same.map_or(now, |seen| seen.since);
            self.others.insert(lease.pod.id.clone(), Seen { lease, since });
        }
        let lapsed = self.others.values().filter(|seen| sent >= seen.since + LAPSE);
        lapsed.map(|seen| LeaseRequest::Remove(seen.lease.clone())).collect()
    }
}
