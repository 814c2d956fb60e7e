//! `cargo xtask`: builds and starts the demo, the page, the checks and the benchmarks.

use std::{env, ffi::OsString, process::ExitCode};

use anyhow::Result;
use xtask::{Toolchain, cargo_at, root};

const USAGE: &str = "Usage: cargo xtask <COMMAND>

Commands:
  demo    Build the page and the binary, start an event, and print its link. It takes the flags of hushnet demo
  page    Build the page, and print its folder. With --game ball, that game's
  accept  Run the named checks at full size, or all of them
  bench   Measure hushnet beside GGRS, and print the ratios
  seed    Run one seed of a sweep, and print its scenario and report";

/// How long the demo runs when it has a page, so that there is time to show it to others.
const DEMO_SECONDS: &str = "3600";

fn main() -> Result<ExitCode> {
    let words: Vec<OsString> = env::args_os().skip(1).collect();
    let has = |flag: &str| {
        words.iter().any(|word| word.to_string_lossy().split('=').next() == Some(flag))
    };
    let mut cargo = cargo_at(env!("CARGO"));
    cargo.args(["run", "--manifest-path"]).arg(root().join("Cargo.toml"));
    let task = words.first().and_then(|word| word.to_str());
    let is_ball = words.iter().any(|word| word == "--game=ball")
        || words.windows(2).any(|pair| pair == ["--game", "ball"]);
    let build_page = if is_ball { Toolchain::build_ball_page } else { Toolchain::build_page };
    if task == Some("demo") {
        cargo.args(["--profile", "demo", "--no-default-features"]);
        cargo.args(is_ball.then_some("--features=ball"));
    } else {
        cargo.arg("--release");
    }
    match task {
        Some("page") if words.len() == 1 || is_ball => {
            println!("{}", build_page(&Toolchain::find()?)?.display());
            return Ok(ExitCode::SUCCESS);
        }
        Some("demo") if has("--help") || has("-h") || has("--page") => {
            _ = cargo.arg("--").args(&words)
        }
        Some("demo") => {
            cargo.arg("--").args(&words);
            match Toolchain::find() {
                Ok(toolchain) => {
                    cargo.arg("--page").arg(build_page(&toolchain)?);
                    if !has("--seconds") {
                        cargo.args(["--seconds", DEMO_SECONDS]);
                    }
                }
                Err(cause) => {
                    eprintln!("There is no page, because {cause}. This is the terminal demo.")
                }
            }
        }
        Some("accept" | "seed") => {
            _ = cargo.args(["--quiet", "--package", "hushnet-e2e", "--"]).args(&words)
        }
        Some("bench") => {
            _ = cargo
                .args(["--package", "hushnet-bench", "--features", "bevy", "--"])
                .args(&words[1..])
        }
        word => {
            eprintln!("{USAGE}");
            return Ok(ExitCode::from(if matches!(word, Some("help" | "--help" | "-h")) {
                0
            } else {
                2
            }));
        }
    }
    Ok(ExitCode::from(cargo.status()?.code().map_or(1, |code| code as u8)))
}
