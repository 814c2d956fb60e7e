//! The `hushnet` binary, with the stock games.

fn main() -> std::process::ExitCode {
    hushnet::Cli::new()
        .game::<hushnet_arcade::Yard>("arcade")
        .game::<hushnet_plaza::Plaza>("plaza")
        .run()
}
