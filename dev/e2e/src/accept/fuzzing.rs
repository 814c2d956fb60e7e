//! Runs each fuzz target for ten minutes. It needs `cargo-fuzz` and a C++ compiler.

use std::process::Command;

use anyhow::{Context, Result, ensure};

const TARGETS: [&str; 4] = ["hosted", "mesh", "lobbies", "files"];

/// The code has no `unsafe`, so it runs with overflow checks and no sanitizer.
fn run(target: &str) -> Result<String> {
    let build = "--sanitizer none --no-trace-compares --codegen-units 16 --features libfuzzer";
    let limits = "-max_total_time=600 -timeout=10 -rss_limit_mb=1024 -max_len=512 -len_control=0";
    let call =
        format!("fuzz run --fuzz-dir dev/fuzz {build} --target-dir target {target} -- {limits}");
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.args(call.split(' ')).env("CARGO_PROFILE_RELEASE_LTO", "off").output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    let mut last: Vec<_> = log.lines().rev().take(40).collect();
    last.reverse();
    ensure!(output.status.success(), "{target}:\n{}", last.join("\n"));
    let runs = last
        .iter()
        .find_map(|line| line.strip_prefix("Done "))
        .context("it did not say how far it got")?;
    Ok(format!("{target}: {runs}"))
}

pub fn fuzz() -> Result<String> {
    Ok(TARGETS.map(run).into_iter().collect::<Result<Vec<_>>>()?.join("; "))
}
