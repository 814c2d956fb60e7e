//! Pages that play, cheer and vote.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use fantoccini::key::Key;
use hushnet_arcade::Yard;
use hushnet_peer::Peer;

use super::{PageServer, Size, chromium::Chromium, runner, tab::Tab};

const NAME: &str = "<b>x</b>";

/// A desktop plays while a phone and a native client watch. The phone queues for the one seat.
pub fn play(size: Size) -> Result<String> {
    let (page_server, browser) = (PageServer::start("--seats 1")?, Chromium::start()?);
    let (desktop, phone) = (browser.window(1024, 600)?, browser.window(390, 800)?);
    desktop.open(&format!("{}name={NAME}{}", page_server.link, size.transport_option()))?;
    phone.open(&format!("{}name=phone", page_server.link))?;
    let mut native = Peer::<Yard>::connect(&page_server.url.parse()?)?;
    phone.wait_for("$('#audience').innerText == '3 watching'")?;
    phone.check("document.documentElement.scrollWidth <= innerWidth")?;

    desktop.key(Key::Right, true)?;
    let seated = size.within("seated", desktop.wait_for("frame.status == 'playing'")?, 2)?;
    wait_until_running(&phone, NAME, 1)?;
    wait_until_running_natively(&mut native)?;
    phone.wait_for(&format!("$('#scores bdi')?.textContent == '{NAME}' && !$('#scores bdi *')"))?;

    phone.touch("[data-key=ArrowLeft]")?;
    phone.wait_for("$('#standing').innerText == 'You are next'")?;
    // A watcher's page shows no round trip, because it measures none.
    phone.check("$('#ping').hidden")?;
    desktop.get("$('#step').click()")?;
    let moved_up =
        size.within("the next is seated", phone.wait_for("frame.status == 'playing'")?, 1)?;
    wait_until_running(&desktop, "phone", -1)?;
    phone.release_all()?;
    phone.get("navigator.getGamepads = () => [null, { buttons: [], axes: [0.9, 0] }], 0")?;
    wait_until_running(&desktop, "phone", 1)?;

    phone.get("$('.cheer').click()")?;
    desktop.wait_for("$('.cheer b').innerText == '1'")?;
    // A poll may close just as a vote is cast, so keep voting until the vote shows.
    phone.wait_for(
        "($('.choice:last-child')?.click(), $('.choice:last-child')?.ariaPressed == 'true')",
    )?;
    desktop.wait_for("($('.choice')?.click(), $('.choice b')?.innerText == '1')")?;
    desktop.check("frame.stats.hashMismatches == 0")?;
    Ok(format!("{seated}; once it steps out, {moved_up}"))
}

fn wait_until_running(tab: &Tab<'_>, name: &str, facing: i8) -> Result<()> {
    let it = runner(name);
    tab.wait_for(&format!("{it}?.pose == 'run' && {it}.facing == {facing}"))?;
    let x = tab.number(&format!("{it}?.at[0] ?? -1"))?;
    tab.wait_for(&format!("Math.abs({it}?.at[0] - {x}) > 1")).map(drop)
}

fn wait_until_running_natively(peer: &mut Peer<Yard>) -> Result<()> {
    let (started, mut places) = (Instant::now(), Vec::new());
    while places.len() < 3 {
        ensure!(started.elapsed().as_secs() < 120, "the native client sees only {places:?}");
        let frame = peer.frame(|_, _| None)?;
        places.extend(
            frame.state().runners().values().filter(|it| it.name() == NAME).map(|it| it.position()),
        );
        places.dedup();
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
