//! From a game's state to what its JavaScript draws.

use std::marker::PhantomData;

use hushnet_base::PlayerId;
use hushnet_client::{Frame, Status};
use hushnet_sim::{Canvas, EffectStatus, Game, Tools, strokes};
use serde::Serialize;

/// Describes each frame for a page. It is no part of the game, so it may use floats and remember.
pub trait View: Default + 'static {
    /// The game that it shows.
    type Game: Tools;

    /// What JavaScript gets as `frame.view`. Whole numbers above 2⁵³ lose digits there. A
    /// [`PlayerId`] is text, and can be compared with `frame.me`.
    fn view(&mut self, sight: &Sight<'_, Self::Game>) -> impl Serialize;
}

/// All that a [`View`] may look at.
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

    /// A frame of each other area that its player is interested in.
    pub fn neighbours(&self) -> &'a [Frame<G>] {
        self.neighbours
    }

    /// The player that the viewer is whenever it has a seat.
    pub fn me(&self) -> PlayerId {
        self.me
    }

    /// The effects to show or play now. Each comes once, however often a rollback runs its tick.
    /// Those older than half a second are left out, such as all that a hidden tab has missed.
    pub fn fresh_effects(&self) -> impl Iterator<Item = &'a G::Effect> + use<'a, G> {
        let oldest = self.frame.tick().saturating_sub(u64::from(self.rate / 2).max(1));
        let effects = self.frame.effects().iter();
        effects
            .filter(move |e| e.status() == EffectStatus::Predicted && e.tick() >= oldest)
            .map(|e| e.effect())
    }
}

/// A game's terminal picture: the column, row, text and color of each stroke.
pub(crate) struct Text<G>(PhantomData<G>);

impl<G> Default for Text<G> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<G: Tools> View for Text<G> {
    type Game = G;

    fn view(&mut self, sight: &Sight<'_, G>) -> impl Serialize {
        let (mut canvas, state) = (Canvas::new(80, 24), sight.frame.state());
        for neighbour in sight.neighbours {
            state.draw_neighbour(neighbour.state(), sight.me, &mut canvas);
        }
        state
            .draw(Some(sight.me).filter(|_| sight.frame.status() != Status::Watching), &mut canvas);
        strokes(&canvas)
            .iter()
            .map(|s| (s.x, s.y, s.text.clone(), s.color.index()))
            .collect::<Vec<_>>()
    }
}
