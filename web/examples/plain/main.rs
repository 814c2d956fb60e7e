//! A module for the browser tests: the arcade game and `league/2` with no views of their own, and
//! the hashes that a fixed list of facts gives in wasm.
#![allow(unsafe_code, reason = "an export needs a fixed name; there is no unsafe block")]

mod facts;
#[allow(dead_code, reason = "a page has one of the two versions")]
#[path = "../league/rules.rs"]
mod league;

fn main() {
    hushnet_web::Page::new().game::<hushnet_arcade::Yard>().game::<league::League2>().run();
}

#[unsafe(no_mangle)]
extern "C" fn fixed_hash(game: usize) -> u64 {
    facts::HASHES[game]()
}

#[unsafe(no_mangle)]
extern "C" fn ball_hash(ticks: u32) -> u64 {
    facts::play_ball(ticks).0
}
