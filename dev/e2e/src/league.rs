//! A studio's own binary, with two versions of one game.

#[path = "../../../web/examples/league/rules.rs"]
mod rules;

fn main() -> std::process::ExitCode {
    hushnet::Cli::new().game::<rules::League1>("league-1").game::<rules::League2>("league-2").run()
}
