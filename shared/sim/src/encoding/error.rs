//! Why a value does not survive encoding, and what its author can do about it.

use std::{any::type_name, fmt};

/// A value cannot be encoded and decoded again. The text names the type, the serde attribute and
/// the remedy.
///
/// Type names depend on the compiler, so log the text, and do not keep it in a game's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct EncodingError(Fault);

impl From<Fault> for EncodingError {
    fn from(fault: Fault) -> Self {
        Self(fault)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    InternallyTagged,
    AdjacentlyTagged,
    Untagged,
    Flattened,
    /// The field with this name was left out by `skip_serializing_if`.
    SkippedField(&'static str),
    UnknownLength,
    /// The type asks the decoder what comes next.
    NeedsSelfDescription,
    /// The type asks the decoder for a field's or a variant's name. The enclosing value turns this
    /// into `AdjacentlyTagged` or `Flattened`.
    NeedsIdentifier,
    SerializeFailed,
    DecodeFailed,
    /// The bytes decode, but to another value or with some left over.
    Changed,
}

/// The error type of both probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fault {
    pub cause: Cause,
    /// The innermost type that was being encoded or decoded.
    type_name: Option<&'static str>,
}

impl Fault {
    pub fn new(cause: Cause) -> Self {
        Self { cause, type_name: None }
    }

    /// Blames `T`, unless a type inside it has been blamed already.
    pub fn within<T: ?Sized>(self) -> Self {
        Self { type_name: self.type_name.or(Some(type_name::<T>())), ..self }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.type_name {
            Some(name) => write!(f, "`{}` ", name.trim_start_matches('&'))?,
            None => f.write_str("the value ")?,
        }
        f.write_str(match self.cause {
            Cause::InternallyTagged => {
                "has `#[serde(tag)]`, which postcard cannot decode. Remove the attribute"
            }
            Cause::AdjacentlyTagged => {
                "has `#[serde(tag, content)]`, which postcard cannot decode. Remove the attribute"
            }
            Cause::Untagged => {
                "has `#[serde(untagged)]`, which postcard cannot decode. Remove the attribute"
            }
            Cause::Flattened => {
                "has a field with `#[serde(flatten)]`, or is a map of unknown length, which \
                 postcard cannot encode. Remove the attribute, or collect into a `BTreeMap` first"
            }
            Cause::SkippedField(field) => {
                return write!(
                    f,
                    "has `#[serde(skip_serializing_if)]` on its field `{field}`, and postcard \
                     cannot tell that a field is missing. Remove the attribute"
                );
            }
            Cause::UnknownLength => {
                "is a sequence of unknown length, which postcard cannot encode. Collect it into a \
                 `Vec` first"
            }
            Cause::NeedsSelfDescription | Cause::NeedsIdentifier => {
                "needs a self-describing format (`deserialize_any`), which postcard is not. Use a \
                 struct or a plain enum, or keep the data as a `String`"
            }
            Cause::SerializeFailed => {
                "returned an error from `Serialize`. Look for a variant with `#[serde(skip)]`, or \
                 an enum with `#[serde(tag)]`, and remove the attribute"
            }
            Cause::DecodeFailed => {
                "does not decode from the bytes that were written. Look in it and before it for \
                 `#[serde(skip_serializing)]`, `#[serde(skip_deserializing)]`, a struct with \
                 `#[serde(tag)]`, or a `Deserialize` that refuses what `Serialize` writes"
            }
            Cause::Changed => {
                "decodes to a different value. Look for `#[serde(skip)]`, \
                 `#[serde(skip_serializing)]`, `#[serde(skip_deserializing)]`, a struct with \
                 `#[serde(tag)]`, or a `Deserialize` that alters what `Serialize` writes"
            }
        })
    }
}

impl std::error::Error for Fault {}

impl serde::ser::Error for Fault {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::new(Cause::SerializeFailed)
    }
}

impl serde::de::Error for Fault {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::new(Cause::DecodeFailed)
    }
}

impl From<postcard::Error> for Fault {
    fn from(_: postcard::Error) -> Self {
        Self::new(Cause::DecodeFailed)
    }
}
