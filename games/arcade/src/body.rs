//! Movement, gravity and collisions.

use hushnet::Fixed;
use serde::{Deserialize, Serialize};

use crate::map::{Cell, WIDTH, cell_at, is_solid, offset};

const GRAVITY: Fixed = Fixed::lit("0.022");
/// Less than one tile per tick, so that nothing falls through a floor.
const FASTEST_FALL: Fixed = Fixed::lit("0.5");
const HALF_WIDTH: Fixed = Fixed::lit("0.375");
const HEIGHT: Fixed = Fixed::lit("0.875");

/// A moving object. Its position is the middle of its bottom edge, and y grows downward.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Body {
    pub x: Fixed,
    pub y: Fixed,
    pub rise: Fixed,
    pub grounded: bool,
}

/// What a body ran into.
#[derive(Default)]
pub(crate) struct Contact {
    pub wall: bool,
    pub ceiling: Option<Cell>,
}

impl Body {
    pub fn at(x: Fixed, row: i32) -> Self {
        Self { x, y: Fixed::from_num(row), ..Self::default() }
    }

    /// Moves by one tick.
    pub fn travel(&mut self, speed: Fixed) -> Contact {
        let mut contact = Contact::default();
        let front = self.x + speed + HALF_WIDTH * speed.signum();
        let heights = [self.y - Fixed::DELTA, self.y - HEIGHT];
        contact.wall = speed != 0 && heights.into_iter().any(|y| is_solid(cell_at(front, y)));
        if !contact.wall {
            self.x = (self.x + speed).rem_euclid(Fixed::from_num(WIDTH));
        }

        self.rise = (self.rise - GRAVITY).max(-FASTEST_FALL);
        self.y -= self.rise;
        let edge = if self.rise > 0 { self.y - HEIGHT } else { self.y };
        let columns = [self.x, self.x - HALF_WIDTH, self.x + HALF_WIDTH];
        let hit = columns.into_iter().map(|x| cell_at(x, edge)).find(|&cell| is_solid(cell));
        self.grounded = hit.is_some() && self.rise <= 0;
        if let Some(cell @ (_, row)) = hit {
            self.y = Fixed::from_num(row);
            if !self.grounded {
                self.y += Fixed::ONE + HEIGHT;
                contact.ceiling = Some(cell);
            }
            self.rise = Fixed::ZERO;
        }
        contact
    }

    pub fn touches(&self, other: &Self) -> bool {
        offset(self.x, other.x).abs() < HALF_WIDTH * 2 && (self.y - other.y).abs() < HEIGHT
    }

    /// Whether the body stands within `reach` of a point on a floor.
    pub fn stands_near(&self, x: Fixed, row: i32, reach: Fixed) -> bool {
        self.grounded && self.y == row && offset(self.x, x).abs() <= reach
    }
}
