//! Where to draw a thing between two ticks, and after a correction.

use std::{array::from_fn, f32::consts::TAU};

use hushnet_sim::Game;

use super::Frame;

/// The way from one tick's value to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Curve {
    /// The value of the nearer tick.
    Nearest,
    /// A straight line.
    Linear,
    /// A spline whose speed never jumps. It adds no delay, and overshoots a little at a sudden stop.
    Cubic,
}

/// Follows `N` numbers of one thing, such as its x, y and heading, from frame to frame.
///
/// Keep one for each thing, and call [`follow`](Self::follow) once a frame. A new one has no past,
/// so it serves for a thing with no identity too.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Motion<const N: usize> {
    curve: Curve,
    periods: [Option<f32>; N],
    frames: u16,
    reach: f32,
    last: Option<Seen<N>>,
    /// What is still added to hide corrections, and the frames in which that must be gone.
    offset: [f32; N],
    frames_left: u16,
}

/// One frame's part of the way: the tick, how far into it, and the steps before and in it.
#[derive(Clone, Copy, Debug)]
struct Seen<const N: usize> {
    tick: u64,
    blend: f32,
    from: [f32; N],
    steps: [[f32; N]; 2],
}

impl<const N: usize> Motion<N> {
    /// It spreads a correction over six frames, and nothing wraps.
    pub const fn new(curve: Curve) -> Self {
        let (periods, offset) = ([None; N], [0.0; N]);
        Self { curve, periods, frames: 6, reach: f32::INFINITY, last: None, offset, frames_left: 0 }
    }

    /// Makes a number run from 0 up to `period` and round again. It then takes the shorter way.
    ///
    /// # Panics
    /// If `index` is not below `N`, or `period` is not above 0.
    pub const fn wrap(mut self, index: usize, period: f32) -> Self {
        assert!(period > 0.0, "a period is above 0");
        self.periods[index] = Some(period);
        self
    }

    /// Makes a number an angle in radians. For degrees, [`wrap`](Self::wrap) it at 360.
    pub const fn angle(self, index: usize) -> Self {
        self.wrap(index, TAU)
    }

    /// Spreads a correction over so many frames. With 0 it shows at once.
    pub const fn smooth_over(self, frames: u16) -> Self {
        Self { frames, ..self }
    }

    /// A step or a correction that is longer than this in any number is a leap, and shows at once.
    pub const fn leap_beyond(self, reach: f32) -> Self {
        Self { reach, ..self }
    }

    /// Where to draw it, given its numbers in the frame's [`previous`](Frame::previous) and in its
    /// [`state`](Frame::state). For a thing that is new, pass the same twice.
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
        let step = self.way(from, to);
        if self.is_leap(step) {
            (self.last, self.offset) = (None, [0.0; N]);
            return self.wrapped(to);
        }
        let before = match self.last.filter(|_| !corrected) {
            Some(last) if last.tick == tick => last.steps[0],
            Some(last) if last.tick + 1 == tick => last.steps[1],
            _ => step,
        };
        let seen = Seen { tick, blend, from, steps: [before, step] };
        if let Some(last) = self.last.replace(seen).filter(|_| corrected) {
            // Where it was drawn, against where it now seems to have been at that moment.
            let then = last.blend - (tick as i64 - last.tick as i64) as f32;
            let error = self.way(self.place(&seen, then), self.place(&last, last.blend));
            let offset = from_fn(|i| self.offset[i] + error[i]);
            let smooths = self.frames > 0 && !self.is_leap(offset);
            (self.offset, self.frames_left) =
                (if smooths { offset } else { [0.0; N] }, self.frames);
        }
        let kept =
            f32::from(self.frames_left.saturating_sub(1)) / f32::from(self.frames_left.max(1));
        self.offset = self.offset.map(|offset| offset * kept);
        self.frames_left = self.frames_left.saturating_sub(1);
        let place = self.place(&seen, blend);
        self.wrapped(from_fn(|i| place[i] + self.offset[i]))
    }

    /// Outside the tick it goes straight on.
    fn place(&self, Seen { from, steps: [before, step], .. }: &Seen<N>, at: f32) -> [f32; N] {
        from_fn(|i| match self.curve {
            Curve::Nearest => from[i] + step[i] * at.round(),
            // Hermite's, with each end's slope that of the step that led there.
            Curve::Cubic if (0.0..=1.0).contains(&at) => {
                from[i] + step[i] * at + (before[i] - step[i]) * at * (1.0 - at) * (1.0 - at)
            }
            _ => from[i] + step[i] * at,
        })
    }

    fn way(&self, from: [f32; N], to: [f32; N]) -> [f32; N] {
        from_fn(|i| {
            let straight = to[i] - from[i];
            self.periods[i]
                .map_or(straight, |period| straight - (straight / period).round() * period)
        })
    }

    fn is_leap(&self, way: [f32; N]) -> bool {
        way.iter().any(|length| length.abs() > self.reach || !length.is_finite())
    }

    fn wrapped(&self, place: [f32; N]) -> [f32; N] {
        from_fn(|i| self.periods[i].map_or(place[i], |period| place[i].rem_euclid(period) % period))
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
            let (mut motion, mut way) = (Motion::new(curve), Vec::new());
            for (tick, pair) in (1..).zip(keys.windows(2)) {
                let mut place =
                    |blend| motion.advance((tick, blend), false, [pair[0]], [pair[1]])[0];
                way.extend((0..100).map(|part| place(part as f32 / 100.0)));
                assert_eq!(place(1.0), pair[1]);
            }
            way.windows(3).map(|p| (p[0] - 2.0 * p[1] + p[2]).abs()).fold(0.0, f32::max)
        };
        assert!(roughness(Curve::Cubic) * 10.0 < roughness(Curve::Linear));
    }

    /// It moves by 1 a tick, and at tick 5 turns out to be further on.
    fn corrected_by(error: f32, mut motion: Motion<1>) -> Vec<f32> {
        let place = |tick: u64| {
            let from = tick as f32 + if tick >= 5 { error } else { 0.0 };
            motion.advance((tick, 0.0), tick == 5, [from], [from + 1.0])[0]
        };
        (3..10).map(place).collect()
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
