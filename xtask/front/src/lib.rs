//! Builds for the browser, and gets a toolchain for that where it can.
#![allow(clippy::disallowed_methods, reason = "this crate does I/O")]

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};

const WASM: &str = "wasm32-unknown-unknown";
/// The oldest Rust that is new enough, and that conda-forge has for wasm.
const CONDA_RUST: &str = "1.96.0";

/// The workspace.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .expect("this crate is two folders down")
}

/// Its target folder.
pub fn target() -> PathBuf {
    env::var_os("CARGO_TARGET_DIR").map_or_else(|| root().join("target"), PathBuf::from)
}

/// A cargo that has none of the variables which cargo has set for this program. Ring's build script
/// watches them, so leaving them set would rebuild everything each time.
pub fn cargo_at(program: impl AsRef<Path>) -> Command {
    let mut cargo = Command::new(program.as_ref());
    let of_this_crate =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(of_this_crate)) {
        cargo.env_remove(name);
    }
    cargo
}

fn succeeds(command: &mut Command) -> bool {
    command.stdin(Stdio::null()).output().is_ok_and(|output| output.status.success())
}

fn has_wasm(rustc: &Path) -> bool {
    let output = Command::new(rustc).args(["--print", "target-libdir", "--target", WASM]).output();
    output.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir())
}

/// A `rustc` that builds for wasm.
pub struct Toolchain(PathBuf);

impl Toolchain {
    /// The usual one, if it has the target or rustup can add it. Or else conda-forge's, which
    /// micromamba puts into the target folder.
    pub fn find() -> Result<Self> {
        let (usual, folder) = (PathBuf::from("rustc"), target().join("wasm-toolchain"));
        let conda = folder.join("bin/rustc");
        if let Some(rustc) = [&usual, &conda].into_iter().find(|rustc| has_wasm(rustc)) {
            return Ok(Self(rustc.clone()));
        }
        eprintln!("Getting Rust for {WASM}");
        if succeeds(Command::new("rustup").args(["target", "add", WASM])) && has_wasm(&usual) {
            return Ok(Self(usual));
        }
        let packages = [format!("rust={CONDA_RUST}"), format!("rust-std-{WASM}={CONDA_RUST}")];
        let mut micromamba = Command::new("micromamba");
        micromamba
            .args(["create", "-y", "-q", "-c", "conda-forge", "-p"])
            .arg(&folder)
            .args(packages);
        if succeeds(&mut micromamba) && has_wasm(&conda) {
            return Ok(Self(conda));
        }
        bail!("neither rustup nor micromamba could get Rust for {WASM}")
    }

    /// Builds what these arguments name, and returns the folder of the modules.
    pub fn build(&self, arguments: &[&str]) -> Result<PathBuf> {
        let mut cargo = cargo_at(env!("CARGO"));
        cargo.current_dir(root()).env("RUSTC", &self.0).env_remove("LD_LIBRARY_PATH");
        cargo.args(["build", "--locked", "--profile", "web", "--target", WASM]).args(arguments);
        ensure!(
            cargo.arg("--target-dir").arg(target()).status()?.success(),
            "the wasm build failed"
        );
        Ok(target().join(WASM).join("web"))
    }

    /// Builds the stock games' page, and returns its folder.
    pub fn build_page(&self) -> Result<PathBuf> {
        let (modules, page) = (self.build(&["--package", "hushnet-stock"])?, target().join("page"));
        drop(fs::remove_dir_all(&page));
        fs::create_dir_all(&page).with_context(|| format!("cannot make {}", page.display()))?;
        fs::copy(modules.join("hushnet.wasm"), page.join("game.wasm"))?;
        for file in fs::read_dir(root().join("games/stock/page"))? {
            let file = file?;
            fs::copy(file.path(), page.join(file.file_name()))?;
        }
        Ok(page)
    }
}
