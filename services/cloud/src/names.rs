//! The names of an area's objects. A name says all that its object holds, so no object is ever
//! changed, and a write that arrives late does no harm.

use hushnet_sim::AreaId;
use object_store::path::Path;

/// `BASE-EPOCH-END.journal` is a whole file. `BASE-EPOCH-FROM-END.runs` is what follows in one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name {
    pub epoch: u64,
    pub base: u64,
    pub from: Option<u64>,
    pub end: u64,
}

pub(crate) fn folder_of(area: &AreaId) -> Path {
    Path::from_iter(["areas", area.as_str()])
}

/// Each epoch that wakes the area puts an empty object there.
pub(crate) fn marks_of(area: &AreaId) -> Path {
    Path::from_iter(["awake", area.as_str()])
}

pub(crate) fn epoch_of(mark: &Path) -> Option<u64> {
    mark.filename()?.parse().ok()
}

impl Name {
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

    pub fn path(self, area: &AreaId) -> Path {
        let Self { epoch, base, from, end } = self;
        folder_of(area).join(match from {
            None => format!("{base:013}-{epoch}-{end:013}.journal"),
            Some(from) => format!("{base:013}-{epoch}-{from:013}-{end:013}.runs"),
        })
    }
}

/// The objects that make up each journal of the area's present history, oldest first. `all` is sorted.
pub(crate) fn journals(all: &[Name]) -> Vec<Vec<Name>> {
    let mut journals = Vec::<Vec<Name>>::new();
    for group in all.chunk_by(|a, b| (a.epoch, a.base) == (b.epoch, b.base)) {
        let Some(&whole) = group.iter().rfind(|name| name.from.is_none()) else { continue };
        let mut parts = vec![whole];
        // A write that was tried again starts where the first try did, and the next follows the last.
        while let Some(&next) =
            group.iter().rfind(|name| name.from == parts.last().map(|last| last.end))
        {
            parts.push(next);
        }
        // What an older epoch has from here on was never released, or is in this one too.
        journals.retain(|older| older[0].base < whole.base);
        journals.push(parts);
    }
    journals
}
