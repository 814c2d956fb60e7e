//! Pages that watch.

use std::{thread, time::Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    PageServer, Size,
    chromium::Chromium,
    facts::{HASHES, play_ball},
    pages, step_in,
};

const MAX_DOWNLOAD_BYTES: f64 = 500_000.0;
const FILES: &str = "performance.getEntries().filter((it) => 'transferSize' in it)";

/// A page joins a running game, and verifies hashes without sending anything.
pub fn watch(size: Size) -> Result<String> {
    let (page_server, browser) = (PageServer::start("--bots 8")?, Chromium::start()?);
    let tab = browser.window(1280, 720)?;
    thread::sleep(size.length / 6);
    let shown = size.within(
        "live",
        tab.open(&format!("{}{}", page_server.link, size.transport_option()))?,
        2,
    )?;
    tab.wait_for("frame.view.runners.length == 8 && frame.audience == 1")?;
    tab.check("client.traffic.transport == 'webtransport'")?;
    let traffic = tab.get("client.traffic")?;
    let (verified, received) =
        (tab.number("frame.stats.checkpointsVerified")?, tab.number("client.traffic.received")?);
    thread::sleep(size.length);
    let rate = (tab.number("client.traffic.received")? - received) / size.length.as_secs_f64();
    tab.wait_for(&format!("frame.stats.checkpointsVerified > {verified}"))?;
    let verified = tab.number("frame.stats.checkpointsVerified")? - verified;
    ensure!(
        !size.timed || verified >= size.length.as_secs_f64(),
        "only {verified} hashes were verified"
    );
    // On a busy machine a link may time out. The page then redials, and sends a new hello.
    let redialled = format!("!{} && client.traffic.dials > {}", size.timed, traffic["dials"]);
    tab.check(&format!("client.traffic.sent == {} || {redialled}", traffic["sent"]))?;
    tab.check("frame.stats.hashMismatches == 0")?;

    tab.check(&format!("{FILES}.every((it) => it.name.startsWith(location.origin))"))?;
    tab.check(&format!(
        "{FILES}.some((it) => it.name.endsWith('game.wasm') && it.transferSize > 50000)"
    ))?;
    let download = tab.number(&format!("{FILES}.reduce((sum, it) => sum + it.transferSize, 0)"))?;
    ensure!(download <= MAX_DOWNLOAD_BYTES, "the download has {download} bytes");
    Ok(format!(
        "{shown}; {verified} hashes verified with nothing sent, at {rate:.0} B/s; {download} bytes downloaded"
    ))
}

/// A player's tab is hidden, while another page keeps playing.
pub fn hidden(size: Size) -> Result<String> {
    let (page_server, browser) = (PageServer::start("--bots 2")?, Chromium::start()?);
    let (away, other) = (browser.window(640, 500)?, browser.window(640, 500)?);
    for tab in [&away, &other] {
        tab.open(&format!("{}{}", page_server.link, size.transport_option()))?;
        step_in(tab)?;
    }
    let dials = away.number("client.traffic.dials")?;
    away.hide(true)?;
    let (since, tick) = (Instant::now(), other.number("frame.tick")?);
    other.wait_for("frame.view.runners.length == 3")?;
    let mut interrupted = 0;
    while since.elapsed() < size.length {
        thread::sleep(size.length / 1000);
        interrupted += u32::from(other.get("frame.status")? != "playing");
    }
    let rate = (other.number("frame.tick")? - tick) / since.elapsed().as_secs_f64();
    // Giving up its seat takes one dial, for the feed.
    let dials = away.number("client.traffic.dials")? - dials;
    let figures = format!(
        "the other ran {rate:.1} ticks/s and was held up in {interrupted} samples; {dials} dial"
    );
    ensure!(!size.timed || (rate > 59.9 && dials == 1.0), "{figures}");

    let (since, tick) = (Instant::now(), other.number("frame.stats.finalTick")?);
    away.hide(false)?;
    away.wait_for(&format!("frame.tick >= {tick} && document.body.dataset.state == 'live'"))?;
    let live = size.within("live again", since.elapsed(), 2)?;
    away.check("frame.stats.hashMismatches == 0")?;
    Ok(format!("{figures}; {live}"))
}

/// Checks that fixed lists of facts, a recording and a match of ball give the same hashes natively and in wasm. Also
/// checks that a module with no JavaScript of its own shows its game.
pub fn fixed_facts(ball_ticks: u32) -> Result<String> {
    let (page_server, browser) =
        (PageServer::with_page(&pages()?.plain, "--bots 1")?, Chromium::start()?);
    let tab = browser.window(1280, 720)?;
    tab.open(&page_server.link)?;
    tab.wait_for(
        "frame.view.some(([, , text]) => text.startsWith('Next wave')) && $('#keys').innerText",
    )?;
    let in_wasm = tab.get(
        "WebAssembly.instantiateStreaming(fetch('game.wasm')).then(({ instance }) =>
           [0, 1, 2].map((game) => BigInt.asUintN(64, instance.exports.fixed_hash(game)).toString(16)))",
    )?;
    let here = json!(HASHES.map(|hash| format!("{:x}", hash())));
    ensure!(in_wasm == here, "wasm gives {in_wasm}, and this machine {here}");
    let ball_in_wasm = tab.get(&format!(
        "WebAssembly.instantiateStreaming(fetch('game.wasm')).then(({{ instance }}) =>
           BigInt.asUintN(64, instance.exports.ball_hash({ball_ticks})).toString(16))"
    ))?;
    let (ball, score) = play_ball(ball_ticks);
    ensure!(
        ball_in_wasm == format!("{ball:x}"),
        "ball gives {ball_in_wasm} in wasm, and {ball:x} here"
    );
    ensure!(score != [0, 0], "the bots have not scored");
    let [home, away] = score;
    Ok(format!(
        "the same on {} and wasm32, as are those of all {ball_ticks} ticks of ball, in which bots play to {home}:{away}",
        std::env::consts::ARCH
    ))
}
