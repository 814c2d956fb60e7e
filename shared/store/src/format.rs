//! The bytes of one journal file: a header, a base, and runs.

use hushnet_proto::{Base, Run};
use hushnet_protocol::AreaJournal;
use hushnet_sim::hash_bytes;
use prost::Message;

const MAGIC: &[u8; 8] = b"hushjrnl";
const VERSION: u32 = 1;
pub(crate) const HEADER: usize = 12;
/// A record's length, the check of that length, and the hash of its payload.
pub(crate) const FRAME: usize = 16;

/// The least that a disk writes at once.
pub(crate) const SECTOR: usize = 512;
/// The Protobuf field 2047 with the value 127. No message has that field, so readers skip it.
const PADDING: [u8; 3] = [0xf8, 0x7f, 0x7f];

/// A whole file.
pub fn encode(saved: &AreaJournal) -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes(), &record(&saved.base), &records(&saved.runs)].concat()
}

/// What these runs add to a file.
pub fn records(runs: &[Run]) -> Vec<u8> {
    runs.iter().flat_map(record).collect()
}

/// Like [`encode`], for a file that a power cut can tear later on.
pub(crate) fn encode_for_disk(saved: &AreaJournal) -> Vec<u8> {
    let mut file = [&MAGIC[..], &VERSION.to_le_bytes(), &record(&saved.base)].concat();
    file.extend(records_for_disk(file.len() as u64, &saved.runs));
    file
}

/// Like [`records`], for a file of this length that a power cut can tear.
///
/// A bad record with only zeros in its last sector passes for a torn tail. So a record is padded
/// if it has fewer than two set bits there, and a single flipped bit is always seen as damage.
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

/// The length has its own check, so that a damaged length cannot pass for a torn tail.
fn framed(payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_le_bytes();
    [&length[..], &check(&length), &hash_bytes(payload).to_le_bytes(), payload].concat()
}

fn check(length: &[u8]) -> [u8; 4] {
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
    if check(&frame[..4]) != frame[4..8] {
        return damaged(at + FRAME);
    }
    match rest.get(..length as usize) {
        Some(payload) if hash_bytes(payload).to_le_bytes() != frame[8..] => {
            damaged(at + FRAME + payload.len())
        }
        whole_or_torn => Ok(whole_or_torn),
    }
}

/// Checks that a file is of this kind and this format.
pub(crate) fn check_header(
    file: &[u8],
    (magic, ours): (&[u8; 8], u32),
    kind: &str,
) -> Result<(), String> {
    let version =
        file.strip_prefix(magic).and_then(<[u8]>::first_chunk).ok_or(format!("it is no {kind}"))?;
    let version = u32::from_le_bytes(*version);
    (version == ours)
        .then_some(())
        .ok_or(format!("its format is {version}, and this build reads {ours}"))
}

/// What a file holds, and the length of its whole records.
pub fn parse(file: &[u8]) -> Result<(AreaJournal, usize), String> {
    check_header(file, (MAGIC, VERSION), "journal")?;
    let unreadable = |cause| format!("a record cannot be read: {cause}");
    // A file gets its name only once its base is on disk, so a base is never torn.
    let base = payload(file, HEADER)?.ok_or("it is cut off in its first record")?;
    let mut end = HEADER + FRAME + base.len();
    let mut saved = AreaJournal { base: Base::decode(base).map_err(unreadable)?, runs: Vec::new() };
    while let Some(run) = payload(file, end)? {
        saved.runs.push(Run::decode(run).map_err(unreadable)?);
        end += FRAME + run.len();
    }
    Ok((saved, end))
}
