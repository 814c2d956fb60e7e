//! Seeded random numbers.

use std::ops::Range;

use rand_xoshiro::{
    Xoshiro256PlusPlus,
    rand_core::{Rng as _, SeedableRng},
};
use serde::{Deserialize, Serialize};

use crate::Fixed;

/// A seeded generator (xoshiro256++) that gives the same numbers on every machine.
///
/// It is not secret: every participant can compute what comes next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rng(Xoshiro256PlusPlus);

impl Rng {
    /// Creates a generator whose numbers are determined by `seed`.
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// 64 random bits.
    pub fn bits(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// A number from 0 up to, but not including, `bound`. Returns 0 if `bound` is 0.
    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.bits()) * u128::from(bound)) >> 64) as u64
    }

    /// A number in the range, or its start if it is empty.
    pub fn range(&mut self, range: Range<i64>) -> i64 {
        let width = range.end.max(range.start).abs_diff(range.start);
        range.start.wrapping_add_unsigned(self.below(width))
    }

    /// Returns true with a probability of `times / out_of`.
    pub fn chance(&mut self, times: u64, out_of: u64) -> bool {
        self.below(out_of) < times
    }

    /// A number from 0 up to, but not including, 1.
    pub fn fraction(&mut self) -> Fixed {
        Fixed::from_bits(self.range(0..Fixed::ONE.to_bits()))
    }

    /// A random item, or `None` if the slice is empty.
    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.below(items.len() as u64) as usize)
    }
}
