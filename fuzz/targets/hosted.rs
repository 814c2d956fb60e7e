//! See [`hushnet_fuzz::hosted`].
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| hushnet_fuzz::hosted(data));
