//! A peer's sync part: it passes facts and adverts from neighbour to neighbour.

use std::{
    collections::{BTreeMap, VecDeque},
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
    link_state::{Edge, LinkStateTable, Reach},
    messages::{DeltaSyncInput, MeshOutput},
};

/// Unacked facts for one neighbour: two seconds of 32 busy players. Older ones are final anyway.
const STORE_CAP: usize = 4096;
/// The least time between two rounds of news about the graph.
const LINK_STATE_PACE: Duration = Duration::from_millis(20);

struct NeighbourSync {
    link: LinkId,
    store: DeltaStore,
    neighbour: Neighbour,
    /// The neighbour is told to skip the ids before this.
    floor: u64,
    round_trip: Duration,
    /// The depth that it was told, if it was, and the adverts that it has not been.
    depth: Option<Option<Duration>>,
    adverts: BTreeMap<u64, Advert>,
    /// The neighbours that get what comes from this one.
    listeners: Vec<ClientId>,
}

/// Speaks deltas with each neighbour, and keeps the chart.
pub struct DeltaSync<G: Game> {
    pipes: BTreeMap<ClientId, NeighbourSync>,
    link_state: LinkStateTable,
    reach: Reach,
    /// Whether the chart has changed since it was last worked through, and when that was.
    link_state_changed: bool,
    charted_at: Moment,
    out: VecDeque<MeshOutput<G>>,
}

impl<G: Game> DeltaSync<G> {
    pub(super) fn new(me: ClientId) -> Self {
        Self {
            pipes: BTreeMap::new(),
            link_state: LinkStateTable::new(me),
            reach: Reach::default(),
            link_state_changed: false,
            charted_at: Moment::ZERO,
            out: VecDeque::new(),
        }
    }

    /// How many entries, adverts and links are held.
    pub fn footprint(&self) -> usize {
        let held =
            |pipe: &NeighbourSync| pipe.store.count() + pipe.neighbour.count() + pipe.adverts.len();
        self.pipes.values().map(held).sum::<usize>() + self.link_state.count()
    }

    fn open(&mut self, peer: ClientId, link: LinkId) {
        let mut neighbour = Neighbour::new(Direction::SIDEWAYS, Direction::SIDEWAYS);
        neighbour.send_from(Some(1));
        let pipe = NeighbourSync {
            link,
            store: DeltaStore::new(STORE_CAP),
            neighbour,
            floor: 0,
            round_trip: Duration::ZERO,
            depth: None,
            adverts: self
                .link_state
                .adverts()
                .map(|advert| (advert.peer, advert.clone()))
                .collect(),
            listeners: self.link_state.listeners(peer),
        };
        self.pipes.insert(peer, pipe);
        self.link_state
            .edges
            .entry(peer)
            .or_insert(Edge { cost: LinkQuality::default().cost(), depth: None });
        self.out.push_back(MeshOutput::Session(SessionInput::Met(peer)));
    }

    fn gauge(&mut self, peer: ClientId, gauge: LinkQuality) {
        let Some((pipe, edge)) =
            self.pipes.get_mut(&peer).zip(self.link_state.edges.get_mut(&peer))
        else {
            return;
        };
        pipe.neighbour.set_repeats(2 + gauge.loss_percent as usize / 4);
        // Each change goes to every peer, so a cost is rounded up, and kept while it is close.
        let (cost, slack) = (gauge.cost(), gauge.cost() / 8 + Duration::from_millis(5));
        if !(cost..=cost + slack * 2).contains(&edge.cost) || pipe.round_trip.is_zero() {
            (edge.cost, pipe.round_trip) = (cost + slack, gauge.round_trip);
            self.link_state_changed = true;
        }
    }

    fn take_delta(&mut self, now: Moment, peer: ClientId, delta: Delta) -> Result<(), CloseReason> {
        let Some(pipe) = self.pipes.get_mut(&peer) else { return Ok(()) };
        pipe.neighbour.handle_ack(now, delta.ack, &pipe.store);
        pipe.store.forget_before(pipe.neighbour.needs().unwrap_or(0));
        pipe.neighbour.skip_to(delta.floor);
        let fact = |entry| match entry {
            entry::Kind::Fact(fact) => Ok(fact),
            _ => Err(CloseReason::refused("a mesh passes on only facts")),
        };
        let entries = pipe.neighbour.handle_unordered(now, delta.first_id, delta.entries);
        let facts = entries.into_iter().map(fact).collect::<Result<Vec<_>, _>>()?;
        if !facts.is_empty() {
            self.out.push_back(MeshOutput::Session(SessionInput::Facts(peer, facts)));
        }
        Ok(())
    }

    fn take_link_state(
        &mut self,
        now: Moment,
        peer: ClientId,
        link_state: proto::LinkState,
    ) -> Result<(), CloseReason> {
        if let Some(edge) = self.link_state.edges.get_mut(&peer) {
            edge.depth = link_state.depth_ms.map(|ms| Duration::from_millis(ms.into()));
        }
        for advert in link_state.adverts {
            if let Some(news) = self.link_state.learn(now, advert.clone())? {
                self.post(&news, (news == advert).then_some(peer));
            }
        }
        Ok(())
    }

