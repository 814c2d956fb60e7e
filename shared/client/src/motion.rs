//! Interpolates an object's position between two ticks, and smooths over corrections.

use std::{array::from_fn, f32::consts::TAU};

use hushnet_sim::Game;

use super::Frame;

/// How to interpolate from one tick's value to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Curve {
    /// The value of the nearer tick.
    Nearest,
    /// A straight line.
    Linear,
    /// A spline with continuous speed. It adds no delay, but overshoots a little at a sudden stop.
    Cubic,
}

/// Interpolates `N` values of one object, such as its x, y and heading, from frame to frame.
///
/// Keep one for each object, and call [`follow`](Self::follow) once per frame. For an object that
/// cannot be identified across frames, use a new one each time: it interpolates, but does not
/// smooth corrections.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Motion<const N: usize> {
    curve: Curve,
    /// For each value, the period at which it wraps around, if it does.
    periods: [Option<f32>; N],
    /// The number of frames over which a correction is spread.
    frames: u16,
    leap_threshold: f32,
    last: Option<Segment<N>>,
    /// The offset that hides recent corrections. It shrinks to zero over `frames_left` frames.
    offset: [f32; N],
    frames_left: u16,
}

/// The stretch of the path on which one frame lies.
#[derive(Clone, Copy, Debug)]
struct Segment<const N: usize> {
    tick: u64,
    blend: f32,
    from: [f32; N],
    /// The displacement during the previous tick, and during this one.
    steps: [[f32; N]; 2],
}

impl<const N: usize> Motion<N> {
    /// Creates a motion that spreads a correction over six frames, and in which no value wraps.
    pub const fn new(curve: Curve) -> Self {
        Self {
            curve,
            periods: [None; N],
            frames: 6,
            leap_threshold: f32::INFINITY,
            last: None,
            offset: [0.0; N],
            frames_left: 0,
        }
    }

    /// Makes the value at `index` wrap from `period` to 0. Interpolation then takes the shorter
    /// way round.
    ///
    /// # Panics
    /// If `index` is not below `N`, or `period` is not above 0.
    pub const fn wrap(mut self, index: usize, period: f32) -> Self {
        assert!(period > 0.0, "the period must be above 0");
        self.periods[index] = Some(period);
        self
    }

    /// Makes the value at `index` an angle in radians. For degrees, [`wrap`](Self::wrap) it at 360.
    pub const fn angle(self, index: usize) -> Self {
        self.wrap(index, TAU)
    }

    /// Spreads each correction over this many frames. With 0, a correction shows at once.
    pub const fn smooth_over(self, frames: u16) -> Self {
        Self { frames, ..self }
    }

    /// Treats a step or a correction as a teleport if it changes any value by more than `reach`. A
    /// teleport shows at once.
    pub const fn leap_beyond(self, reach: f32) -> Self {
        Self { leap_threshold: reach, ..self }
    }

    /// Returns the values to draw, given the object's values in the frame's
    /// [`previous`](Frame::previous) and [`state`](Frame::state). For an object that has just
    /// appeared, pass the same values twice.
    pub fn follow<G: Game>(&mut self, frame: &Frame<G>, from: [f32; N], to: [f32; N]) -> [f32; N] {
        self.advance((frame.ticks, frame.blend), frame.corrected, from, to)
    }

    fn advance(
        &mut self,
        (tick, blend): (u64, f32),
        corrected: bool,
        from: [f32; N],
        to: [f32; N],
    ) -> [f32; N] {
        let step = self.displacement(from, to);
        if self.is_leap(step) {
            (self.last, self.offset) = (None, [0.0; N]);
            return self.wrapped(to);
        }
        let before = match self.last.filter(|_| !corrected) {
            Some(last) if last.tick == tick => last.steps[0],
            Some(last) if last.tick + 1 == tick => last.steps[1],
            _ => step,
        };
        let segment = Segment { tick, blend, from, steps: [before, step] };
        if let Some(last) = self.last.replace(segment).filter(|_| corrected) {
            // Compare where the last frame drew the object with where the corrected path puts it at
            // that moment.
            let then = last.blend - (tick as i64 - last.tick as i64) as f32;
            let error =
                self.displacement(self.position(&segment, then), self.position(&last, last.blend));
            let offset = from_fn(|i| self.offset[i] + error[i]);
            let smooths = self.frames > 0 && !self.is_leap(offset);
            (self.offset, self.frames_left) =
                (if smooths { offset } else { [0.0; N] }, self.frames);
        }
        let kept =
            f32::from(self.frames_left.saturating_sub(1)) / f32::from(self.frames_left.max(1));
        self.offset = self.offset.map(|offset| offset * kept);
        self.frames_left = self.frames_left.saturating_sub(1);
        let position = self.position(&segment, blend);
        self.wrapped(from_fn(|i| position[i] + self.offset[i]))
    }

