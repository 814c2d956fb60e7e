//! Pages in a show: the crowd's controls, a large level, and an upgrade of the game.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use fantoccini::key::Key;
use serde_json::json;

use super::{Size, chromium::Chromium, link_of, pages};
use crate::{
    kubernetes::until,
    shows::{LeagueServer, ShowServer, check_upgrade, first_win, level},
    web::free_addresses,
};

/// Over each transport, a finalist's page fetches a 2 MB level, picks a side, cheers, answers the
/// quiz, points and plays.
pub fn ball() -> Result<String> {
    let ([http], mut setup) = (free_addresses()?, level());
    let server = ShowServer::start(&format!("--http {http} --page {}", pages()?.ball.display()))?;
    setup["quiz"] =
        json!({"question": "<b>Which?</b>", "choices": ["a", "b"], "seconds": 3600, "prizes": 1});
    server.create("main", &setup)?;
    let (browser, size, mut figures) =
        (Chromium::start()?, setup.to_string().len() as f64, Vec::new());
    for (team, transport) in ["webtransport", "websocket"].into_iter().enumerate() {
        let ticket = server.ticket(transport, Some(json!({"name": "Ada", "team": team})))?;
        let tab = browser.window(1280, 720)?;
        tab.open(&format!("http://{http}/#transport={transport}&ticket={ticket}"))?;
        tab.wait_for("document.body.innerText.includes('<b>Which?</b>')")?;
        tab.get(&format!("client.vote('0', {team}), client.vote('1', 1)"))?;
        tab.wait_for(&format!("frame.polls.find((it) => it.id == '0').votes[{team}] == 1"))?;
        tab.wait_for(&format!("($('.cheer').click(), frame.sideCheers[{team}]?.[0] > 0)"))?;
        tab.check("frame.polls.some((it) => it.sealed && it.votes.every((count) => count == 0))")?;
        tab.wait_for(
            "(client.point(0.99, 0.5), frame.pointers.count > 0 && frame.view.wind[0] == 4)",
        )?;
        // A finalist has its seat without pressing a key.
        tab.wait_for("$('#standing').innerText.startsWith('You play for')")?;
        tab.wait_for(&format!("frame.view.players.some((it) => it.id == frame.me && it.name == 'Ada' && it.team == {team})"))?;
        tab.key(Key::Right, true)?;
        tab.wait_for("frame.status == 'playing' && frame.stats.checkpointsVerified > 2")?;
        tab.check("frame.stats.hashMismatches == 0")?;
        let received = tab.number("client.traffic.received")?;
        ensure!((size..size * 1.5).contains(&received), "the page has received {received} bytes");
        figures.push(format!("{:.2} MB by {transport}", received / 1e6));
    }
    let ballots = server.admin("ballots main 1")?;
    ensure!(ballots["ballots"].as_array().is_some_and(|all| all.len() == 2), "{ballots}");
    Ok(format!("for a level of {:.2} MB, a page receives {}", size / 1e6, figures.join(" and ")))
}

/// A page plays in `league/1`, while its server is stopped and started as `league/2`.
pub fn upgrade(size: Size) -> Result<String> {
    let (mut server, [http], browser) =
        (LeagueServer::new()?, free_addresses()?, Chromium::start()?);
    let with_page = |page: &PathBuf| format!("--http {http} --page {}", page.display());
    let [first, second] = pages()?.leagues.each_ref().map(with_page);
    server.start(1, &first)?;
    first_win(&|call| server.admin(call), "main")?;
    let tab = browser.window(640, 500)?;
    tab.open(&format!("{}name=Ada", until("the link", || link_of(server.data.path()))?))?;
    tab.key(Key::Right, true)?;
    tab.wait_for("frame.status == 'playing' && frame.stats.checkpointsVerified > 1")?;
    let (me, final_tick) =
        (tab.get("globalThis.isOld = true, frame.me")?, tab.number("frame.stats.finalTick")?);

    server.stop()?;
    server.start(2, &second)?;
    let since = std::time::Instant::now();
    // A script fails if the page reloads while it runs.
    until("the new page to play", || tab.check("!globalThis.isOld && frame?.status == 'playing'"))?;
    let playing = size.within("playing in the new version", since.elapsed(), 10)?;
    tab.key(Key::Left, true)?;
    tab.wait_for("frame.stats.checkpointsVerified > 1")?;
    tab.check(&format!("frame.me == {me} && frame.stats.hashMismatches == 0"))?;
    let tick = check_upgrade(&|call| server.admin(call), "main", final_tick - 1.0)?;
    let table = server.admin("state main")?["game"]["table"].take();
    ensure!(
        table["joins"] == 1 && table["players"][me.as_str().unwrap_or_default()] == "Ada",
        "{table}"
    );
    Ok(format!("{playing}, in the same seat; the rules change at tick {tick}"))
}
