//! Pages whose links are bad, blocked, lost or redirected.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use fantoccini::key::Key;
use hushnet_base::Conditions;

use super::{PageServer, Size, chromium::Chromium, link_of, pages, step_in};
use crate::{
    binary::{Process, figure},
    tap::{Tap, TapAddress},
};

/// Starts a server whose UDP traffic passes through a tap with this round trip and loss.
fn tapped(rtt: Duration, loss: f64) -> Result<(PageServer, Tap)> {
    let tap = TapAddress::bind()?;
    let page_server = PageServer::start(&format!("--bots 4 --advertise {}", tap.address))?;
    let server =
        format!("127.0.0.1:{}", fs::read_to_string(page_server.data.path().join("port"))?.trim());
    let tap = tap.forward_to(server.parse()?, Conditions { rtt, loss, ..Conditions::default() })?;
    Ok((page_server, tap))
}

/// A page plays with a round trip of 150 ms and 5% loss in each direction. Then the page's own
/// latency slider adds to that.
pub fn lossy(size: Size) -> Result<String> {
    let ((page_server, _tap), browser) =
        (tapped(Duration::from_millis(150), 0.05)?, Chromium::start()?);
    let tab = browser.window(640, 500)?;
    tab.open(&format!("{}transport=webtransport", page_server.link))?;
    step_in(&tab)?;
    let (since, mut turns, mut playing) = (Instant::now(), 0, 0);
    while since.elapsed() < size.length {
        tab.key([Key::Left, Key::Space][turns % 2], turns % 6 < 3)?;
        thread::sleep(Duration::from_millis(150));
        (turns, playing) =
            (turns + 1, playing + usize::from(tab.get("frame.status")? == "playing"));
    }
    tab.wait_for("frame.stats.rollbacks > 0 && frame.stats.checkpointsVerified > 2 && frame.stats.roundTrip >= 150")?;
    let stats = tab.get("frame.stats")?;
    ensure!(
        !size.timed || playing * 100 >= turns * 99,
        "it played in {playing} of {turns} samples"
    );

    tab.get("$('#explain').click(), $('#latency').value = 200, $('#latency').dispatchEvent(new Event('input'))")?;
    tab.wait_for("parseInt($('#round-trip').innerText.replace(',', '')) >= 350 && $('#made').innerText != '0'")?;
    tab.check("frame.stats.hashMismatches == 0")?;
    Ok(format!(
        "playing in {playing} of {turns} samples at {:.0} ms; {} rollbacks for {} corrections; {} hashes verified, and none differed",
        figure(&stats, "roundTrip")?,
        stats["rollbacks"],
        stats["rawRollbacks"],
        stats["checkpointsVerified"],
    ))
}

/// All UDP packets are dropped, so the page must watch and play over a WebSocket.
pub fn no_udp(size: Size) -> Result<String> {
    let ((page_server, _tap), browser) = (tapped(Duration::ZERO, 1.0)?, Chromium::start()?);
    let tab = browser.window(1280, 720)?;
    let live = size.within("live by WebSocket", tab.open(&page_server.link)?, 3)?;
    step_in(&tab)?;
    tab.wait_for("frame.stats.checkpointsVerified > 2")?;
    tab.check("client.traffic.transport == 'websocket' && frame.stats.hashMismatches == 0")?;
    Ok(live)
}

/// The server is stopped, and later killed. Each time the page must show that, and then recover.
pub fn restart(size: Size) -> Result<String> {
    let (PageServer { mut server, link, data, .. }, browser) =
        (PageServer::start("--bots 2")?, Chromium::start()?);
    let (tab, mut figures) = (browser.window(640, 500)?, Vec::new());
    tab.open(&link)?;
    let http = fs::read_to_string(data.path().join("http"))?;
    for signal in ["TERM", "KILL"] {
        server.signal(signal)?;
        let noticed = tab.wait_for(
            "$('#curtain').checkVisibility() && /Reconnecting/.test($('#headline').innerText)",
        )?;
        drop(server);
        thread::sleep(Duration::from_secs(2));
        let verified = tab.number("frame.stats.checkpointsVerified")?;
        let arguments = format!("--bots 2 --http {http} --page {}", pages()?.stock.display());
        server = Process::listen("serve", data.path(), &arguments)?.0;
        let live = size.within("live", tab.wait_for("!$('#curtain').checkVisibility()")?, 10)?;
        tab.wait_for(&format!("frame.stats.checkpointsVerified > {verified}"))?;
        figures.push(format!("SIG{signal} shown after {} ms, and {live}", noticed.as_millis()));
    }
    step_in(&tab)?;
    tab.check("frame.stats.hashMismatches == 0")?;
    Ok(figures.join("; "))
}

/// Runs the plaza game on a directory, two hosts and two relays, with tickets. Over each transport,
/// a page reaches a relay, survives that relay's drain, reaches a host, and
/// crosses a border.
pub fn town() -> Result<String> {
    let (data, page) = (tempfile::tempdir()?, pages()?.stock.display());
    let at = data.path().display();
    Process::start(&format!("ticket keygen --key {at}/signer --keys {at}/keys"))?.text()?;
    let start = |command: &str, name: &str, more: &str| {
        let arguments =
            format!("--game plaza --ticket-keys {at}/keys --page {page} --http 127.0.0.1:0 {more}");
        Process::listen(command, &data.path().join(name), &arguments)
    };
    let (_directory, url) = start("directory", "directory", "")?;
    let member = format!("--key {at}/directory/key --directory {url}");
    let host =
        |shard| start("area", &format!("host-{shard}"), &format!("{member} --shard {shard}/2"));
    let (_hosts, (first_relay, _)) = ([host(0)?, host(1)?], start("relay", "first", &member)?);
    let (browser, link) = (Chromium::start()?, link_of(&data.path().join("directory"))?);

    let mut tabs = Vec::new();
    for transport in ["webtransport", "websocket"] {
        let ticket = Process::start(&format!(
            "ticket issue --key {at}/signer --can watch,play {transport}"
        ))?
        .text()?;
        let tab = browser.window(640, 500)?;
        tab.open(&format!("{link}area=x4y4&transport={transport}&ticket={}", ticket.trim()))?;
        // A WebSocket is forwarded, and needs no second dial.
        tab.check(&format!("client.traffic.dials > 1 || '{transport}' == 'websocket'"))?;
        tabs.push(tab);
    }
    let _second_relay = start("relay", "second", &member)?;
    first_relay.signal("TERM")?;
    first_relay.text()?;
    for tab in &tabs {
        let verified = tab.number("frame.stats.checkpointsVerified")?;
        tab.wait_for(&format!("frame.stats.checkpointsVerified > {verified} + 2"))?;
        tab.key(Key::Right, true)?;
    }
    for tab in &tabs {
        tab.wait_for("frame.area != 'x4y4' && frame.status == 'playing' && frame.view.avatars.some(([id]) => id == frame.me)")?;
        tab.check("frame.stats.hashMismatches == 0")?;
    }
    // A watcher's camera follows an avatar, and so needs the area behind the border.
    let (walker, watcher) = (&tabs[0], &tabs[1]);
    watcher.release_all()?;
    watcher.get("client.stepOut()")?;
    let area = walker.get("frame.area")?;
    watcher.get(&format!("client.goTo({area})"))?;
    watcher.wait_for("frame.status == 'watching' && frame.view.blocks.length > 1")?;
    Ok("both kinds of link followed redirects, a drain and a hand-over".to_owned())
}
