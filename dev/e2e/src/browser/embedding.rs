//! The page in a stream, in a frame on another site, and as a package. The sites are those of the docs.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    PageServer,
    chromium::Chromium,
    layouts::faults,
    pages,
    site::{Site, npm, written_page},
    tab::Tab,
    verify_more, vote,
};

const DOCS: &str = include_str!("../../../../docs/embedding.md");

/// The docs' first block of code in this language, for the server at `link`.
fn example(language: &str, link: &str) -> Result<String> {
    let block =
        DOCS.split(&format!("```{language}\n")).nth(1).and_then(|rest| rest.split("```").next());
    Ok(block
        .context("the docs have no example")?
        .replace("https://play.example.org/", link.trim_end_matches('#')))
}

fn frame(tab: &Tab<'_>, link: &str) -> Result<usize> {
    let (folder, html) = (tempfile::tempdir()?, example("html", link)?);
    ensure!(html.lines().count() < 10, "{html}");
    // The least that a site can allow.
    fs::write(
        folder.path().join("index.html"),
        html.replace(" allow=\"", " allow=\"gamepad 'none'\" title=\""),
    )?;
    let site = Site::of(folder.path())?;
    tab.go_to(&format!("http://{}/", site.address))?;
    tab.enter_frame()?;
    tab.wait_for("document.body?.dataset.state == 'live' && top != self")?;
    verify_more(tab)?;
    vote(tab)?;
    tab.get("$('#step').click()")?;
    tab.wait_for("frame.status == 'playing'")?;
    Ok(html.lines().count())
}

fn vite(tab: &Tab<'_>, link: &str) -> Result<()> {
    let (page, project) = (written_page(&json!({}))?, tempfile::tempdir()?);
    let at = project.path();
    npm(at, &format!("pack {}", page.path().display()))?;
    let scripts = json!({ "build": "tsc --noEmit --strict --target es2022 --module preserve --types vite/client --skipLibCheck main.ts && vite build" });
    fs::write(
        at.join("package.json"),
        json!({ "type": "module", "scripts": scripts }).to_string(),
    )?;
    fs::write(
        at.join("index.html"),
        r#"<!doctype html><body><script type="module" src="main.ts"></script>"#,
    )?;
    fs::write(at.join("main.ts"), example("ts", link)?)?;
    let tarball = format!("./hushnet-{}.tgz", env!("CARGO_PKG_VERSION"));
    npm(at, &format!("install --prefer-offline {tarball} vite@6.3.6 typescript@5.9.3"))?;
    npm(at, "run build")?;
    let site = Site::of(&at.join("dist"))?;
    tab.go_to(&format!("http://{}/", site.address))?;
    tab.wait_for("/^live: tick [1-9]/.test(document.body.innerText)").map(drop)
}

fn views(tab: &Tab<'_>, link: &str) -> Result<()> {
    let shown = |expected: &str| {
        let parts = "['#picture', '#state', '.choice', '.cheer', '#code', '#step', '#position']";
        tab.wait_for(&format!(
            "{parts}.filter((it) => $(it)?.checkVisibility()).join(' ') == '{expected}'"
        ))
    };
    tab.open(&format!("{link}view=game&offset=1.5"))?;
    shown("#picture")?;
    tab.wait_for("Math.abs(frame.tick - hushnet.picture.tick - 90) < 10")?;
    tab.screenshot("view-game")?;
    tab.go_to(&format!("{link}view=game&t=0:01"))?;
    shown("#picture #state")?;
    tab.screenshot("view-game-replay")?;
    tab.open(&link.replace('#', "?view=crowd"))?;
    shown(".choice .cheer #code")?;
    tab.check("[document.documentElement, document.body].every((it) => getComputedStyle(it).backgroundColor == 'rgba(0, 0, 0, 0)')")?;
    tab.screenshot("view-crowd")?;
    tab.resize(390, 720)?;
    tab.open(&format!("{link}view=remote"))?;
    shown("#state .choice .cheer")?;
    vote(tab)?;
    tab.screenshot("view-remote")?;
    tab.go_to(&format!("{link}view=game&offset=soon"))?;
    tab.wait_for("/offset in the link must be a number of seconds/.test(document.body.innerText)")
        .map(drop)
}

fn translated(tab: &Tab<'_>, link: &str) -> Result<()> {
    let mut settings: Value = serde_json::from_str(&example("json", link)?)?;
    let long_texts = [
        ("badgeLive", "30 s verzögert"),
        ("sound", "Geräusche"),
        ("slowMotion", "Zeitlupe"),
        ("moment", "Link kopieren"),
        ("backToLive", "Zurück zur Übertragung"),
    ];
    for (key, text) in long_texts {
        settings["texts"][key] = text.into();
    }
    let page = written_page(&settings)?;
    let site = Site::of(page.path())?;
    tab.open(&format!("http://{}/", site.address))?;
    tab.wait_for("document.documentElement.lang == 'de' && $('#step').innerText == 'Mitspielen'")?;
    tab.wait_for("/^\\d+ schauen zu$/.test($('#audience').innerText) && $('.cheer span').innerText == 'Jubeln'")?;
    for (width, height) in [(320, 568), (667, 331)] {
        tab.resize(width, height)?;
        let faults = faults(tab, &["#picture", "#state", "#audience", "#step", "#pad button"])?;
        tab.screenshot(&format!("translated-{width}x{height}"))?;
        ensure!(faults == json!([]), "{width}x{height}: {faults}");
    }

    fs::write(page.path().join("page.json"), "{}")?;
    tab.reload()?;
    tab.wait_for("/set .server. in page.json/.test(document.body.innerText)")?;
    fs::write(page.path().join("page.json"), settings.to_string())?;
    fs::copy(pages()?.ball.join("game.wasm"), page.path().join("game.wasm"))?;
    tab.reload()?;
    tab.wait_for("/this page has only ball/.test(document.body.innerText)").map(drop)
}

/// Shows the game in a frame, in a Vite project, in each view, and in German from a static host.
pub fn embedding() -> Result<String> {
    let (server, browser) = (PageServer::start("--bots 2")?, Chromium::start()?);
    let tab = browser.window(960, 640)?;
    let lines = frame(&tab, &server.link)?;
    vite(&tab, &server.link)?;
    views(&tab, &server.link)?;
    translated(&tab, &server.link)?;
    Ok(format!(
        "{lines} lines of HTML embed the game; Vite builds the typed example, which then runs; each view has its parts"
    ))
}
