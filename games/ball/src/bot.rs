//! A computer player.

use hushnet::{Axis, Bot, PlayerId, Rng};

use crate::{
    Ball, Pad,
    physics::{between, length},
    rules::REACH,
};

/// The player of a team who is nearest the ball goes for it, and any other follows in the middle.
pub struct Footballer {
    rng: Rng,
    /// Where along the goal line the bot aims, and how far its runs stray.
    aim: f32,
}

impl Footballer {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::new(seed), aim: 0.0 }
    }
}

impl Bot<Ball> for Footballer {
    fn intent(&mut self, seen: &Ball, me: PlayerId) -> Option<Pad> {
        let Some(own) = seen.seats.players.get(&me) else { return Some(Pad::default()) };
        if self.rng.chance(1, 40) {
            self.aim = self.rng.range(-20..21) as f32 / 10.0;
        }
        let (at, ball) = (own.disc.at, seen.ball.at);
        let goal_x = if own.team == 0 { seen.size[0] / 2.0 } else { -seen.size[0] / 2.0 };
        let (to_ball, to_goal) = (between(at, ball), between(ball, [goal_x, self.aim]));
        // The cosine of the angle between a kick from here and the line to the goal.
        let accuracy = (to_ball[0] * to_goal[0] + to_ball[1] * to_goal[1])
            / (length(to_ball) * length(to_goal)).max(0.01);
        let is_behind = accuracy > 0.0;
        let mut mates = seen.seats.players.values().filter(|other| other.team == own.team);
        let supports = mates.any(|mate| length(between(mate.disc.at, ball)) < length(to_ball));
        // Two bots who push the ball head-on would never move it, so each tries from one side.
        let mut rivals = seen.seats.players.values().filter(|other| other.team != own.team);
        let is_contested = rivals.any(|rival| length(between(rival.disc.at, ball)) < REACH + 0.5);

        let target = if supports {
            [ball[0] * 0.8 - goal_x * 0.15, self.aim * 1.5 - ball[1] / 4.0]
        } else {
            // From the wrong side, the bot runs round the ball and not through it.
            let back = if is_behind { 0.7 } else { 1.8 } / length(to_goal).max(0.1);
            let round = match (is_behind, is_contested) {
                (false, _) => 1.3_f32.copysign(-to_ball[1]),
                (true, true) => self.aim / 2.0,
                (true, false) => 0.0,
            };
            [ball[0] - to_goal[0] * back, ball[1] - to_goal[1] * back + round]
        };
        let run = between(at, target);
        let stick = run.map(|part| Axis::from_f32(part / length(run).max(0.4)));
        // Kicking the ball against a wall frees it, whichever side the bot is on.
        let is_at_wall = (0..2).any(|axis| ball[axis].abs() > seen.size[axis] / 2.0 - 0.7);
        let is_at_own_goal = ball[0] * goal_x < 0.0 && ball[1].abs() < 3.0;
        let is_good_kick = accuracy > if ball[0] * goal_x > 0.0 { 0.85 } else { 0.0 };
        let kick =
            length(to_ball) < REACH + 0.3 && (is_good_kick || (is_at_wall && !is_at_own_goal));
        Some(Pad { stick, kick })
    }
}
