//! A family of games for property tests. The area's name seeds the choice of rules.
//!
//! The state decides which queries run, which players they ask about and what they capture, and
//! every answer is mixed back into the state. One missed rollback therefore changes the hash
//! permanently.
//!
//! Each game also sends numbered messages to its own area, and notes if one is lost or duplicated.
//! Areas such as `room-705`, `room-805` and `room-905` hand players over to each other. An area
//! with a setup also has the rules of a show.

mod show;

use std::collections::{BTreeMap, BTreeSet};

use hushnet_base::{AreaId, Error, ErrorKind, PlayerId, Rng, player_number};
use hushnet_sim::{
    Admission, Applicant, Bot, Game, GameSettings, Issued, Poll, Refusal, Setup, Tick, Tools,
    hash_bytes,
};
use serde::{Deserialize, Serialize};

use self::show::Show;
use crate::{Report, Scenario, Simulation};

/// How many spawned objects are kept, so that the state does not grow.
const THINGS: usize = 12;

/// The one area that these games do not have.
const NOWHERE: &str = "nowhere";

/// A player's input: one stick axis and some buttons.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pad {
    /// The stick's position.
    pub axis: i8,
    /// One bit for each button.
    pub buttons: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Action {
    /// Asks whether the stick is past a threshold that the player's own state sets.
    Lean,
    /// Asks about a button that the shared state picks, and spawns an object if it is down.
    Press,
    /// Asks about a player that the state picks, who may have no seat.
    Spy,
    /// Asks a second question only if the first is answered with yes.
    Combo,
    /// Asks whether the player's link is up.
    Ping,
    /// Reads the player's commands.
    Obey,
    /// Reads everybody's commands.
    Overhear,
}

/// An action that a player takes while its state, modulo `period`, is 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Rule {
    period: u64,
    action: Action,
}

/// One game of the family. If `GUESS` is true, the game predicts that a stick returns to rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generated<const GUESS: bool> {
    rules: Vec<Rule>,
    /// A running hash of everything that has happened.
    shared: u64,
    /// A running hash for each player.
    bodies: BTreeMap<PlayerId, u64>,
    /// The players who were handed over, and have not come back.
    travellers: BTreeSet<PlayerId>,
    things: Vec<u64>,
    last_player: Option<PlayerId>,
    area: AreaId,
    /// How many messages the game has sent to its own area, and how many of them it has received.
    envelopes: (u64, u64),
    misdelivered: bool,
    poll: u64,
    show: Option<Show>,
}

