//! Converts states and reports to JSON, for people and for backends.

use ciborium::Value as Cbor;
use hushnet_proto::Report;
use hushnet_sim::{Game, GameError, World};
use serde_json::{Number, Value};
use serde_test::Configure;

/// Converts a CBOR value to JSON. States are serialized to CBOR first, because `serde_json` accepts
/// only strings and numbers as map keys.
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
        Cbor::Bool(flag) => flag.into(),
        Cbor::Tag(_, inner) => json_of(*inner),
        Cbor::Array(items) => items.into_iter().map(json_of).collect(),
        Cbor::Map(entries) => {
            entries.into_iter().map(|(name, value)| (key(name), json_of(value))).collect()
        }
        _ => Value::Null,
    }
}

/// A report as a backend gets it, from a webhook or from the command line. The game's JSON is copied
/// and not parsed, so that its numbers stay exact.
pub fn report_json(Report { id, area, tick, json }: &Report) -> String {
    let [id, area] = [id, area].map(|text| Value::from(text.as_str()));
    format!(r#"{{"id":{id},"area":{area},"tick":{tick},"report":{json}}}"#)
}

/// A whole state as JSON.
pub fn state_json<G: Game>(world: &World<G>) -> Result<Value, GameError> {
    // `readable` selects each type's human-readable form, such as a string for a player id.
    Cbor::serialized(&world.with_field_names().readable())
        .map(json_of)
        .map_err(|cause| GameError::unsavable(world.tick(), cause))
}
