//! A peer's sync part: it passes facts and adverts from neighbour to neighbour.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use hushnet_proto::{self as proto, Advert, Delta, entry, peer_message::Kind};
use hushnet_sim::{Game, player_id};
use prost::Message;

use super::{
    LinksMail, Mail, RepairMail, SessionMail,
    chart::{Chart, Edge, Reach, Role},
    pulse::Gauge,
};
use crate::{
    Closure, LinkId, Moment, Part,
    admission::ClientId,
    delta::{Direction, Neighbour, Store},
    earliest, limits,
};

/// Unacked facts for one neighbour: two seconds of 32 busy players. Older ones are final anyway.
const STORE_CAP: usize = 4096;
/// The least time between two rounds of news about the graph.
const CHART_PACE: Duration = Duration::from_millis(20);

/// Mail for [`Exchange`].
#[derive(Debug)]
pub enum ExchangeMail {
    /// A neighbour has a new link.
    Up(ClientId, LinkId),
    /// A neighbour has no link.
    Down(ClientId),
    /// A link was measured.
    Gauged(ClientId, Gauge),
    /// A delta arrived.
    Delta(ClientId, Delta),
    /// A chart arrived.
    Chart(ClientId, proto::Chart),
    /// This peer has another role.
    Plays(Role),
    /// The session has accepted facts from this neighbour, or else has made them.
    Spread(Option<ClientId>, Vec<proto::Fact>),
    /// A new neighbour needs these.
    Brief(ClientId, Vec<proto::Fact>),
}

struct Pipe {
    link: LinkId,
    store: Store,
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
pub struct Exchange<G: Game> {
    pipes: BTreeMap<ClientId, Pipe>,
    chart: Chart,
    reach: Reach,
    /// Whether the chart has changed since it was last worked through, and when that was.
    chart_changed: bool,
    charted_at: Moment,
    out: VecDeque<Mail<G>>,
}

impl<G: Game> Exchange<G> {
    pub(super) fn new(me: ClientId) -> Self {
        Self {
            pipes: BTreeMap::new(),
            chart: Chart::new(me),
            reach: Reach::default(),
            chart_changed: false,
            charted_at: Moment::ZERO,
            out: VecDeque::new(),
        }
    }

    /// How many entries, adverts and links are held.
    pub fn footprint(&self) -> usize {
        let held = |pipe: &Pipe| pipe.store.count() + pipe.neighbour.count() + pipe.adverts.len();
        self.pipes.values().map(held).sum::<usize>() + self.chart.count()
    }

    fn open(&mut self, peer: ClientId, link: LinkId) {
        let mut neighbour = Neighbour::new(Direction::SIDEWAYS, Direction::SIDEWAYS);
        neighbour.send_from(Some(1));
        let pipe = Pipe {
            link,
            store: Store::new(STORE_CAP),
            neighbour,
            floor: 0,
            round_trip: Duration::ZERO,
            depth: None,
            adverts: self.chart.adverts().map(|advert| (advert.peer, advert.clone())).collect(),
            listeners: self.chart.listeners(peer),
        };
        self.pipes.insert(peer, pipe);
        self.chart.edges.entry(peer).or_insert(Edge { cost: Gauge::default().cost(), depth: None });
        self.out.push_back(Mail::Session(SessionMail::Met(peer)));
    }

    fn gauge(&mut self, peer: ClientId, gauge: Gauge) {
        let Some((pipe, edge)) = self.pipes.get_mut(&peer).zip(self.chart.edges.get_mut(&peer))
        else {
            return;
        };
        pipe.neighbour.set_repeats(2 + gauge.loss_percent as usize / 4);
        // Each change goes to every peer, so a cost is rounded up, and kept while it is close.
        let (cost, slack) = (gauge.cost(), gauge.cost() / 8 + Duration::from_millis(5));
        if !(cost..=cost + slack * 2).contains(&edge.cost) || pipe.round_trip.is_zero() {
            (edge.cost, pipe.round_trip) = (cost + slack, gauge.round_trip);
            self.chart_changed = true;
        }
    }

    fn take_delta(&mut self, now: Moment, peer: ClientId, delta: Delta) -> Result<(), Closure> {
        let Some(pipe) = self.pipes.get_mut(&peer) else { return Ok(()) };
        pipe.neighbour.handle_ack(now, delta.ack, &pipe.store);
        pipe.store.forget_before(pipe.neighbour.needs().unwrap_or(0));
        pipe.neighbour.skip_to(delta.floor);
        let fact = |entry| match entry {
            entry::Kind::Fact(fact) => Ok(fact),
            _ => Err(Closure::refused("a mesh passes on only facts")),
        };
        let entries = pipe.neighbour.handle_unordered(now, delta.first_id, delta.entries);
        let facts = entries.into_iter().map(fact).collect::<Result<Vec<_>, _>>()?;
        if !facts.is_empty() {
            self.out.push_back(Mail::Session(SessionMail::Facts(peer, facts)));
        }
        Ok(())
    }

