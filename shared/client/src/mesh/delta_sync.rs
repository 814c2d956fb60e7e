//! A mesh peer's side of the delta protocol. It forwards facts and link-state adverts between
//! neighbours.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use hushnet_base::{
    ClientId, CloseReason, LinkId, Moment, StateMachine, earliest, limits, player_id,
};
use hushnet_proto::{self as proto, Advert, Delta, entry, peer_message::Kind};
use hushnet_protocol::delta::{DeltaStore, Direction, Neighbour};
use hushnet_sim::Game;
use prost::Message;

use super::{
    LinksInput, RepairInput, SessionInput,
    heartbeat::LinkQuality,
    link_state::{Edge, ForwardTarget, LinkStateTable, Reachability},
    messages::{DeltaSyncInput, MeshOutput},
};

/// The most unacked facts that are stored for one neighbour: two seconds of 32 busy players. Older
/// facts would arrive too late anyway.
const STORE_CAP: usize = 4096;
/// The minimum time between two rounds of link-state updates.
const LINK_STATE_INTERVAL: Duration = Duration::from_millis(20);

/// The depth that a neighbour was last sent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SentDepth {
    /// Nothing has been sent on this link yet.
    Nothing,
    /// This peer knew of no path to a player.
    NoPlayer,
    Depth(Duration),
}

/// What is sent to and received from one neighbour.
struct NeighbourSync {
    link: LinkId,
    store: DeltaStore,
    neighbour: Neighbour,
    /// The neighbour is told to stop waiting for ids before this, because the store has dropped
    /// them.
    floor: u64,
    round_trip: Duration,
    sent_depth: SentDepth,
    /// The adverts that have not been sent to the neighbour yet.
    adverts: BTreeMap<u64, Advert>,
    /// The neighbours to which facts from this one are forwarded.
    forward_targets: Vec<ForwardTarget>,
    loss_percent: u32,
    /// Whether every fact that is sent on this link also reaches the neighbour by two other paths.
    is_redundant: bool,
}

impl NeighbourSync {
    /// Sets how often each fact is sent, and spaces a lazy fact's copies so that all arrive in time.
    fn tune(&mut self, slack: Duration) {
        let repeats = if self.is_redundant { 1 } else { 2 } + self.loss_percent / 4;
        self.neighbour.set_repeats(repeats as usize);
        self.neighbour.set_patience(slack / (repeats + 1));
    }
}

/// Exchanges deltas with each neighbour, and maintains the link-state table.
pub struct DeltaSync<G: Game> {
    syncs: BTreeMap<ClientId, NeighbourSync>,
    link_state: LinkStateTable,
    reachability: Reachability,
    /// Whether the link-state table has changed since it was last published.
    link_state_changed: bool,
    published_at: Moment,
    /// See [`DeltaSyncInput::Slack`].
    slack: Duration,
    out: VecDeque<MeshOutput<G>>,
}

impl<G: Game> DeltaSync<G> {
    pub(super) fn new(me: ClientId) -> Self {
        Self {
            syncs: BTreeMap::new(),
            link_state: LinkStateTable::new(me),
            reachability: Reachability::default(),
            link_state_changed: false,
            published_at: Moment::ZERO,
            slack: Duration::ZERO,
            out: VecDeque::new(),
        }
    }

    /// The number of entries, adverts and links held, as a measure of memory use.
    pub fn footprint(&self) -> usize {
        let held =
            |sync: &NeighbourSync| sync.store.count() + sync.neighbour.count() + sync.adverts.len();
        self.syncs.values().map(held).sum::<usize>() + self.link_state.count()
    }

    fn open(&mut self, peer: ClientId, link: LinkId) {
        let mut neighbour = Neighbour::new(Direction::PEER_TO_PEER, Direction::PEER_TO_PEER);
        let mut store = DeltaStore::new(STORE_CAP);
        neighbour.send_from(1, &mut store);
        let sync = NeighbourSync {
            link,
            store,
            neighbour,
            floor: 0,
            round_trip: Duration::ZERO,
            sent_depth: SentDepth::Nothing,
            adverts: self
                .link_state
                .adverts()
                .map(|advert| (advert.peer, advert.clone()))
                .collect(),
            forward_targets: self.link_state.forward_targets(peer),
            loss_percent: 0,
            is_redundant: false,
        };
        self.syncs.insert(peer, sync);
        self.link_state
            .edges
            .entry(peer)
            .or_insert(Edge { cost: LinkQuality::default().cost(), depth: None });
        self.out.push_back(MeshOutput::Session(SessionInput::NeighbourUp(peer)));
    }

