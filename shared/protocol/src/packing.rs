//! The packed form of the feed, on links and in segments.
//!
//! Packer and reader keep the same [`PlayerTable`], so an input change names its player by an index,
//! and gives its tick and sequence number as differences. Numbers are protobuf varints, except for
//! the 8-byte ids and hashes.
//!
//! ```text
//! batch = ticks * 16 + flags, [first tick], [hash], [audience], [count, fact...]
//! fact  = (who * 4 + step) * 3 + form, [rest of the step], [id], [sequence], [length], value
//! ```
//!
//! `step` is the number of ticks since the previous fact, and 3 stands for 3 or more. `who` is
//! [`OTHER_FACT`], [`NEW_PLAYER`], or 2 plus an index in the table. `form` is an [`InputForm`].

use bytes::{Buf, BufMut, Bytes};
use hushnet_base::{CloseReason, limits};
use hushnet_proto::{Batch, Fact, Feed, InputChange, fact::Kind};
use prost::{
    Message,
    encoding::{decode_varint, encode_varint},
};

use crate::batches::end_of;

const HAS_FIRST_TICK: u64 = 1;
const HAS_HASH: u64 = 2;
const HAS_AUDIENCE: u64 = 4;
const HAS_FACTS: u64 = 8;
const FLAG_VALUES: u64 = 16;

/// The fact is not an input change, and follows as a protobuf message behind its length.
const OTHER_FACT: u64 = 0;
/// The fact is an input change of a player who is not in the table, and the player's id follows.
const NEW_PLAYER: u64 = 1;
const FIRST_INDEX: u64 = 2;
const LONG_STEP: u64 = 3;
const FORMS: u64 = 3;

/// A full table is emptied before it takes another player. This is twice the most seats of an area.
const MAX_PLAYERS: usize = 2048;
/// The most batches and facts that one message may unpack to.
const MAX_ITEMS: usize = 1 << 20;

/// What an input change has to say, given the player's previous one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum InputForm {
    /// Only the value. The sequence number has grown by one with each tick.
    Value,
    WithSequence,
    WithSequenceAndLength,
}

/// A player's last input change.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Row {
    player: u64,
    tick: u64,
    sequence: u64,
    length: u64,
}

impl Row {
    fn expected_sequence(&self, tick: u64) -> u64 {
        self.sequence.wrapping_add(tick.wrapping_sub(self.tick))
    }
}

/// What one side remembers of the batches that it has packed or unpacked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlayerTable {
    rows: Vec<Row>,
    /// Where the last batch ended.
    end: u64,
}

impl PlayerTable {
    /// The table that results from packing these batches with an empty one.
    pub fn after<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Self {
        let mut table = Self::default();
        table.pack(batches);
        table
    }

