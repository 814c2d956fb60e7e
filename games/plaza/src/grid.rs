//! The town's geometry. All positions are relative to the town, not to an area.

use hushnet::AreaId;
use serde::{Deserialize, Serialize};

pub(crate) const CELL: i32 = 256;
/// Areas along each side of the town.
pub(crate) const SIDE: i32 = 10;
pub(crate) const AREA: Point = Point { x: 160 * CELL, y: 80 * CELL };

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Point {
    pub x: i32,
    pub y: i32,
}

/// An area's column and row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Block(pub i32, pub i32);

impl Block {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..SIDE * SIDE).map(|index| Self(index % SIDE, index / SIDE))
    }

    /// The area that holds a point, or the nearest one.
    pub fn at(point: Point) -> Self {
        Self((point.x / AREA.x).clamp(0, SIDE - 1), (point.y / AREA.y).clamp(0, SIDE - 1))
    }

    /// The area's name, such as `x3y7`.
    pub fn id(self) -> AreaId {
        format!("x{}y{}", self.0, self.1).parse().expect("letters and digits name an area")
    }

    pub fn corner(self) -> Point {
        Point { x: self.0 * AREA.x, y: self.1 * AREA.y }
    }

    /// The nearest point that is inside this area.
    pub fn confine(self, point: Point) -> Point {
        let Point { x, y } = self.corner();
        Point { x: point.x.clamp(x, x + AREA.x - 1), y: point.y.clamp(y, y + AREA.y - 1) }
    }
}

impl Point {
    pub fn moved(self, x: i32, y: i32) -> Self {
        Self { x: self.x + x, y: self.y + y }
    }
}
