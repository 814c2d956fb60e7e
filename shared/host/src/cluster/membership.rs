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
/// have been down. The expiry timers then restart, because nobody could renew.
const MAX_LISTING_GAP: Duration = Duration::from_millis(1200);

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
        let unbroken =
            self.listed.replace(now).is_some_and(|before| sent < before + MAX_LISTING_GAP);
        let (own, others): (Vec<_>, _) = all.into_iter().partition(|l| l.pod.id == self.me.id);
        let own = own.into_iter().next().map(|lease| lease.version);
        self.version.get_or_insert(own.unwrap_or_default());
        let before = std::mem::take(&mut self.others);
        for lease in others {
            let same = before.get(&lease.pod.id).filter(|seen| unbroken && seen.lease == lease);
            let since = same.map_or(now, |seen| seen.since);
            self.others.insert(lease.pod.id.clone(), Seen { lease, since });
        }
        let expired = self.others.values().filter(|seen| sent >= seen.since + EXPIRY);
        expired.map(|seen| LeaseRequest::Remove(seen.lease.clone())).collect()
    }
}