    /// Packs batches. A batch's facts must be in the order of their ticks.
    pub fn pack<'a>(&mut self, batches: impl IntoIterator<Item = &'a Batch>) -> Bytes {
        let mut out = Vec::new();
        for batch in batches {
            self.pack_batch(batch, &mut out);
        }
        out.into()
    }

    fn pack_batch(&mut self, batch: &Batch, out: &mut Vec<u8>) {
        let flag = |is_set: bool, flag: u64| if is_set { flag } else { 0 };
        let flags = flag(batch.first_tick != self.end, HAS_FIRST_TICK)
            | flag(batch.hash.is_some(), HAS_HASH)
            | flag(batch.audience.is_some(), HAS_AUDIENCE)
            | flag(!batch.facts.is_empty(), HAS_FACTS);
        encode_varint(u64::from(batch.ticks) * FLAG_VALUES + flags, out);
        if flags & HAS_FIRST_TICK != 0 {
            encode_varint(batch.first_tick, out);
        }
        if let Some(hash) = batch.hash {
            out.put_u64_le(hash);
        }
        if let Some(audience) = batch.audience {
            encode_varint(audience.into(), out);
        }
        if flags & HAS_FACTS != 0 {
            encode_varint(batch.facts.len() as u64, out);
        }
        let mut offset = 0;
        for fact in &batch.facts {
            let step = fact.tick.wrapping_sub(std::mem::replace(&mut offset, fact.tick));
            self.pack_fact(batch.first_tick.wrapping_add(offset), step, fact, out);
        }
        self.end = end_of(batch);
    }

    fn pack_fact(&mut self, tick: u64, step: u64, fact: &Fact, out: &mut Vec<u8>) {
        let put_head = |who: u64, form: InputForm, out: &mut Vec<u8>| {
            encode_varint((who * (LONG_STEP + 1) + step.min(LONG_STEP)) * FORMS + form as u64, out);
            if let Some(rest) = step.checked_sub(LONG_STEP) {
                encode_varint(rest, out);
            }
        };
        let Some(Kind::Input(InputChange { sequence, value })) = &fact.kind else {
            put_head(OTHER_FACT, InputForm::Value, out);
            let bare = Fact { tick: 0, trace: String::new(), ..fact.clone() };
            out.extend(bare.encode_length_delimited_to_vec());
            return self.note_other(fact);
        };
        let index = self.rows.iter().position(|row| row.player == fact.player);
        let last = index.map_or_else(Row::default, |index| self.rows[index]);
        let length = value.len() as u64;
        let form = if length != last.length {
            InputForm::WithSequenceAndLength
        } else if *sequence != last.expected_sequence(tick) {
            InputForm::WithSequence
        } else {
            InputForm::Value
        };
        put_head(index.map_or(NEW_PLAYER, |index| FIRST_INDEX + index as u64), form, out);
        if index.is_none() {
            out.put_u64_le(fact.player);
        }
        if form >= InputForm::WithSequence {
            encode_varint(sequence.wrapping_sub(last.sequence), out);
        }
        if form == InputForm::WithSequenceAndLength {
            encode_varint(length, out);
        }
        out.put_slice(value);
        self.note_input(index, Row { player: fact.player, tick, sequence: *sequence, length });
    }

    fn note_input(&mut self, index: Option<usize>, row: Row) {
        match index {
            Some(index) => self.rows[index] = row,
            None if self.rows.len() == MAX_PLAYERS => self.rows = vec![row],
            None => self.rows.push(row),
        }
    }

    fn note_other(&mut self, fact: &Fact) {
        if let Some(Kind::Leave(_)) = fact.kind {
            self.rows.retain(|row| row.player != fact.player);
        }
    }

    /// Unpacks batches. After an error the table is of no further use.
    pub fn unpack(&mut self, mut data: Bytes) -> Result<Vec<Batch>, CloseReason> {
        let (mut batches, mut room) = (Vec::new(), MAX_ITEMS);
        while data.has_remaining() {
            batches.push(self.unpack_batch(&mut data, &mut room).ok_or_else(unreadable)?);
        }
        Ok(batches)
    }

    /// Unpacks the batches of a link's next feed message.
    pub fn unpack_feed(&mut self, feed: &Feed) -> Result<Vec<Batch>, CloseReason> {
        let Some(table) = &feed.table else { return self.unpack(feed.batches.clone()) };
        *self = Self::decode(table.clone()).ok_or_else(unreadable)?;
        Self::default().unpack(feed.batches.clone())
    }

    fn unpack_batch(&mut self, data: &mut Bytes, room: &mut usize) -> Option<Batch> {
        let head = varint(data)?;
        let has = |flag: u64| head & flag != 0;
        let mut batch = Batch {
            ticks: (head / FLAG_VALUES).try_into().ok()?,
            first_tick: if has(HAS_FIRST_TICK) { varint(data)? } else { self.end },
            hash: if has(HAS_HASH) { Some(data.try_get_u64_le().ok()?) } else { None },
            audience: if has(HAS_AUDIENCE) { Some(varint(data)?.try_into().ok()?) } else { None },
            ..Batch::default()
        };
        self.end = Some(end_of(&batch)).filter(|&end| end < limits::TICKS)?;
        let count = if has(HAS_FACTS) { usize::try_from(varint(data)?).ok()? } else { 0 };
        *room = room.checked_sub(count)?.checked_sub(1)?;
        let mut offset = 0_u64;
        for _ in 0..count {
            let head = varint(data)?;
            let (who, step) = (head / FORMS / (LONG_STEP + 1), head / FORMS % (LONG_STEP + 1));
            let rest = if step == LONG_STEP { varint(data)? } else { 0 };
            offset = (offset + step).checked_add(rest).filter(|&it| it < u64::from(batch.ticks))?;
            let fact = self.unpack_fact(data, batch.first_tick + offset, who, head % FORMS)?;
            batch.facts.push(Fact { tick: offset, ..fact });
        }
        Some(batch)
    }

    fn unpack_fact(&mut self, data: &mut Bytes, tick: u64, who: u64, form: u64) -> Option<Fact> {
        let (index, mut row) = match who {
            OTHER_FACT => {
                return Fact::decode_length_delimited(data).ok().inspect(|it| self.note_other(it));
            }
            NEW_PLAYER => (None, Row { player: data.try_get_u64_le().ok()?, ..Row::default() }),
            _ => {
                let index = usize::try_from(who - FIRST_INDEX).ok()?;
                (Some(index), *self.rows.get(index)?)
            }
        };
        row.sequence = if form == InputForm::Value as u64 {
            row.expected_sequence(tick)
        } else {
            row.sequence.wrapping_add(varint(data)?)
        };
        if form == InputForm::WithSequenceAndLength as u64 {
            row.length = varint(data)?;
        }
        let value =
            (row.length <= data.len() as u64).then(|| data.split_to(row.length as usize))?;
        self.note_input(index, Row { tick, ..row });
        let kind = Kind::Input(InputChange { sequence: row.sequence, value });
        Some(Fact { player: row.player, kind: Some(kind), ..Fact::default() })
    }

    /// Encodes the table, for a reader that joins the feed here.
    pub fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        encode_varint(self.end, &mut out);
        for row in &self.rows {
            out.put_u64_le(row.player);
            for number in [row.tick, row.sequence, row.length] {
                encode_varint(number, &mut out);
            }
        }
        out.into()
    }

    fn decode(mut data: Bytes) -> Option<Self> {
        let mut table = Self { end: varint(&mut data)?, rows: Vec::new() };
        while data.has_remaining() {
            let player = data.try_get_u64_le().ok().filter(|_| table.rows.len() < MAX_PLAYERS)?;
            let mut next = || varint(&mut data);
            table.rows.push(Row { player, tick: next()?, sequence: next()?, length: next()? });
        }
        Some(table)
    }
}

