//! One area's sealed ticks in one file, with a snapshot every ten seconds.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::Bytes;
use hushnet_base::{Error, printable};
use hushnet_proto::{Recorded, Run, Snapshot, Title, recorded::Kind};
use hushnet_protocol::Rules;
use prost::Message;

use crate::{
    errors::failure,
    format::{FRAME, HEADER, check_header, payload, record},
};

const FORMAT: (&[u8; 8], u32) = (b"hushreel", 1);
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(10);

/// Fails unless a file with this title is of this game.
pub fn check_game(title: &Title, game: &str) -> Result<(), String> {
    let other = || format!("it is of {}, but this is {game}", printable(&title.game));
    (title.game == game).then_some(()).ok_or_else(other)
}

/// Writes a recording. Each call reaches the system at once, so a kill loses nothing before it.
pub struct Recorder {
    file: (PathBuf, File),
    interval: u64,
    snapshot_at: u64,
}

impl Recorder {
    /// Makes the file, unless there is one with anything in it.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let file =
            File::options().append(true).create(true).open(path).map_err(failure("make", path))?;
        if file.metadata().map_err(failure("make", path))?.len() > 0 {
            return Err(failure("record to", path)("it exists: remove it, or choose another name"));
        }
        Ok(Self { file: (path.to_owned(), file), interval: 0, snapshot_at: 0 })
    }

    fn write(&mut self, header: &[u8], kind: Kind) -> Result<(), Error> {
        let (path, file) = &mut self.file;
        file.write_all(&[header, &record(&Recorded { kind: Some(kind) })].concat())
            .map_err(failure("write", path))
    }

    /// Comes first, with the `Snapshot` message of a checkpoint.
    pub fn begin(&mut self, title: Title, (tick, snapshot): (u64, Bytes)) -> Result<(), Error> {
        self.interval =
            SNAPSHOT_INTERVAL.as_secs() * u64::from(title.rules.unwrap_or_default().tick_rate);
        self.snapshot_at = tick + self.interval;
        self.write(&[&FORMAT.0[..], &FORMAT.1.to_le_bytes()].concat(), Kind::Title(title))?;
        self.write(&[], Kind::Snapshot(snapshot))
    }

    /// Adds the next run, with the snapshot of its end if there is one.
    pub fn add(&mut self, run: Run, snapshot: Option<Bytes>) -> Result<(), Error> {
        let end = run.end;
        self.write(&[], Kind::Run(Run { ballots: Vec::new(), ..run }))?;
        let Some(snapshot) = snapshot.filter(|_| end >= self.snapshot_at) else { return Ok(()) };
        self.snapshot_at = end + self.interval;
        self.write(&[], Kind::Snapshot(snapshot))
    }

    /// Marks it as whole, and waits for the disk.
    pub fn finish(mut self) -> Result<(), Error> {
        self.write(&[], Kind::End(true))?;
        self.file.1.sync_all().map_err(failure("sync", &self.file.0))
    }
}

/// A recording whose records have all been checked.
pub struct Recording {
    /// What it is of.
    pub title: Title,
    /// The same rules, checked.
    pub rules: Rules,
    /// The tick after its last.
    pub end: u64,
    /// Whether it stops short of its end mark.
    pub truncated: bool,
    /// Each snapshot's tick and offset. There is at least one.
    marks: Vec<(u64, usize)>,
    bytes: Bytes,
}

/// The record at an offset, which moves on to the next.
fn next(file: &Bytes, at: &mut usize) -> Result<Option<Kind>, String> {
    let Some(payload) = payload(file, *at)? else { return Ok(None) };
    let kind = Recorded::decode(file.slice_ref(payload)).ok().and_then(|recorded| recorded.kind);
    let kind = kind.ok_or_else(|| format!("the record at byte {at} cannot be read"))?;
    *at += FRAME + payload.len();
    Ok(Some(kind))
}

impl Recording {
    /// Reads a file of this game.
    pub fn open(path: &Path, game: &str) -> Result<Self, Error> {
        Self::parse(fs::read(path).map_err(failure("read", path))?.into(), game)
            .map_err(failure("use", path))
    }

    /// Reads its bytes.
    pub fn parse(bytes: Bytes, game: &str) -> Result<Self, String> {
        check_header(&bytes, FORMAT, "recording")?;
        let (mut at, too_short) = (HEADER, "it is cut off before its first state");
        let Some(Kind::Title(title)) = next(&bytes, &mut at)? else { return Err(too_short.into()) };
        check_game(&title, game)?;
        let rules =
            Rules::try_from(title.rules.unwrap_or_default()).map_err(|cause| cause.to_string())?;
        let (mut marks, mut end, mut truncated, mut start) = (Vec::new(), None, true, at);
        while let Some(kind) = next(&bytes, &mut at)? {
            let tick_of = |message| Snapshot::decode(message).ok().map(|snapshot| snapshot.tick);
            match (kind, end) {
                (Kind::Snapshot(message), _) if truncated => {
                    end = tick_of(message).filter(|&tick| {
                        end.is_none_or(|end| end == tick) && tick < hushnet_base::limits::TICKS
                    });
                    marks.push((
                        end.ok_or_else(|| format!("the snapshot at byte {start} is out of place"))?,
                        start,
                    ));
                }
                (Kind::Run(run), Some(tick))
                    if truncated
                        && (tick + 1..=rules.checkpoint_after(tick)).contains(&run.end) =>
                {
                    end = Some(run.end);
                }
                (Kind::End(_), Some(_)) => truncated = false,
                _ => return Err(format!("the record at byte {start} is out of place")),
            }
            start = at;
        }
        Ok(Self { title, rules, end: end.ok_or(too_short)?, truncated, marks, bytes })
    }

    /// Its first tick.
    pub fn start(&self) -> u64 {
        self.marks[0].0
    }

    /// The tick of the first snapshot at or after this one.
    pub fn snapshot_after(&self, tick: u64) -> Option<u64> {
        self.marks.iter().map(|&(mark, _)| mark).find(|&mark| mark >= tick)
    }

    /// The `Snapshot` message that is last before a tick, or else the first, and all runs after it.
    pub fn from(&self, tick: u64) -> (Bytes, impl Iterator<Item = Run> + Send + use<>) {
        let mark = self.marks.partition_point(|&(mark, _)| mark <= tick).saturating_sub(1);
        let (bytes, mut at) = (self.bytes.clone(), self.marks[mark].1);
        let mut records = std::iter::from_fn(move || next(&bytes, &mut at).ok()?);
        let Some(Kind::Snapshot(snapshot)) = records.next() else {
            unreachable!("a mark is a snapshot's")
        };
        (
            snapshot,
            records.filter_map(|kind| if let Kind::Run(run) = kind { Some(run) } else { None }),
        )
    }
}
