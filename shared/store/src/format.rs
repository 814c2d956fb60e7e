//! The format of a journal file: a header, a base record, and a record for each run.

use hushnet_proto::{Base, Run};
use hushnet_protocol::AreaJournal;
use hushnet_sim::hash_bytes;
use prost::Message;

const MAGIC: &[u8; 8] = b"hushjrnl";
const VERSION: u32 = 1;
/// The size of a file's header: eight magic bytes, and the format's number.
pub(crate) const HEADER: usize = 12;
/// The size of the frame before each record's payload: the payload's length, a checksum of that
/// length, and the payload's hash.
pub(crate) const FRAME: usize = 16;

/// The smallest unit that a disk writes atomically.
pub(crate) const SECTOR: usize = 512;
/// The Protobuf field 2047 with the value 127. No message has that field, so readers skip it.
const PADDING: [u8; 3] = [0xf8, 0x7f, 0x7f];

/// Encodes a journal as a complete file.
pub fn encode(journal: &AreaJournal) -> Vec<u8> {
    [head(&journal.base), records(&journal.runs)].concat()
}

/// The header and the base. The setup is left out, because it has a file of its own.
fn head(base: &Base) -> Vec<u8> {
    let base = Base { setup: Default::default(), ..base.clone() };
    [&MAGIC[..], &VERSION.to_le_bytes(), &record(&base)].concat()
}

/// Encodes runs as the records to append to a file.
pub fn records(runs: &[Run]) -> Vec<u8> {
    runs.iter().flat_map(record).collect()
}

/// Like [`encode`], for a file that a power cut can tear later on.
pub(crate) fn encode_for_disk(journal: &AreaJournal) -> Vec<u8> {
    let mut file = head(&journal.base);
    file.extend(records_for_disk(file.len() as u64, &journal.runs));
    file
}

/// Like [`records`], for appending to a file of `length` bytes that a power cut can tear.
///
/// A corrupt record whose last sector holds only zeros looks like a torn tail. So a record is
/// padded if it has fewer than two set bits in that sector, and a single flipped bit is always
/// detected as damage.
pub(crate) fn records_for_disk(length: u64, runs: &[Run]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for run in runs {
        let mut payload = run.encode_to_vec();
        let end = length + (bytes.len() + FRAME + payload.len()) as u64;
        let in_last_sector = ((end - 1) % SECTOR as u64) as usize + 1;
        let tail = payload.iter().rev().take(in_last_sector);
        if tail.map(|byte| byte.count_ones()).sum::<u32>() < 2 {
            payload.extend(PADDING);
        }
        bytes.extend(framed(&payload));
    }
    bytes
}

pub(crate) fn record(message: &impl Message) -> Vec<u8> {
    framed(&message.encode_to_vec())
}

/// Puts a frame before a payload. The length has its own checksum, so that a corrupt length is not
/// mistaken for a torn tail.
fn framed(payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_le_bytes();
    [&length[..], &length_checksum(&length), &hash_bytes(payload).to_le_bytes(), payload].concat()
}

fn length_checksum(length: &[u8]) -> [u8; 4] {
    (hash_bytes(length) as u32).to_le_bytes()
}

/// The payload of the record at an offset, or `None` if the file ends or is torn there.
pub(crate) fn payload(file: &[u8], at: usize) -> Result<Option<&[u8]>, String> {
    let Some((frame, rest)) = file[at..].split_first_chunk::<FRAME>() else { return Ok(None) };
    let length = u32::from_le_bytes(*frame.first_chunk().expect("a frame starts with its length"));
    // A power cut can leave zeros in place of a file's last sectors.
    let damaged = |end: usize| {
        let sector = (end - 1) / SECTOR * SECTOR;
        let torn = file[sector.max(at)..].iter().all(|&byte| byte == 0);
        if torn { Ok(None) } else { Err(format!("it is damaged at byte {at}")) }
    };
    if length_checksum(&frame[..4]) != frame[4..8] {
        return damaged(at + FRAME);
    }
    match rest.get(..length as usize) {
        Some(payload) if hash_bytes(payload).to_le_bytes() != frame[8..] => {
            damaged(at + FRAME + payload.len())
        }
        whole_or_torn => Ok(whole_or_torn),
    }
}

/// Checks a file's magic bytes and format number. `kind` names the type of file in errors.
pub(crate) fn check_header(
    file: &[u8],
    (magic, ours): (&[u8; 8], u32),
    kind: &str,
) -> Result<(), String> {
    let version = file
        .strip_prefix(magic)
        .and_then(<[u8]>::first_chunk)
        .ok_or(format!("it is not a {kind}"))?;
    let version = u32::from_le_bytes(*version);
    (version == ours)
        .then_some(())
        .ok_or(format!("its format is {version}, and this build reads {ours}"))
}

/// Parses a journal file. Also returns the offset at which its last complete record ends.
pub fn parse(file: &[u8]) -> Result<(AreaJournal, usize), String> {
    check_header(file, (MAGIC, VERSION), "journal")?;
    let unreadable = |cause| format!("a record cannot be read: {cause}");
    // A file is renamed into place only once its base is on disk, so a base is never torn.
    let base = payload(file, HEADER)?.ok_or("it is cut off in its first record")?;
    let mut end = HEADER + FRAME + base.len();
    let mut journal =
        AreaJournal { base: Base::decode(base).map_err(unreadable)?, runs: Vec::new() };
    while let Some(run) = payload(file, end)? {
        journal.runs.push(Run::decode(run).map_err(unreadable)?);
        end += FRAME + run.len();
    }
    Ok((journal, end))
}
