//! The areas that a peer watches beside its own.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use hushnet_actor::runtime;
use hushnet_sim::{AreaId, Game};
use hushnet_sync::{
    Bucket,
    client::{Session, Settings, Stats},
};

use super::{Kit, Member};

/// Areas that a peer starts to watch per second, and in a burst. More wait their turn.
const OPENINGS: (u32, u32) = (4, 12);
/// How long an area is still watched after it was last wanted, for a player who dithers at a border.
const LINGER: Duration = Duration::from_secs(1);

struct Watched<G: Game> {
    /// Empty for the moment that its actors take to start.
    member: Arc<OnceLock<Arc<Member<G>>>>,
    wanted_at: Instant,
}

pub(crate) struct Interest<G: Game> {
    pub settings: Settings,
    pub kit: Arc<Kit<G>>,
    areas: BTreeMap<AreaId, Watched<G>>,
    openings: Bucket,
    origin: Instant,
    /// The counts of areas that are no longer watched.
    past: Stats,
}

impl<G: Game> Interest<G> {
    pub fn new(settings: Settings, kit: Arc<Kit<G>>) -> Self {
        let (openings, origin) = (Bucket::new(OPENINGS.0, OPENINGS.1), Instant::now());
        Self { settings, kit, areas: BTreeMap::new(), openings, origin, past: Stats::default() }
    }

    pub fn get(&self, area: &AreaId) -> Option<&Arc<Member<G>>> {
        self.areas.get(area)?.member.get()
    }

    pub fn members(&self) -> impl Iterator<Item = &Arc<Member<G>>> {
        self.areas.values().filter_map(|watched| watched.member.get())
    }

    /// Takes over the member of an area that the peer has left for `new`, and gives up that one.
    pub fn swap(&mut self, old: Arc<Member<G>>, new: &AreaId) {
        self.areas.remove(new);
        let (area, wanted_at) = (old.area().clone(), Instant::now());
        self.areas.insert(area, Watched { member: Arc::new(old.into()), wanted_at });
    }

    /// Starts to watch what is wanted, the first ones first, and lets go of the rest.
    pub fn want<'a>(&mut self, home: &Member<G>, wanted: impl Iterator<Item = &'a AreaId>) {
        let now = Instant::now();
        for area in wanted {
            if let Some(watched) = self.areas.get_mut(area) {
                watched.wanted_at = now;
            } else if self.openings.take(now - self.origin) {
                let member = Arc::new(OnceLock::new());
                self.areas.insert(area.clone(), Watched { member: member.clone(), wanted_at: now });
                let settings = Settings { area: area.clone(), ..self.settings.clone() };
                let starting = Member::start(settings, home.relay(), self.kit.clone());
                runtime().spawn(async move { drop(member.set(Arc::new(starting.await))) });
            }
        }
        for (_, gone) in self.areas.extract_if(.., |_, watched| watched.wanted_at + LINGER < now) {
            gone.member
                .get()
                .into_iter()
                .for_each(|m| self.past.absorb(&m.session.read(Session::stats)));
        }
    }

    pub fn add_stats(&self, stats: &mut Stats) {
        stats.absorb(&self.past);
        self.members().for_each(|member| stats.absorb(&member.session.read(Session::stats)));
    }
}
