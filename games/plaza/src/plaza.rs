//! The rules.

use std::collections::{BTreeMap, BTreeSet};

use hushnet::{AreaId, Game, PlayerId, Rng, Tick};
use serde::{Deserialize, Serialize};

use crate::{
    Avatar, Intent,
    grid::{AREA, Block, CELL, Point},
    strollers::Strollers,
};

/// How far an avatar walks per tick on each axis. A cell is twice as high as it is wide.
const STEP: Point = Point { x: 80, y: 40 };
const EARSHOT: Point = Point { x: 3 * CELL, y: 2 * CELL };
/// Half a terminal's view plus a second's walk, so that an area is loaded before it is seen.
const SIGHT: Point = Point { x: 48 * CELL, y: 21 * CELL };
/// An avatar is removed after its player has had no seat in the area for a minute.
const ORPHAN_TICKS: u16 = 3600;

/// How long an avatar's exit point is remembered. This is longer than a hand-over takes.
const EXIT_TICKS: u64 = 180;

/// An event in an avatar's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// The avatar was created, because its player joined without one.
    Appeared,
    /// The avatar was handed over to another area.
    Departed,
    /// The avatar came over a border, or bounced off one.
    Arrived,
    /// The avatar was removed, because its player left.
    Vanished,
    /// The avatar was removed, because its player never followed it or has another avatar.
    Abandoned,
}

/// An effect that reports what happened to an avatar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trace {
    /// The avatar's player.
    pub player: PlayerId,
    /// A random number that tells this avatar from the same player's other ones.
    pub serial: u64,
    /// How many borders the avatar has crossed, including this crossing.
    pub crossings: u32,
    /// What happened.
    pub step: Step,
}

/// One area of the town.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plaza {
    pub(crate) block: Block,
    pub(crate) avatars: BTreeMap<PlayerId, Avatar>,
    strollers: Strollers,
    /// Where and at which tick avatars have just left, so that their players' cameras stay there.
    exits: BTreeMap<PlayerId, (Point, u64)>,
}

fn trace(cx: &mut Tick<'_, Plaza>, player: PlayerId, avatar: &Avatar, step: Step) {
    cx.emit(Trace { player, serial: avatar.serial, crossings: avatar.crossings, step });
}

impl Game for Plaza {
    const ID: &'static str = "plaza/1";
    type Input = Intent;
    type Command = ();
    type Message = Avatar;
    type Effect = Trace;

    fn new(area: &AreaId) -> Option<Self> {
        let (number, block) = (0..).zip(Block::all()).find(|(_, block)| block.id() == *area)?;
        Some(Self {
            block,
            avatars: BTreeMap::new(),
            exits: BTreeMap::new(),
            strollers: Strollers::new(&mut Rng::new(number)),
        })
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        self.welcome(cx);
        let seated: BTreeSet<_> = cx.players().collect();
        for (player, mut avatar) in std::mem::take(&mut self.avatars) {
            avatar.orphaned = if seated.contains(&player) { 0 } else { avatar.orphaned + 1 };
            if avatar.orphaned > ORPHAN_TICKS {
                trace(cx, player, &avatar, Step::Abandoned);
            } else if self.steer(cx, player, &mut avatar) {
                self.avatars.insert(player, avatar);
            } else {
                self.exits.insert(player, (avatar.at, cx.number()));
            }
        }
        self.exits.retain(|_, (_, tick)| cx.number() < *tick + EXIT_TICKS);
        for player in cx.left() {
            self.avatars
                .remove(&player)
                .inspect(|avatar| trace(cx, player, avatar, Step::Vanished));
        }
        self.strollers.stroll(cx.number(), cx.rng());
    }

    fn interest(&self, me: PlayerId) -> Vec<AreaId> {
        let Some(at) = self.place_of(me) else { return Vec::new() };
        let corners = [(-1, -1), (1, -1), (-1, 1), (1, 1)].into_iter();
        let seen = corners.map(|(x, y)| Block::at(at.moved(x * SIGHT.x, y * SIGHT.y)));
        let seen: BTreeSet<_> = seen.filter(|&block| block != self.block).collect();
        seen.into_iter().map(Block::id).collect()
    }
}

impl Plaza {
    /// The avatars that are here.
    pub fn avatars(&self) -> &BTreeMap<PlayerId, Avatar> {
        &self.avatars
    }

    /// How many avatars and strollers are here.
    pub fn entities(&self) -> usize {
        self.avatars.len() + self.strollers().len()
    }

    /// Where a player's avatar is, or has just left.
    pub(crate) fn place_of(&self, player: PlayerId) -> Option<Point> {
        let exit = || self.exits.get(&player).map(|&(at, _)| at);
        self.avatars.get(&player).map(|avatar| avatar.at).or_else(exit)
    }

    pub(crate) fn strollers(&self) -> impl ExactSizeIterator<Item = Point> {
        self.strollers.places(self.block.corner())
    }

    fn welcome(&mut self, cx: &mut Tick<'_, Self>) {
        for received in cx.messages() {
            let Some(player) = received.traveller() else { continue };
            let mut avatar = received.into_message();
            // This also moves an avatar that has bounced back to its own side of the border.
            avatar.at = self.block.confine(avatar.at);
            trace(cx, player, &avatar, Step::Arrived);
            self.avatars
                .insert(player, avatar)
                .inspect(|old| trace(cx, player, old, Step::Abandoned));
        }
        for joined in cx
            .joined()
            .filter(|joined| !self.avatars.contains_key(&joined.player()))
            .collect::<Vec<_>>()
        {
            let (x, y) =
                (cx.rng().below(AREA.x as u64) as i32, cx.rng().below(AREA.y as u64) as i32);
            let (name, at, serial) =
                (joined.name().to_owned(), self.block.corner().moved(x, y), cx.rng().bits());
            let avatar =
                Avatar { name, at, serial, crossings: 0, line: None, pause: 0, orphaned: 0 };
            trace(cx, joined.player(), &avatar, Step::Appeared);
            self.avatars.insert(joined.player(), avatar);
        }
    }

    /// Applies the player's intent to an avatar. Returns `false` if the avatar was handed over.
    fn steer(&self, cx: &mut Tick<'_, Self>, me: PlayerId, avatar: &mut Avatar) -> bool {
        avatar.pause = avatar.pause.saturating_sub(1);
        let action = avatar.action();
        if avatar.pause == 0 && cx.query(me, move |intent| *intent == action) {
            let near = |p: Point| {
                (p.x - avatar.at.x).abs() <= EARSHOT.x && (p.y - avatar.at.y).abs() <= EARSHOT.y
            };
            match avatar.line {
                Some(line) => avatar.turn_to(line + 1),
                None if self.strollers().any(near) => avatar.turn_to(0),
                None => {}
            }
        }
        if avatar.in_dialog() {
            return true;
        }
        let (x, y) = cx.query(me, |intent| match *intent {
            Intent::Walk(x, y) => (i32::from(x.signum()), i32::from(y.signum())),
            _ => (0, 0),
        });
        let step = avatar.at.moved(x * STEP.x, y * STEP.y);
        let block = Block::at(step);
        if block != self.block {
            let traveller = Avatar { at: step, crossings: avatar.crossings + 1, ..avatar.clone() };
            if cx.hand_over(me, &block.id(), &traveller).is_ok() {
                trace(cx, me, &traveller, Step::Departed);
                return false;
            }
        }
        avatar.at = self.block.confine(step);
        true
    }
}