    fn post(&mut self, advert: &Advert, source: Option<ClientId>) {
        for (_, pipe) in self.pipes.iter_mut().filter(|&(&peer, _)| Some(peer) != source) {
            pipe.adverts.insert(advert.peer, advert.clone());
        }
    }

    fn push(&mut self, now: Moment, peer: ClientId, facts: &[proto::Fact]) {
        let Some(pipe) = self.pipes.get_mut(&peer) else { return };
        for fact in facts {
            // An author has its own facts. A disconnect or a leave may be another peer's.
            let foreign = matches!(
                fact.kind,
                Some(proto::fact::Kind::Disconnect(_) | proto::fact::Kind::Leave(_))
            );
            if foreign || ClientId::of(player_id(fact.player)).0 != peer {
                pipe.store.push(now, entry::Kind::Fact(fact.clone()));
            }
        }
        if pipe.neighbour.is_behind(&pipe.store) {
            pipe.floor = pipe.store.next_id() - pipe.store.count() as u64;
            pipe.neighbour.send_from(Some(pipe.floor));
        }
    }

    fn work_through_link_state(&mut self, now: Moment) {
        (self.link_state_changed, self.charted_at) = (false, now);
        self.link_state.advertise().inspect(|own| self.post(own, None));
        for (&peer, pipe) in &mut self.pipes {
            pipe.listeners = self.link_state.listeners(peer);
            let depth = self.link_state.depth_for(peer);
            let mut due = pipe.depth.replace(depth) != Some(depth);
            while due || !pipe.adverts.is_empty() {
                let depth_ms = depth.map(|depth| depth.as_millis() as u32);
                let mut link_state = proto::LinkState { depth_ms, adverts: Vec::new() };
                while link_state.encoded_len() < limits::DELTA_BYTES
                    && let Some((_, advert)) = pipe.adverts.pop_first()
                {
                    link_state.adverts.push(advert);
                }
                self.out.push_back(MeshOutput::send(pipe.link, Kind::LinkState(link_state)));
                due = false;
            }
        }
        let round_trip = self.pipes.values().map(|pipe| pipe.round_trip).max().unwrap_or_default();
        let reach = Reach { round_trip, ..self.link_state.survey(now) };
        if reach != self.reach {
            self.reach.clone_from(&reach);
            self.out.push_back(MeshOutput::Session(SessionInput::Reach(reach)));
        }
        self.out.push_back(MeshOutput::Repair(RepairInput::Transit(self.link_state.is_transit())));
    }

    fn link_state_due(&self) -> Option<Moment> {
        self.link_state_changed.then_some(self.charted_at + LINK_STATE_PACE)
    }
}

impl<G: Game> StateMachine for DeltaSync<G> {
    type In = DeltaSyncInput;
    type Out = MeshOutput<G>;

    fn handle(&mut self, now: Moment, mail: DeltaSyncInput) {
        use DeltaSyncInput::{Down, LinkState, Plays, Up};
        self.link_state_changed |= matches!(mail, Up(..) | Down(_) | LinkState(..) | Plays(_));
        let mut refusal = None;
        match mail {
            Up(peer, link) => self.open(peer, link),
            Down(peer) => drop((self.pipes.remove(&peer), self.link_state.edges.remove(&peer))),
            LinkState(peer, link_state) => {
                refusal = Some(peer).zip(self.take_link_state(now, peer, link_state).err())
            }
            Plays(role) => self.link_state.role = role,
            DeltaSyncInput::Gauged(peer, gauge) => self.gauge(peer, gauge),
            DeltaSyncInput::Delta(peer, delta) => {
                refusal = Some(peer).zip(self.take_delta(now, peer, delta).err());
            }
            DeltaSyncInput::Spread(source, facts) => {
                let listeners = match source.and_then(|source| self.pipes.get(&source)) {
                    Some(pipe) => pipe.listeners.clone(),
                    None => self.pipes.keys().copied().collect(),
                };
                listeners.into_iter().for_each(|peer| self.push(now, peer, &facts));
            }
            DeltaSyncInput::Brief(peer, facts) => self.push(now, peer, &facts),
        }
        self.out.extend(
            refusal.map(|(peer, close_reason)| {
                MeshOutput::Links(LinksInput::Close(peer, close_reason))
            }),
        );
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        if self.link_state_due().is_some_and(|due| due <= now) {
            self.work_through_link_state(now);
        }
        for pipe in self.pipes.values_mut() {
            for delta in pipe.neighbour.transmit(now, &pipe.store) {
                let delta = Kind::Delta(Delta { floor: pipe.floor, ..delta });
                self.out.push_back(MeshOutput::send(pipe.link, delta));
            }
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        let deltas = self.pipes.values().map(|pipe| pipe.neighbour.deadline(&pipe.store));
        earliest(deltas.chain([self.link_state_due()]))
    }

    fn poll_output(&mut self) -> Option<MeshOutput<G>> {
        self.out.pop_front()
    }
}
