//! The deterministic half of hushnet: games, queries, rollback, snapshots and effects.
//!
//! Nothing here reads a clock or does I/O. A [`World`] is a state that only moves forward, and a
//! [`Timeline`] adds prediction and rollback to it.

mod area_messages;
mod crowd;
mod effects;
mod encoding;
mod fact;
mod feed_filter;
mod game;
mod profile;
mod query_log;
mod roster;
mod tick;
mod tick_view;
mod timeline;
mod tools;
mod world;

pub use area_messages::{
    BounceReason, Envelope, MESSAGE_BYTES, MessageFact, MessageState, OUTBOX, Received, SendError,
};
pub use crowd::{
    CHEER_KINDS, Crowd, OPEN_POLLS, POLL_CHOICES, Poll, choices_requested, crowd_of, totals_of,
};
pub use effects::{EffectEvent, EffectId, EffectStatus};
pub use encoding::{
    EncodingError, decode_exact, encode_message, encode_verified, find_unsupported, hash_bytes,
};
pub use fact::{Fact, FactKey, FactKind, FactOf, Facts, NOBODY};
pub use feed_filter::FeedFilter;
pub use game::{Game, GameError};
pub use profile::QueryProfile;
pub use roster::{Roster, Seat};
pub use tick::{Issued, Joined, Tick};
pub use timeline::{Checkpoint, Counts, Rollback, Timeline};
pub use tools::{Bot, Canvas, Color, Key, Keys, Stroke, Tools, strokes};
pub use world::{Record, SNAPSHOT_FORMAT, World};