fn mix(state: &mut u64, value: u64) {
    *state = (*state ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
}

fn digest(mut sum: u64, issued: Issued<'_, u32>) -> u64 {
    mix(&mut sum, player_number(issued.player()));
    mix(&mut sum, u64::from(*issued.command()) << 32 | u64::from(issued.late_by()));
    sum
}

impl<const GUESS: bool> Generated<GUESS> {
    /// Exercises everything but players' input: area messages, operator commands and the crowd.
    fn handle_external_input(&mut self, cx: &mut Tick<'_, Self>) {
        for received in cx.messages() {
            if let Some(player) = received.traveller() {
                mix(&mut self.shared, received.bounce_reason().map_or(0, |reason| reason as u64));
                self.travellers.remove(&player);
                self.bodies.insert(player, received.into_message());
                continue;
            }
            let (bounced, number) = (received.is_bounce(), received.into_message());
            self.envelopes.1 = self.envelopes.1.wrapping_add(u64::from(!bounced));
            self.misdelivered |= number != if bounced { 0 } else { self.envelopes.1 };
            mix(&mut self.shared, number);
        }
        match self.shared % 200 {
            0..8 => {
                let next = self.envelopes.0.wrapping_add(1);
                self.envelopes.0 = cx.send(&self.area, &next).map_or(self.envelopes.0, |_| next);
            }
            8 => mix(
                &mut self.shared,
                cx.send(&NOWHERE.parse().expect("the area name is valid"), &0).is_ok().into(),
            ),
            _ => {}
        }
        for &command in cx.operator_commands() {
            mix(&mut self.shared, command.into());
        }
        self.hand_over(cx);
        self.poll = cx.number() / 100;
        let poll = self.poll;
        let (leader, cheers) = cx.crowd(move |crowd| (crowd.leader(poll), crowd.cheers(0) / 4));
        mix(&mut self.shared, cheers << 8 | leader.map_or(9, u64::from));
    }

    /// Hands some players over to another area. Only a command triggers this, so no hand-over
    /// starts after the bots have stopped.
    fn hand_over(&mut self, cx: &mut Tick<'_, Self>) {
        let room = self.area.as_str().strip_prefix("room-").and_then(|room| room.parse().ok());
        let Some(room @ 700..1000u64) = room else { return };
        for issued in cx.commands().filter(|issued| *issued.command() == 3) {
            let (player, next) = (issued.player(), (7 + (self.shared >> 8) % 6) * 100 + room % 100);
            if next < 1000 && next != room && !self.travellers.contains(&player) {
                let to = format!("room-{next}").parse().expect("the area name is valid");
                let body = self.bodies.get(&player).copied().unwrap_or(0);
                self.travellers.extend(cx.hand_over(player, &to, &body).is_ok().then_some(player));
            }
        }
    }

    /// Runs a scenario on this game. The players end on an input other than the default, so that a
    /// lost intent is detected. Returns the report, and how many of its own messages the area
    /// received.
    pub fn simulate(scenario: Scenario) -> Result<(Report, u64), Error> {
        let length = scenario.length;
        let mesh = scenario.is_mesh();
        let mut simulation = Simulation::<Self>::new(scenario)?;
        simulation.run_until(length)?;
        let host = (!mesh).then(|| simulation.final_state().game());
        let (received, misdelivered) =
            host.map_or((0, false), |game| (game.envelopes.1, game.misdelivered));
        let report = simulation.finish(Pad { axis: 77, buttons: 5 })?;
        if misdelivered && report.revivals == 0 {
            return Err(Error::new(ErrorKind::Game, "a message was lost, doubled or overtaken"));
        }
        Ok((report, received))
    }

    fn act(&mut self, cx: &mut Tick<'_, Self>, player: PlayerId, body: u64, action: Action) -> u64 {
        let button = 1 << (self.shared % 3);
        match action {
            Action::Lean => {
                let threshold = (body >> 8) as i8 / 2;
                u64::from(cx.query(player, move |pad| pad.axis > threshold))
            }
            Action::Press if cx.query(player, move |pad| pad.buttons & button != 0) => {
                let thing = cx.rng().bits();
                self.things.push(thing);
                cx.emit((player, thing as u8));
                thing
            }
            Action::Press => 0,
            Action::Spy => {
                let other = self.last_player.unwrap_or(player);
                cx.query(other, |pad| pad.axis / 64) as u64
            }
            Action::Combo if cx.query(player, |pad| pad.buttons & 1 != 0) => {
                1 + u64::from(cx.query(player, |pad| pad.axis < 0))
            }
            Action::Combo => 0,
            Action::Ping => u64::from(cx.is_connected(player)),
            Action::Obey => cx.commands_of(player).fold(0, digest),
            Action::Overhear => cx.commands().fold(0, digest),
        }
    }
}

impl<const GUESS: bool> Game for Generated<GUESS> {
    const ID: &'static str = "generated/1";
    type Input = Pad;
    type Command = u32;
    type Message = u64;
    type Effect = (PlayerId, u8);

    fn new(area: &AreaId) -> Option<Self> {
        use Action::{Combo, Lean, Obey, Overhear, Ping, Press, Spy};
        let actions = [Lean, Press, Spy, Combo, Ping, Obey, Overhear];
        let mut rng = Rng::new(hash_bytes(area.as_str().as_bytes()));
        let count = 2 + rng.below(6);
        let rule = |_| Rule { period: 1 + rng.below(9), action: actions[rng.below(7) as usize] };
        let rules = (0..count).map(rule).collect();
        (area.as_str() != NOWHERE).then(|| Self {
            rules,
            shared: 1,
            bodies: BTreeMap::new(),
            travellers: BTreeSet::new(),
            things: Vec::new(),
            last_player: None,
            area: area.clone(),
            envelopes: (0, 0),
            misdelivered: false,
            poll: 0,
            show: None,
        })
    }

    fn settings() -> GameSettings {
        GameSettings::default().counts_audience(true)
    }

    fn create(area: &AreaId, setup: &Setup) -> Result<Self, Refusal> {
        let game = Self::new(area).ok_or_else(|| Refusal::no_such_area(area))?;
        let show = (!setup.is_missing()).then(|| setup.parse()).transpose()?;
        Ok(Self { show: show.as_deref().map(Show::new), ..game })
    }

    fn admit(&self, who: &Applicant) -> Admission {
        self.show.as_ref().map_or(Admission::Seat, |show| show.admit(who.player()))
    }

    fn reserved_seats(&self) -> usize {
        self.show.as_ref().map_or(0, Show::reserved_seats)
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        for joined in cx.joined() {
            self.travellers.remove(&joined.player());
            self.bodies.insert(joined.player(), player_number(joined.player()));
            mix(&mut self.shared, hash_bytes(joined.name().as_bytes()));
        }
        for player in cx.turn_order() {
            let mut body = self.bodies.get(&player).copied().unwrap_or(0);
            for index in 0..self.rules.len() {
                let Rule { period, action } = self.rules[index];
                if body.is_multiple_of(period) {
                    let answer = self.act(cx, player, body, action);
                    mix(&mut body, answer);
                }
            }
            mix(&mut body, cx.number());
            mix(&mut self.shared, body);
            self.bodies.insert(player, body);
            self.last_player = Some(player);
        }
        for player in cx.left() {
            mix(&mut self.shared, self.bodies.remove(&player).unwrap_or(0));
        }
        self.handle_external_input(cx);
        for value in self.show.as_mut().map(|show| show.tick(cx, self.shared)).unwrap_or_default() {
            mix(&mut self.shared, value);
        }
        self.things.drain(..self.things.len().saturating_sub(THINGS));
    }

    fn polls(&self) -> Vec<Poll> {
        [Poll::new(self.poll, 3)]
            .into_iter()
            .chain(self.show.iter().flat_map(Show::polls))
            .collect()
    }

    fn predict(held: &Pad, age: u64) -> Option<Pad> {
        (GUESS && age >= 3).then(|| Pad { axis: held.axis >> (age / 3).min(7), ..*held })
    }
}

impl<const GUESS: bool> Tools for Generated<GUESS> {
    fn bot(seed: u64) -> Box<dyn Bot<Self>> {
        Box::new(RandomBot { rng: Rng::new(seed), pad: Pad::default(), away: 0, restless: true })
    }
}

/// A bot that alternates between moving the stick and holding it still. Occasionally it has no
/// intent for long enough to give up its seat.
struct RandomBot {
    rng: Rng,
    pad: Pad,
    /// How many more frames the bot has no intent for.
    away: u64,
    restless: bool,
}

impl<const GUESS: bool> Bot<Generated<GUESS>> for RandomBot {
    fn intent(&mut self, _: &Generated<GUESS>, _: PlayerId) -> Option<Pad> {
        self.away = if self.rng.chance(1, 900) { self.rng.below(360) } else { self.away };
        self.away = self.away.saturating_sub(1);
        self.restless ^= self.rng.chance(1, 90);
        if self.restless {
            self.pad.axis = self.pad.axis.wrapping_add(self.rng.range(-9..10) as i8);
        }
        if self.rng.chance(1, 20) {
            self.pad.buttons ^= 1 << self.rng.below(3);
        }
        (self.away == 0).then_some(self.pad)
    }

    fn command(&mut self, _: &Generated<GUESS>, _: PlayerId) -> Option<u32> {
        // There are few distinct values, so that equal commands often follow each other.
        (self.away == 0 && self.rng.chance(1, 25)).then(|| 1 + self.rng.below(3) as u32)
    }
}
