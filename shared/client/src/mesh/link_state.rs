//! What a peer knows of the graph: who can be reached, how slowly, and who passes facts to whom.
//!
//! Only players, and those who lie between players, advertise their links. So an audience that
//! hangs off the players adds nothing to anybody's chart.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use hushnet_base::{ClientId, CloseReason, Moment, limits};
use hushnet_proto::Advert;

/// The advert of a peer that cannot be reached is kept for this long.
const MEMORY: Duration = Duration::from_secs(30);
/// A way to a player that is longer than this is a loop among passive peers.
const DEEPEST: Duration = Duration::from_secs(3);
/// How many peers repeat a neighbour's facts to each of its other neighbours.
const WITNESSES: usize = 2;

/// The depth of a peer that knows of no player.
pub(super) const UNKNOWN_DEPTH: Duration = Duration::from_secs(1);

/// How a peer takes part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It only passes on what it hears.
    Passive,
    /// It wants a seat, and waits for the others to allow for it in their input delay.
    Joining,
    /// It has one.
    Seated,
}

/// What a session needs of the graph.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reach {
    /// All to whom a path leads, apart from the far parts of the audience.
    pub(super) peers: BTreeSet<ClientId>,
    /// How long a fact may take to the furthest player.
    pub(super) slowest: Duration,
    /// How long one may take from the nearest, if there is one.
    pub(super) depth: Option<Duration>,
    pub(super) round_trip: Duration,
}

/// One neighbour.
#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub cost: Duration,
    /// How far that neighbour is from a player.
    pub depth: Option<Duration>,
}

pub(super) struct LinkStateTable {
    me: ClientId,
    pub role: Role,
    pub edges: BTreeMap<ClientId, Edge>,
    own: Advert,
    /// Each with the last time that its peer could be reached.
    adverts: BTreeMap<ClientId, (Advert, Moment)>,
}

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

/// Two adverts of one version come from two lives of a peer. All must prefer the same one.
fn rank(advert: &Advert) -> impl Ord {
    (advert.version, advert.plays, &advert.costs_ms)
}

impl LinkStateTable {
    pub fn new(me: ClientId) -> Self {
        let own = Advert { peer: me.number(), ..Advert::default() };
        Self { me, role: Role::Passive, edges: BTreeMap::new(), own, adverts: BTreeMap::new() }
    }

    pub fn adverts(&self) -> impl Iterator<Item = &Advert> {
        let others = self.adverts.values().map(|(advert, _)| advert);
        others.chain((self.own.version > 0).then_some(&self.own))
    }

    /// Takes an advert, and returns what all neighbours must hear for it.
    pub fn learn(&mut self, now: Moment, advert: Advert) -> Result<Option<Advert>, CloseReason> {
        let peer = ClientId::from_number(advert.peer);
        if advert.costs_ms.len() > limits::NEIGHBOURS {
            return Err(CloseReason::refused("an advert is out of range"));
        }
        if peer == self.me {
            // It dates from an earlier life.
            let stale = rank(&advert) > rank(&self.own);
            self.own.version = self.own.version.max(advert.version.saturating_add(stale.into()));
            return Ok(stale.then(|| self.own.clone()));
        }
        let news = match self.adverts.get(&peer) {
            Some((known, _)) => rank(&advert) > rank(known),
            None => self.adverts.len() < limits::ADVERTS,
        };
        if news {
            self.adverts.insert(peer, (advert.clone(), now));
        }
        Ok(news.then_some(advert))
    }

    /// Whether players lie behind more than one neighbour.
    pub fn is_transit(&self) -> bool {
        self.edges.values().filter(|edge| edge.depth.is_some()).count() > 1
    }

    /// This peer's advert, if it has changed.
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

    /// How far the nearest other player is, by a way that does not start with `avoided`.
    fn nearest(&self, avoided: Option<ClientId>) -> Option<Duration> {
        let ways = self.edges.iter().filter(|&(&peer, _)| Some(peer) != avoided);
        ways.filter_map(|(_, edge)| Some(edge.depth? + edge.cost)).min().filter(|&d| d < DEEPEST)
    }

    /// The depth that a neighbour is told.
    pub fn depth_for(&self, neighbour: ClientId) -> Option<Duration> {
        match self.role {
            Role::Passive => self.nearest(Some(neighbour)),
            Role::Joining => self.nearest(Some(neighbour)).or(Some(UNKNOWN_DEPTH)),
            Role::Seated => Some(Duration::ZERO),
        }
    }

    /// Finds the quickest way to each peer, and forgets those that have long had none.
    pub fn survey(&mut self, now: Moment) -> Reach {
        let mut frontier: BTreeSet<_> =
            self.edges.iter().map(|(&p, edge)| (edge.cost, p)).collect();
        let mut reach = Reach { depth: self.nearest(None), ..Reach::default() };
        reach.peers.insert(self.me);
        while let Some((cost, peer)) = frontier.pop_first() {
            if reach.peers.insert(peer)
                && let Some((advert, reached_at)) = self.adverts.get_mut(&peer)
            {
                *reached_at = now;
                reach.slowest = if advert.plays { cost } else { reach.slowest };
                let onward = advert.costs_ms.iter();
                frontier
                    .extend(onward.map(|(&p, &ms)| (cost + millis(ms), ClientId::from_number(p))));
            }
        }
        self.adverts.retain(|_, (_, reached_at)| now < *reached_at + MEMORY);
        reach
    }

    /// The neighbours that are sent what came from `source`. One that has a link of its own to the
    /// source hears it again only from two witnesses, which keeps a full mesh's traffic in bounds.
    pub fn listeners(&self, source: ClientId) -> Vec<ClientId> {
        let circle = self.adverts.get(&source).map(|(advert, _)| &advert.costs_ms);
        let is_due = |peer: &ClientId| match circle.filter(|c| c.contains_key(&peer.number())) {
            None => true,
            Some(circle) => {
                let after = circle.range(peer.number()..).skip(1).chain(circle);
                after.take(WITNESSES).any(|(&witness, _)| witness == self.me.number())
            }
        };
        self.edges.keys().copied().filter(|&peer| peer != source).filter(is_due).collect()
    }

    pub fn count(&self) -> usize {
        self.adverts.len() + self.edges.len()
    }
}
