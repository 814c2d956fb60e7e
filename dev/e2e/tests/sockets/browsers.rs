//! The page in real browsers.

use std::fs;

use hushnet_e2e::{
    browser::{self, Size},
    web::get,
};

use crate::{
    cluster::prepare,
    errors::assert_fails,
    process::{address, serve},
};

fn run<E: std::fmt::Debug>(scenario: impl FnOnce() -> Result<String, E>) {
    let _data = prepare();
    println!("{}", scenario().unwrap());
}

#[test]
#[ignore = "needs chromium, chromedriver and Rust for wasm"]
fn a_small_page_verifies_hashes_in_silence() {
    run(|| browser::watch(Size::untimed(3)));
}

#[test]
#[ignore = "needs chromium, chromedriver and Rust for wasm"]
fn a_page_plays_by_keyboard_touch_and_gamepad_and_cheers_and_votes() {
    run(|| browser::play(Size::untimed(0)));
}

#[test]
#[ignore = "needs chromium, chromedriver and Rust for wasm"]
fn a_page_plays_on_a_bad_link() {
    run(|| browser::lossy(Size::untimed(4)));
}

#[test]
#[ignore = "needs chromium, chromedriver and Rust for wasm"]
fn a_hidden_tab_gives_up_its_seat_and_catches_up() {
    run(|| browser::hidden(Size::untimed(6)));
}

#[test]
#[ignore = "needs chromium, chromedriver and Rust for wasm"]
fn a_page_with_no_udp_uses_a_websocket() {
    run(|| browser::no_udp(Size::untimed(0)));
}

#[test]
#[ignore = "needs chromium, chromedriver and Rust for wasm"]
fn a_page_says_what_is_true_in_every_situation() {
    run(browser::situations);
}

#[test]
#[ignore = "needs chromium, chromedriver, npm and Rust for wasm"]
fn a_page_fits_every_screen_and_passes_an_audit() {
    run(|| browser::layouts(Size::untimed(0)));
}

#[test]
#[ignore = "needs chromium, chromedriver and Rust for wasm"]
fn a_page_works_by_keyboard_and_remembers_its_viewer() {
    run(browser::viewer);
}

#[test]
#[ignore = "needs chromium, chromedriver and Rust for wasm"]
fn a_page_rewinds_to_the_same_hashes() {
    run(|| browser::rewind(Size::untimed(4)));
}

#[test]
#[ignore = "needs chromium, chromedriver, npm and Rust for wasm"]
fn a_page_works_in_a_frame_a_stream_and_a_bundler() {
    run(browser::embedding);
}

#[test]
#[ignore = "needs firefox, geckodriver and Rust for wasm"]
fn a_page_works_in_firefox() {
    run(browser::firefox);
}

#[test]
#[ignore = "needs chromium, chromedriver and Rust for wasm"]
fn a_page_shows_a_ticket_and_follows_redirects_drains_and_hand_overs() {
    run(browser::town);
}

#[test]
#[ignore = "needs chromium, chromedriver and Rust for wasm"]
fn wasm_gives_the_same_hashes() {
    run(|| browser::fixed_facts(1800));
}

#[test]
fn a_page_is_its_own_files_over_the_stock_ones_and_nothing_else() {
    let (data, folder) = (prepare(), tempfile::tempdir().unwrap());
    let page = format!("--page {}", folder.path().display());
    let refused = format!("serve --listen 127.0.0.1:0 --data {} {page}", data.path().display());
    assert_fails(&refused, 2, "it has no game.wasm");
    fs::write(folder.path().join("game.wasm"), "text").unwrap();
    assert_fails(&refused, 2, "is not a wasm module");
    for (name, text) in [("game.wasm", "\0asm"), ("game.js", "own"), (".secret", "hidden")] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let _server = serve(data.path(), &format!("--http 127.0.0.1:0 {page}"));
    let get = |path| get(&address(data.path(), "http"), path).unwrap();
    assert_eq!(get("/game.js"), (200, "own".to_owned()));
    assert!(get("/").1.contains("<canvas") && get("/event.json").1.contains("sprocket-yard/1"));
    assert_eq!([get("/.secret").0, get("/%2e%2e%2fkey").0, get("/link").0], [404, 404, 400]);
}

#[test]
#[ignore = "needs chromium, chromedriver and Rust for wasm"]
fn a_page_fetches_a_level_once_and_has_all_of_the_crowds_controls() {
    run(browser::ball);
}

#[test]
#[ignore = "needs chromium, chromedriver and Rust for wasm"]
fn a_page_reloads_into_a_new_version_and_keeps_its_seat() {
    run(|| browser::upgrade(Size::untimed(0)));
}

#[test]
#[ignore = "needs chromium, chromedriver and Rust for wasm"]
fn a_page_on_segments_votes_replays_steps_in_and_renews_its_ticket() {
    run(browser::segments);
}
