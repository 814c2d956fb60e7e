//! The deterministic half of hushnet: games, queries, rollback, snapshots and effects.
//!
//! Nothing here reads a clock or does I/O. A [`World`] is a state that only moves forward, and a
//! [`Timeline`] adds prediction and rollback to it.

mod admission;
mod area_messages;
mod axis;
mod crowd;
mod detached_tick;
mod effects;
mod encoding;
mod fact;
mod feed_filter;
mod game;
mod game_settings;
mod migration;
mod pointers;
mod profile;
mod query_log;
mod report;
mod requests;
mod roster;
mod setup;
mod snapshot;
mod tick;
mod tick_view;
mod timeline;
mod tools;
mod world;

pub use admission::{Admission, Applicant};
pub use area_messages::{
    BounceReason, Envelope, MESSAGE_BYTES, MessageFact, MessageState, OUTBOX, Received, SendError,
};
pub use axis::Axis;
pub use crowd::{
    Attendance, CHEER_KINDS, CLOSED_POLLS, Crowd, CrowdChange, OPEN_POLLS, POLL_CHOICES, Poll,
    attendance_of, choices_requested, crowd_of, totals_of,
};
pub use detached_tick::DetachedTick;
pub use effects::{EffectEvent, EffectId, EffectStatus};
pub use encoding::{
    EncodingError, decode_exact, encode_message, encode_verified, find_unsupported, hash_bytes,
};
pub use fact::{Fact, FactKey, FactKind, FactOf, Facts, NOBODY};
pub use feed_filter::FeedFilter;
pub use game::{Game, GameError};
pub use game_settings::GameSettings;
pub use migration::OldState;
pub use pointers::Pointers;
pub use profile::QueryProfile;
pub use report::{REPORT_BYTES, ReportError, Reported, TickReports};
pub use requests::{
    DRAW_WINNERS, DrawError, DrawFrom, Drawn, OPEN_DRAWS, OpenDraw, REASON_BYTES, Requests,
};
pub use roster::{Roster, Seat};
pub use setup::{NEEDS_SETUP, Refusal, Setup};
pub use snapshot::{SNAPSHOT_FORMAT, format_of};
pub use tick::{Issued, Joined, Tick};
pub use timeline::{Checkpoint, Counts, Rollback, Timeline};
pub use tools::{Bot, Canvas, Color, Key, Keys, Stroke, Tools, strokes};
pub use world::{Record, World};
