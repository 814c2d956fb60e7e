//! A serializer that writes nothing, and stops at the first thing that postcard cannot represent.

use serde::ser::{self, Serialize, Serializer};

use super::error::{Cause, Fault};

/// Finds a skipped field, a collection of unknown length, or a `Serialize` that fails.
pub(super) fn find_fault<T: Serialize>(value: &T) -> Option<Fault> {
    visit(value).err()
}

fn visit<T: Serialize + ?Sized>(value: &T) -> Result<(), Fault> {
    value.serialize(Probe).map_err(Fault::within::<T>)
}

struct Probe;

/// Implements methods that have nothing to check. Each returns the expression after the arrow.
macro_rules! accept {
    ($($method:ident($($argument:ty),*)),* => $output:ty: $value:expr) => {
        $(fn $method(self, $(_: $argument),*) -> Result<$output, Fault> {
            Ok($value)
        })*
    };
}

impl Serializer for Probe {
    type Ok = ();
    type Error = Fault;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    accept! {
        serialize_bool(bool), serialize_char(char), serialize_f32(f32), serialize_f64(f64),
        serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64),
        serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64),
        serialize_i128(i128), serialize_u128(u128), serialize_str(&str), serialize_bytes(&[u8]),
        serialize_none(), serialize_unit(), serialize_unit_struct(&'static str),
        serialize_unit_variant(&'static str, u32, &'static str)
        => (): ()
    }

    accept! {
        serialize_tuple(usize),
        serialize_tuple_struct(&'static str, usize),
        serialize_tuple_variant(&'static str, u32, &'static str, usize),
        serialize_struct(&'static str, usize),
        serialize_struct_variant(&'static str, u32, &'static str, usize)
        => Self: Probe
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Fault> {
        visit(value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Result<(), Fault> {
        visit(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        value: &T,
    ) -> Result<(), Fault> {
        visit(value)
    }

    fn serialize_seq(self, length: Option<usize>) -> Result<Self, Fault> {
        length.map(|_| self).ok_or(Fault::new(Cause::UnknownLength))
    }

    /// Serde writes a struct that has a flattened field as a map of unknown length.
    fn serialize_map(self, length: Option<usize>) -> Result<Self, Fault> {
        length.map(|_| self).ok_or(Fault::new(Cause::Flattened))
    }

    fn collect_str<T: std::fmt::Display + ?Sized>(self, _: &T) -> Result<(), Fault> {
        Ok(())
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// Implements the traits for values whose elements have no names.
macro_rules! visit_elements {
    ($($name:ident: $($method:ident),+;)*) => {
        $(impl ser::$name for Probe {
            type Ok = ();
            type Error = Fault;

            $(fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Fault> {
                visit(value)
            })+

            accept!(end() => (): ());
        })*
    };
}

visit_elements! {
    SerializeSeq: serialize_element;
    SerializeTuple: serialize_element;
    SerializeTupleStruct: serialize_field;
    SerializeTupleVariant: serialize_field;
    SerializeMap: serialize_key, serialize_value;
}

/// Implements the traits for values with named fields.
macro_rules! visit_fields {
    ($($name:ident),*) => {
        $(impl ser::$name for Probe {
            type Ok = ();
            type Error = Fault;

            fn serialize_field<T: Serialize + ?Sized>(
                &mut self,
                _: &'static str,
                value: &T,
            ) -> Result<(), Fault> {
                visit(value)
            }

            fn skip_field(&mut self, field: &'static str) -> Result<(), Fault> {
                Err(Fault::new(Cause::SkippedField(field)))
            }

            accept!(end() => (): ());
        })*
    };
}

visit_fields!(SerializeStruct, SerializeStructVariant);
