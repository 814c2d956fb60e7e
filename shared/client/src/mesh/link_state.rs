//! Link-state routing: which peers can be reached, how long facts take to get there, and who
//! forwards facts to whom.
//!
//! Only players, and peers that lie between players, advertise their links. So watchers at the edge
//! of the mesh add nothing to anyone's table.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use hushnet_base::{ClientId, CloseReason, Moment, limits};
use hushnet_proto::Advert;

/// The advert of a peer that cannot be reached is kept for this long.
const ADVERT_TTL: Duration = Duration::from_secs(30);
/// A depth of this much or more can only come from a routing loop among passive peers, and is
/// ignored.
const MAX_DEPTH: Duration = Duration::from_secs(3);
/// How many peers forward a source's facts to a peer that also has its own link to that source.
const FORWARDERS: usize = 2;

/// The depth that a peer assumes while it knows of no player.
pub(super) const UNKNOWN_DEPTH: Duration = Duration::from_secs(1);

/// How a peer takes part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The peer only forwards facts.
    Passive,
    /// The peer wants a seat, and is waiting for the others to adjust their input delay to it.
    Joining,
    /// The peer has a seat.
    Seated,
}

/// What the session needs to know about the mesh's topology.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reachability {
    /// The peers to which a path is known, including this one. Distant watchers may be missing,
    /// because their neighbours do not advertise them.
    pub(super) peers: BTreeSet<ClientId>,
    /// How long a fact may take to reach the furthest player.
    pub(super) slowest: Duration,
    /// How long a fact may take to arrive from the nearest other player, if there is one.
    pub(super) depth: Option<Duration>,
    /// The round trip to the slowest neighbour.
    pub(super) round_trip: Duration,
}

/// The link to one neighbour.
#[derive(Clone, Copy)]
pub(super) struct Edge {
    /// How long a fact may take to cross the link.
    pub cost: Duration,
    /// How long a fact takes to reach the neighbour from the nearest player.
    pub depth: Option<Duration>,
}

/// A neighbour to which a source's facts are forwarded.
#[derive(Clone, Copy)]
pub(super) struct ForwardTarget {
    pub peer: ClientId,
    /// Whether its own link to the source is as quick, so that it needs the copies only after a loss.
    pub is_spare: bool,
}

struct StoredAdvert {
    advert: Advert,
    /// The last time that the advert's peer could be reached.
    reached_at: Moment,
}

/// This peer's own links, and the newest advert of each other peer.
pub(super) struct LinkStateTable {
    me: ClientId,
    pub role: Role,
    pub edges: BTreeMap<ClientId, Edge>,
    own: Advert,
    adverts: BTreeMap<ClientId, StoredAdvert>,
}

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

/// The peers that forward a source's facts to `peer`, given the source's links.
fn forwarders(costs: &BTreeMap<u64, u32>, peer: ClientId) -> impl Iterator<Item = ClientId> {
    let after = costs.range(peer.number()..).skip(1).chain(costs);
    after.take(FORWARDERS).map(|(&forwarder, _)| ClientId::from_number(forwarder))
}

/// Orders a peer's adverts from old to new. Two different adverts can have the same version if the
/// peer has restarted, so the contents break the tie in the same way everywhere.
fn rank(advert: &Advert) -> impl Ord {
    (advert.version, advert.plays, &advert.costs_ms)
}

impl LinkStateTable {
    pub fn new(me: ClientId) -> Self {
        let own = Advert { peer: me.number(), ..Advert::default() };
        Self { me, role: Role::Passive, edges: BTreeMap::new(), own, adverts: BTreeMap::new() }
    }

    pub fn adverts(&self) -> impl Iterator<Item = &Advert> {
        let others = self.adverts.values().map(|stored| &stored.advert);
        others.chain((self.own.version > 0).then_some(&self.own))
    }

    /// Stores an advert if it is new. Returns the advert that must be flooded as a result, if any.
    pub fn learn(&mut self, now: Moment, advert: Advert) -> Result<Option<Advert>, CloseReason> {
        let peer = ClientId::from_number(advert.peer);
        if advert.costs_ms.len() > limits::NEIGHBOURS {
            return Err(CloseReason::refused("a link-state advert is out of range"));
        }
        if peer == self.me {
            // One of this peer's own adverts has come back. If it is from before a restart and
            // outranks the current one, flood the current one with a higher version.
            let stale = rank(&advert) > rank(&self.own);
            self.own.version = self.own.version.max(advert.version.saturating_add(stale.into()));
            return Ok(stale.then(|| self.own.clone()));
        }
        let is_new = match self.adverts.get(&peer) {
            Some(known) => rank(&advert) > rank(&known.advert),
            None => self.adverts.len() < limits::ADVERTS,
        };
        if is_new {
            self.adverts.insert(peer, StoredAdvert { advert: advert.clone(), reached_at: now });
        }
        Ok(is_new.then_some(advert))
    }

