//! Tools that find non-determinism in a game: a check to run in tests, replays of recordings, and
//! the analysis of desync bundles.

mod check;
mod desync;
mod encodings;
mod fields;
mod late_run;
mod limits;
mod random_facts;
mod replay;

pub use check::{Check, CheckError, Checked, first_area};
pub use desync::{Finding, Whose, explain};
pub use fields::{Difference, tree};
pub use random_facts::Inputs;
pub use replay::{Replay, profile, record};
