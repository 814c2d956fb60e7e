//! A client as a wasm module, and the page that drives it.
//!
//! The module runs the same state machines as a native peer, on one thread. It has no clock and no
//! network: `page/engine.js` sends it one request at a time, and performs the actions in each
//! reply.

mod area_client;
mod call;
mod engine;
#[cfg(target_family = "wasm")]
mod exports;
mod net;
mod page;
mod report;
mod view;

pub use page::{Page, answer};
pub use view::{Sight, View};

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../page/", $name)))),*] };
}

/// The path and contents of each file of the stock page, except the wasm module.
pub const FILES: &[(&str, &str)] = files![
    "index.html",
    "style.css",
    "icon.svg",
    "hushnet.js",
    "engine.js",
    "dialer.js",
    "wires.js",
    "driver.js",
    "tickets.js",
    "page.js",
    "seat.js",
    "upgrade.js",
    "controls.js",
    "crowd.js",
    "overlay.js",
    "dom.js",
    "game.js",
    "types.d.ts"
];
