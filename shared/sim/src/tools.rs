//! What the command line needs from a game besides its rules: bots, a terminal view and controls.

use hushnet_base::{AreaId, PlayerId};

use crate::{Game, Setup};

/// Lets the command line play and show a game. Every method has a default, so
/// `impl Tools for MyGame {}` is enough to serve it.
pub trait Tools: Game {
    /// A computer player for `demo`, `simulate` and `--bot`. The default holds the default input.
    fn bot(seed: u64) -> Box<dyn Bot<Self>> {
        let _ = seed;
        Box::new(Idle)
    }

    /// Draws the game on a terminal. `me` is the viewer's player, or `None` while the viewer is
    /// only watching. The player may not have a seat yet, and so may be missing from the game.
    fn draw(&self, me: Option<PlayerId>, canvas: &mut Canvas) {
        let _ = me;
        canvas.text(0, 0, "This game has no terminal view.", Color::GRAY);
    }

    /// Draws one of the areas that [`Game::interest`] returns. Called before [`draw`](Self::draw).
    fn draw_neighbour(&self, neighbour: &Self, me: PlayerId, canvas: &mut Canvas) {
        let _ = (neighbour, me, canvas);
    }

    /// The areas over which a load test spreads its clients. A server's join URL names the first.
    fn areas() -> Vec<AreaId> {
        vec![AreaId::default()]
    }

    /// The setup that `demo`, `local`, `check`, `simulate`, `lobby` and `serve --bots` use if they
    /// are given no `--setup`.
    fn example_setup() -> Setup {
        Setup::default()
    }

    /// Turns the held keys into an input, given the state that the player sees.
    fn intent(&self, me: PlayerId, keys: &Keys) -> Self::Input {
        let _ = (me, keys);
        Self::Input::default()
    }

    /// The command that a key press issues, if any.
    fn command(&self, me: PlayerId, key: Key) -> Option<Self::Command> {
        let _ = (me, key);
        None
    }

    /// One line that tells a player which keys do what.
    fn controls() -> &'static str {
        ""
    }
}

/// A computer player. It is called once per tick, with the state that a person would see.
pub trait Bot<G: Game>: Send {
    /// The input to hold at this tick. `None` means that the bot does not want to play.
    fn intent(&mut self, seen: &G, me: PlayerId) -> Option<G::Input>;

    /// A command to issue at this tick, if any. Called only while the bot has a seat.
    fn command(&mut self, seen: &G, me: PlayerId) -> Option<G::Command> {
        let _ = (seen, me);
        None
    }
}

/// The default bot, which takes a seat and holds the default input.
struct Idle;

impl<G: Game> Bot<G> for Idle {
    fn intent(&mut self, _: &G, _: PlayerId) -> Option<G::Input> {
        Some(G::Input::default())
    }
}

/// A key on the keyboard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Key {
    /// The left arrow.
    Left,
    /// The right arrow.
    Right,
    /// The up arrow.
    Up,
    /// The down arrow.
    Down,
    /// Enter.
    Enter,
    /// A lower-case letter, a digit, a punctuation mark or the space bar.
    Char(char),
}

/// The keys that are held.
#[derive(Clone, Debug, Default)]
pub struct Keys(Vec<Key>);

impl Keys {
    /// Whether a key is held.
    pub fn held(&self, key: Key) -> bool {
        self.0.contains(&key)
    }
}

impl FromIterator<Key> for Keys {
    fn from_iter<T: IntoIterator<Item = Key>>(keys: T) -> Self {
        Self(keys.into_iter().collect())
    }
}

/// One of a terminal's 256 colors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Color(u8);

impl Color {
    /// White.
    pub const WHITE: Self = Self(231);
    /// Gray.
    pub const GRAY: Self = Self(244);

    /// The color with this index in the xterm palette.
    pub const fn indexed(index: u8) -> Self {
        Self(index)
    }

    /// The color's index in the xterm palette.
    pub const fn index(self) -> u8 {
        self.0
    }
}

/// A grid of character cells, with (0, 0) at the top left.
#[derive(Clone, Debug)]
pub struct Canvas {
    width: u16,
    height: u16,
    strokes: Vec<Stroke>,
}

/// A piece of text on a canvas.
#[derive(Clone, Debug)]
pub struct Stroke {
    /// The column of the first character.
    pub x: u16,
    /// The row.
    pub y: u16,
    /// The text, with no control characters.
    pub text: String,
    /// The color of the text.
    pub color: Color,
}

/// The text drawn on a canvas, from back to front.
pub fn strokes(canvas: &Canvas) -> &[Stroke] {
    &canvas.strokes
}

impl Canvas {
    #[doc(hidden)]
    pub fn new(width: u16, height: u16) -> Self {
        Self { width, height, strokes: Vec::new() }
    }

    /// The number of columns.
    pub fn width(&self) -> i32 {
        self.width.into()
    }

    /// The number of rows.
    pub fn height(&self) -> i32 {
        self.height.into()
    }

    /// Draws text over whatever is already there. Control characters are dropped, and text outside
    /// the canvas is clipped.
    pub fn text(&mut self, x: i32, y: i32, text: &str, color: Color) {
        if x < self.width() && (0..self.height()).contains(&y) {
            let hidden = x.min(0).unsigned_abs() as usize;
            let text = text.chars().filter(|c| !c.is_control()).skip(hidden).collect();
            self.strokes.push(Stroke { x: x.max(0) as u16, y: y as u16, text, color });
        }
    }
}
