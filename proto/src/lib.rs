//! The messages of package `hushnet.v1`, generated from the `.proto` files beside this crate.
#![allow(missing_docs)]

include!(concat!(env!("OUT_DIR"), "/hushnet.v1.rs"));

/// The admin API's `FileDescriptorSet`.
pub const ADMIN_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/admin.bin"));

impl EventKind {
    /// Every kind except `Unspecified`, with the name that metrics and flags use for it.
    pub fn named() -> impl Iterator<Item = (Self, String)> {
        let kinds = (1..).map_while(|number| Self::try_from(number).ok());
        kinds
            .map(|kind| (kind, kind.as_str_name().trim_start_matches("EVENT_KIND_").to_lowercase()))
    }
}
