//! The packed form of a delta's input changes. Numbers are protobuf varints, except for the id.
//!
//! ```text
//! item = 0 | run
//! run  = (index + 1) * 4 + flags, [id], [length], count, tick, sequence, value...
//! ```
//!
//! A 0 stands for the next of the delta's other entries. Those that are left follow the last item.
//!
//! A run holds changes of one player whose ticks and sequence numbers each grow by one. `index`
//! names the player on this link, and its 8-byte id is included until the receiver has acked it.
//! `length` is that of each value, and is left out if the run before had the same. `tick` is the
//! difference from that run's first tick, in zigzag encoding.

use bytes::{Buf, BufMut, Bytes};
use hushnet_base::{CloseReason, limits};
use hushnet_proto::{Delta, Entry, Fact, InputChange, entry, fact::Kind};
use prost::{
    Message,
    encoding::{decode_varint, encode_varint},
};

const OTHER_ENTRY: u8 = 0;
const HAS_ID: u64 = 1;
const HAS_LENGTH: u64 = 2;
const FLAG_VALUES: u64 = 4;

/// The most players that have an index at once. The changes of any others are sent unpacked.
pub(super) const MAX_PLAYERS: usize = 2048;
/// The most changes in one run, so that the count takes one byte.
const MAX_RUN: u8 = 127;
/// The most entries in one delta. Only inputs that take no bytes reach it.
const MAX_ENTRIES: usize = limits::DELTA_BYTES;
/// The most bytes that a run takes besides its values.
const RUN_HEAD_BYTES: usize = 33;

/// An input change, as it is packed.
pub(super) struct Change<'a> {
    pub index: usize,
    /// The player's id, if the receiver may not know it.
    pub id: Option<u64>,
    pub tick: u64,
    pub input: &'a InputChange,
}

/// The last run of a delta that is being built.
#[derive(Default)]
struct Run {
    index: usize,
    first_tick: u64,
    first_sequence: u64,
    length: usize,
    /// Where its count is in the packed bytes, or `None` if no change can be added to it.
    count_at: Option<usize>,
}

/// Builds one delta of at most [`limits::DELTA_BYTES`].
#[derive(Default)]
pub(super) struct Packer {
    packed: Vec<u8>,
    others: Vec<Entry>,
    others_bytes: usize,
    count: usize,
    run: Run,
}

impl Packer {
    /// Counts an entry of this size, unless the delta is full.
    fn make_room(&mut self, bytes: usize) -> bool {
        let size = self.packed.len() + self.others_bytes + bytes;
        let fits = self.count == 0 || (size <= limits::DELTA_BYTES && self.count < MAX_ENTRIES);
        self.count += usize::from(fits);
        fits
    }

    /// Adds an entry as it is. Returns `false` if the delta is full.
    pub fn add_other(&mut self, entry: &Entry) -> bool {
        // A repeated field adds a tag and up to two bytes of length.
        let bytes = entry.encoded_len() + 3;
        if !self.make_room(bytes + 1) {
            return false;
        }
        self.packed.push(OTHER_ENTRY);
        self.others.push(entry.clone());
        self.others_bytes += bytes;
        self.run.count_at = None;
        true
    }

    /// Adds an input change. Returns `false` if the delta is full.
    pub fn add_change(&mut self, Change { index, id, tick, input }: Change<'_>) -> bool {
        let length = input.value.len();
        if !self.make_room(RUN_HEAD_BYTES + length) {
            return false;
        }
        let Self { packed, run, .. } = self;
        let continues = |&at: &usize| {
            let count = u64::from(packed[at]);
            let next = (run.first_tick.wrapping_add(count), run.first_sequence.wrapping_add(count));
            packed[at] < MAX_RUN
                && (run.index, run.length) == (index, length)
                && next == (tick, input.sequence)
        };
        if let Some(at) = run.count_at.filter(continues) {
            packed[at] += 1;
        } else {
            let flags =
                id.map_or(0, |_| HAS_ID) | if length == run.length { 0 } else { HAS_LENGTH };
            encode_varint((index as u64 + 1) * FLAG_VALUES + flags, packed);
            if let Some(id) = id {
                packed.put_u64_le(id);
            }
            if length != run.length {
                encode_varint(length as u64, packed);
            }
            let count_at = Some(packed.len());
            packed.push(1);
            let step = tick.wrapping_sub(run.first_tick) as i64;
            encode_varint(((step << 1) ^ (step >> 63)) as u64, packed);
            encode_varint(input.sequence, packed);
            *run =
                Run { index, first_tick: tick, first_sequence: input.sequence, length, count_at };
        }
        packed.put_slice(&input.value);
        true
    }

    pub fn finish(mut self, first_id: u64) -> Delta {
        if self.others.len() == self.count {
            self.packed.clear();
        }
        Delta { first_id, entries: self.others, packed: self.packed.into(), ..Delta::default() }
    }
}

/// One run of a delta, as [`unpack`] shows it to its caller.
pub struct RunHead {
    /// The index of its player.
    pub index: usize,
    /// The player's id, if the run has it.
    pub id: Option<u64>,
    /// The id of its last entry.
    pub last_entry: u64,
}

/// A delta's entries, in order. `player_of` gives the id of each run's player, or `None` if it is
/// not known, which is an error.
pub fn unpack(
    delta: Delta,
    player_of: impl FnMut(RunHead) -> Option<u64>,
) -> Result<Vec<Entry>, CloseReason> {
    read_items(delta, player_of).ok_or_else(|| CloseReason::refused("a delta cannot be unpacked"))
}

fn read_items(
    Delta { first_id, entries: others, packed: mut data, .. }: Delta,
    mut player_of: impl FnMut(RunHead) -> Option<u64>,
) -> Option<Vec<Entry>> {
    let varint = |data: &mut Bytes| decode_varint(data).ok();
    let (mut entries, mut others) = (Vec::new(), others.into_iter());
    let (mut first_tick, mut length) = (0_u64, 0);
    while data.has_remaining() {
        let head = varint(&mut data)?;
        if head == u64::from(OTHER_ENTRY) {
            entries.push(others.next()?);
            continue;
        }
        let index = (head / FLAG_VALUES).checked_sub(1).filter(|&it| it < MAX_PLAYERS as u64)?;
        let id = if head & HAS_ID != 0 { Some(data.try_get_u64_le().ok()?) } else { None };
        if head & HAS_LENGTH != 0 {
            length = usize::try_from(varint(&mut data)?).ok()?;
        }
        let fits = |&count: &u8| count > 0 && entries.len() + usize::from(count) <= MAX_ENTRIES;
        let count = u64::from(data.try_get_u8().ok().filter(fits)?);
        let step = varint(&mut data)?;
        first_tick = first_tick.wrapping_add((step >> 1) ^ (step & 1).wrapping_neg());
        let first_sequence = varint(&mut data)?;
        let last_entry = first_id.checked_add(entries.len() as u64 + count - 1)?;
        let player = player_of(RunHead { index: index as usize, id, last_entry })?;
        for offset in 0..count {
            let value = (length <= data.len()).then(|| data.split_to(length))?;
            let sequence = first_sequence.wrapping_add(offset);
            let kind = Some(Kind::Input(InputChange { sequence, value }));
            let fact =
                Fact { tick: first_tick.wrapping_add(offset), player, kind, ..Fact::default() };
            entries.push(Entry { kind: Some(entry::Kind::Fact(fact)) });
        }
    }
    entries.extend(others);
    Some(entries)
}
