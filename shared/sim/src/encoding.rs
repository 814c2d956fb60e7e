//! Encodes a game's values with postcard, and verifies that they can be decoded again.
//!
//! Postcard is not self-describing: it writes no field names and no types. Several serde
//! attributes depend on those, so they produce bytes that decode wrongly or not at all. The probes
//! find out which attribute is the cause.

mod de_probe;
mod error;
mod ser_probe;

/// The hash of an encoded state.
pub fn hash_bytes(state: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(state)
}

#[cfg(test)]
mod tests;

pub use error::EncodingError;
use error::{Cause, Fault};
use serde::{Serialize, de::DeserializeOwned};

/// Encodes a value without verifying it.
pub(crate) fn encode<T: Serialize>(value: &T) -> Result<Vec<u8>, EncodingError> {
    postcard::to_stdvec(value).map_err(|_| {
        let fault = ser_probe::find_fault(value);
        fault.unwrap_or(Fault::new(Cause::SerializeFailed).within::<T>()).into()
    })
}

/// Decodes a value, and fails if any bytes are left over.
pub fn decode_exact<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Some(value),
        _ => None,
    }
}

/// Encodes an input or a command, and verifies that the bytes decode to an equal value.
pub fn encode_verified<T>(value: &T) -> Result<Vec<u8>, EncodingError>
where
    T: Serialize + DeserializeOwned + PartialEq,
{
    let bytes = encode(value)?;
    if decode_exact::<T>(&bytes).as_ref() != Some(value) {
        return Err(diagnose::<T>(value, &bytes));
    }
    Ok(bytes)
}

/// Encodes a message, and verifies that another area can decode it.
///
/// Messages need not implement `PartialEq`, and their receiver ignores trailing bytes. So a message
/// that decodes is refused only if a skipped field has shifted the fields after it.
pub fn encode_message<T>(message: &T) -> Result<Vec<u8>, EncodingError>
where
    T: Serialize + DeserializeOwned,
{
    let bytes = encode(message)?;
    let is_intact = postcard::from_bytes::<T>(&bytes).is_ok_and(|copy| {
        ser_probe::find_fault(message).is_none() || is_faithful_copy(message, &bytes, &copy)
    });
    if is_intact { Ok(bytes) } else { Err(diagnose::<T>(message, &bytes)) }
}

/// Verifies that `bytes`, the encoding of a state, decode completely to the same state.
/// `Owned` is the type that is decoded, since `state` may consist of references.
pub(crate) fn verify_state<Owned>(state: &impl Serialize, bytes: &[u8]) -> Result<(), EncodingError>
where
    Owned: Serialize + DeserializeOwned,
{
    if decode_exact::<Owned>(bytes).is_some_and(|copy| is_faithful_copy(state, bytes, &copy)) {
        return Ok(());
    }
    // A browser never hosts an area, so leave the probe out of the wasm module. The probe would add
    // a second decoder of the whole state to the download.
    if cfg!(target_family = "wasm") {
        return Err(Fault::new(Cause::Changed).into());
    }
    Err(diagnose::<Owned>(state, bytes))
}

/// Reports an attribute that postcard does not support, if decoding `bytes` as a `T` reaches one.
/// The bytes may be arbitrary: it is no error if they are simply not a `T`.
pub fn find_unsupported<T: DeserializeOwned>(bytes: &[u8]) -> Option<EncodingError> {
    let fault = de_probe::find_fault::<T>(bytes)?;
    (fault.cause != Cause::DecodeFailed).then(|| fault.into())
}

/// Compares two values that have no `PartialEq`. `bytes` are the encoding of `original`.
fn is_faithful_copy(original: &impl Serialize, bytes: &[u8], copy: &impl Serialize) -> bool {
    // A decoded `HashMap` has the same entries in another order, and has lost nothing.
    let has_same_bytes = postcard::to_stdvec(copy)
        .is_ok_and(|again| again == bytes || byte_counts(&again) == byte_counts(bytes));
    // After a skipped field, the same bytes can be the encoding of another value.
    let cause = |fault: Fault| fault.cause;
    has_same_bytes
        && ser_probe::find_fault(original).map(cause) == ser_probe::find_fault(copy).map(cause)
}

/// How often each byte occurs.
fn byte_counts(bytes: &[u8]) -> [usize; 256] {
    let mut counts = [0; 256];
    for &byte in bytes {
        counts[usize::from(byte)] += 1;
    }
    counts
}

/// Finds out why a value did not survive encoding and decoding.
#[cold]
fn diagnose<T: DeserializeOwned>(value: &impl Serialize, bytes: &[u8]) -> EncodingError {
    // A skipped field shifts the later bytes, so the decoder would blame the wrong type.
    let fault = ser_probe::find_fault(value).or_else(|| de_probe::find_fault::<T>(bytes));
    fault.unwrap_or(Fault::new(Cause::Changed)).into()
}
