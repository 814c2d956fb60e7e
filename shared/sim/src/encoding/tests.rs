//! Tests that values which postcard cannot round-trip are refused, with an error that names why.

use std::collections::BTreeMap;

use hushnet_base::AreaId;
use serde::{Deserialize, Serialize};

use super::*;
use crate::{Game, Record, SendError, Tick, World};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Internal {
    Sword { damage: u8 },
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "value")]
enum Adjacent {
    Gold(u8),
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Bare {
    Number(u8),
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Flat {
    #[serde(flatten)]
    rest: BTreeMap<String, u8>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Sparse {
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<u8>,
    kind: u8,
    amount: u32,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum Nested<T> {
    Inside { before: (u64, String, Option<i16>), entries: BTreeMap<u8, Vec<T>> },
}

#[track_caller]
fn assert_mentions(error: impl ToString, words: &[&str]) {
    let text = error.to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

/// Nests the value deep inside another, and asserts that all three kinds of verification refuse it
/// with an error that contains `words`.
#[track_caller]
fn assert_refused<T: Serialize + DeserializeOwned + PartialEq>(value: T, words: &[&str]) {
    let before = (1 << 40, "text".to_owned(), Some(-300));
    let nested = Nested::Inside { before, entries: [(1, vec![value])].into() };
    assert_mentions(encode_verified(&nested).unwrap_err(), words);
    assert_mentions(encode_message(&nested).unwrap_err(), words);
    let verified = encode(&nested).and_then(|bytes| verify_state::<Nested<T>>(&nested, &bytes));
    assert_mentions(verified.unwrap_err(), words);
}

#[test]
fn each_unsupported_attribute_is_named_with_its_type() {
    assert_refused(Internal::Sword { damage: 1 }, &["::Internal` has `#[serde(tag)]`", "Remove"]);
    assert_refused(Adjacent::Gold(1), &["::Adjacent` has `#[serde(tag, content)]`"]);
    assert_refused(Bare::Number(1), &["::Bare` has `#[serde(untagged)]`"]);
    assert_refused(Flat { rest: BTreeMap::new() }, &["::Flat` has", "flatten"]);
    assert_refused(Sparse { note: None, kind: 9, amount: 1 }, &["::Sparse` has", "_if", "`note`"]);
    assert_refused(serde_json::json!([1]), &["serde_json", "deserialize_any"]);
}

#[test]
fn a_skipped_field_is_found_when_the_bytes_decode_to_another_value() {
    // The first decodes to a value with other bytes, and the second to one with the same bytes.
    for (kind, amount) in [(0, 300), (1, 70_000)] {
        let value = Sparse { note: None, kind, amount };
        assert_ne!(decode_exact::<Sparse>(&encode(&value).unwrap()).unwrap(), value);
        assert_refused(value, &["skip_serializing_if", "`note`"]);
    }
}

#[test]
fn a_value_that_survives_keeps_postcards_bytes() {
    let value = Sparse { note: Some(1), kind: 2, amount: 300 };
    let bytes = postcard::to_stdvec(&value).unwrap();
    assert_eq!(encode_verified(&value).unwrap(), bytes);
    assert_eq!(encode_message(&value).unwrap(), bytes);
    assert_eq!(verify_state::<Sparse>(&value, &bytes), Ok(()));
}

#[test]
fn a_field_that_is_not_read_is_allowed_only_in_a_message() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Trailing(u8, #[serde(skip_deserializing)] u8);

    let value = Trailing(1, 2);
    assert_eq!(encode_message(&value).unwrap(), [1, 2]);
    assert_mentions(encode_verified(&value).unwrap_err(), &["different value"]);
    assert_mentions(verify_state::<Trailing>(&value, &[1, 2]).unwrap_err(), &["different value"]);
}

#[test]
#[allow(clippy::disallowed_types, reason = "the random order is what is tested")]
fn a_state_may_decode_to_a_map_in_another_order() {
    type Map = std::collections::HashMap<u16, u16>;
    let map: Map = (0..500).map(|key| (key, key * 3)).collect();
    assert_eq!(verify_state::<Map>(&map, &encode(&map).unwrap()), Ok(()));
}

#[test]
fn arbitrary_bytes_reveal_only_unsupported_types() {
    assert_mentions(find_unsupported::<Flat>(&[1, 0]).unwrap(), &["::Flat` has", "flatten"]);
    assert_mentions(find_unsupported::<Adjacent>(&[]).unwrap(), &["::Adjacent` has", "content"]);
    assert_eq!(find_unsupported::<Sparse>(&[7]), None);
}

/// Tries to send an item at each tick, and keeps it if that fails.
#[derive(Clone, Serialize, Deserialize)]
struct Shop {
    unsent: Option<Internal>,
}

impl Game for Shop {
    const ID: &'static str = "shop/1";
    type Input = ();
    type Command = ();
    type Message = Internal;
    type Effect = SendError;

    fn new(_: &AreaId) -> Option<Self> {
        Some(Self { unsent: None })
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        let item = Internal::Sword { damage: 3 };
        if let Err(error) = cx.send(&AreaId::default(), &item) {
            self.unsent = Some(item);
            cx.emit(error);
        }
    }
}

#[test]
fn a_world_neither_sends_nor_saves_what_cannot_be_decoded() {
    let (mut world, mut record) = (World::new(Shop { unsent: None }, 0, 60, 1), Record::default());
    assert_eq!(world.encode_verified(), world.encode());
    world.step(&[], &mut record).unwrap();
    assert!(world.message_state().outbox().is_empty());
    assert_mentions(record.effects()[0], &["a message", "::Internal` has `#[serde(tag)]`"]);
    assert_mentions(world.encode_verified().unwrap_err(), &["tick 1", "Internal", "serde(tag)"]);
}
