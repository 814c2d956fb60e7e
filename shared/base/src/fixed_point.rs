//! Fixed-point numbers.

/// A number with 48 integer and 16 fractional bits, whose arithmetic is the same on every machine.
///
/// Write constants as `Fixed::lit("0.25")`. Its methods are those of the crate `fixed`, version 1.
pub type Fixed = fixed::types::I48F16;
