//! The rules.

use std::collections::BTreeMap;

use hushnet::{AreaId, Fixed, Game, PlayerId, Poll, Tick};
use serde::{Deserialize, Serialize};

use crate::{
    Emote, Pad, Runner,
    body::Body,
    map::{Cell, GROUND, Tile, middle, tile},
    things::{Crawler, Dent, Loot, LootKind},
    wave::{WAVE_TICKS, WAVES, Wave},
};

/// How many areas there are beside `main`. They are named `room-0`, `room-1` and so on.
pub(crate) const ROOMS: u32 = 1000;
/// Cheers that make one coin fall.
pub(crate) const CHEERS_PER_COIN: u64 = 20;
const MOST_LOOT: usize = 12;
/// How close to a bumped block a crawler must be to get flipped.
pub(crate) const BUMP_REACH: Fixed = Fixed::lit("1.25");
/// How long a girder shakes, and how long a `?` block is empty.
pub(crate) const DENT_TICKS: (u16, u16) = (10, 480);
const FLIP_POINTS: u32 = 10;
const COIN_POINTS: u32 = 25;
const KICK_POINTS: u32 = 100;

/// A sound effect, with the player who caused or suffered it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sound {
    /// A jump.
    Jump(PlayerId),
    /// A crawler is flipped.
    Flip(PlayerId),
    /// A crawler is kicked or run over.
    Kick(PlayerId),
    /// A cog starts to roll.
    Roll(PlayerId),
    /// A coin is taken.
    Coin(PlayerId),
    /// A runner is hurt.
    Freeze(PlayerId),
}

/// The whole game.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Yard {
    pub(crate) runners: BTreeMap<PlayerId, Runner>,
    pub(crate) crawlers: Vec<Crawler>,
    pub(crate) loot: Vec<Loot>,
    pub(crate) dents: Vec<Dent>,
    /// Ticks since the start, for animation.
    pub(crate) age: u64,
    pub(crate) wave: Wave,
    /// The coins that cheers have earned so far.
    cheered: u64,
}

impl Game for Yard {
    const ID: &'static str = "sprocket-yard/1";
    type Input = Pad;
    type Command = Emote;
    type Message = ();
    type Effect = Sound;

    fn new(area: &AreaId) -> Option<Self> {
        let room = area.as_str().strip_prefix("room-").and_then(|number| number.parse().ok());
        let known =
            room.is_some_and(|room: u32| room < ROOMS && area.as_str() == format!("room-{room}"));
        (known || *area == AreaId::default()).then(Self::default)
    }

    fn polls(&self) -> Vec<Poll> {
        let ticks_left = WAVE_TICKS - self.age % WAVE_TICKS;
        vec![Poll::new(self.age / WAVE_TICKS, WAVES.len() as u8).closes_in(ticks_left)]
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        for joined in cx.joined() {
            let worn = |shirt: &u8| self.runners.values().any(|runner| runner.shirt == *shirt);
            let shirt = (0..=u8::MAX).find(|shirt| !worn(shirt)).unwrap_or(0);
            let body = Body::at(middle(cx.rng().range(8..20) as i32), GROUND);
            self.runners.insert(joined.player(), Runner::new(joined.name(), shirt, body));
        }
        for player in cx.left() {
            self.runners.remove(&player);
        }
        self.move_things(cx);
        for player in cx.turn_order() {
            self.move_runner(cx, player);
        }
        self.run_over_crawlers(cx);
        self.heed_the_crowd(cx);
        self.age += 1;
    }
}

impl Yard {
    /// The players' figures.
    pub fn runners(&self) -> &BTreeMap<PlayerId, Runner> {
        &self.runners
    }

    fn heed_the_crowd(&mut self, cx: &mut Tick<'_, Self>) {
        let (poll, last_tick) = (self.age / WAVE_TICKS, (self.age + 1).is_multiple_of(WAVE_TICKS));
        if last_tick {
            let choice = cx.crowd(move |crowd| crowd.leader(poll));
            self.wave = choice
                .and_then(|choice| WAVES.get(usize::from(choice)))
                .map_or(Wave::Calm, |w| w.0);
        }
        // Asking once a second, and only for whole coins, keeps cheers from causing rollbacks.
        if self.age.is_multiple_of(60) {
            let cheered = cx.crowd(|crowd| crowd.cheers(0) / CHEERS_PER_COIN);
            if std::mem::replace(&mut self.cheered, cheered) < cheered || self.wave == Wave::Coins {
                let column = cx.rng().range(9..19) as i32;
                self.loot.push(Loot::new(LootKind::Coin, Body::at(middle(column), 2)));
            }
        }
    }