fn varint(data: &mut Bytes) -> Option<u64> {
    decode_varint(data).ok()
}

fn unreadable() -> CloseReason {
    CloseReason::refused("the feed cannot be unpacked")
}

#[cfg(test)]
mod tests {
    use hushnet_base::Rng;
    use hushnet_proto::Leave;

    use super::*;

    fn random_batches(rng: &mut Rng, players: u64) -> Vec<Batch> {
        let mut first_tick = rng.below(1 << 33);
        let mut batch = |_| {
            let ticks = 1 + rng.below(40) as u32;
            let mut offsets: Vec<_> =
                (0..rng.below(120)).map(|_| rng.below(ticks.into())).collect();
            offsets.sort();
            let mut fact = |tick| {
                let sequence = if rng.chance(1, 2) { first_tick + tick } else { rng.bits() };
                let value = vec![rng.bits() as u8; rng.below(5) as usize / 2].into();
                let input = Kind::Input(InputChange { sequence, value });
                let kind = if rng.chance(1, 20) { Kind::Leave(Leave::default()) } else { input };
                Fact { tick, player: !rng.below(players), kind: Some(kind), ..Fact::default() }
            };
            let facts = offsets.into_iter().map(&mut fact).collect();
            let hash = rng.chance(1, 3).then(|| rng.bits());
            let audience = hash.map(|hash| hash as u32);
            let batch = Batch { first_tick, ticks, facts, hash, audience, ..Batch::default() };
            first_tick += u64::from(ticks) + u64::from(rng.chance(1, 10));
            batch
        };
        (0..50).map(&mut batch).collect()
    }

    #[test]
    fn a_reader_gets_the_same_batches_wherever_it_joins() {
        for seed in 0..12 {
            let rng = &mut Rng::new(seed);
            let batches = random_batches(rng, [1, 8, 300, 1 << 40][seed as usize % 4]);
            let (before, after) = batches.split_at(rng.below(50) as usize);
            let (mut packer, mut reader) = (PlayerTable::after(before), PlayerTable::default());
            let first = Feed {
                batches: PlayerTable::default().pack(before),
                table: Some(packer.encode()),
                ..Feed::default()
            };
            assert_eq!(reader.unpack_feed(&first).unwrap(), before);
            assert_eq!(reader.unpack(packer.pack(after)).unwrap(), after);
            assert_eq!(reader, packer);
        }
    }

    #[test]
    fn damaged_data_is_refused_or_keeps_each_fact_inside_its_batch() {
        let rng = &mut Rng::new(1);
        let packed = PlayerTable::default().pack(&random_batches(rng, 8)[..3]);
        let mut refused = 0;
        for _ in 0..2000 {
            let mut data = packed.to_vec();
            data[rng.below(packed.len() as u64) as usize] = rng.bits() as u8;
            match PlayerTable::default().unpack(data.into()) {
                Ok(all) => assert!(
                    all.iter()
                        .all(|it| it.facts.iter().all(|fact| fact.tick < u64::from(it.ticks)))
                ),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 200, "{refused}");
    }
}
