//! Changes one field of a protobuf message, at any depth, and keeps the rest readable.

use arbitrary::{Result, Unstructured};
use prost::encoding::{decode_varint, encode_varint};

const DEPTH: u32 = 8;
const VARINT: u64 = 0;
const FIXED: u64 = 1;
const BYTES: u64 = 2;

#[derive(Clone)]
struct Field {
    /// The field's number and its wire type.
    key: u64,
    number: u64,
    bytes: Vec<u8>,
}

fn parse(mut rest: &[u8]) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    while !rest.is_empty() {
        let key = decode_varint(&mut rest).ok().filter(|key| (8..256).contains(key))?;
        let (number, length) = match key & 7 {
            VARINT => (decode_varint(&mut rest).ok()?, 0),
            FIXED => (u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?), 0),
            BYTES => (0, decode_varint(&mut rest).ok()? as usize),
            5 => (0, 4),
            _ => return None,
        };
        fields.push(Field { key, number, bytes: rest.split_off(..length)?.to_vec() });
    }
    Some(fields)
}

fn encode(fields: Vec<Field>) -> Vec<u8> {
    let mut message = Vec::new();
    for Field { key, number, bytes } in fields {
        encode_varint(key, &mut message);
        match key & 7 {
            VARINT => encode_varint(number, &mut message),
            FIXED => message.extend(number.to_le_bytes()),
            BYTES => encode_varint(bytes.len() as u64, &mut message),
            _ => {}
        }
        message.extend(bytes);
    }
    message
}

/// Picks a number that is near the old one, near zero, near a power of two, or arbitrary.
fn number(old: u64, input: &mut Unstructured<'_>) -> Result<u64> {
    let base = match input.int_in_range(0..=3)? {
        0 => old,
        1 => 0,
        2 => 1 << input.int_in_range(0..=63)?,
        _ => return input.arbitrary(),
    };
    let step: i8 = input.arbitrary()?;
    Ok(base.wrapping_add_signed((step >> input.int_in_range(0..=7)?).into()))
}

/// Replaces a few bytes with a few others, or with a varint.
pub(crate) fn splice(bytes: &[u8], input: &mut Unstructured<'_>) -> Result<Vec<u8>> {
    let start = input.int_in_range(0..=bytes.len())?;
    let (end, mut new) = (bytes.len().min(start + input.int_in_range(0..=10)?), Vec::new());
    match input.int_in_range(0..=15)? {
        8.. => encode_varint(number(0, input)?, &mut new),
        length => new.extend(input.bytes(length)?),
    }
    Ok([&bytes[..start], &new, &bytes[end..]].concat())
}

fn mangle_at(depth: u32, message: &[u8], input: &mut Unstructured<'_>) -> Result<Vec<u8>> {
    let Some(mut fields) = parse(message).filter(|_| depth < DEPTH) else {
        return splice(message, input);
    };
    let at = input.int_in_range(0..=fields.len().saturating_sub(1))?;
    match (input.int_in_range(0..=15)?, fields.get_mut(at)) {
        (0, _) => return splice(message, input),
        (1 | 2, _) | (_, None) => {
            let key = input.int_in_range(1..=15)? << 3 | input.int_in_range(VARINT..=BYTES)?;
            let nests = key & 7 == BYTES && input.arbitrary()?;
            let bytes = if nests { mangle_at(depth + 1, &[], input)? } else { Vec::new() };
            fields.push(Field { key, number: number(0, input)?, bytes });
        }
        (3, _) => drop(fields.remove(at)),
        (4, Some(field)) => {
            let copies = vec![field.clone(); input.int_in_range(1..=4)?];
            fields.extend(copies);
        }
        (5, Some(field)) => field.key = input.int_in_range(1..=15)? << 3 | field.key & 7,
        (_, Some(field)) if field.key & 7 == BYTES => {
            field.bytes = mangle_at(depth + 1, &field.bytes, input)?;
        }
        (_, Some(field)) => field.number = number(field.number, input)?,
    }
    Ok(encode(fields))
}

/// Returns the message with one change, or unchanged if the fuzzer's input is used up.
pub(crate) fn mangle(message: &[u8], input: &mut Unstructured<'_>) -> Vec<u8> {
    let mangled = (!input.is_empty()).then(|| mangle_at(0, message, input).ok());
    mangled.flatten().unwrap_or_else(|| message.to_vec())
}
