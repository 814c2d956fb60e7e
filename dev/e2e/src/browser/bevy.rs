//! The page of a game that is written as Bevy systems.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
    thread,
};

use anyhow::Result;
use fantoccini::key::Key;
use xtask::Toolchain;

use super::{Size, chromium::Chromium, link_of};
use crate::{
    binary::{Process, free_addresses},
    kubernetes::until,
};

/// A page joins a running game of `comets` late, watches, cheers, and then plays. Its hashes agree with the
/// server's only if wasm visits the entities in the same order.
pub fn comets(program: &Path, size: Size) -> Result<String> {
    let module = Toolchain::find()?.build(&["--package", "comets"])?.join("comets.wasm");
    let page = tempfile::tempdir()?;
    fs::copy(module, page.path().join("game.wasm"))?;
    fs::copy(xtask::root().join("games/comets/page/game.js"), page.path().join("game.js"))?;
    let (data, [http]) = (tempfile::tempdir()?, free_addresses()?);
    let flags = format!("serve --listen 127.0.0.1:0 --http {http} --bots 3 --page");
    let mut serve = Command::new(program);
    serve.args(flags.split(' ')).arg(page.path()).arg("--data").arg(data.path());
    let _server = Process::of(serve.stdout(Stdio::null()))?;
    let (link, browser) = (until("the page's link", || link_of(data.path()))?, Chromium::start()?);
    let tab = browser.window(1280, 720)?;
    let ships = "frame.view.filter((it) => it[2].startsWith('A'))";
    tab.open(&link)?;
    tab.wait_for(&format!("{ships}.length == 3 && frame.stats.checkpointsVerified > 1"))?;
    thread::sleep(size.length);
    tab.wait_for("($('.cheer').click(), frame.cheers[0] > 0)")?;
    tab.key(Key::Up, true)?;
    tab.wait_for(&format!("{ships}.length == 4 && frame.status == 'playing'"))?;
    let verified = tab.number("frame.stats.checkpointsVerified")?;
    tab.wait_for(&format!("frame.stats.checkpointsVerified > {verified} + 1"))?;
    tab.check("frame.stats.hashMismatches == 0")?;
    tab.screenshot("comets")?;
    let download = tab.number(
        "performance.getEntries().find((it) => it.name.includes('.wasm')).encodedBodySize",
    )?;
    Ok(format!(
        "{verified} hashes verified with no mismatch; the module is a download of {:.0} kB",
        download / 1e3
    ))
}
