//! A league in two versions. In `league/2` a win is worth 3 points instead of 2, and the state has
//! one more field.

use std::collections::BTreeMap;

use hushnet::{AreaId, Game, OldState, PlayerId, Tick, Tools};
use serde::{Deserialize, Serialize};

/// The state of the first version.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct League1 {
    /// Each team's points.
    pub standings: BTreeMap<String, u64>,
    /// Grows at each tick by what a win is worth, which shows how many ticks each version has run.
    pub tick_sum: u64,
    /// How often a player has taken a seat.
    pub joins: usize,
    /// The name of each seated player.
    pub players: BTreeMap<PlayerId, String>,
}

impl League1 {
    fn run<G: Game<Command = String>>(&mut self, cx: &mut Tick<'_, G>, win: u64) {
        for winner in cx.operator_commands() {
            *self.standings.entry(winner.clone()).or_default() += win;
        }
        self.joins += cx.joined().count();
        self.players.extend(cx.joined().map(|it| (it.player(), it.name().to_owned())));
        for player in cx.left() {
            self.players.remove(&player);
        }
        self.tick_sum += win;
    }
}

impl Game for League1 {
    const ID: &'static str = "league/1";
    type Input = bool;
    /// The team that has won a match.
    type Command = String;
    type Message = ();
    type Effect = ();

    fn new(_: &AreaId) -> Option<Self> {
        Some(Self::default())
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        self.run(cx, 2);
    }
}

/// The state of the second version.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct League2 {
    /// The tick at which this version took over.
    pub since: Option<u64>,
    /// What the first version had.
    pub table: League1,
}

impl Game for League2 {
    const ID: &'static str = "league/2";
    type Input = bool;
    type Command = String;
    type Message = ();
    type Effect = ();

    fn new(_: &AreaId) -> Option<Self> {
        Some(Self::default())
    }

    fn migrate(old_id: &str, old: &OldState<'_>) -> Option<Self> {
        (old_id == League1::ID)
            .then(|| old.read())
            .flatten()
            .map(|table| Self { since: None, table })
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        self.since.get_or_insert(cx.number());
        self.table.run(cx, 3);
    }
}

impl Tools for League1 {}
impl Tools for League2 {}
