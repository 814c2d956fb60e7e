//! The state machines that run one hosted area, and the messages between them.
//!
//! ```text
//! players <-> PlayerLinks -> Sequencer -> Authority <- AreaMessages <-> other areas
//!                  |          |   | ^-- the journal <-'
//!                  v          v   '-> Fanout <-> watchers
//!                   Snapshots
//! ```

mod area_messages;
mod authority;
mod direct;
mod history;
mod inbox;
mod machines;
mod messages;
mod operator_commands;
mod player_links;
mod poll_check;
mod recent_feed;
mod recording_feed;
mod reports;
mod router;
mod seats;
mod sequencer;
mod settings;
mod snapshots;

pub use area_messages::AreaMessages;
pub use authority::Authority;
pub use direct::DirectArea;
pub use history::{adopt, closing_base, revive};
pub use machines::{AreaMachines, ResumeState, StandbyState};
pub use messages::{
    Admissions, Applicants, AreaEvent, AreaMessagesInput, AreaOutput, AuthorityInput, ExecutedRun,
    Pace, PlayerLinksInput, SequencerInput, SnapshotsInput,
};
pub use player_links::PlayerLinks;
pub(crate) use recent_feed::RecentFeed;
pub use recording_feed::RecordingFeed;
pub use router::{LinkRole, Router};
pub use sequencer::{Sequencer, SequencerCounts};
pub use settings::AreaSettings;
pub use snapshots::Snapshots;
