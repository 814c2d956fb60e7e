//! Everything in the yard that is not a player.

use hushnet::{Fixed, PlayerId};
use serde::{Deserialize, Serialize};

use crate::{
    body::Body,
    map::{Cell, GROUND, TOP, WIDTH, middle},
};

const ROLL: Fixed = Fixed::lit("0.2");
const HOP: Fixed = Fixed::lit("0.2");
const FLIPPED_TICKS: u16 = 480;
/// Coins and cogs vanish after this many ticks, so that they cannot pile up.
const LOOT_TICKS: u16 = 720;
/// How long a cog rolls. This is less than one lap, so that it does not return to its kicker.
const ROLL_TICKS: u16 = 120;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Crawler {
    pub body: Body,
    pub heading: i8,
    /// Ticks until the crawler is upright again.
    pub flipped: u16,
}

impl Crawler {
    /// Creates a crawler at the left pipe if it heads right, and at the right pipe otherwise.
    pub fn spawn(heading: i8) -> Self {
        let column = if heading > 0 { 1 } else { WIDTH - 2 };
        Self { body: Body::at(middle(column), TOP), heading, flipped: 0 }
    }

    pub fn crawl(&mut self, pace: Fixed) {
        self.flipped = self.flipped.saturating_sub(1);
        let speed = if self.flipped > 0 { Fixed::ZERO } else { pace * i64::from(self.heading) };
        let from = self.body.x;
        if self.body.travel(speed).wall {
            self.heading = -self.heading;
        }
        // A crawler that wraps around the edge on the ground floor starts again at a pipe.
        if self.body.y == GROUND && (self.body.x - from).abs() > 1 {
            *self = Self::spawn(self.heading);
        }
    }

    pub fn flip(&mut self) {
        (self.flipped, self.body.rise, self.body.grounded) = (FLIPPED_TICKS, HOP, false);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum LootKind {
    Coin,
    Cog,
    /// A cog that was kicked.
    Rolling {
        by: PlayerId,
        heading: i8,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Loot {
    pub kind: LootKind,
    pub body: Body,
    pub life: u16,
}

impl Loot {
    pub fn new(kind: LootKind, body: Body) -> Self {
        Self { kind, body: Body { rise: HOP, grounded: false, ..body }, life: LOOT_TICKS }
    }

    pub fn kick(&mut self, by: PlayerId, heading: i8) {
        (self.kind, self.life) = (LootKind::Rolling { by, heading }, ROLL_TICKS);
    }

    pub fn drift(&mut self) {
        self.life = self.life.saturating_sub(1);
        match &mut self.kind {
            LootKind::Rolling { heading, .. } => {
                if self.body.travel(ROLL * i64::from(*heading)).wall {
                    *heading = -*heading;
                }
            }
            _ => drop(self.body.travel(Fixed::ZERO)),
        }
    }
}

/// A block that was hit from below, and has not recovered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Dent {
    pub cell: Cell,
    pub life: u16,
}
