//! An analog axis that can be part of an input.

use serde::{Deserialize, Serialize};

/// The position of a stick or a trigger along one axis, from -1 to 1, in one byte.
///
/// An input must implement `Eq`, so it cannot hold an `f32`.
///
/// ```
/// # use hushnet_sim::Axis;
/// let stick = Axis::from_f32(-0.6);
/// assert_eq!((stick.direction(), stick.step(4)), (-1, -2));
/// assert_eq!(Axis::from_f32(0.1).direction(), 0);
/// assert_eq!(Axis::from_f32(f32::NAN), Axis::default());
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Axis(i8);

impl Axis {
    /// The nearest of 255 positions. A value beyond the range is clamped, and NaN is the centre.
    pub fn from_f32(value: f32) -> Self {
        Self((value.clamp(-1.0, 1.0) * 127.0).round() as i8)
    }

    /// The position, from -1 to 1. The result is the same on every machine.
    pub fn to_f32(self) -> f32 {
        self.step(127) as f32 / 127.0
    }

    /// The nearest of `steps` steps to either side, from `-steps` to `steps`. Call this inside a
    /// query: the fewer the steps, the fewer the rollbacks.
    pub fn step(self, steps: u8) -> i32 {
        // Another client can send -128.
        let scaled = i32::from(self.0.max(-127)) * i32::from(steps);
        (scaled + 63 * scaled.signum()) / 127
    }

    /// -1, 0 or 1. It is 0 within a third of the way from the centre.
    pub fn direction(self) -> i32 {
        i32::from(self.0 / 43).signum()
    }
}
