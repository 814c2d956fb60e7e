//! Rollback netcode for events with a few players and a huge audience.
//!
//! Write a [`Game`] as if it were local, and read inputs through [`Tick::query`]. A late input
//! rolls the game back only if it changes a query's answer. A [`Peer`] joins an area as a watcher,
//! which sends no inputs. It plays for as long as the game loop gives it an intent: the input that
//! its player wants to hold.
//!
//! ```no_run
//! use hushnet::{AreaId, Game, Peer, Tick};
//!
//! #[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
//! struct Tug {
//!     rope: i64,
//! }
//!
//! impl Game for Tug {
//!     const ID: &'static str = "tug/1";
//!     type Input = i8;
//!     type Command = ();
//!     type Message = ();
//!     type Effect = ();
//!
//!     fn new(_: &AreaId) -> Option<Self> {
//!         Some(Self::default())
//!     }
//!
//!     fn tick(&mut self, cx: &mut Tick<'_, Self>) {
//!         for player in cx.players() {
//!             self.rope += i64::from(cx.query(player, |stick| (stick / 40).signum()));
//!         }
//!     }
//! }
//!
//! # fn main() -> Result<(), hushnet::Error> {
//! # let url = "";
//! let mut peer = Peer::<Tug>::connect(&url.parse()?)?;
//! loop {
//!     let frame = peer.frame(|tug, _me| Some(if tug.rope < 0 { 100 } else { -100 }))?;
//!     println!("{}", frame.state().rope);
//! }
//! # }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `http` | Watching through a CDN, and replays: `PeerBuilder::cdn` and `PeerBuilder::web_address`. |
//! | `server` | `Server`, which hosts areas. |
//! | `telemetry` | `Telemetry`, which exports traces over OTLP. |
//! | `cli` | `Cli`: `demo`, `serve`, `play`, `loadtest` and the other commands, for your game. |
//! | `cluster` | `Cli`, with an `area` command that can use Kubernetes Leases and S3 storage. |
//!
//! For `wasm32-unknown-unknown`, [`Page`] takes the place of `Peer`, and the features add nothing.

#[cfg(not(target_family = "wasm"))]
mod native {
    #[cfg(feature = "server")]
    pub use hushnet_area::{AreaStats, Report, Server, ServerBuilder};
    #[cfg(feature = "cli")]
    pub use hushnet_cli::Cli;
    pub use hushnet_peer::{
        Connecting, Listing, Lobby, LocalBuilder, MeshSettings, Peer, PeerBuilder,
    };
    #[cfg(feature = "telemetry")]
    pub use hushnet_telemetry::Telemetry;
    pub use hushnet_tools::{Check, CheckError, Checked, Difference, Inputs, Place, TestArea};
    pub use hushnet_transport::{Identity, Url};
}

pub use hushnet_base::{AreaId, Denial, Error, ErrorKind, Fixed, InvalidAreaId, PlayerId, Rng};
pub use hushnet_client::{
    CommandFailure, CommandId, Curve, Event, Frame, InputDelay, LeaveReason, Motion, Seating, Show,
    Situation, Stats, Status, VoteOutcome,
};
pub use hushnet_protocol::{Ticket, player_of_subject};
pub use hushnet_sim::{
    Admission, Applicant, Axis, Bot, BounceReason, Canvas, Color, Crowd, DetachedTick, DrawError,
    DrawFrom, Drawn, EffectEvent, EffectId, EffectStatus, EncodingError, Game, GameSettings,
    Issued, Joined, Key, Keys, OldState, Pointers, Poll, QueryProfile, Received, Refusal,
    ReportError, Reported, SendError, Setup, Tick, Tools,
};
pub use hushnet_web::{Page, Sight, View};
#[cfg(not(target_family = "wasm"))]
pub use native::*;