    /// Adapts a link's redundancy and its advertised cost to a new measurement.
    fn update_quality(&mut self, peer: ClientId, quality: LinkQuality) {
        let Some((sync, edge)) =
            self.syncs.get_mut(&peer).zip(self.link_state.edges.get_mut(&peer))
        else {
            return;
        };
        sync.loss_percent = quality.loss_percent;
        // Each change of cost is flooded to every peer. So round the cost up, and keep it for as
        // long as the measurement stays close.
        let (cost, slack) = (quality.cost(), quality.cost() / 8 + Duration::from_millis(5));
        if !(cost..=cost + slack * 2).contains(&edge.cost) || sync.round_trip.is_zero() {
            (edge.cost, sync.round_trip) = (cost + slack, quality.round_trip);
            self.link_state_changed = true;
        }
    }

    fn handle_delta(
        &mut self,
        now: Moment,
        peer: ClientId,
        delta: Delta,
    ) -> Result<(), CloseReason> {
        let Some(sync) = self.syncs.get_mut(&peer) else { return Ok(()) };
        sync.neighbour.handle_ack(now, &delta, &sync.store);
        sync.store.forget_before(sync.neighbour.first_unacked().unwrap_or(0));
        sync.neighbour.skip_to(delta.floor);
        let fact = |entry| match entry {
            entry::Kind::Fact(fact) => Ok(fact),
            _ => Err(CloseReason::refused("a delta between peers may hold only facts")),
        };
        let entries = sync.neighbour.handle_unordered(now, delta)?;
        let facts = entries.into_iter().map(fact).collect::<Result<Vec<_>, _>>()?;
        if !facts.is_empty() {
            self.out.push_back(MeshOutput::Session(SessionInput::Facts(peer, facts)));
        }
        Ok(())
    }

    fn handle_link_state(
        &mut self,
        now: Moment,
        peer: ClientId,
        link_state: proto::LinkState,
    ) -> Result<(), CloseReason> {
        if let Some(edge) = self.link_state.edges.get_mut(&peer) {
            edge.depth = link_state.depth_ms.map(|ms| Duration::from_millis(ms.into()));
        }
        for advert in link_state.adverts {
            if let Some(newer) = self.link_state.learn(now, advert.clone())? {
                self.flood(&newer, (newer == advert).then_some(peer));
            }
        }
        Ok(())
    }

    /// Queues an advert for every neighbour except the one that it came from.
    fn flood(&mut self, advert: &Advert, source: Option<ClientId>) {
        for (_, sync) in self.syncs.iter_mut().filter(|&(&peer, _)| Some(peer) != source) {
            sync.adverts.insert(advert.peer, advert.clone());
        }
    }

    /// Queues facts for one neighbour. Unless they are lazy, they are sent at once.
    fn queue_facts(&mut self, now: Moment, peer: ClientId, facts: &[proto::Fact], are_lazy: bool) {
        let Some(sync) = self.syncs.get_mut(&peer) else { return };
        for fact in facts {
            // Do not send a peer the facts of its own players, except disconnects and leaves, which
            // another peer may have created.
            let foreign = matches!(
                fact.kind,
                Some(proto::fact::Kind::Disconnect(_) | proto::fact::Kind::Leave(_))
            );
            if foreign || ClientId::of(player_id(fact.player)).0 != peer {
                sync.store.push(now, entry::Kind::Fact(fact.clone()));
            }
        }
        if !are_lazy {
            sync.store.hurry();
        }
        if sync.neighbour.is_behind(&sync.store) {
            sync.floor = sync.store.next_id() - sync.store.count() as u64;
            sync.neighbour.send_from(sync.floor, &mut sync.store);
        }
    }