    fn take_chart(
        &mut self,
        now: Moment,
        peer: ClientId,
        chart: proto::Chart,
    ) -> Result<(), Closure> {
        if let Some(edge) = self.chart.edges.get_mut(&peer) {
            edge.depth = chart.depth_ms.map(|ms| Duration::from_millis(ms.into()));
        }
        for advert in chart.adverts {
            if let Some(news) = self.chart.learn(now, advert.clone())? {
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

    fn work_through_chart(&mut self, now: Moment) {
        (self.chart_changed, self.charted_at) = (false, now);
        self.chart.advertise().inspect(|own| self.post(own, None));
        for (&peer, pipe) in &mut self.pipes {
            pipe.listeners = self.chart.listeners(peer);
            let depth = self.chart.depth_for(peer);
            let mut due = pipe.depth.replace(depth) != Some(depth);
            while due || !pipe.adverts.is_empty() {
                let depth_ms = depth.map(|depth| depth.as_millis() as u32);
                let mut chart = proto::Chart { depth_ms, adverts: Vec::new() };
                while chart.encoded_len() < limits::DELTA_BYTES
                    && let Some((_, advert)) = pipe.adverts.pop_first()
                {
                    chart.adverts.push(advert);
                }
                self.out.push_back(Mail::send(pipe.link, Kind::Chart(chart)));
                due = false;
            }
        }
        let round_trip = self.pipes.values().map(|pipe| pipe.round_trip).max().unwrap_or_default();
        let reach = Reach { round_trip, ..self.chart.survey(now) };
        if reach != self.reach {
            self.reach.clone_from(&reach);
            self.out.push_back(Mail::Session(SessionMail::Reach(reach)));
        }
        self.out.push_back(Mail::Repair(RepairMail::Transit(self.chart.is_transit())));
    }

    fn chart_due(&self) -> Option<Moment> {
        self.chart_changed.then_some(self.charted_at + CHART_PACE)
    }
}

impl<G: Game> Part for Exchange<G> {
    type In = ExchangeMail;
    type Out = Mail<G>;

    fn handle(&mut self, now: Moment, mail: ExchangeMail) {
        use ExchangeMail::{Chart, Down, Plays, Up};
        self.chart_changed |= matches!(mail, Up(..) | Down(_) | Chart(..) | Plays(_));
        let mut refusal = None;
        match mail {
            Up(peer, link) => self.open(peer, link),
            Down(peer) => drop((self.pipes.remove(&peer), self.chart.edges.remove(&peer))),
            Chart(peer, chart) => refusal = Some(peer).zip(self.take_chart(now, peer, chart).err()),
            Plays(role) => self.chart.role = role,
            ExchangeMail::Gauged(peer, gauge) => self.gauge(peer, gauge),
            ExchangeMail::Delta(peer, delta) => {
                refusal = Some(peer).zip(self.take_delta(now, peer, delta).err());
            }
            ExchangeMail::Spread(source, facts) => {
                let listeners = match source.and_then(|source| self.pipes.get(&source)) {
                    Some(pipe) => pipe.listeners.clone(),
                    None => self.pipes.keys().copied().collect(),
                };
                listeners.into_iter().for_each(|peer| self.push(now, peer, &facts));
            }
            ExchangeMail::Brief(peer, facts) => self.push(now, peer, &facts),
        }
        self.out
            .extend(refusal.map(|(peer, closure)| Mail::Links(LinksMail::Close(peer, closure))));
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        if self.chart_due().is_some_and(|due| due <= now) {
            self.work_through_chart(now);
        }
        for pipe in self.pipes.values_mut() {
            for delta in pipe.neighbour.transmit(now, &pipe.store) {
                let delta = Kind::Delta(Delta { floor: pipe.floor, ..delta });
                self.out.push_back(Mail::send(pipe.link, delta));
            }
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        let deltas = self.pipes.values().map(|pipe| pipe.neighbour.deadline(&pipe.store));
        earliest(deltas.chain([self.chart_due()]))
    }

    fn poll_output(&mut self) -> Option<Mail<G>> {
        self.out.pop_front()
    }
}
