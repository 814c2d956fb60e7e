//! A game whose players travel on command, and a harness for it.

use std::collections::BTreeSet;

use hushnet_base::{AreaId, PlayerId};
use hushnet_client::{Event, Status};
use hushnet_sim::{Game, Poll, Tick, Tools};
use hushnet_simnet::{Report, Scenario, Simulation, Who};
use serde::{Deserialize, Serialize};

use crate::fact_log::ms;

/// A player's command names the area to go to, or is 0. Every tick emits its own number.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tour {
    pub figures: BTreeSet<PlayerId>,
    /// The reason of each bounce.
    pub bounces: Vec<String>,
    /// Each operator's command, with its tick.
    pub orders: Vec<(u64, u8)>,
}

pub fn wing(number: u8) -> AreaId {
    if number == 1 { AreaId::default() } else { format!("wing-{number}").parse().unwrap() }
}

impl Game for Tour {
    const ID: &'static str = "tour/1";
    type Input = bool;
    type Command = u8;
    type Message = ();
    type Effect = u64;

    fn new(area: &AreaId) -> Option<Self> {
        (*area != wing(99)).then(Self::default)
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
                cx.hand_over(issued.player(), &wing(*issued.command()), &()).unwrap();
            }
        }
        cx.left().for_each(|player| _ = self.figures.remove(&player));
        let tick = cx.number();
        for &order in cx.operator_commands() {
            assert_ne!(order, 13, "an unlucky order");
            self.orders.push((tick, order));
        }
        cx.emit(tick);
    }
}

impl Tools for Tour {}

pub struct Show(pub Simulation<Tour>);

impl Show {
    /// All clients that are there from the start keep their events.
    pub fn new(scenario: Scenario) -> Self {
        let is_late = |who: &Who| {
            scenario.faults.iter().any(|f| f.to_string().starts_with(&format!("join:{who}")))
        };
        let clients =
            scenario.nodes().filter(|who| matches!(who, Who::Player(_) | Who::Watcher(_)));
        let clients: Vec<_> = clients.filter(|who| !is_late(who)).collect();
        let mut simulation = Simulation::new(scenario).unwrap();
        clients.into_iter().for_each(|who| _ = simulation.client(who).events());
        Self(simulation)
    }

    pub fn at(&mut self, millis: u64) -> &mut Self {
        self.0.run_until(ms(millis)).unwrap();
        self
    }

    pub fn status(&mut self, who: Who) -> Status {
        self.0.client(who).frame().unwrap().status()
    }

    pub fn game(&self, area: u8) -> &Tour {
        self.0.host_of(&wing(area)).unwrap().world().game()
    }

    pub fn count(&mut self, who: Who, fits: impl Fn(&Event<Tour>) -> bool) -> usize {
        self.0.client(who).events().iter().filter(|event| fits(event)).count()
    }

    #[track_caller]
    pub fn finish_cleanly(self) -> Report {
        let report = self.0.finish(true).unwrap();
        assert_eq!(report.failures(), [""; 0]);
        report
    }
}
