//! A game that logs what its players do, and a harness that scripts those players.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;
use hushnet_base::{AreaId, PlayerId};
use hushnet_client::Status;
use hushnet_proto::{ClientMessage, Delta, Entry, client_message, entry};
use hushnet_protocol::codec::encode_fact;
use hushnet_sim::{FactOf, Game, Poll, Tick, Tools};
use hushnet_simnet::{Conditions, Report, Scenario, Simulation, Who};
use prost::Message;
use serde::{Deserialize, Serialize};

pub const P0: Who = Who::Player(0);
pub const P1: Who = Who::Player(1);
pub const W0: Who = Who::Watcher(0);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Button {
    pub down: bool,
    pub padding: Vec<u8>,
}

pub const UP: Button = Button { down: false, padding: Vec::new() };
pub const DOWN: Button = Button { down: true, padding: Vec::new() };

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    Joined,
    Pressed,
    Released,
    Said(u32),
    Dropped,
    Returned,
    Left,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FactLog {
    pub notes: Vec<(u64, PlayerId, Note)>,
    down: BTreeSet<PlayerId>,
    away: BTreeSet<PlayerId>,
    /// Padding that makes the snapshot of the area `big` large.
    ballast: Bytes,
    /// Polls 1 and 2 are open for the first minute.
    polls_closed: bool,
}

impl Game for FactLog {
    const ID: &'static str = "diary/1";
    type Input = Button;
    type Command = u32;
    type Message = ();
    type Effect = ();

    fn new(area: &AreaId) -> Option<Self> {
        let size = if area.as_str() == "big" { 8 << 20 } else { 0 };
        Some(Self { ballast: vec![7; size].into(), ..Self::default() })
    }

    fn polls(&self) -> Vec<Poll> {
        if self.polls_closed { Vec::new() } else { vec![Poll::new(1, 3), Poll::new(2, 3)] }
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        let tick = cx.number();
        self.polls_closed = tick >= 3600;
        let mut note = |player, note| self.notes.push((tick, player, note));
        let changed = |set: &mut BTreeSet<_>, player, now| {
            if now { set.insert(player) } else { set.remove(&player) }
        };
        cx.joined().for_each(|joined| note(joined.player(), Note::Joined));
        for player in cx.players() {
            let (down, away) = (cx.query(player, |button| button.down), !cx.is_connected(player));
            if changed(&mut self.down, player, down) {
                note(player, if down { Note::Pressed } else { Note::Released });
            }
            if changed(&mut self.away, player, away) {
                note(player, if away { Note::Dropped } else { Note::Returned });
            }
        }
        cx.commands().for_each(|issued| note(issued.player(), Note::Said(*issued.command())));
        for player in cx.left() {
            note(player, Note::Left);
            self.down.remove(&player);
            self.away.remove(&player);
        }
    }
}

impl Tools for FactLog {}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Two players and a watcher, on links with a 60 ms round trip.
pub fn scenario(faults: &[&str]) -> Scenario {
    Scenario {
        conditions: Conditions { rtt: ms(60), ..Conditions::default() },
        faults: faults.iter().map(|fault| fault.parse().unwrap()).collect(),
        length: ms(20_000),
        ..Scenario::new(1)
    }
}

/// A simulation of [`FactLog`], with chainable steps. Times are in milliseconds.
pub struct LogHarness {
    pub sim: Simulation<FactLog>,
}

impl LogHarness {
    pub fn new(scenario: Scenario) -> Self {
        let mut simulation = Simulation::new(scenario).unwrap();
        simulation.history();
        Self { sim: simulation }
    }

    pub fn at(&mut self, millis: u64) -> &mut Self {
        self.sim.run_until(ms(millis)).unwrap();
        self
    }

    pub fn pass(&mut self, millis: u64) -> &mut Self {
        self.sim.run_until(self.sim.now() + ms(millis)).unwrap();
        self
    }

    /// Runs until `tick` is the next tick that the client will run.
    pub fn before_tick(&mut self, who: Who, tick: u64) -> &mut Self {
        while self.sim.client(who).frame().is_none_or(|frame| frame.tick() < tick) {
            self.pass(1);
        }
        self
    }

    pub fn hold(&mut self, who: Who, button: Button) -> &mut Self {
        self.sim.client(who).hold(0, Some(button));
        self
    }

    pub fn id(&mut self, who: Who) -> PlayerId {
        self.sim.client(who).players()[0]
    }

    pub fn status(&mut self, who: Who) -> Status {
        self.sim.client(who).frame().unwrap().status()
    }

    /// What the host's game has logged about a client's first player.
    pub fn notes(&mut self, who: Who) -> Vec<(u64, Note)> {
        let id = self.id(who);
        let notes = self.sim.host().world().game().notes.iter();
        notes.filter(|note| note.1 == id).map(|&(tick, _, note)| (tick, note)).collect()
    }

    /// Like [`notes`](Self::notes), but without the ticks.
    pub fn note_kinds(&mut self, who: Who) -> Vec<Note> {
        self.notes(who).into_iter().map(|(_, note)| note).collect()
    }

    pub fn assert_all_show_the_hosts_notes(&mut self) {
        let notes = self.sim.host().world().game().notes.clone();
        for who in [P0, P1, W0] {
            assert_eq!(self.sim.client(who).frame().unwrap().state().notes, notes, "{who}");
        }
    }

    pub fn finish_cleanly(self) -> Report {
        let report = self.sim.finish(UP).unwrap();
        assert_eq!(report.failures(), [""; 0]);
        assert_eq!(report.bystander_stalled_ticks, 0);
        report
    }
}

/// Encodes the first delta of a link, with one fact in it.
pub fn forge(tick: u64, fact: &FactOf<FactLog>) -> Bytes {
    let entry =
        Entry { kind: Some(entry::Kind::Fact(encode_fact::<FactLog>(tick, fact).unwrap())) };
    let delta = Delta { first_id: 1, entries: vec![entry], ..Delta::default() };
    ClientMessage { kind: Some(client_message::Kind::Delta(delta)) }.encode_to_vec().into()
}
