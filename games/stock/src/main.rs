//! The `hushnet` binary, with the stock games. Built for wasm, it is their page's module.

#[cfg(not(target_family = "wasm"))]
fn main() -> std::process::ExitCode {
    hushnet::Cli::new()
        .game::<hushnet_arcade::Yard>("arcade")
        .game::<hushnet_plaza::Plaza>("plaza")
        .run()
}

#[cfg(target_family = "wasm")]
fn main() {
    hushnet::Page::new().view::<hushnet_arcade::Scene>().view::<hushnet_plaza::Scene>().run();
}
