//! The servers' state machines. Nothing here reads a clock or does I/O, so the real servers and the
//! simulator run the same code.
//!
//! Each module depends only on those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | [`game`] | Hides the type of the game from the rest of the server |
//! | [`relay`] | Sends an area's feed to watchers |
//! | [`directory`] | Tells clients which server to dial, and keeps lobbies |
//! | [`area`] | Runs one area's game for its players |
//! | [`cluster`] | Assigns shards to hosts, and decides when a seal may be released |
//! | [`server`] | Admits links to one host, and wakes and stops its areas |
pub mod area;
mod clock;
pub mod cluster;
pub mod directory;
pub mod game;
mod orders;
pub mod relay;
pub mod server;

pub use orders::{AreaOrder, AreaQuery, CallId, Creation, OrderOutcome, QueryAnswer};
