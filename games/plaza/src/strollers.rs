//! The non-player characters who wander about an area.

use hushnet::Rng;
use serde::{Deserialize, Serialize};

use crate::grid::{AREA, Point};

const COUNT: usize = 1000;
/// Each stroller picks a new direction once in this many ticks.
const WHIM_TICKS: usize = 125;

/// One coordinate of all strollers, relative to the area's middle. This layout lets the compiler
/// move eight strollers in one SIMD instruction.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Axis {
    places: Vec<i16>,
    paces: Vec<i8>,
}

impl Axis {
    fn new(length: i32, rng: &mut Rng) -> Self {
        let anywhere = |_| (rng.below(length as u64) as i32 - length / 2) as i16;
        Self { places: (0..COUNT).map(anywhere).collect(), paces: vec![0; COUNT] }
    }

    fn stroll(&mut self, (length, fastest): (i32, i32), tick: u64, rng: &mut Rng) {
        let first = (tick % WHIM_TICKS as u64) as usize;
        for pace in self.paces.iter_mut().skip(first).step_by(WHIM_TICKS) {
            *pace = rng.range((-fastest).into()..(fastest + 1).into()) as i8;
        }
        let half = (length / 2) as i16;
        for (place, &pace) in self.places.iter_mut().zip(&self.paces) {
            *place = place.saturating_add(pace.into()).clamp(-half, half - 1);
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Strollers {
    across: Axis,
    down: Axis,
}

impl Strollers {
    pub fn new(rng: &mut Rng) -> Self {
        Self { across: Axis::new(AREA.x, rng), down: Axis::new(AREA.y, rng) }
    }

    pub fn stroll(&mut self, tick: u64, rng: &mut Rng) {
        self.across.stroll((AREA.x, 10), tick, rng);
        self.down.stroll((AREA.y, 5), tick, rng);
    }

    /// The strollers' positions in the town, given the area's top left corner.
    pub fn places(&self, corner: Point) -> impl ExactSizeIterator<Item = Point> {
        let middle = corner.moved(AREA.x / 2, AREA.y / 2);
        let places = self.across.places.iter().zip(&self.down.places);
        places.map(move |(&x, &y)| middle.moved(x.into(), y.into()))
    }
}
