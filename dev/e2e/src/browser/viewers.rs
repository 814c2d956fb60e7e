//! What a viewer does with the page: keys alone, names, reloads, and the plaza's map.

use anyhow::Result;
use fantoccini::key::Key;

use super::{PageServer, chromium::Chromium, runner, tab::Tab, vote};

fn press(tab: &Tab<'_>, key: Key) -> Result<()> {
    tab.type_text(&char::from(key).to_string())
}

fn tab_to(tab: &Tab<'_>, id: &str) -> Result<()> {
    for _ in 0..16 {
        if tab.get("document.activeElement.id")? != id {
            press(tab, Key::Tab)?;
        }
    }
    tab.check(&format!("document.activeElement.id == '{id}'"))
}

fn keyboard(tab: &Tab<'_>) -> Result<()> {
    tab.type_text("C")?;
    tab.wait_for("frame.cheers[0] == 1")?;
    tab.check("client.situation.seat == 'watching'")?;
    tab_to(tab, "sound")?;
    press(tab, Key::Enter)?;
    tab_to(tab, "name")?;
    tab.type_text("Александра Иванова-Петрова")?;
    tab.check("$('#name').value.startsWith('Александра Ивано') && $('#name').value.length < 20")?;
    let name = tab.get("$('#name').value")?.as_str().unwrap_or_default().to_owned();
    tab_to(tab, "step")?;
    press(tab, Key::Enter)?;
    tab.wait_for(&format!("{}?.id == frame.me", runner(&name)))?;
    tab.key(Key::Space, true)?;
    tab.wait_for(&format!("{}?.pose == 'jump' && frame.status == 'playing'", runner(&name)))?;

    // Stepping out takes effect in the next frame, though a key is still held.
    press(tab, Key::Escape)?;
    tab.check("client.frame().situation.seat == 'watching'")?;
    tab.wait_for(&format!("!{} && client.situation.seat == 'watching'", runner(&name)))?;
    tab.release_all()?;

    vote(tab)?;
    let poll = tab.get("frame.polls[0].id")?;
    tab.reload()?;
    tab.wait_for(&format!("frame?.polls[0].id > {poll} || $('.choice')?.ariaPressed == 'true'"))?;
    tab.check(&format!("$('#name').value == '{name}' && $('#sound').ariaPressed == 'false'"))?;
    tab.wait_for("/Live/.test($('#announcer').textContent)")?;
    tab.get("Array.from({ length: 100 }, () => $('.cheer').click())")?;
    tab.check("$('#notice').textContent == 'Not so fast, please.'")
}

fn map(tab: &Tab<'_>, link: &str) -> Result<()> {
    let tap = |x: u32, y: u32| {
        tab.get(&format!(
            "(({{ left, top, width }}) => $('#picture').dispatchEvent(new MouseEvent('click',
               {{ clientX: left + {x} * width / 448, clientY: top + {y} * width / 448 }})))($('#picture').getBoundingClientRect())"
        ))
    };
    tab.open(&format!("{link}area=x4y4"))?;
    tap(400, 40)?;
    tab.screenshot("plaza-map")?;
    tap(69 + 31 * 2 + 15, 6 + 31 * 3 + 15)?;
    tab.wait_for("frame.area == 'x2y3'")?;
    tab.reload()?;
    tab.wait_for("frame?.area == 'x2y3'")?;
    tab.get("client.goTo('nowhere')")?;
    tab.wait_for("$('#notice').textContent == 'You cannot go there.' && document.body.dataset.state == 'live'")?;
    tab.check("frame.area == 'x2y3'")
}

/// One viewer uses the arcade by keyboard, and the plaza by its map.
pub fn viewer() -> Result<String> {
    let (arcade, browser) = (PageServer::start("")?, Chromium::start()?);
    let tab = browser.window(800, 600)?;
    tab.open(&arcade.link)?;
    keyboard(&tab)?;
    let plaza = PageServer::start("--game plaza")?;
    drop(arcade);
    map(&tab, &plaza.link)?;
    Ok("the keyboard alone works; the name, the mute, the vote and the area outlast a reload"
        .to_owned())
}
