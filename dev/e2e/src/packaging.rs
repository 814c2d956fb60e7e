//! Builds the crates the way that users get them, outside the checkout. A build from Git uses the
//! last commit.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
pub use xtask::root;
use xtask::{Toolchain, cargo_at, target};

use crate::binary::Process;

fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Runs cargo. It shares the workspace's target folder, so that dependencies are not built again.
pub(crate) fn cargo(folder: &Path, arguments: &str) -> Result<String> {
    output(
        cargo_at(env!("CARGO"))
            .current_dir(folder)
            .env("CARGO_TARGET_DIR", target())
            .args(arguments.split(' ')),
    )
}

fn report(program: &Path, arguments: &str) -> Result<Value> {
    Ok(serde_json::from_str(&output(
        Command::new(program).args(arguments.split(' ')).arg("--json"),
    )?)?)
}

fn demo(program: &Path) -> Result<String> {
    let verified =
        report(program, "demo --watchers 100 --seconds 5")?["checkpoints_verified"].take();
    ensure!(verified.as_u64() > Some(0), "the demo has verified nothing");
    Ok(format!("its demo has verified {verified} hashes"))
}

/// The names of all crates that `hushnet` needs with these features.
pub fn dependencies(features: &str) -> Result<BTreeSet<String>> {
    let call =
        format!("tree --locked -p hushnet -e normal,build --prefix none --features={features}");
    let tree = cargo(root(), &call)?;
    Ok(tree.lines().filter_map(|line| Some(line.split_once(' ')?.0.to_owned())).collect())
}

/// With no features, the crate has none of a server's heavy dependencies.
pub fn client_only() -> Result<String> {
    let (client, all) = (dependencies("")?, dependencies("cluster")?);
    for heavy in ["tonic", "kube", "axum"] {
        ensure!(all.contains(heavy) && !client.contains(heavy), "{heavy} is in the wrong build");
    }
    Ok(format!("{} crates, of the {} that all features take", client.len(), all.len()))
}

/// The crate, with the features that a client may use, passes `cargo check` for Windows and macOS.
pub fn other_systems() -> Result<String> {
    const TARGETS: [&str; 2] = ["x86_64-pc-windows-msvc", "aarch64-apple-darwin"];
    let toolchain = Toolchain::for_targets("other-systems", &TARGETS)?;
    // Ring's build script compiles C, which needs the target's SDK. A check links nothing, so the
    // script is overridden. Cargo knows it by its `links` name, which changes with ring's version.
    let metadata: Value =
        serde_json::from_str(&cargo(root(), "metadata --locked --format-version 1")?)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let ring = packages.find(|package| package["name"] == "ring");
    let links = ring.and_then(|ring| ring["links"].as_str()).context("ring has no `links`")?;
    let mut check = toolchain.cargo();
    check.args(["check", "--quiet", "--locked", "--package", "hushnet", "--features", "telemetry"]);
    check.arg("--target-dir").arg(target().join("other-systems"));
    for triple in TARGETS {
        check.args(["--target", triple, "--config"]);
        check.arg(format!("target.{triple}.{links}.rustc-link-lib=[]"));
    }
    output(&mut check)?;
    Ok(format!("a client compiles for {}", TARGETS.join(" and ")))
}

/// Checks that `cargo install --git` gives a program that runs.
pub fn install() -> Result<String> {
    let folder = tempfile::tempdir()?;
    cargo(
        folder.path(),
        &format!("install --locked --root . --git file://{} hushnet-stock", root().display()),
    )?;
    demo(&folder.path().join("bin/hushnet"))
}

/// Packages each published crate, and returns the paths of the archives.
fn package() -> Result<Vec<PathBuf>> {
    let all: Value =
        serde_json::from_str(&cargo(root(), "metadata --no-deps --format-version 1")?)?;
    let published = all["packages"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|package| package["publish"].is_null());
    let names: Vec<_> = published.filter_map(|package| package["name"].as_str()).collect();
    cargo(
        root(),
        &format!(
            "package --locked --no-verify --allow-dirty --exclude-lockfile -p {}",
            names.join(" -p ")
        ),
    )?;
    Ok(names
        .iter()
        .map(|name| target().join(format!("package/{name}-{}.crate", env!("CARGO_PKG_VERSION"))))
        .collect())
}

/// Checks that a build from only the archives of `cargo package` gives a program that runs.
pub fn archives() -> Result<String> {
    let (folder, archives) = (tempfile::tempdir()?, package()?);
    let mut manifest = "[workspace]\nresolver = '3'\nmembers = ['*/']\n[profile.release]\nlto = 'thin'\n[patch.crates-io]\n".to_owned();
    for archive in &archives {
        output(Command::new("tar").arg("-xmf").arg(archive).current_dir(&folder))?;
        let stem = archive.file_stem().context("it has a name")?.to_string_lossy();
        manifest += &format!(
            "{} = {{ path = '{stem}' }}\n",
            stem.rsplit_once('-').context("it has a version")?.0
        );
    }
    fs::write(folder.path().join("Cargo.toml"), manifest)?;
    fs::copy(root().join("Cargo.lock"), folder.path().join("Cargo.lock"))?;
    cargo(folder.path(), "build --release --package hushnet-stock")?;
    Ok(format!("{} archives, and {}", archives.len(), demo(&target().join("release/hushnet"))?))
}

