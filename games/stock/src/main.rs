//! The `hushnet` binary, with the stock games. Built for wasm, it is the module of the page of the
//! arcade and the plaza.

/// With glibc's allocator, a load test over HTTP spends a third of its time allocating.
#[cfg(not(any(target_family = "wasm", debug_assertions)))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[cfg(not(target_family = "wasm"))]
fn main() -> std::process::ExitCode {
    let cli = hushnet::Cli::new()
        .game::<hushnet_arcade::Yard>("arcade")
        .game::<hushnet_plaza::Plaza>("plaza");
    #[cfg(feature = "ball")]
    let cli = cli.game::<hushnet_ball::Ball>("ball");
    cli.run()
}

#[cfg(target_family = "wasm")]
fn main() {
    hushnet::Page::new().view::<hushnet_arcade::Scene>().view::<hushnet_plaza::Scene>().run();
}
