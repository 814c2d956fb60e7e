//! The names of an area's objects. A name determines its object's content, so no object is ever
//! changed, and a delayed write does no harm.

use hushnet_base::{AreaId, Error, ErrorKind};
use object_store::path::Path;

/// The folder of journals. Like the next three, it has a folder for each area.
pub(crate) const AREAS: &str = "areas";
/// Each epoch that wakes an area puts an empty object here, named by the epoch.
pub(crate) const AWAKE: &str = "awake";
/// Each new journal puts an empty marker object here. It is named by a [`Version`] whose number is
/// the journal's base tick.
pub(crate) const NEWEST: &str = "newest";
/// Each write of controls is an object here, named by its [`Version`].
pub(crate) const CONTROLS: &str = "controls";
/// An area's setup, and its last state under each earlier version of the game.
pub(crate) const FILES: &str = "files";
/// Each report that is not acknowledged is an object here, named by its id.
pub(crate) const REPORTS: &str = "reports";
/// Each start time of the event is an object here, numbered from 1.
pub(crate) const START: &str = "start";

/// The name of an object that holds part of a journal.
///
/// `BASE-EPOCH-END.journal` is a complete journal file, and has no `from`.
/// `BASE-EPOCH-FROM-END.runs` holds the records that continue one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct JournalPart {
    pub epoch: u64,
    pub base: u64,
    pub from: Option<u64>,
    pub end: u64,
}

/// `EPOCH-NUMBER`, the name of an object that replaces all objects with lower versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version {
    pub epoch: u64,
    pub number: u64,
}

impl Version {
    pub fn parse(path: &Path) -> Option<Self> {
        let (epoch, number) = path.filename()?.split_once('-')?;
        Some(Self { epoch: epoch.parse().ok()?, number: number.parse().ok()? })
    }

    pub fn path(self, folder: &Path) -> Path {
        folder.clone().join(format!("{}-{}", self.epoch, self.number))
    }
}

/// Parses the name of an object that is named by one number.
pub(crate) fn number_of(path: &Path) -> Option<u64> {
    path.filename()?.parse().ok()
}

impl JournalPart {
    pub fn parse(path: &Path) -> Option<Self> {
        let (stem, kind) = path.filename()?.split_once('.')?;
        let numbers: Vec<u64> =
            stem.split('-').map(|digits| digits.parse().ok()).collect::<Option<_>>()?;
        match (kind, &numbers[..]) {
            ("journal", &[base, epoch, end]) => Some(Self { epoch, base, from: None, end }),
            ("runs", &[base, epoch, from, end]) if from < end => {
                Some(Self { epoch, base, from: Some(from), end })
            }
            _ => None,
        }
    }

    pub fn path(self, folder: &Path) -> Path {
        let Self { epoch, base, from, end } = self;
        folder.clone().join(match from {
            None => format!("{base:013}-{epoch}-{end:013}.journal"),
            Some(from) => format!("{base:013}-{epoch}-{from:013}-{end:013}.runs"),
        })
    }
}

/// The objects that make up each journal of the area's current history, oldest first. `all` must be
/// sorted.
pub(crate) fn journals(all: &[JournalPart]) -> Vec<Vec<JournalPart>> {
    let mut journals = Vec::<Vec<JournalPart>>::new();
    for group in all.chunk_by(|a, b| (a.epoch, a.base) == (b.epoch, b.base)) {
        let Some(&whole) = group.iter().rfind(|name| name.from.is_none()) else { continue };
        let mut parts = vec![whole];
        // A retried append starts at the same tick as the first attempt, and may be longer. The
        // next append continues the longest one.
        while let Some(&next) =
            group.iter().rfind(|name| name.from == parts.last().map(|last| last.end))
        {
            parts.push(next);
        }
        // An older epoch's ticks from this base on were either never released, or are in this
        // journal too.
        journals.retain(|older| older[0].base < whole.base);
        journals.push(parts);
    }
    journals
}

/// Fails if `other` is a later epoch than `epoch`, which means that this host has lost its shard.
pub(crate) fn check_not_superseded(other: u64, area: &AreaId, epoch: u64) -> Result<(), Error> {
    if other <= epoch {
        return Ok(());
    }
    let cause = format!("epoch {other} has taken the area {area}, and this host has epoch {epoch}");
    Err(Error::new(ErrorKind::Unreachable, cause))
}