    /// The position at the fraction `at` of a segment. Outside 0 to 1, it is extrapolated.
    fn position(
        &self,
        Segment { from, steps: [before, step], .. }: &Segment<N>,
        at: f32,
    ) -> [f32; N] {
        from_fn(|i| match self.curve {
            Curve::Nearest => from[i] + step[i] * at.round(),
            // A cubic Hermite spline. The slope at each end is the step that led to that end.
            Curve::Cubic if (0.0..=1.0).contains(&at) => {
                from[i] + step[i] * at + (before[i] - step[i]) * at * (1.0 - at) * (1.0 - at)
            }
            _ => from[i] + step[i] * at,
        })
    }

    /// `to - from`, taking the shorter way round for values that wrap.
    fn displacement(&self, from: [f32; N], to: [f32; N]) -> [f32; N] {
        from_fn(|i| {
            let straight = to[i] - from[i];
            self.periods[i]
                .map_or(straight, |period| straight - (straight / period).round() * period)
        })
    }

    fn is_leap(&self, step: [f32; N]) -> bool {
        step.iter().any(|length| length.abs() > self.leap_threshold || !length.is_finite())
    }

    fn wrapped(&self, position: [f32; N]) -> [f32; N] {
        from_fn(|i| {
            self.periods[i].map_or(position[i], |period| position[i].rem_euclid(period) % period)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(mut motion: Motion<1>, blend: f32, from: f32, to: f32) -> f32 {
        motion.advance((1, blend), false, [from], [to])[0]
    }

    #[test]
    fn each_curve_takes_the_shorter_way_round() {
        let [nearest, linear, cubic] =
            [Curve::Nearest, Curve::Linear, Curve::Cubic].map(Motion::new);
        assert_eq!([at(nearest, 0.4, 2.0, 6.0), at(nearest, 0.6, 2.0, 6.0)], [2.0, 6.0]);
        assert_eq!([at(linear, 0.25, 2.0, 6.0), at(cubic, 0.25, 2.0, 6.0)], [3.0, 3.0]);
        assert_eq!(at(linear.wrap(0, 28.0), 0.75, 27.0, 1.0), 0.5);
        assert_eq!(at(linear.wrap(0, 28.0), 0.75, 1.0, 27.0), 27.5);
        assert!((at(linear.angle(0), 0.75, -0.2, 0.2) - 0.1).abs() < 1e-5);
        assert!((at(linear.angle(0), 0.5, 3.0, -3.0) - TAU / 2.0).abs() < 1e-5);
        assert_eq!(at(linear.leap_beyond(3.0), 0.25, 2.0, 6.0), 6.0);
    }

    #[test]
    fn a_cubic_meets_every_tick_with_no_jump_in_speed() {
        let keys = [0.0, 1.0, 4.0, 4.0, 2.0];
        let roughness = |curve| {
            let mut motion = Motion::new(curve);
            let mut path = Vec::new();
            for (tick, pair) in (1..).zip(keys.windows(2)) {
                let mut position =
                    |blend| motion.advance((tick, blend), false, [pair[0]], [pair[1]])[0];
                path.extend((0..100).map(|percent| position(percent as f32 / 100.0)));
                assert_eq!(position(1.0), pair[1]);
            }
            path.windows(3).map(|p| (p[0] - 2.0 * p[1] + p[2]).abs()).fold(0.0, f32::max)
        };
        assert!(roughness(Curve::Cubic) * 10.0 < roughness(Curve::Linear));
    }

    /// The positions drawn for an object that moves by 1 each tick, and is corrected by `error` at
    /// tick 5.
    fn corrected_by(error: f32, mut motion: Motion<1>) -> Vec<f32> {
        let position = |tick: u64| {
            let from = tick as f32 + if tick >= 5 { error } else { 0.0 };
            motion.advance((tick, 0.0), tick == 5, [from], [from + 1.0])[0]
        };
        (3..10).map(position).collect()
    }

    #[test]
    fn a_correction_is_spread_over_frames_unless_it_is_a_leap() {
        let motion = Motion::new(Curve::Linear).smooth_over(4).leap_beyond(10.0);
        assert_eq!(corrected_by(8.0, motion), [3.0, 4.0, 7.0, 10.0, 13.0, 16.0, 17.0]);
        assert_eq!(corrected_by(0.0, motion), [3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0]);
        assert_eq!(corrected_by(20.0, motion)[2], 25.0);
        assert_eq!(corrected_by(8.0, motion.smooth_over(0))[2], 13.0);
        assert_eq!(corrected_by(8.0, motion.wrap(0, 9.0))[1..4], [4.0, 4.75, 5.5]);
    }
}
