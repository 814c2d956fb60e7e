//! See [`hushnet_fuzz::hosted`].
#![no_main]
#![allow(clippy::disallowed_types, reason = "the macro can write a file")]

libfuzzer_sys::fuzz_target!(|data: &[u8]| hushnet_fuzz::hosted(data));
