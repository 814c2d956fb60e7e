//! Finds out why two states differ: before a show, from its recording, and from a desync's bundle.

mod cast;
mod check;
mod desync;
mod encodings;
mod fields;
mod late;
mod limits;
mod replay;

pub use check::{Check, CheckError, Checked, Inputs, first_area};
pub use desync::{Finding, Whose, explain};
pub use fields::{Difference, tree};
pub use replay::{Replay, profile, record};
