//! The terminal view and controls.

use hushnet::{AreaId, Bot, Canvas, Color, Key, Keys, PlayerId, Tools};

use crate::{
    Intent, Plaza,
    avatar::LINES,
    bot::Walker,
    grid::{AREA, Block, CELL, Point},
};

const STROLLER: Color = Color::indexed(108);
const BORDER: Color = Color::indexed(238);
const OTHER: Color = Color::indexed(213);
const OWN: Color = Color::indexed(51);

impl Plaza {
    /// The column and row of the top left cell. The view follows the player, or else some avatar.
    fn camera(&self, me: Option<PlayerId>, canvas: &Canvas) -> Point {
        let followed = me.and_then(|me| self.place_of(me));
        let middle = self.block.corner().moved(AREA.x / 2, AREA.y / 2);
        let centre =
            followed.or(self.avatars.values().next().map(|avatar| avatar.at)).unwrap_or(middle);
        Point { x: centre.x / CELL - canvas.width() / 2, y: centre.y / CELL - canvas.height() / 2 }
    }

    fn draw_from(&self, camera: Point, me: Option<PlayerId>, canvas: &mut Canvas) {
        let mut put = |at: Point, text: &str, color| {
            canvas.text(at.x / CELL - camera.x, at.y / CELL - camera.y, text, color);
        };
        let corner = self.block.corner();
        put(corner, &"┄".repeat((AREA.x / CELL) as usize), BORDER);
        (0..AREA.y / CELL).for_each(|row| put(corner.moved(0, row * CELL), "┆", BORDER));
        self.strollers().for_each(|at| put(at, "·", STROLLER));
        // During a hand-over, the player's avatar is drawn where it left the area.
        me.and_then(|me| self.place_of(me)).into_iter().for_each(|at| put(at, "@", OWN));
        for (&player, avatar) in &self.avatars {
            put(
                avatar.at,
                &format!("@{:.8}", avatar.name),
                if me == Some(player) { OWN } else { OTHER },
            );
        }
    }
}

impl Tools for Plaza {
    fn bot(seed: u64) -> Box<dyn Bot<Self>> {
        Box::new(Walker::new(seed))
    }

    fn draw(&self, me: Option<PlayerId>, canvas: &mut Canvas) {
        self.draw_from(self.camera(me, canvas), me, canvas);
        if let Some(line) = me.and_then(|me| self.avatars.get(&me)?.line) {
            let text = format!(" \"{}\"  [space] reply", LINES[usize::from(line)]);
            canvas.text(0, canvas.height() - 1, &format!("{text:<60}"), Color::WHITE);
        }
    }

    fn draw_neighbour(&self, neighbour: &Self, me: PlayerId, canvas: &mut Canvas) {
        neighbour.draw_from(self.camera(Some(me), canvas), Some(me), canvas);
    }

    fn areas() -> Vec<AreaId> {
        Block::all().map(Block::id).collect()
    }

    fn intent(&self, me: PlayerId, keys: &Keys) -> Intent {
        let axis = |less, more| i8::from(keys.held(more)) - i8::from(keys.held(less));
        match self.avatars.get(&me) {
            Some(avatar) if keys.held(Key::Char(' ')) => avatar.action(),
            _ => Intent::Walk(axis(Key::Left, Key::Right), axis(Key::Up, Key::Down)),
        }
    }

    fn controls() -> &'static str {
        "arrows walk  space greet or reply"
    }
}
