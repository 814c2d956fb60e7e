//! The feed over HTTP: its URLs, the grid on which it is cut, and the sample that counts its
//! watchers.
//!
//! A segment's body is a series of parts, each of which is packed batches behind their length.

use std::{fmt, time::Duration};

use hushnet_base::AreaId;
use hushnet_proto::{SegmentName, SnapshotName, fetch::Object};

use crate::Rules;

/// The part of a URL that stands in for a pass, in an event with no tickets.
pub const NO_PASS: &str = "open";

/// How much of the feed one part holds. A cache writes each part to each watcher, so shorter parts
/// would cost it more, and longer ones would add delay.
pub const PART_LENGTH: Duration = Duration::from_millis(500);
/// The time between the snapshots that are kept for rewinding.
const REWIND_SPACING: Duration = Duration::from_secs(10);

/// The most watchers in the sample. With this many, the count's standard error is under 3%.
const SAMPLE_SIZE: u32 = 1200;
/// How many reports an area gets per second, once it has 100 watchers or more.
const REPORTS_PER_SECOND: u32 = 20;
const SHORTEST_ROUND: Duration = Duration::from_secs(5);
/// The longest that a report of presence counts.
pub const LONGEST_PRESENCE: Duration = Duration::from_secs(90);

/// The URL of an object, relative to the server or its cache.
#[derive(Clone, Debug, PartialEq)]
pub struct FeedPath {
    /// The area that the object belongs to.
    pub area: AreaId,
    /// The secret that a ticket has bought, or [`NO_PASS`].
    pub pass: String,
    /// What the URL names.
    pub object: Object,
}

impl fmt::Display for FeedPath {
    /// Some CDNs choose what to cache by the extension, and `.bin` is on their lists.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "feed/{}/{}/", self.area, self.pass)?;
        match self.object {
            Object::Live(_) => write!(f, "live.bin"),
            Object::SetupHash(hash) => write!(f, "setup-{hash:016x}.bin"),
            Object::Snapshot(SnapshotName { incarnation, tick }) => {
                write!(f, "{incarnation:016x}/snapshot-{tick}.bin")
            }
            Object::Segment(SegmentName { incarnation, first_tick, end, is_delta }) => {
                let delta = if is_delta { "-delta" } else { "" };
                write!(f, "{incarnation:016x}/{first_tick}-{end}{delta}.bin")
            }
        }
    }
}

impl FeedPath {
    /// Parses a path. Each object has one spelling, and any other is refused.
    pub fn parse(text: &str) -> Option<Self> {
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let words: Vec<_> = text.strip_suffix(".bin")?.splitn(4, '/').collect();
        let ["feed", area, pass, name] = words[..] else { return None };
        let object = match name.splitn(5, ['/', '-']).collect::<Vec<_>>()[..] {
            ["live"] => Object::Live(true),
            ["setup", hash] => Object::SetupHash(hex(hash)?),
            [id, "snapshot", tick] => {
                Object::Snapshot(SnapshotName { incarnation: hex(id)?, tick: tick.parse().ok()? })
            }
            [id, first_tick, end, ref delta @ ..] => Object::Segment(SegmentName {
                incarnation: hex(id)?,
                first_tick: first_tick.parse().ok()?,
                end: end.parse().ok()?,
                is_delta: !delta.is_empty(),
            }),
            _ => return None,
        };
        let path = Self { area: area.parse().ok()?, pass: pass.to_owned(), object };
        (path.to_string() == text).then_some(path)
    }
}

/// Where an area's feed is cut into segments, and these into parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// The length of a segment.
    pub segment_ticks: u64,
    part_ticks: u64,
}

impl Grid {
    /// The grid for segments of this many ticks.
    pub fn new(rules: &Rules, segment_ticks: u64) -> Self {
        let segment_ticks = segment_ticks.max(1);
        let parts = (segment_ticks / rules.ticks_in(PART_LENGTH)).max(1);
        Self { segment_ticks, part_ticks: segment_ticks.div_ceil(parts) }
    }

    /// The first tick of the segment that holds `tick`.
    pub fn start_of(self, tick: u64) -> u64 {
        tick - tick % self.segment_ticks
    }

    /// The end of the segment that holds `tick`.
    pub fn end_of(self, tick: u64) -> u64 {
        self.start_of(tick).saturating_add(self.segment_ticks)
    }

    /// The end of the part that holds `tick`.
    pub fn part_end_of(self, tick: u64) -> u64 {
        let within = (tick % self.segment_ticks + 1).next_multiple_of(self.part_ticks);
        self.start_of(tick).saturating_add(within.min(self.segment_ticks))
    }
}

/// The last checkpoint, at or before `tick`, whose snapshot nodes keep for rewinding.
pub fn rewind_point(rules: &Rules, tick: u64) -> u64 {
    tick - tick % rules.ticks_in(REWIND_SPACING).next_multiple_of(rules.checkpoint_ticks.into())
}

/// How the watchers that read segments are counted. In each round, a watcher reports its presence
/// with a chance of one in `weight`, and then counts as that many for the round.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// How many watchers one report stands for.
    pub weight: u32,
    /// The mean length of a round.
    pub round: Duration,
}

impl Sample {
    /// The sample for an audience of the size that the feed has last given.
    pub fn of(audience: u32) -> Self {
        let weight = audience.div_ceil(SAMPLE_SIZE).max(1);
        let round = Duration::from_secs((audience / weight).into()) / REPORTS_PER_SECOND;
        Self { weight, round: round.max(SHORTEST_ROUND) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_has_exactly_one_path() {
        let id = "00000000000000ab";
        for name in ["live", "setup-ID", "ID/snapshot-60", "ID/0-60", "ID/60-120-delta"] {
            let text = format!("feed/room-1/open/{}.bin", name.replace("ID", id));
            assert_eq!(FeedPath::parse(&text).unwrap().to_string(), text);
        }
        for name in ["", "live/", "setup-ab", "ID/060-120", "ID/+60-120", "ID/0-60-x", "ID-0-60"] {
            let text = format!("feed/main/open/{}.bin", name.replace("ID", id));
            assert_eq!(FeedPath::parse(&text), None, "{text}");
        }
    }

    #[test]
    fn parts_fill_each_segment_at_any_tick_rate() {
        let ends = |tick_rate, ticks| {
            let grid = Grid::new(&Rules { tick_rate, ..Rules::default() }, ticks);
            let ends = std::iter::successors(Some(ticks), |&tick| Some(grid.part_end_of(tick)));
            ends.take(4).collect::<Vec<_>>()
        };
        assert_eq!(ends(60, 60), [60, 90, 120, 150]);
        assert_eq!(ends(25, 25), [25, 38, 50, 63]);
        assert_eq!(ends(60, 15), [15, 30, 45, 60]);
    }
}
