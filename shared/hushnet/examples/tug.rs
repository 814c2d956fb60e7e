//! A tug of war, with the whole command line: `cargo run -p hushnet --features cli --example tug -- demo`.

use hushnet::{AreaId, Bot, Canvas, Cli, Color, Game, Key, Keys, PlayerId, Rng, Tick, Tools};
use serde::{Deserialize, Serialize};

/// How far the knot must be pulled to win a round.
const REACH: i32 = 200;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Tug {
    knot: i32,
    rounds: u32,
}

impl Game for Tug {
    const ID: &'static str = "tug/1";
    type Input = i8;
    type Command = ();
    type Message = ();
    type Effect = ();

    fn new(_: &AreaId) -> Option<Self> {
        Some(Self::default())
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        for player in cx.players() {
            // The stick trembles all the time, but this answer hardly ever changes.
            self.knot += i32::from(cx.query(player, |stick| (stick / 40).signum()));
        }
        if self.knot.abs() >= REACH {
            *self = Self { knot: 0, rounds: self.rounds + 1 };
        }
    }
}

impl Tools for Tug {
    fn bot(seed: u64) -> Box<dyn Bot<Self>> {
        Box::new(Puller { rng: Rng::new(seed), side: 1 })
    }

    fn draw(&self, _: Option<PlayerId>, canvas: &mut Canvas) {
        canvas.text(0, 0, &format!("Round {}", self.rounds + 1), Color::WHITE);
        canvas.text(0, 2, &"-".repeat(41), Color::GRAY);
        canvas.text(20 + self.knot * 20 / REACH, 2, "X", Color::WHITE);
    }

    fn intent(&self, _: PlayerId, keys: &Keys) -> i8 {
        100 * (i8::from(keys.held(Key::Right)) - i8::from(keys.held(Key::Left)))
    }
}

struct Puller {
    rng: Rng,
    side: i8,
}

impl Bot<Tug> for Puller {
    fn intent(&mut self, _: &Tug, _: PlayerId) -> Option<i8> {
        if self.rng.chance(1, 90) {
            self.side = -self.side;
        }
        Some(self.side * self.rng.range(60..120) as i8)
    }
}

fn main() -> std::process::ExitCode {
    Cli::new().game::<Tug>("tug").run()
}
