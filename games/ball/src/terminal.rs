//! What the command line needs: controls, bots, an example match, and a view in the terminal.

use hushnet::{Axis, Bot, Canvas, Color, Key, Keys, PlayerId, Setup, Tools};

use crate::{Ball, Pad, Phase, bot::Footballer};

const TEAM_COLORS: [Color; 2] = [Color::indexed(203), Color::indexed(75)];

const EXAMPLE: &str = r#"{
    "match_seconds": 600,
    "rounds": 12,
    "teams": ["Foxes", "Herons"],
    "arena": {"bumpers": [[0, -4.4, 0.7], [0, 4.4, 0.7]]},
    "quiz": {
        "question": "How many players are on a football team?",
        "choices": ["Nine", "Eleven", "Thirteen"],
        "seconds": 40,
        "prizes": 3
    }
}"#;

impl Tools for Ball {
    fn bot(seed: u64) -> Box<dyn Bot<Self>> {
        Box::new(Footballer::new(seed))
    }

    fn example_setup() -> Setup {
        EXAMPLE.parse().expect("the example is JSON")
    }

    fn intent(&self, _: PlayerId, keys: &Keys) -> Pad {
        let axis =
            |less, more| Axis::from_f32(f32::from(keys.held(more)) - f32::from(keys.held(less)));
        let stick = [axis(Key::Left, Key::Right), axis(Key::Up, Key::Down)];
        Pad { stick, kick: keys.held(Key::Char(' ')) }
    }

    fn controls() -> &'static str {
        "arrows run, space kicks"
    }

    fn draw(&self, me: Option<PlayerId>, canvas: &mut Canvas) {
        let (columns, rows) = (canvas.width() - 2, canvas.height() - 3);
        let phase = match self.phase {
            Phase::Round(round) => format!("round {round}"),
            Phase::Break(_) => "break".to_owned(),
            Phase::Over => "full time".to_owned(),
        };
        let title = format!("{} : {}   {phase}", self.score[0], self.score[1]);
        canvas.text((columns - title.len() as i32) / 2, 0, &title, Color::WHITE);
        for row in [1, rows + 2] {
            canvas.text(0, row, &"─".repeat(canvas.width().max(0) as usize), Color::GRAY);
        }
        for row in 0..rows {
            let is_goal = (rows / 3..rows - rows / 3).contains(&row);
            for (column, color) in [0, columns + 1].into_iter().zip(TEAM_COLORS) {
                let (sign, color) = if is_goal { ("▒", color) } else { ("│", Color::GRAY) };
                canvas.text(column, row + 2, sign, color);
            }
        }
        let mut put = |[x, y]: [f32; 2], sign: &str, color| {
            let column = ((x / self.size[0] + 0.5) * columns as f32) as i32;
            let row = ((y / self.size[1] + 0.5) * rows as f32) as i32;
            canvas.text(column + 1, row + 2, sign, color);
        };
        for (&id, player) in &self.seats.players {
            put(player.disc.at, if Some(id) == me { "@" } else { "O" }, TEAM_COLORS[player.team]);
        }
        put(self.ball.at, "●", Color::WHITE);
    }
}
