//! Each game's page at four sizes: what is in sight, and what axe-core finds.

use std::fs;

use anyhow::{Result, ensure};
use fantoccini::key::Key;
use serde_json::{Value, json};

use super::{PageServer, Size, chromium::Chromium, pages, site::package, tab::Tab};

const SIZES: [(u32, u32); 4] = [(320, 568), (390, 720), (667, 331), (1280, 800)];
const LAYOUT: &str = include_str!("layout.js");
const VIOLATIONS: &str = "axe.run().then(({ violations }) => violations
    .filter((it) => ['serious', 'critical'].includes(it.impact))
    .map((it) => `${it.id}: ${it.nodes.map((node) => node.html)}`))";

pub(super) fn faults(tab: &Tab<'_>, required: &[&str]) -> Result<Value> {
    tab.get(&format!("({LAYOUT})({})", json!(required)))
}

/// Checks a watcher's page or a player's at each size. `audits` says at which of them axe-core runs.
fn check_sizes(
    tab: &Tab<'_>,
    name: &str,
    has_poll: bool,
    audits: impl Fn(u32) -> bool,
) -> Result<()> {
    for (width, height) in SIZES {
        let name = format!("{name}-{width}x{height}");
        let mut required = vec!["#picture", "#state", "#audience", "#standing", "#step"];
        required.extend((width < 1000).then_some("#pad button"));
        required.extend(has_poll.then_some(".choice"));
        tab.resize(width, height)?;
        // A notice takes the place of the goal.
        tab.wait_for("$('#notice').textContent || $('#goal').checkVisibility()")?;
        tab.wait_for("document.body.dataset.state == 'live' && $('#picture').width == $('#picture').clientWidth")?;
        let faults = faults(tab, &required)?;
        tab.screenshot(&name)?;
        ensure!(faults == json!([]), "{name}: {faults}");
        let violations = if audits(width) { tab.get(VIOLATIONS)? } else { json!([]) };
        ensure!(violations == json!([]), "{name}: {violations}");
    }
    Ok(())
}

/// Screenshots go to `screenshots` in the target folder.
pub fn layouts(size: Size) -> Result<String> {
    let axe = fs::read_to_string(package("axe-core", "4.11.0")?.join("axe.min.js"))?;
    let (browser, setup) = (Chromium::start()?, tempfile::NamedTempFile::new()?);
    let choices = ["Mercury", "Venus", "Jupiter", "Saturn"];
    let quiz = json!({ "question": "Which planet has the most moons?", "choices": choices, "seconds": 3600, "prizes": 1 });
    let mut ball: Value =
        serde_json::from_str(include_str!("../../../../games/ball/backend/final.json"))?;
    ball["quiz"] = quiz;
    fs::write(&setup, ball.to_string())?;
    let (stock, tab) = (&pages()?.stock, browser.window(1280, 800)?);
    let games = [
        ("arcade", stock, "--bots 4".to_owned()),
        ("plaza", stock, String::new()),
        ("ball", &pages()?.ball, format!("--setup @{}", setup.path().display())),
    ];
    for (game, page, arguments) in games {
        let server = PageServer::with_page(page, &format!("--game {game} {arguments}"))?;
        tab.open(&format!("{}name=Ada", server.link))?;
        tab.run(&axe)?;
        let has_poll = game != "plaza";
        tab.wait_for(&format!(
            "frame.tick > 120 && $('#polls').children.length >= {}",
            u8::from(has_poll) + u8::from(game == "ball")
        ))?;
        check_sizes(&tab, &format!("{game}-watching"), has_poll, |width| {
            size.timed || width == 320
        })?;
        tab.key(Key::Up, true)?;
        tab.wait_for("['seated', 'queued'].includes(client.situation.seat)")?;
        tab.get("$('#notice').textContent = 'Your seat went to the next in the queue, because you were idle.'")?;
        check_sizes(&tab, &format!("{game}-playing"), has_poll, |_| size.timed)?;
        tab.get("$('#explain').click()")?;
        ensure!(tab.get(VIOLATIONS)? == json!([]), "{game}: {}", tab.get(VIOLATIONS)?);
        tab.screenshot(&format!("{game}-netcode"))?;
        tab.release_all()?;
    }
    // Both checks must be able to fail.
    tab.get("$('#step').style.cssText = 'position: fixed; left: 400px; top: 300px', $('#name').ariaLabel = $('#name').placeholder = ''")?;
    ensure!(
        faults(&tab, &["#picture"])?.to_string().contains("step overlaps picture"),
        "an overlap went unnoticed"
    );
    ensure!(
        tab.get(VIOLATIONS)?.to_string().contains("label"),
        "a field with no label went unnoticed"
    );
    Ok("everything is in sight and nothing overlaps, watching and playing; axe-core finds nothing serious".to_owned())
}
