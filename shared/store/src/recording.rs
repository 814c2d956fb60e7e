//! Recordings: one area's sealed ticks in one file, with a snapshot every ten seconds.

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

/// Fails unless a file with this title belongs to `game`.
pub fn check_game(title: &Title, game: &str) -> Result<(), String> {
    let other = || format!("it belongs to the game {}, not {game}", printable(&title.game));
    (title.game == game).then_some(()).ok_or_else(other)
}

/// Writes a recording. Writes are not buffered, so killing the process loses no earlier call.
pub struct Recorder {
    path: PathBuf,
    file: File,
    /// In ticks.
    snapshot_interval: u64,
    next_snapshot_tick: u64,
}

impl Recorder {
    /// Creates the file. Fails if it exists and is not empty.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let file =
            File::options().append(true).create(true).open(path).map_err(failure("make", path))?;
        if file.metadata().map_err(failure("make", path))?.len() > 0 {
            return Err(failure("record to", path)("it exists: remove it, or choose another name"));
        }
        Ok(Self { path: path.to_owned(), file, snapshot_interval: 0, next_snapshot_tick: 0 })
    }

    fn write(&mut self, header: &[u8], kind: Kind) -> Result<(), Error> {
        let Self { path, file, .. } = self;
        file.write_all(&[header, &record(&Recorded { kind: Some(kind) })].concat())
            .map_err(failure("write", path))
    }

    /// Writes the title and the first checkpoint's tick and encoded `Snapshot`. Call this before
    /// [`add`](Self::add).
    pub fn begin(&mut self, title: Title, (tick, snapshot): (u64, Bytes)) -> Result<(), Error> {
        self.snapshot_interval =
            SNAPSHOT_INTERVAL.as_secs() * u64::from(title.rules.unwrap_or_default().tick_rate);
        self.next_snapshot_tick = tick + self.snapshot_interval;
        self.write(&[&FORMAT.0[..], &FORMAT.1.to_le_bytes()].concat(), Kind::Title(title))?;
        self.write(&[], Kind::Snapshot(snapshot))
    }

    /// Appends the next run. `snapshot` is the state at the run's end, and is written only if one
    /// is due.
    pub fn add(&mut self, run: Run, snapshot: Option<Bytes>) -> Result<(), Error> {
        let end = run.end;
        self.write(&[], Kind::Run(Run { ballots: Vec::new(), reports: Vec::new(), ..run }))?;
        let Some(snapshot) = snapshot.filter(|_| end >= self.next_snapshot_tick) else {
            return Ok(());
        };
        self.next_snapshot_tick = end + self.snapshot_interval;
        self.write(&[], Kind::Snapshot(snapshot))
    }

    /// Writes the end mark, and syncs the file.
    pub fn finish(mut self) -> Result<(), Error> {
        self.write(&[], Kind::End(true))?;
        self.file.sync_all().map_err(failure("sync", &self.path))
    }
}

/// A recording whose records have all been checked.
pub struct Recording {
    /// The game, area and rules that were recorded.
    pub title: Title,
    /// The title's rules, validated.
    pub rules: Rules,
    /// The tick after the last recorded one.
    pub end: u64,
    /// Whether the file lacks its end mark, as it does if the recorder was killed.
    pub truncated: bool,
    /// Each snapshot's tick and offset. There is at least one.
    snapshots: Vec<(u64, usize)>,
    bytes: Bytes,
}

/// Reads the record at offset `at`, and advances `at` to the next one.
fn read_record(file: &Bytes, at: &mut usize) -> Result<Option<Kind>, String> {
    let Some(payload) = payload(file, *at)? else { return Ok(None) };
    let kind = Recorded::decode(file.slice_ref(payload)).ok().and_then(|recorded| recorded.kind);
    let kind = kind.ok_or_else(|| format!("the record at byte {at} cannot be read"))?;
    *at += FRAME + payload.len();
    Ok(Some(kind))
}

impl Recording {
    /// Reads a recording from a file, and checks that it belongs to `game`.
    pub fn open(path: &Path, game: &str) -> Result<Self, Error> {
        Self::parse(fs::read(path).map_err(failure("read", path))?.into(), game)
            .map_err(failure("use", path))
    }

    /// Like [`open`](Self::open), for a file's contents.
    pub fn parse(bytes: Bytes, game: &str) -> Result<Self, String> {
        check_header(&bytes, FORMAT, "recording")?;
        let mut at = HEADER;
        let too_short = "it is cut off before its first state";
        let Some(Kind::Title(title)) = read_record(&bytes, &mut at)? else {
            return Err(too_short.into());
        };
        check_game(&title, game)?;
        let rules =
            Rules::try_from(title.rules.unwrap_or_default()).map_err(|cause| cause.to_string())?;
        let mut snapshots = Vec::new();
        let mut end = None;
        let mut truncated = true;
        let mut start = at;
        while let Some(kind) = read_record(&bytes, &mut at)? {
            let tick_of = |message| Snapshot::decode(message).ok().map(|snapshot| snapshot.tick);
            match (kind, end) {
                (Kind::Snapshot(message), _) if truncated => {
                    end = tick_of(message).filter(|&tick| {
                        end.is_none_or(|end| end == tick) && tick < hushnet_base::limits::TICKS
                    });
                    snapshots.push((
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
        Ok(Self { title, rules, end: end.ok_or(too_short)?, truncated, snapshots, bytes })
    }

    /// The first recorded tick.
    pub fn start(&self) -> u64 {
        self.snapshots[0].0
    }

    /// The tick of the first snapshot at or after this one.
    pub fn snapshot_after(&self, tick: u64) -> Option<u64> {
        self.snapshots.iter().map(|&(at, _)| at).find(|&at| at >= tick)
    }

    /// The encoded `Snapshot` that is the last at or before `tick`, or else the first one, and all
    /// runs after it.
    pub fn read_from(&self, tick: u64) -> (Bytes, impl Iterator<Item = Run> + Send + use<>) {
        let index = self.snapshots.partition_point(|&(at, _)| at <= tick).saturating_sub(1);
        let bytes = self.bytes.clone();
        let mut at = self.snapshots[index].1;
        let mut records = std::iter::from_fn(move || read_record(&bytes, &mut at).ok()?);
        let Some(Kind::Snapshot(snapshot)) = records.next() else {
            unreachable!("every indexed offset points at a snapshot")
        };
        (
            snapshot,
            records.filter_map(|kind| if let Kind::Run(run) = kind { Some(run) } else { None }),
        )
    }
}
