//! Fans an area's feed out to watchers. Nothing here runs a game or decodes a game's facts.
//!
//! ```text
//! a host's Sequencer, or an Uplink -> Fanout <-> watchers, further relays and HTTP requests
//! ```

mod audience;
mod audience_count;
mod fanout;
mod feed_history;
mod messages;
mod origin;
mod past_feed;
mod pointer_grid;
mod repairs;
mod router;
mod sampled_audience;
mod source;
mod uplink;
mod vote_aggregator;

pub(crate) use audience::RETRY_WHEN_FULL;
pub use audience::{Audience, RelaySettings};
pub use fanout::{Fanout, FanoutCounts};
pub use feed_history::SnapshotSlot;
pub use messages::{FanoutInput, RelayOutput, UplinkInput};
pub(crate) use repairs::Repairs;
pub(crate) use router::limit_votes;
pub use router::{Router, admit, open};
pub use source::FeedSource;
pub use uplink::Uplink;
pub use vote_aggregator::VoteLimit;
