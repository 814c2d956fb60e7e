//! Builders for journals and writes, which all tests share.

use std::{path::Path, time::Duration};

use hushnet_base::AreaId;
use hushnet_proto::{Ballot, Base, Controls, Run, Snapshot};
use hushnet_protocol::{AreaJournal, StorageWrite};
use hushnet_store::{FileSystem, Folder, MemoryFileSystem};
use prost::Message;

pub const DATA: &str = "srv/data";
pub const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../games/stock/samples");

pub fn open(disk: &MemoryFileSystem) -> Folder {
    Folder::open_on(disk.clone(), DATA.as_ref(), Duration::MAX).unwrap()
}

pub fn area(name: &str) -> AreaId {
    name.parse().unwrap()
}

/// A journal with no runs.
pub fn journal(tick: u64) -> AreaJournal {
    let snapshot = Snapshot { tick, ..Snapshot::default() }.encode_to_vec().into();
    Base { snapshot, ..Base::default() }.into()
}

/// A run whose size grows with `ballots`. Its last bytes are zeros, like those of a torn record.
pub fn run(end: u64, ballots: u64) -> Run {
    let ballot = |voter| Ballot { voter, poll: end, choice: 1, ..Ballot::default() };
    Run { end, ballots: (0..ballots).map(ballot).collect(), hash: Some(1), ..Run::default() }
}

pub fn begin(journal: AreaJournal) -> StorageWrite {
    StorageWrite::Begin { journal, finished: None }
}

pub fn controls(delay_ms: u32) -> Controls {
    Controls { paused: true, broadcast_delay_ms: Some(delay_ms), ..Controls::default() }
}

/// Writes a file directly, without going through a [`Folder`].
pub fn write_file(files: &impl FileSystem, path: &Path, bytes: &[u8]) {
    files.create_folder(path.parent().unwrap()).unwrap();
    files.create(path).unwrap().write_at(0, bytes).unwrap();
}
