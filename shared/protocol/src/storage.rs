//! What a host reads from storage, and writes to it.

use hushnet_proto::{Base, Controls, Report, Run};

use crate::journal::AreaJournal;

/// An area as it was read from storage. The default value means that the area is not stored.
#[derive(Clone, Debug, Default)]
pub struct LoadedArea {
    /// The area's newest journal.
    pub journal: Option<AreaJournal>,
    /// What operators have set for the area, and its queue for seats.
    pub controls: Controls,
    /// If the area was never closed, the Lease epoch in which it was last written or first woken. A
    /// standby may then have held ticks that storage lacks.
    pub left_open_in: Option<u64>,
    /// Whether storage once had a newer journal, which has been removed.
    pub rewound: bool,
}

/// A change to an area in storage.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "an area has one write in flight at a time")]
pub enum StorageWrite {
    /// Starts a new journal, and marks the area as awake.
    Begin {
        /// The new journal, with any runs that it has already.
        journal: AreaJournal,
        /// The previous journal. Storage already has all of it, and may compact it into one object.
        finished: Option<AreaJournal>,
    },
    /// Appends runs to the newest journal.
    Append {
        /// The tick of the journal's base, which identifies the journal.
        base: u64,
        /// The end of the journal before this write.
        from: u64,
        /// The runs to append. There is at least one.
        runs: Vec<Run>,
    },
    /// Replaces the area's controls. This write can come before the area's first journal.
    Controls(Controls),
    /// Adds reports to the outbox. Their ticks are stored and released. This fails if a later
    /// epoch has taken the area, because that epoch may not have seen those ticks.
    Reports(Vec<Report>),
    /// Keeps the last state of the game's previous version, as an export that never expires.
    KeepReplaced(Box<Base>),
    /// Records that the area has stopped, and that storage has all its ticks.
    Close {
        /// The newest journal, which storage already has and may compact. A host outside a cluster
        /// keeps no copy, and passes `None`.
        finished: Option<AreaJournal>,
        /// Whether the area may stay asleep until somebody asks for it. Otherwise the next host of
        /// its shard wakes it.
        asleep: bool,
    },
}
