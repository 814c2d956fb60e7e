//! A game whose players travel on command, and a harness for it.

use std::collections::BTreeSet;

use hushnet_base::{AreaId, PlayerId};
use hushnet_client::{Event, Status};
use hushnet_sim::{Game, Poll, Tick, Tools};
use hushnet_simnet::{Report, Scenario, Simulation, Who};
use serde::{Deserialize, Serialize};

use crate::fact_log::ms;

/// A game in which a player's command is the number of the area to go to, or 0 to stay. Every tick
/// emits its own number as an effect.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TravelGame {
    pub figures: BTreeSet<PlayerId>,
    /// The reason of each bounce.
    pub bounces: Vec<String>,
    /// Each operator's command, with its tick.
    pub orders: Vec<(u64, u8)>,
}

/// The area with this number. Area 1 is the default one, and area 99 does not exist.
pub fn area_id(number: u8) -> AreaId {
    if number == 1 { AreaId::default() } else { format!("wing-{number}").parse().unwrap() }
}

impl Game for TravelGame {
    const ID: &'static str = "tour/1";
    type Input = bool;
    type Command = u8;
    type Message = ();
    type Effect = u64;

    fn new(area: &AreaId) -> Option<Self> {
        (*area != area_id(99)).then(Self::default)
    }

    fn polls(&self) -> Vec<Poll> {
        vec![Poll::new(1, 2)]
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        for received in cx.messages() {
            self.figures.extend(received.traveller());
            self.bounces.extend(received.bounce_reason().map(|reason| format!("{reason:?}")));
        }
        self.figures.extend(cx.joined().map(|joined| joined.player()));
        for issued in cx.commands().filter(|issued| *issued.command() > 0) {
            if self.figures.remove(&issued.player()) {
                cx.hand_over(issued.player(), &area_id(*issued.command()), &()).unwrap();
            }
        }
        for player in cx.left() {
            self.figures.remove(&player);
        }
        let tick = cx.number();
        for &order in cx.operator_commands() {
            assert_ne!(order, 13, "an unlucky order");
            self.orders.push((tick, order));
        }
        cx.emit(tick);
    }
}

impl Tools for TravelGame {}

/// A simulation of [`TravelGame`], with chainable steps. Times are in milliseconds.
pub struct TravelHarness {
    pub sim: Simulation<TravelGame>,
}

impl TravelHarness {
    /// Starts a simulation, and records the events of every client that is present from the start.
    pub fn new(scenario: Scenario) -> Self {
        let is_late = |who: &Who| {
            scenario.faults.iter().any(|f| f.to_string().starts_with(&format!("join:{who}")))
        };
        let clients =
            scenario.nodes().filter(|who| matches!(who, Who::Player(_) | Who::Watcher(_)));
        let clients: Vec<_> = clients.filter(|who| !is_late(who)).collect();
        let mut simulation = Simulation::new(scenario).unwrap();
        for who in clients {
            simulation.client(who).events();
        }
        Self { sim: simulation }
    }

    pub fn at(&mut self, millis: u64) -> &mut Self {
        self.sim.run_until(ms(millis)).unwrap();
        self
    }

    pub fn status(&mut self, who: Who) -> Status {
        self.sim.client(who).frame().unwrap().status()
    }

    pub fn game(&self, area: u8) -> &TravelGame {
        self.sim.host_of(&area_id(area)).unwrap().world().game()
    }

    pub fn count(&mut self, who: Who, fits: impl Fn(&Event<TravelGame>) -> bool) -> usize {
        self.sim.client(who).events().iter().filter(|event| fits(event)).count()
    }

    #[track_caller]
    pub fn finish_cleanly(self) -> Report {
        let report = self.sim.finish(true).unwrap();
        assert_eq!(report.failures(), [""; 0]);
        report
    }
}
