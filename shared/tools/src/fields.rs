//! Lists the fields in which two states differ.

use std::fmt;

use hushnet_base::parse_player_id;
use hushnet_protocol::state_json;
use hushnet_sim::{Game, GameError, World};
use serde_json::Value;

/// The maximum number of differences listed.
const MAX_DIFFERENCES: usize = 50;
/// The maximum number of characters shown of a value.
const MAX_VALUE_CHARS: usize = 200;

/// A field whose value differs between two states that should be equal.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The field's path, such as `game.balls[3].x`. Paths outside `game`, such as `rng`, are
    /// hushnet's own state.
    pub field: String,
    /// The expected value, as JSON. A long value is truncated.
    pub expected: String,
    /// The actual value, in the same form.
    pub found: String,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {} instead of {}", self.field, self.found, self.expected)
    }
}

/// Collects differences during a walk over two trees.
#[derive(Default)]
struct Comparison {
    values: Vec<Difference>,
    /// Maps that have the same keys in another order.
    reordered: Vec<Difference>,
}

fn show(value: Option<&Value>) -> String {
    let mut text = value.map_or_else(|| "missing".to_owned(), Value::to_string);
    if let Some((at, _)) = text.char_indices().nth(MAX_VALUE_CHARS) {
        text.replace_range(at.., "…");
    }
    text
}

impl Comparison {
    fn compare(&mut self, field: &str, expected: Option<&Value>, found: Option<&Value>) {
        match (expected, found) {
            _ if self.values.len() >= MAX_DIFFERENCES => {}
            (Some(Value::Array(a)), Some(Value::Array(b))) => {
                (0..a.len().max(b.len()))
                    .for_each(|at| self.compare(&format!("{field}[{at}]"), a.get(at), b.get(at)));
            }
            (Some(Value::Object(a)), Some(Value::Object(b))) => {
                if self.reordered.len() < MAX_DIFFERENCES && !a.keys().eq(b.keys()) {
                    let [expected, found] = [a, b].map(|map| {
                        format!("in the order {}", show(Some(&map.keys().cloned().collect())))
                    });
                    self.reordered.push(Difference { field: field.to_owned(), expected, found });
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

/// Lists the first fields that differ, starting with the game's own. If all values are equal, lists
/// the maps whose keys are in a different order.
pub(crate) fn differences<G: Game>(
    expected: &World<G>,
    found: &World<G>,
) -> Result<Vec<Difference>, GameError> {
    let mut comparison = Comparison::default();
    comparison.compare("", Some(&state_json(expected)?), Some(&state_json(found)?));
    Ok(if comparison.values.is_empty() { comparison.reordered } else { comparison.values })
}