    fn move_things(&mut self, cx: &mut Tick<'_, Self>) {
        if self.age.is_multiple_of(self.wave.spawn_ticks())
            && self.crawlers.len() < self.wave.crawlers()
        {
            self.crawlers.push(Crawler::spawn(if cx.rng().chance(1, 2) { 1 } else { -1 }));
        }
        self.crawlers.iter_mut().for_each(|crawler| crawler.crawl(self.wave.speed()));
        self.loot.iter_mut().for_each(Loot::drift);
        self.loot.retain(|loot| loot.life > 0);
        self.loot.truncate(MOST_LOOT);
        self.dents.iter_mut().for_each(|dent| dent.life -= 1);
        self.dents.retain(|dent| dent.life > 0);
    }

    fn move_runner(&mut self, cx: &mut Tick<'_, Self>, me: PlayerId) {
        let Some(mut runner) = self.runners.remove(&me) else { return };
        if let Some(cell) = runner.run(cx, me) {
            runner.score = runner.score.saturating_add(self.bump(cx, me, cell));
        }
        let body = runner.body;
        self.crawlers.retain(|crawler| {
            let touched = crawler.body.touches(&body);
            let kicked = touched && crawler.flipped > 0;
            if kicked {
                runner.score = runner.score.saturating_add(KICK_POINTS);
                cx.emit(Sound::Kick(me));
            } else if touched {
                runner.hurt(cx, me);
            }
            !kicked
        });
        for loot in self.loot.iter_mut().filter(|loot| loot.life > 0 && loot.body.touches(&body)) {
            match loot.kind {
                LootKind::Coin => {
                    (runner.score, loot.life) = (runner.score.saturating_add(COIN_POINTS), 0);
                    cx.emit(Sound::Coin(me));
                }
                LootKind::Cog => {
                    loot.kick(me, runner.facing);
                    cx.emit(Sound::Roll(me));
                }
                LootKind::Rolling { by, .. } if by != me => runner.hurt(cx, me),
                LootKind::Rolling { .. } => {}
            }
        }
        self.runners.insert(me, runner);
    }

    /// Hits a block from below, and returns the points for it.
    fn bump(&mut self, cx: &mut Tick<'_, Self>, me: PlayerId, cell @ (column, row): Cell) -> u32 {
        if self.dents.iter().all(|dent| dent.cell != cell) {
            let prize = tile(cell) == Tile::Prize;
            self.dents.push(Dent { cell, life: if prize { DENT_TICKS.1 } else { DENT_TICKS.0 } });
            if prize {
                let kind = if cx.rng().chance(1, 2) { LootKind::Coin } else { LootKind::Cog };
                self.loot.push(Loot::new(kind, Body::at(middle(column), row)));
            }
        }
        let mut points = 0;
        for crawler in self.crawlers.iter_mut().filter(|crawler| crawler.flipped == 0) {
            if crawler.body.stands_near(middle(column), row, BUMP_REACH) {
                crawler.flip();
                points += FLIP_POINTS;
                cx.emit(Sound::Flip(me));
            }
        }
        points
    }

    /// A rolling cog turns each crawler that it hits into a coin, and scores for its kicker.
    fn run_over_crawlers(&mut self, cx: &mut Tick<'_, Self>) {
        for index in 0..self.loot.len() {
            let Loot { kind: LootKind::Rolling { by, .. }, body, .. } = self.loot[index] else {
                continue;
            };
            for crawler in self.crawlers.extract_if(.., |crawler| crawler.body.touches(&body)) {
                self.loot.push(Loot::new(LootKind::Coin, crawler.body));
                self.runners
                    .entry(by)
                    .and_modify(|r| r.score = r.score.saturating_add(KICK_POINTS));
                cx.emit(Sound::Kick(by));
            }
        }
    }
}
