//! What every server has, whatever its role: a socket, admission, a link to its directories, and
//! answers for operators.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod bans;
mod bureau;
mod diary;
mod door;
mod entrance;
mod node;
mod orders;
mod porter;
mod registration;
mod reload;
mod roll;
mod throttle;

pub use bans::Bans;
pub use bureau::{Bureau, Duty};
pub use diary::Diary;
pub use door::Visitor;
pub use entrance::Entrance;
pub use node::{Node, NodeSettings};
pub use orders::page_size;
pub use porter::Access;
