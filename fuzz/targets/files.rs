//! See [`hushnet_fuzz::files`].
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| hushnet_fuzz::files(data));
