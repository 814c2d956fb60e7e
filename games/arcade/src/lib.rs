//! Sprocket Yard: one endless screen that wraps around.
//!
//! Crawlers come out of two pipes. Bump the platform under one to flip it, and then kick it for
//! points. Touching one that is upright freezes you for a moment and costs points. A `?` block
//! gives a coin, or a cog that hurts crawlers and players alike once it is kicked.
//!
//! The audience votes on each next wave, and its cheers rain coins.
//!
//! Lengths are in tiles, and times in ticks of 1/60 s.

mod body;
mod bot;
mod map;
mod runner;
mod scene;
mod things;
mod view;
mod wave;
mod yard;

pub use runner::{Emote, Pad, Runner};
pub use scene::Scene;
pub use yard::{Sound, Yard};
