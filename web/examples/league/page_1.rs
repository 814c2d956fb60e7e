//! A module for the browser tests: the page of `league/1`.

#[allow(dead_code, reason = "a page has one of the two versions")]
mod rules;

fn main() {
    hushnet::Page::new().game::<rules::League1>().run();
}
