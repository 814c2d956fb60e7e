//! The guide's program with no window, run as the guide says.

use hushnet_e2e::browser::{self, Size};

const COMETS: &str = env!("CARGO_BIN_EXE_comets");

#[test]
fn it_has_the_commands() {
    hushnet_e2e::packaging::try_game(COMETS.as_ref(), 200).unwrap();
}

#[test]
#[ignore = "needs chromium, chromedriver and Rust for wasm"]
fn a_page_joins_late_and_plays() {
    browser::comets(COMETS.as_ref(), Size::untimed(0)).unwrap();
}
