//! A state as a tree of named fields, and the fields in which two differ.

use std::fmt;

use ciborium::Value as Cbor;
use hushnet_base::parse_player_id;
use hushnet_sim::{Game, GameError, World};
use serde_json::{Number, Value};
use serde_test::Configure;

/// The most that are listed, and the characters of a value that are shown.
const MOST: usize = 50;
const SHOWN: usize = 200;

/// A field that has two values where it should have one.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// Its path, such as `game.balls[3].x`. Beside `game` there are hushnet's own, such as `rng`.
    pub field: String,
    /// The value that it should have, as JSON. A long one is cut short.
    pub expected: String,
    /// The value that it has.
    pub found: String,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {} instead of {}", self.field, self.found, self.expected)
    }
}

/// By way of CBOR's model, because JSON's own serializer takes only text and numbers for keys.
fn json_of(value: Cbor) -> Value {
    let key = |key| match json_of(key) {
        Value::String(text) => text,
        other => other.to_string(),
    };
    match value {
        Cbor::Integer(number) => {
            let number = i128::from(number);
            Number::from_i128(number).map_or_else(|| number.to_string().into(), Value::Number)
        }
        Cbor::Float(number) => {
            Number::from_f64(number).map_or_else(|| number.to_string().into(), Value::Number)
        }
        Cbor::Bytes(bytes) => bytes.into(),
        Cbor::Text(text) => text.into(),
        Cbor::Bool(truth) => truth.into(),
        Cbor::Tag(_, inner) => json_of(*inner),
        Cbor::Array(items) => items.into_iter().map(json_of).collect(),
        Cbor::Map(entries) => {
            entries.into_iter().map(|(name, value)| (key(name), json_of(value))).collect()
        }
        _ => Value::Null,
    }
}

/// A whole state as JSON.
pub fn tree<G: Game>(world: &World<G>) -> Result<Value, GameError> {
    // `readable` has each type take the form that it has in JSON, such as text for a player.
    Cbor::serialized(&world.named().readable())
        .map(json_of)
        .map_err(|cause| GameError::unsavable(world.tick(), cause))
}

#[derive(Default)]
struct Found {
    values: Vec<Difference>,
    /// Maps that have the same keys in another order.
    orders: Vec<Difference>,
}

fn show(value: Option<&Value>) -> String {
    let mut text = value.map_or_else(|| "missing".to_owned(), Value::to_string);
    if let Some((at, _)) = text.char_indices().nth(SHOWN) {
        text.replace_range(at.., "…");
    }
    text
}

impl Found {
    fn compare(&mut self, field: &str, expected: Option<&Value>, found: Option<&Value>) {
        match (expected, found) {
            _ if self.values.len() >= MOST => {}
            (Some(Value::Array(a)), Some(Value::Array(b))) => {
                (0..a.len().max(b.len()))
                    .for_each(|at| self.compare(&format!("{field}[{at}]"), a.get(at), b.get(at)));
            }
            (Some(Value::Object(a)), Some(Value::Object(b))) => {
                if self.orders.len() < MOST && !a.keys().eq(b.keys()) {
                    let [expected, found] = [a, b].map(|map| {
                        format!("in the order {}", show(Some(&map.keys().cloned().collect())))
                    });
                    self.orders.push(Difference { field: field.to_owned(), expected, found });
                }
                for key in a.keys().chain(b.keys().filter(|key| !a.contains_key(*key))) {
                    let is_name = key.chars().all(|c| c.is_alphanumeric() || c == '_')
                        && !key.starts_with(char::is_numeric)
                        && parse_player_id(key).is_none();
                    let field = if is_name {
                        format!("{field}.{key}")
                    } else {
                        format!("{field}[{}]", key.escape_debug())
                    };
                    self.compare(field.trim_start_matches('.'), a.get(key), b.get(key));
                }
            }
            // As text, 0.0 and -0.0 differ, as they do in a hash.
            _ if expected.map(Value::to_string) == found.map(Value::to_string) => {}
            _ => self.values.push(Difference {
                field: field.to_owned(),
                expected: show(expected),
                found: show(found),
            }),
        }
    }
}

/// The first fields that differ, the game's first. If none does, the maps whose order does.
pub(crate) fn differences<G: Game>(
    expected: &World<G>,
    found: &World<G>,
) -> Result<Vec<Difference>, GameError> {
    let mut all = Found::default();
    all.compare("", Some(&tree(expected)?), Some(&tree(found)?));
    Ok(if all.values.is_empty() { all.orders } else { all.values })
}
