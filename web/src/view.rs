//! Converts a game's state into the data that its JavaScript draws.

use std::marker::PhantomData;

use hushnet_base::{AreaId, PlayerId};
use hushnet_client::{Frame, Seating};
use hushnet_sim::{Canvas, EffectStatus, Game, Tools, strokes};
use serde::Serialize;

/// Converts each frame into data for a page to draw. A view is not part of the game's state, so it
/// may use floats and keep state of its own.
pub trait View: Default + 'static {
    /// The game that this view shows.
    type Game: Tools;

    /// What JavaScript gets as `frame.view`. Whole numbers above 2⁵³ lose digits there. A
    /// [`PlayerId`] is text, and can be compared with `frame.me`.
    fn view(&mut self, sight: &Sight<'_, Self::Game>) -> impl Serialize;

    /// Up to eight areas to watch beside those of [`Game::interest`], such as those that a watcher's
    /// camera can see into. It is called after each [`view`](Self::view).
    fn interest(&self) -> Vec<AreaId> {
        Vec::new()
    }
}

/// Everything that a [`View`] can read in one frame.
pub struct Sight<'a, G: Game> {
    frame: &'a Frame<G>,
    neighbours: &'a [Frame<G>],
    me: PlayerId,
    pub(crate) rate: u32,
}

impl<'a, G: Game> Sight<'a, G> {
    pub(crate) fn new(
        frame: &'a Frame<G>,
        neighbours: &'a [Frame<G>],
        me: PlayerId,
        rate: u32,
    ) -> Self {
        Self { frame, neighbours, me, rate }
    }

    /// The frame of the area that the viewer is in.
    pub fn frame(&self) -> &'a Frame<G> {
        self.frame
    }

    /// A frame of each other area that the game or the view is interested in.
    pub fn neighbours(&self) -> &'a [Frame<G>] {
        self.neighbours
    }

    /// The id of the viewer's player. It is the same whether or not the viewer has a seat.
    pub fn me(&self) -> PlayerId {
        self.me
    }

    /// The area's ticks per second.
    pub fn tick_rate(&self) -> u32 {
        self.rate
    }

    /// The effects to show or play now. Each is returned once, however often rollbacks rerun its
    /// tick. Effects older than half a second are left out, such as those that a hidden tab has
    /// missed.
    pub fn fresh_effects(&self) -> impl Iterator<Item = &'a G::Effect> + use<'a, G> {
        let oldest = self.frame.tick().saturating_sub(u64::from(self.rate / 2).max(1));
        let effects = self.frame.effects().iter();
        effects
            .filter(move |e| e.status() == EffectStatus::Predicted && e.tick() >= oldest)
            .map(|e| e.effect())
    }
}

/// The view that draws a game as a terminal would: the column, row, text and color of each stroke.
pub(crate) struct Text<G>(PhantomData<G>);

impl<G> Default for Text<G> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<G: Tools> View for Text<G> {
    type Game = G;

    fn view(&mut self, sight: &Sight<'_, G>) -> impl Serialize {
        let mut canvas = Canvas::new(80, 24);
        let state = sight.frame.state();
        for neighbour in sight.neighbours {
            state.draw_neighbour(neighbour.state(), sight.me, &mut canvas);
        }
        let watches =
            matches!(sight.frame.situation().seat, Seating::Watching | Seating::Unavailable);
        state.draw((!watches).then_some(sight.me), &mut canvas);
        strokes(&canvas)
            .iter()
            .map(|s| (s.x, s.y, s.text.clone(), s.color.index()))
            .collect::<Vec<_>>()
    }
}
