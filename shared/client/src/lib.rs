//! A client's state machines, for three ways to play: [`hosted`], in a [`mesh`] with no host, and
//! with no network. All three hand the game loop a [`Frame`]. Nothing here reads a clock or does
//! I/O.
mod evidence;
mod frame;
pub mod hosted;
mod input_delay;
mod local;
pub mod mesh;
mod motion;
mod pending_frame;
mod seat_choice;
mod settings;
mod situation;

pub use frame::{
    CommandFailure, CommandId, Event, Frame, LeaveReason, Stats, VoteOutcome, offer_bundle,
};
pub use input_delay::InputDelay;
pub use local::LocalSession;
pub use motion::{Curve, Motion};
pub use settings::{ClientSettings, FeedChoice};
pub use situation::{Seating, Show, Situation, Status};