    /// Sends the pending adverts and depths to the neighbours, and tells the other machines what
    /// follows from the table.
    fn publish_link_state(&mut self, now: Moment) {
        self.link_state_changed = false;
        self.published_at = now;
        if let Some(own) = self.link_state.advertise() {
            self.flood(&own, None);
        }
        for (&peer, sync) in &mut self.syncs {
            sync.forward_targets = self.link_state.forward_targets(peer);
            let depth = self.link_state.depth_for(peer);
            let sent_depth = depth.map_or(SentDepth::NoPlayer, SentDepth::Depth);
            let mut due = std::mem::replace(&mut sync.sent_depth, sent_depth) != sent_depth;
            while due || !sync.adverts.is_empty() {
                let depth_ms = depth.map(|depth| depth.as_millis() as u32);
                let mut link_state = proto::LinkState { depth_ms, adverts: Vec::new() };
                while link_state.encoded_len() < limits::DELTA_BYTES
                    && let Some((_, advert)) = sync.adverts.pop_first()
                {
                    link_state.adverts.push(advert);
                }
                self.out.push_back(MeshOutput::send(sync.link, Kind::LinkState(link_state)));
                due = false;
            }
        }
        let targets = self.syncs.values().flat_map(|sync| &sync.forward_targets);
        let dependents: BTreeSet<_> = targets.filter(|it| !it.is_spare).map(|it| it.peer).collect();
        for (peer, sync) in &mut self.syncs {
            sync.is_redundant = !dependents.contains(peer) && self.link_state.has_forwarders(*peer);
        }
        let round_trip = self.syncs.values().map(|sync| sync.round_trip).max().unwrap_or_default();
        let reachability = Reachability { round_trip, ..self.link_state.compute_reachability(now) };
        if reachability != self.reachability {
            self.reachability.clone_from(&reachability);
            self.out.push_back(MeshOutput::Session(SessionInput::Reachability(reachability)));
        }
        self.out.push_back(MeshOutput::Repair(RepairInput::Transit(self.link_state.is_transit())));
    }

    fn link_state_due(&self) -> Option<Moment> {
        self.link_state_changed.then_some(self.published_at + LINK_STATE_INTERVAL)
    }
}

impl<G: Game> StateMachine for DeltaSync<G> {
    type In = DeltaSyncInput;
    type Out = MeshOutput<G>;

    fn handle(&mut self, now: Moment, input: DeltaSyncInput) {
        use DeltaSyncInput::{Down, LinkState, RoleChanged, Up};
        self.link_state_changed |=
            matches!(input, Up(..) | Down(_) | LinkState(..) | RoleChanged(_));
        let mut refusal = None;
        match input {
            Up(peer, link) => self.open(peer, link),
            Down(peer) => {
                self.syncs.remove(&peer);
                self.link_state.edges.remove(&peer);
            }
            LinkState(peer, link_state) => {
                refusal = Some(peer).zip(self.handle_link_state(now, peer, link_state).err())
            }
            RoleChanged(role) => self.link_state.role = role,
            DeltaSyncInput::Measured(peer, quality) => self.update_quality(peer, quality),
            DeltaSyncInput::Delta(peer, delta) => {
                refusal = Some(peer).zip(self.handle_delta(now, peer, delta).err());
            }
            DeltaSyncInput::Forward(Some(source), facts) if self.syncs.contains_key(&source) => {
                for ForwardTarget { peer, is_spare } in self.syncs[&source].forward_targets.clone()
                {
                    self.queue_facts(now, peer, &facts, is_spare);
                }
            }
            DeltaSyncInput::Forward(source, facts) => {
                for peer in self.syncs.keys().copied().collect::<Vec<_>>() {
                    self.queue_facts(now, peer, &facts, source.is_none());
                }
            }
            DeltaSyncInput::Urgent => self.syncs.values_mut().for_each(|sync| sync.store.hurry()),
            DeltaSyncInput::Slack(slack) => self.slack = slack,
            DeltaSyncInput::SendBacklog(peer, facts) => self.queue_facts(now, peer, &facts, false),
        }
        if let Some((peer, close_reason)) = refusal {
            self.out.push_back(MeshOutput::Links(LinksInput::Close(peer, close_reason)));
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        if self.link_state_due().is_some_and(|due| due <= now) {
            self.publish_link_state(now);
        }
        for sync in self.syncs.values_mut() {
            sync.tune(self.slack);
            for delta in sync.neighbour.transmit(now, &mut sync.store) {
                let delta = Kind::Delta(Delta { floor: sync.floor, ..delta });
                self.out.push_back(MeshOutput::send(sync.link, delta));
            }
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        let deltas = self.syncs.values().map(|sync| sync.neighbour.deadline(&sync.store));
        earliest(deltas.chain([self.link_state_due()]))
    }

    fn poll_output(&mut self) -> Option<MeshOutput<G>> {
        self.out.pop_front()
    }
}
