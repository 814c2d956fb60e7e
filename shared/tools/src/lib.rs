//! Tools for a game's author: an area for tests of the rules, a check for non-determinism, replays of
//! recordings, and the analysis of desync bundles.

mod check;
mod desync;
mod encodings;
mod fields;
mod late_run;
mod limits;
mod random_facts;
mod replay;
mod test_area;

pub use check::{Check, CheckError, Checked, first_area};
pub use desync::{Finding, Whose, explain};
pub use fields::Difference;
pub use random_facts::Inputs;
pub use replay::{Replay, profile, record};
pub use test_area::{Place, TestArea};
