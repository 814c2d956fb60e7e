//! The messages of package `hushnet.v1`, generated from the `.proto` files beside this crate.
#![allow(missing_docs)]

include!(concat!(env!("OUT_DIR"), "/hushnet.v1.rs"));

/// The admin API's `FileDescriptorSet`.
pub const ADMIN_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/admin.bin"));
