//! Where the audience points, as a coarse grid.

use hushnet_base::Fixed;
use serde::{Deserialize, Serialize};

/// A summary of where the watchers point. Positions run from 0 at the top left to 1 at the bottom
/// right.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pointers {
    count: u32,
    /// The mean position, in thousandths.
    mean: [u16; 2],
    /// Four bits for each cell, row by row, with the earlier cell in the low bits. It is empty if
    /// nobody points.
    heat: Vec<u8>,
}

impl Pointers {
    /// The width of the grid.
    pub const COLUMNS: usize = 16;
    /// The height of the grid.
    pub const ROWS: usize = 9;
    #[doc(hidden)]
    pub const CELLS: usize = Self::COLUMNS * Self::ROWS;

    /// How many watchers point.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The mean of all positions, or `None` if nobody points.
    pub fn mean(&self) -> Option<[Fixed; 2]> {
        (self.count > 0).then(|| self.mean.map(|thousandths| Fixed::from_num(thousandths) / 1000))
    }

    /// How many point at one cell, from 0 for nobody to 15 for the fullest cell.
    pub fn heat(&self, column: usize, row: usize) -> u8 {
        if column >= Self::COLUMNS || row >= Self::ROWS {
            return 0;
        }
        let cell = row * Self::COLUMNS + column;
        self.heat.get(cell / 2).map_or(0, |pair| pair >> (cell % 2 * 4) & 15)
    }

    /// The cell of a position. A position outside the grid counts for the nearest cell.
    #[doc(hidden)]
    pub fn cell_of(x: f32, y: f32) -> u32 {
        let index =
            |position: f32, cells: usize| ((position * cells as f32) as usize).min(cells - 1);
        (index(y, Self::ROWS) * Self::COLUMNS + index(x, Self::COLUMNS)) as u32
    }

    /// Summarises the number of pointers in each cell.
    #[doc(hidden)]
    pub fn from_cells(cells: &[u32]) -> Self {
        let count_in = |cell: usize| u64::from(cells.get(cell).copied().unwrap_or(0));
        let total: u64 = (0..Self::CELLS).map(count_in).sum();
        let Some(most) = (0..Self::CELLS).map(count_in).max().filter(|_| total > 0) else {
            return Self::default();
        };
        let mean = |index_of: fn(usize) -> usize, length: usize| {
            let centres = (0..Self::CELLS).map(|at| count_in(at) * (2 * index_of(at) as u64 + 1));
            (centres.sum::<u64>() * 500 / (total * length as u64)) as u16
        };
        let heat = |cell| (count_in(cell) * 15).div_ceil(most) as u8;
        Self {
            count: total.try_into().unwrap_or(u32::MAX),
            mean: [
                mean(|cell| cell % Self::COLUMNS, Self::COLUMNS),
                mean(|cell| cell / Self::COLUMNS, Self::ROWS),
            ],
            heat: (0..Self::CELLS / 2).map(|at| heat(2 * at) | heat(2 * at + 1) << 4).collect(),
        }
    }

    #[doc(hidden)]
    pub fn from_parts(count: u32, mean: [u32; 2], heat: &[u8]) -> Self {
        let heat = heat.iter().copied().take(Self::CELLS / 2).collect();
        Self { count, mean: mean.map(|thousandths| thousandths.min(1000) as u16), heat }
    }

    #[doc(hidden)]
    pub fn parts(&self) -> (u32, [u32; 2], &[u8]) {
        (self.count, self.mean.map(u32::from), &self.heat)
    }
}
