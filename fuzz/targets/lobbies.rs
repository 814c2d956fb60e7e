//! See [`hushnet_fuzz::lobbies`].
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| hushnet_fuzz::lobbies(data));
