//! What a host reads from storage, and writes to it.

use hushnet_proto::{Controls, Run};

use crate::journal::AreaJournal;

/// What storage has of an area. The default is that of an area which it does not have.
#[derive(Clone, Debug, Default)]
pub struct LoadedArea {
    /// Its newest journal.
    pub saved: Option<AreaJournal>,
    /// Its controls.
    pub controls: Controls,
    /// The epoch that last wrote or first woke it, if it was never closed and a standby may have held more.
    pub left_open_in: Option<u64>,
    /// Whether storage once had a newer journal, which has been removed.
    pub rewound: bool,
}

/// A change to an area in storage.
#[derive(Clone, Debug)]
pub enum StorageWrite {
    /// The area is awake, and this is its newest journal.
    Begin {
        /// The journal so far.
        journal: AreaJournal,
        /// The one before it, which storage has too, and may now keep in one piece.
        finished: Option<AreaJournal>,
    },
    /// The newest journal goes on.
    Append {
        /// The tick of its base.
        base: u64,
        /// Where it ended so far.
        from: u64,
        /// At least one.
        runs: Vec<Run>,
    },
    /// The area's controls are replaced. This can come before its first journal.
    Controls(Controls),
    /// The area has stopped.
    Close {
        /// Its newest journal, which storage has too, unless the host has kept none.
        finished: Option<AreaJournal>,
        /// Whether it need not be woken until somebody wants it.
        asleep: bool,
    },
}
