//! The game of the guide for Bevy, built from the guide and played in real windows.
//!
//! It needs Xvfb, xdotool, ImageMagick, `mesa-vulkan-drivers` and `libxkbcommon-x11-0`.

use std::{
    fs,
    io::{BufRead, BufReader, PipeReader},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use xtask::{root, target};

use crate::{
    binary::Process,
    browser::{self, Size},
    kubernetes::until,
    packaging::{COMETS, cargo, follow_guide, try_game},
};

const OWN_SHIP: [u8; 3] = [245, 214, 61];
const OTHER_SHIP: [u8; 3] = [61, 153, 245];
/// Most of a ship's 30 by 30 pixels.
const SHIP_PIXELS: usize = 700;

/// Starts a program, and returns its output as it comes.
fn start(command: &mut Command) -> Result<(Process, BufReader<PipeReader>)> {
    let (reader, writer) = std::io::pipe()?;
    let process = Process::of(command.stdout(writer).stderr(Stdio::null()))?;
    command.stdout(Stdio::null());
    Ok((process, BufReader::new(reader)))
}

fn last_word_of_line(output: &mut impl BufRead) -> Result<String> {
    let line = output.lines().next().context("the program has printed nothing")??;
    Ok(line.rsplit(' ').next().unwrap_or_default().to_owned())
}

/// A window on a virtual screen of its own, so that it keeps the keyboard.
struct Window {
    _game: Process,
    output: BufReader<PipeReader>,
    display: String,
    screen: Process,
}

impl Window {
    fn open(program: &Path, arguments: &[&str]) -> Result<Self> {
        let flags = "-displayfd 1 -nolisten tcp -noreset -screen 0 640x640x24".split(' ');
        let (screen, mut number) = start(Command::new("Xvfb").args(flags))?;
        let display = format!(":{}", last_word_of_line(&mut number)?);
        let (game, output) =
            start(Command::new(program).env("DISPLAY", &display).arg("window").args(arguments))?;
        Ok(Self { _game: game, output, display, screen })
    }

    fn tool(&self, program: &str, arguments: &str) -> Result<Vec<u8>> {
        let output = Command::new(program)
            .env("DISPLAY", &self.display)
            .args(arguments.split(' '))
            .output()?;
        ensure!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(output.stdout)
    }

    /// Holds a key and fires until the picture has a ship of this colour.
    fn play_until(&self, key: &str, ship: [u8; 3]) -> Result<()> {
        until("a ship in the window", || {
            self.tool("xdotool", "search --name Comets windowfocus")?;
            self.tool(
                "xdotool",
                &format!("keyup {key} keydown {key} keydown Up sleep 0.3 keyup {key}"),
            )?;
            self.find(ship)
        })
    }

    fn find(&self, ship: [u8; 3]) -> Result<()> {
        let picture = self.tool("import", "-window root -depth 8 rgb:-")?;
        let is_ship = |pixel: &&[u8]| pixel.iter().zip(ship).all(|(a, b)| a.abs_diff(b) < 8);
        let found = picture.chunks(3).filter(is_ship).count();
        ensure!(found >= SHIP_PIXELS, "{found} pixels have the colour {ship:?}");
        Ok(())
    }

    fn screenshot(&self, name: &str) -> Result<()> {
        let folder = target().join("screenshots");
        fs::create_dir_all(&folder)?;
        self.tool("import", &format!("-window root {}/comets-{name}.png", folder.display()))
            .map(drop)
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // This lets Xvfb remove its socket.
        drop(self.screen.signal("TERM"));
    }
}

/// The second window opens once the first plays. It sees the first's ship, and then each sees both.
fn join_late(name: &str, first: Window, second: impl FnOnce() -> Result<Window>) -> Result<()> {
    first.play_until("Left", OWN_SHIP)?;
    ensure!(first.find(OTHER_SHIP).is_err(), "a ship has no player");
    let second = second()?;
    until("the first ship in the second window", || second.find(OTHER_SHIP))?;
    ensure!(second.find(OWN_SHIP).is_err(), "a watcher has a ship");
    second.play_until("Right", OWN_SHIP)?;
    first.play_until("Left", OTHER_SHIP)?;
    second.play_until("Right", OTHER_SHIP)?;
    first.screenshot(&format!("{name}-first"))?;
    second.screenshot(&format!("{name}-second"))
}

/// A new crate with the text of the guide has the commands, and is played locally,
/// hosted, in a mesh and in a page.
pub fn guide() -> Result<String> {
    let folder = follow_guide(&COMETS)?;
    // With the same versions, Bevy is built only once for this crate and for the example.
    fs::copy(root().join("Cargo.lock"), folder.path().join("Cargo.lock"))?;
    cargo(folder.path(), "build --release --features window")?;
    let program = &target().join("release/comets");
    let commands = try_game(program, 3600)?;

    let page = browser::comets(program, Size::timed(60))?;

    let local = Window::open(program, &[])?;
    local.play_until("Left", OWN_SHIP)?;
    local.screenshot("local")?;
    drop(local);

    let (_server, mut output) =
        start(Command::new(program).args(["serve", "--in-memory", "--listen", "127.0.0.1:0"]))?;
    let url = &last_word_of_line(&mut output)?;
    join_late("hosted", Window::open(program, &[url])?, || Window::open(program, &[url]))?;

    let mut host = Window::open(program, &[url, "host"])?;
    let handle = last_word_of_line(&mut host.output)?;
    join_late("mesh", host, || Window::open(program, &[url, &handle]))?;
    Ok(format!(
        "{commands}; a window plays locally, and a second joins late on a server and in a mesh; in a page, {page}"
    ))
}
