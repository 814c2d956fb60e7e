//! The wasm module of the game's page.

fn main() {
    hushnet::Page::new().view::<hushnet_ball::Scene>().run();
}
