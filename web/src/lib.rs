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

#[cfg(not(target_family = "wasm"))]
macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../page/", $name)))),*] };
}

/// The path and contents of each file of the stock page, except the wasm module.
#[cfg(not(target_family = "wasm"))]
pub const FILES: &[(&str, &str)] = files![
    "index.html",
    "style.css",
    "icon.svg",
    "page.json",
    "package.json",
    "types.d.ts",
    "game.js",
    "hushnet.js",
    "engine.js",
    "dialer.js",
    "wires.js",
    "driver.js",
    "tickets.js",
    "viewer/texts.json",
    "viewer/page.js",
    "viewer/loop.js",
    "viewer/options.js",
    "viewer/texts.js",
    "viewer/status.js",
    "viewer/seat.js",
    "viewer/name.js",
    "viewer/rewind.js",
    "viewer/offset.js",
    "viewer/memory.js",
    "viewer/sound.js",
    "viewer/invite.js",
    "viewer/upgrade.js",
    "viewer/controls.js",
    "viewer/crowd.js",
    "viewer/scores.js",
    "viewer/overlay.js",
    "viewer/dom.js"
];
