//! Pages that show the past.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::{PageServer, Size, chromium::Chromium, pages};

/// Collects the hash of each checkpoint that the live game, and then a replay, has computed.
const COLLECT: &str = "globalThis.hashes = { live: new Map(), replay: new Map() };
    setInterval(() => {
      const { frame, picture } = hushnet;
      const { checkpointTick, checkpointHash } = picture.stats;
      if (checkpointHash) hashes[frame == picture ? 'live' : 'replay'].set(checkpointTick, checkpointHash);
    }, 20);";
const IN_BOTH: &str = "[...hashes.replay].filter(([tick]) => hashes.live.has(tick))";

/// A viewer scrubs back by the run's length, watches in slow motion, returns, and follows a link to
/// the same moment.
pub fn rewind(size: Size) -> Result<String> {
    let (server, browser) = (PageServer::start("--bots 4")?, Chromium::start()?);
    let (tab, seconds) = (browser.window(800, 600)?, size.length.as_secs());
    tab.open(&format!("{}name=secret", server.link))?;
    tab.run(COLLECT)?;
    tab.wait_for(&format!("frame.tick > [...hashes.live.keys()][0] + {seconds} * 60"))?;
    let since = Instant::now();
    tab.get(&format!(
        "$('#position').value = -{seconds}, $('#position').dispatchEvent(new Event('input'))"
    ))?;
    tab.wait_for("document.body.dataset.state == 'replay'")?;
    let shown = since.elapsed().as_millis();
    tab.check(&format!("frame.tick - hushnet.picture.tick >= {seconds} * 60 - 2"))?;
    let compared = if size.timed { 20 } else { 2 };
    tab.wait_for(&format!("{IN_BOTH}.length >= {compared}"))?;
    tab.check(&format!("{IN_BOTH}.every(([tick, hash]) => hashes.live.get(tick) == hash)"))?;
    tab.check("hushnet.picture.stats.hashMismatches == 0")?;
    tab.screenshot("rewound")?;

    tab.get("$('#slow').click(), globalThis.before = { ...hushnet }")?;
    tab.wait_for("frame.tick > before.frame.tick + 120")?;
    let speed = tab.number(
        "(hushnet.picture.tick - before.picture.tick) / (frame.tick - before.frame.tick)",
    )?;
    ensure!(speed > 0.0 && speed < 0.5, "slow motion has the speed {speed}");
    let link = tab.get("$('#moment').href")?.as_str().unwrap_or_default().to_owned();

    let since = Instant::now();
    tab.get("$('#live').click()")?;
    tab.wait_for("document.body.dataset.state == 'live' && hushnet.picture == frame")?;
    let live = size.within("live again", since.elapsed(), 1)?;

    ensure!(!link.contains("secret"), "{link}");
    let tick = link.rsplit("t=").next().unwrap_or_default().parse::<u64>()? * 60;
    tab.go_to(&link)?;
    tab.wait_for("document.body.dataset.state == 'replay'")?;
    tab.check(&format!(
        "hushnet.picture.tick >= {tick} && hushnet.picture.tick < frame.tick - {seconds} * 60"
    ))?;
    Ok(format!(
        "the past is shown after {shown} ms, and {compared} of its hashes equal the live ones; {live}"
    ))
}

/// Bots play ball, and a watcher's page replays a goal.
pub fn goal() -> Result<String> {
    let (server, browser) =
        (PageServer::with_page(&pages()?.ball, "--game ball --bots 4")?, Chromium::start()?);
    let tab = browser.window(800, 600)?;
    tab.open(&server.link)?;
    let goals = |frame| format!("({frame}.view.score[0] + {frame}.view.score[1])");
    tab.wait_for("document.body.dataset.state == 'replay'")?;
    tab.check(&format!("{} < {}", goals("hushnet.picture"), goals("frame")))?;
    tab.screenshot("goal-replay")?;
    let length = tab.wait_for("document.body.dataset.state == 'live'")?;
    Ok(format!("the moments before the goal are shown for {:.1} s", length.as_secs_f64()))
}
