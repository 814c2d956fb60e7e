//! The data for each frame of the browser's view, which `games/stock/page/arcade.js` draws.

use std::collections::BTreeMap;

use hushnet::{Curve, Frame, Motion, PlayerId, Sight, View};
use serde::Serialize;

use crate::{
    Emote, Sound, Yard,
    body::Body,
    map::{Cell, GROUND, Tile, WIDTH, tile},
    things::{Loot, LootKind},
    wave::WAVES,
    yard::{CHEERS_PER_COIN, DENT_TICKS},
};

/// A move of more than this in one tick is drawn as a jump in position, and is not smoothed.
const REACH: f32 = 0.6;
const THING: Motion<2> = Motion::new(Curve::Linear).wrap(0, WIDTH as f32).leap_beyond(REACH);
/// Runners smooth longer moves, because a correction can move one by a round trip's running.
const RUNNER: Motion<2> = THING.leap_beyond(3.0);

/// The yard's view in a browser.
#[derive(Default)]
pub struct Scene {
    runners: BTreeMap<PlayerId, Motion<2>>,
    has_sent_level: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Picture<'a> {
    age: u64,
    /// Each solid cell, and whether it is a `?` block. This is sent only in the first frame.
    level: Option<Vec<(Cell, bool)>>,
    /// Each dented cell, and the dent's age in ticks.
    dents: Vec<(Cell, u16)>,
    runners: Vec<Figure<'a>>,
    /// Each crawler's position, heading, and remaining ticks of being flipped.
    crawlers: Vec<([f32; 2], i8, u16)>,
    /// Each item's position, kind, and remaining ticks.
    loot: Vec<([f32; 2], &'static str, u16)>,
    /// Each sound's name and player.
    sounds: Vec<(&'static str, String)>,
    wave: Option<&'static str>,
    choices: [&'static str; 3],
    cheers_per_coin: u64,
}

#[derive(Serialize)]
struct Figure<'a> {
    id: String,
    name: &'a str,
    shirt: u8,
    score: u32,
    at: [f32; 2],
    facing: i8,
    pose: &'static str,
    shielded: bool,
    away: bool,
    emote: Option<Emote>,
}

fn place(body: &Body) -> [f32; 2] {
    [body.x.to_num(), body.y.to_num()]
}

/// Interpolates a crawler's or an item's position. These have no ids, so the nearest one in the
/// previous state is assumed to be the same.
fn place_among<'a>(
    frame: &Frame<Yard>,
    body: &Body,
    earlier: impl Iterator<Item = &'a Body>,
) -> [f32; 2] {
    let nearest = earlier
        .min_by_key(|other| crate::map::offset(other.x, body.x).abs() + other.y.dist(body.y));
    { THING }.follow(frame, place(nearest.unwrap_or(body)), place(body))
}

fn level() -> Vec<(Cell, bool)> {
    let cells = (0..=GROUND).flat_map(|row| (0..WIDTH).map(move |column| (column, row)));
    cells
        .filter(|&cell| tile(cell) != Tile::Air)
        .map(|cell| (cell, tile(cell) == Tile::Prize))
        .collect()
}

impl View for Scene {
    type Game = Yard;

    fn view(&mut self, sight: &Sight<'_, Yard>) -> impl Serialize {
        let frame = sight.frame();
        let (yard, before) = (frame.state(), frame.previous());
        self.runners.retain(|player, _| yard.runners.contains_key(player));
        let runners = yard.runners.iter().map(|(player, runner)| {
            let from = before.runners.get(player).unwrap_or(runner).body;
            Figure {
                id: player.to_string(),
                name: &runner.name,
                shirt: runner.shirt,
                score: runner.score,
                at: self.runners.entry(*player).or_insert(RUNNER).follow(
                    frame,
                    place(&from),
                    place(&runner.body),
                ),
                facing: runner.facing,
                pose: match runner.body {
                    _ if runner.is_frozen() => "frozen",
                    Body { grounded: false, .. } => "jump",
                    Body { x, .. } if x != from.x => "run",
                    _ => "stand",
                },
                shielded: runner.safe > 0,
                away: runner.away,
                emote: runner.emote.map(|(emote, _)| emote),
            }
        });
        let crawlers = yard.crawlers.iter().map(|crawler| {
            let earlier = before.crawlers.iter().map(|crawler| &crawler.body);
            (place_among(frame, &crawler.body, earlier), crawler.heading, crawler.flipped)
        });
        let loot = yard.loot.iter().map(|Loot { kind, body, life }| {
            let kind = match kind {
                LootKind::Coin => "coin",
                LootKind::Cog => "cog",
                LootKind::Rolling { .. } => "rolling",
            };
            (place_among(frame, body, before.loot.iter().map(|loot| &loot.body)), kind, *life)
        });
        let dents = yard.dents.iter().map(|dent| {
            let whole = if tile(dent.cell) == Tile::Prize { DENT_TICKS.1 } else { DENT_TICKS.0 };
            (dent.cell, whole.saturating_sub(dent.life))
        });
        let sounds = sight.fresh_effects().map(|sound| match sound {
            Sound::Jump(player) => ("jump", player.to_string()),
            Sound::Flip(player) => ("flip", player.to_string()),
            Sound::Kick(player) => ("kick", player.to_string()),
            Sound::Roll(player) => ("roll", player.to_string()),
            Sound::Coin(player) => ("coin", player.to_string()),
            Sound::Freeze(player) => ("freeze", player.to_string()),
        });
        Picture {
            age: yard.age,
            runners: runners.collect(),
            level: (!std::mem::replace(&mut self.has_sent_level, true)).then(level),
            dents: dents.collect(),
            crawlers: crawlers.collect(),
            loot: loot.collect(),
            sounds: sounds.collect(),
            wave: WAVES.iter().find(|(wave, _)| *wave == yard.wave).map(|&(_, name)| name),
            choices: WAVES.map(|(_, name)| name),
            cheers_per_coin: CHEERS_PER_COIN,
        }
    }
}
