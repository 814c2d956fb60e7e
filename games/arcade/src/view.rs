//! The terminal view and controls. A tile is two characters wide.

use hushnet::{AreaId, Bot, Canvas, Color, Key, Keys, PlayerId, Tools};

use crate::{
    Emote, Pad, Runner, Yard,
    body::Body,
    bot::Player,
    map::{GROUND, TOP, Tile, WIDTH, tile},
    things::LootKind,
    wave::{WAVE_TICKS, WAVES},
};

const SHIRTS: [u8; 8] = [51, 213, 118, 209, 141, 229, 39, 203];
const STEEL: Color = Color::indexed(67);
const BRASS: Color = Color::indexed(220);
const RUST: Color = Color::indexed(160);
const MOSS: Color = Color::indexed(71);
const ICE: Color = Color::indexed(195);
/// Scores are listed in two rows of this many.
const SCORE_COLUMNS: i32 = 3;

fn put(canvas: &mut Canvas, body: &Body, up: i32, text: &str, color: Color) {
    let column =
        ((body.x * 2).to_num::<i32>() - 1).clamp(0, 2 * WIDTH - text.chars().count() as i32);
    canvas.text(column, body.y.round().to_num::<i32>() - 1 - up, text, color);
}

fn shirt(runner: &Runner) -> Color {
    if runner.away { Color::GRAY } else { Color::indexed(SHIRTS[usize::from(runner.shirt) % 8]) }
}

impl Yard {
    fn draw_level(&self, canvas: &mut Canvas) {
        for cell @ (column, row) in (0..=GROUND).flat_map(|row| (0..WIDTH).map(move |c| (c, row))) {
            let dented = self.dents.iter().any(|dent| dent.cell == cell);
            match (tile(cell), dented) {
                (Tile::Air, _) => {}
                (Tile::Girder, false) => canvas.text(2 * column, row, "══", STEEL),
                (Tile::Girder, true) => canvas.text(2 * column, row, "╱╲", Color::WHITE),
                (Tile::Prize, false) => canvas.text(2 * column, row, "??", BRASS),
                (Tile::Prize, true) => canvas.text(2 * column, row, "[]", Color::GRAY),
            }
        }
        let choices: String =
            (1..).zip(WAVES).map(|(key, (_, name))| format!("  {key} {name}")).collect();
        let left = (WAVE_TICKS - self.age % WAVE_TICKS).div_ceil(60);
        canvas.text(1, 0, &format!("Next wave in {left:>2} s:{choices}"), Color::GRAY);
        canvas.text(0, TOP - 1, "█▌", MOSS);
        canvas.text(2 * WIDTH - 2, TOP - 1, "▐█", MOSS);
    }

    fn draw_things(&self, canvas: &mut Canvas) {
        let beat = usize::from(self.age % 20 < 10);
        for loot in &self.loot {
            match loot.kind {
                LootKind::Coin => put(canvas, &loot.body, 0, ["()", "{}"][beat], BRASS),
                LootKind::Cog => put(canvas, &loot.body, 0, "<>", Color::WHITE),
                LootKind::Rolling { .. } => put(canvas, &loot.body, 0, ["<>", "><"][beat], RUST),
            }
        }
        for crawler in &self.crawlers {
            let (look, color) =
                if crawler.flipped > 0 { ("ww", MOSS) } else { (["Mm", "mM"][beat], RUST) };
            put(canvas, &crawler.body, 0, look, color);
        }
    }

    fn draw_runners(&self, me: Option<PlayerId>, canvas: &mut Canvas) {
        for (&player, runner) in &self.runners {
            let (look, color) = match runner.facing {
                _ if runner.is_frozen() => ("**", ICE),
                1 => ("@>", shirt(runner)),
                _ => ("<@", shirt(runner)),
            };
            put(canvas, &runner.body, 0, look, color);
            let words = match runner.emote {
                Some((Emote::Wave, _)) => "hi!",
                Some((Emote::Cheer, _)) => "\\o/",
                None if me == Some(player) => "you",
                None => continue,
            };
            put(canvas, &runner.body, 1, words, shirt(runner));
        }
    }

    /// Draws the top six scores, or the top five and the local player's.
    fn draw_scores(&self, me: Option<PlayerId>, canvas: &mut Canvas) {
        let mut ranking: Vec<_> = self.runners.iter().collect();
        ranking.sort_by_key(|(_, runner)| std::cmp::Reverse(runner.score));
        let last = 2 * SCORE_COLUMNS as usize - 1;
        if let Some(at) =
            ranking.iter().position(|(id, _)| Some(**id) == me).filter(|&at| at > last)
        {
            ranking.swap(at, last);
        }
        for (place, (_, runner)) in (0..2 * SCORE_COLUMNS).zip(ranking) {
            let name = if runner.name.is_empty() { "guest" } else { &runner.name };
            let (x, y) = (place % SCORE_COLUMNS * 19, GROUND + 1 + place / SCORE_COLUMNS);
            canvas.text(x, y, &format!("{:>6} {name:.10}", runner.score), shirt(runner));
        }
    }
}

impl Tools for Yard {
    fn bot(seed: u64) -> Box<dyn Bot<Self>> {
        Box::new(Player::new(seed))
    }

    fn draw(&self, me: Option<PlayerId>, canvas: &mut Canvas) {
        self.draw_level(canvas);
        self.draw_things(canvas);
        self.draw_runners(me, canvas);
        self.draw_scores(me, canvas);
    }

    fn intent(&self, _: PlayerId, keys: &Keys) -> Pad {
        let stick = i8::MAX * (i8::from(keys.held(Key::Right)) - i8::from(keys.held(Key::Left)));
        Pad { stick, jump: keys.held(Key::Up) || keys.held(Key::Char(' ')) }
    }

    fn command(&self, _: PlayerId, key: Key) -> Option<Emote> {
        match key {
            Key::Char('h') => Some(Emote::Wave),
            Key::Char('y') => Some(Emote::Cheer),
            _ => None,
        }
    }

    fn areas() -> Vec<AreaId> {
        let rooms = (0..crate::yard::ROOMS).filter_map(|room| format!("room-{room}").parse().ok());
        [AreaId::default()].into_iter().chain(rooms).collect()
    }

    fn controls() -> &'static str {
        "← → run  ↓ stop  space jump  h y emote"
    }
}