    /// Whether this peer lies between players: more than one of its neighbours leads to a player.
    pub fn is_transit(&self) -> bool {
        self.edges.values().filter(|edge| edge.depth.is_some()).count() > 1
    }

    /// Updates this peer's own advert, and returns it if it has changed.
    pub fn advertise(&mut self) -> Option<Advert> {
        let plays = self.role != Role::Passive;
        let listed = self.edges.iter().filter(|_| plays || self.is_transit());
        let costs_ms = listed.map(|(peer, edge)| (peer.number(), edge.cost.as_millis() as u32));
        let advert = Advert { plays, costs_ms: costs_ms.collect(), ..self.own.clone() };
        (advert != self.own).then(|| {
            self.own = Advert { version: advert.version.saturating_add(1), ..advert };
            self.own.clone()
        })
    }

    /// The distance to the nearest other player, over a path that does not start with `avoided`.
    fn nearest(&self, avoided: Option<ClientId>) -> Option<Duration> {
        let paths = self.edges.iter().filter(|&(&peer, _)| Some(peer) != avoided);
        paths.filter_map(|(_, edge)| Some(edge.depth? + edge.cost)).min().filter(|&d| d < MAX_DEPTH)
    }

    /// The depth to report to a neighbour. Paths through that neighbour are left out (split
    /// horizon).
    pub fn depth_for(&self, neighbour: ClientId) -> Option<Duration> {
        match self.role {
            Role::Passive => self.nearest(Some(neighbour)),
            Role::Joining => self.nearest(Some(neighbour)).or(Some(UNKNOWN_DEPTH)),
            Role::Seated => Some(Duration::ZERO),
        }
    }

    /// Finds the shortest path to each peer with Dijkstra's algorithm, and drops the adverts of
    /// peers that have been unreachable for [`ADVERT_TTL`].
    pub fn compute_reachability(&mut self, now: Moment) -> Reachability {
        let mut frontier: BTreeSet<_> =
            self.edges.iter().map(|(&p, edge)| (edge.cost, p)).collect();
        let mut reachability =
            Reachability { depth: self.nearest(None), ..Reachability::default() };
        reachability.peers.insert(self.me);
        while let Some((cost, peer)) = frontier.pop_first() {
            if reachability.peers.insert(peer)
                && let Some(StoredAdvert { advert, reached_at }) = self.adverts.get_mut(&peer)
            {
                *reached_at = now;
                reachability.slowest = if advert.plays { cost } else { reachability.slowest };
                let onward = advert.costs_ms.iter();
                frontier
                    .extend(onward.map(|(&p, &ms)| (cost + millis(ms), ClientId::from_number(p))));
            }
        }
        self.adverts.retain(|_, stored| now < stored.reached_at + ADVERT_TTL);
        reachability
    }

    /// The neighbours to which this peer forwards facts from `source`.
    ///
    /// A neighbour with its own link to the source gets copies only from the next two of the
    /// source's neighbours in id order. This limits the traffic in a fully connected mesh.
    pub fn forward_targets(&self, source: ClientId) -> Vec<ForwardTarget> {
        let costs = self.adverts.get(&source).map(|stored| &stored.advert.costs_ms);
        let cost_to = |peer: ClientId| Some(millis(*costs?.get(&peer.number())?));
        let target = |(&peer, edge): (&ClientId, &Edge)| {
            let Some((costs, direct)) = costs.zip(cost_to(peer)) else {
                return Some(ForwardTarget { peer, is_spare: false });
            };
            let is_spare = cost_to(self.me).is_some_and(|to_me| direct <= to_me + edge.cost);
            let is_forwarder = forwarders(costs, peer).any(|forwarder| forwarder == self.me);
            is_forwarder.then_some(ForwardTarget { peer, is_spare })
        };
        self.edges.iter().filter(|&(&peer, _)| peer != source).filter_map(target).collect()
    }

    /// Whether two other peers pass this peer's own facts on to a neighbour.
    pub fn has_forwarders(&self, neighbour: ClientId) -> bool {
        let reaches = |forwarder: &ClientId| {
            let advert = self.adverts.get(forwarder).map(|stored| &stored.advert);
            advert.is_some_and(|advert| advert.costs_ms.contains_key(&neighbour.number()))
        };
        self.own.costs_ms.len() > FORWARDERS
            && forwarders(&self.own.costs_ms, neighbour).filter(reaches).count() == FORWARDERS
    }

    pub fn count(&self) -> usize {
        self.adverts.len() + self.edges.len()
    }
}
