//! The deterministic half of hushnet: games, queries, rollback, snapshots and effects.
//!
//! Nothing here reads a clock or does I/O. A [`World`] is a state that only moves forward, and a
//! [`Timeline`] adds prediction and rollback to it.

mod crowd;
mod effects;
mod encoding;
mod fact;
mod filter;
mod game;
mod ids;
mod log;
mod post;
mod profile;
mod rng;
mod roster;
mod scene;
mod tick;
mod timeline;
mod tools;
mod world;

pub use crowd::{
    CHEER_KINDS, Crowd, OPEN_POLLS, POLL_CHOICES, Poll, choices_requested, crowd_of, totals_of,
};
pub use effects::{EffectEvent, EffectId, EffectStatus};
pub use encoding::{
    EncodingError, decode_exact, encode_message, encode_verified, find_unsupported,
};
pub use fact::{Fact, FactKey, FactKind, FactOf, Facts, NOBODY};
pub use filter::FeedFilter;
pub use game::{Game, GameError};
pub use ids::{AreaId, InvalidAreaId, PlayerId, parse_player_id, player_id, player_number};
pub use post::{BounceReason, MESSAGE_BYTES, OUTBOX, Parcel, Post, PostFact, Received, SendError};
pub use profile::QueryProfile;
pub use rng::Rng;
pub use roster::{Roster, Seat};
pub use tick::{Issued, Joined, Tick};
pub use timeline::{Checkpoint, Counts, Rollback, Timeline};
pub use tools::{Bot, Canvas, Color, Key, Keys, Stroke, Tools, strokes};
pub use world::{Record, SNAPSHOT_FORMAT, World, hash_bytes};

/// A number with 48 whole and 16 fractional bits, whose arithmetic is the same on every machine.
///
/// Write constants as `Fixed::lit("0.25")`. Its methods are those of the crate `fixed`, version 1.
pub type Fixed = fixed::types::I48F16;
