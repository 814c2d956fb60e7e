//! Scenarios with several real processes. CI runs them at a small size, and `cargo xtask accept` at
//! full size.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

pub mod audit;
pub mod bevy_windows;
pub mod browser;
pub mod cdn;
pub mod collector;
pub mod grpcurl;
pub mod internet;
pub mod jaeger;
pub mod kubernetes;
pub mod losses;
pub mod mesh_game;
pub mod misbehaving_client;
pub mod multi_process;
pub mod packaging;
pub mod restarts;
pub mod shows;
mod tap;
pub mod web;

pub use hushnet_process as binary;
