//! Plaza: a town of ten by ten areas, with a thousand strollers in each.
//!
//! An avatar that walks over a border is handed over to the next area, and its peer watches the
//! areas that it can see into. One key greets a stroller, and in the dialog that follows it
//! replies. Lengths are in 1/256 of a character cell, and times in ticks of 1/60 s.

mod avatar;
mod bot;
mod grid;
mod plaza;
mod scene;
mod strollers;
mod view;

pub use avatar::{Avatar, Intent};
pub use plaza::{Plaza, Step, Trace};
pub use scene::Scene;