/// A guide, and the crate in `games` that its code blocks make up.
pub(crate) struct Guide {
    page: &'static str,
    game: &'static str,
    /// The crate's source files, in the guide's order.
    files: &'static [&'static str],
}

const SUMO: Guide = Guide { page: "guide.md", game: "sumo", files: &["main.rs"] };
pub(crate) const COMETS: Guide = Guide {
    page: "bevy.md",
    game: "comets",
    files: &["rules.rs", "tools.rs", "main.rs", "window.rs"],
};

/// Creates a crate from a guide's dependencies and code. Fails unless that code is the same as the
/// example's.
pub(crate) fn follow_guide(Guide { page, game, files }: &Guide) -> Result<TempDir> {
    let (folder, guide) =
        (tempfile::tempdir()?, fs::read_to_string(root().join("docs").join(page))?);
    let blocks = |language| {
        guide
            .split("```")
            .filter_map(|block| block.strip_prefix(language))
            .collect::<Vec<_>>()
            .join("\n")
    };
    cargo(folder.path(), &format!("init --name {game} --vcs none"))?;
    let mut example = Vec::new();
    for file in *files {
        let code =
            example.push_mut(fs::read_to_string(root().join(format!("games/{game}/src/{file}")))?);
        fs::write(folder.path().join("src").join(file), code)?;
    }
    ensure!(blocks("rust\n") == example.join("\n"), "the code in {page} is not the example's");
    let manifest =
        fs::read_to_string(folder.path().join("Cargo.toml"))?.replace("[dependencies]", "");
    let dependencies = blocks("toml\n").replace("/path/to/hushnet", &root().display().to_string());
    fs::write(folder.path().join("Cargo.toml"), manifest + &dependencies)?;
    Ok(folder)
}

/// Runs the packaging checks that need no build.
pub fn resolve() -> Result<()> {
    ensure!(package()?.iter().all(|archive| archive.is_file()), "an archive is missing");
    ensure!(
        cargo(follow_guide(&SUMO)?.path(), "tree")?.contains("hushnet-cli"),
        "the guide's crate has no command line"
    );
    follow_guide(&COMETS)?;
    let rules = cargo(root(), "tree --locked --package comets --edges normal")?;
    ensure!(
        rules.contains("bevy_ecs") && !rules.contains("bevy_app"),
        "the rules need more than bevy_ecs"
    );
    Ok(())
}

/// Runs a guide's commands on a build of its game. `check` plays this many ticks.
pub fn try_game(program: &Path, ticks: u64) -> Result<String> {
    let data = tempfile::tempdir()?;
    let mut serve = Command::new(program);
    let _server = Process::of(
        serve
            .args(["serve", "--listen", "127.0.0.1:0", "--bots", "1", "--data"])
            .arg(data.path())
            .stdout(Stdio::null()),
    )?;
    let (checked, simulated) = (
        report(program, &format!("check --ticks {ticks}"))?,
        report(program, "simulate --seconds 10 --rtt 100ms --loss 5%")?,
    );
    let url =
        crate::kubernetes::until("the URL", || Ok(fs::read_to_string(data.path().join("url"))?))?;
    let tested =
        report(program, &format!("loadtest {} --players 2 --watchers 20 --seconds 3", url.trim()))?;
    ensure!(
        checked["passed"] == true
            && simulated["converged"] == true
            && tested["watchers_connected"] == 20,
        "{checked} {simulated} {tested}"
    );
    Ok(format!(
        "it makes {} of {} rollbacks, and its load test has verified {} hashes",
        simulated["rollbacks"], simulated["raw_rollbacks"], tested["checkpoints_verified"]
    ))
}

/// Checks that a crate that only follows the guide gets a working command line for its own game.
pub fn own_game() -> Result<String> {
    cargo(follow_guide(&SUMO)?.path(), "build --release")?;
    try_game(&target().join("release/sumo"), 3600)
}

/// Times a rebuild of the guide's game after a change to one line of its rules, in the default
/// profiles of a new crate. The debug build may take 10 s.
pub fn rebuild() -> Result<String> {
    const LINE: &str = "lean[i] * 6";
    let folder = follow_guide(&SUMO)?;
    let source = folder.path().join("src/main.rs");
    let code = fs::read_to_string(&source)?;
    ensure!(code.contains(LINE), "the guide's game has no {LINE}");
    let time = |call| -> Result<f64> {
        fs::write(&source, &code)?;
        cargo(folder.path(), call)?;
        fs::write(&source, code.replace(LINE, "lean[i] * 7"))?;
        let started = Instant::now();
        cargo(folder.path(), call)?;
        Ok(started.elapsed().as_secs_f64())
    };
    let (debug, release) = (time("build")?, time("build --release")?);
    let figures = format!("{debug:.1} s in debug, and {release:.0} s in release");
    ensure!(debug <= 10.0, "{figures}");
    Ok(figures)
}
