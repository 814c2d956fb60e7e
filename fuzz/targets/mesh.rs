//! See [`hushnet_fuzz::mesh`].
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| hushnet_fuzz::mesh(data));
