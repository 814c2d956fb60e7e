//! The messages of package `hushnet.v1`, generated from the `.proto` files beside this crate.
#![allow(missing_docs)]

include!(concat!(env!("OUT_DIR"), "/hushnet.v1.rs"));
