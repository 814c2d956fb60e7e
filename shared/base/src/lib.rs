//! What every hushnet crate builds on: ids, errors, limits, and the interface between a
//! [`StateMachine`] and the code that drives it. Nothing here depends on a game or a simulation.
mod close_reason;
mod conditioner;
mod denial;
mod error;
mod fixed_point;
mod ids;
pub mod inline;
pub mod limits;
mod link;
mod rate_limit;
mod rng;
mod state_machine;
mod text;
pub mod trace;

pub use close_reason::CloseReason;
pub use conditioner::{Conditioner, Conditions};
pub use denial::Denial;
pub use error::{Error, ErrorKind, InvalidSetting};
pub use fixed_point::Fixed;
pub use ids::{
    AreaId, ClientId, InvalidAreaId, PlayerId, parse_player_id, player_id, player_number,
};
pub use link::{Channel, HELLO_TIMEOUT, HttpRequest, IoRequest, LinkId, NetAction, NetEvent};
pub use rate_limit::{Backoff, RepairLimiter, TokenBucket};
pub use rng::Rng;
pub use state_machine::{InputSender, Moment, StateMachine, earliest};
pub use text::{is_unprintable, operator_reason, printable};
