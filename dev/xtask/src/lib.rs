//! Builds for the browser and for other systems, and gets a toolchain for that where it can.
#![allow(clippy::disallowed_methods, reason = "this crate does I/O")]

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};

const WASM: &str = "wasm32-unknown-unknown";
/// The oldest Rust that is new enough, and that conda-forge has for other targets.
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

fn has_target(rustc: &Path, triple: &str) -> bool {
    let output =
        Command::new(rustc).args(["--print", "target-libdir", "--target", triple]).output();
    output.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir())
}

/// A `rustc` that builds for other targets than this machine.
pub struct Toolchain(PathBuf);

impl Toolchain {
    /// The one for wasm.
    pub fn find() -> Result<Self> {
        Self::for_targets("wasm", &[WASM])
    }

    /// The usual one, if it has these targets or rustup can add them. Or else conda-forge's, which
    /// micromamba puts into `NAME-toolchain` in the target folder.
    pub fn for_targets(name: &str, triples: &[&str]) -> Result<Self> {
        let (usual, folder) = (PathBuf::from("rustc"), target().join(format!("{name}-toolchain")));
        let conda = folder.join("bin/rustc");
        let has_all = |rustc: &Path| triples.iter().all(|triple| has_target(rustc, triple));
        if let Some(rustc) = [&usual, &conda].into_iter().find(|rustc| has_all(rustc)) {
            return Ok(Self(rustc.clone()));
        }
        let wanted = triples.join(" and ");
        eprintln!("Getting Rust for {wanted}");
        if succeeds(Command::new("rustup").args(["target", "add"]).args(triples)) && has_all(&usual)
        {
            return Ok(Self(usual));
        }
        let mut micromamba = Command::new("micromamba");
        micromamba
            .args(["create", "-y", "-q", "-c", "conda-forge", "-p"])
            .arg(&folder)
            .arg(format!("rust={CONDA_RUST}"))
            .args(triples.iter().map(|triple| format!("rust-std-{triple}={CONDA_RUST}")));
        if succeeds(&mut micromamba) && has_all(&conda) {
            return Ok(Self(conda));
        }
        bail!("neither rustup nor micromamba could get Rust for {wanted}")
    }

    /// A cargo that uses it, in the workspace.
    pub fn cargo(&self) -> Command {
        let mut cargo = cargo_at(env!("CARGO"));
        cargo.current_dir(root()).env("RUSTC", &self.0).env_remove("LD_LIBRARY_PATH");
        cargo
    }

    /// Builds what these arguments name, and returns the folder of the modules.
    pub fn build(&self, arguments: &[&str]) -> Result<PathBuf> {
        let mut cargo = self.cargo();
        cargo.args(["build", "--locked", "--profile", "web", "--target", WASM]).args(arguments);
        ensure!(
            cargo.arg("--target-dir").arg(target()).status()?.success(),
            "the wasm build failed"
        );
        Ok(target().join(WASM).join("web"))
    }

    /// Builds the page of the arcade and the plaza, and returns its folder.
    pub fn build_page(&self) -> Result<PathBuf> {
        self.assemble_page(["stock", "hushnet.wasm", "page"])
    }

    /// Builds the page of `ball`, and returns its folder.
    pub fn build_ball_page(&self) -> Result<PathBuf> {
        self.assemble_page(["ball", "ball-page.wasm", "page-ball"])
    }

    /// Puts the module of the crate in `games/GAME`, and its scripts, into a folder.
    fn assemble_page(&self, [game, module, folder]: [&str; 3]) -> Result<PathBuf> {
        let modules = self.build(&["--package", &format!("hushnet-{game}")])?;
        let page = target().join(folder);
        drop(fs::remove_dir_all(&page));
        fs::create_dir_all(&page).with_context(|| format!("cannot make {}", page.display()))?;
        fs::copy(modules.join(module), page.join("game.wasm"))?;
        for file in fs::read_dir(root().join("games").join(game).join("page"))? {
            let file = file?;
            fs::copy(file.path(), page.join(file.file_name()))?;
        }
        Ok(page)
    }
}
