//! Which keys are held. Most terminals report only presses, so holding has to be inferred.

use std::{
    collections::BTreeMap,
    io,
    time::{Duration, Instant},
};

use hushnet_sim::{Key, Keys};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEventKind, KeyModifiers};

/// How long a press counts as held if the terminal reports no releases. This is longer than the key
/// repeat interval.
const TAP: Duration = Duration::from_millis(120);

/// What was typed since the last frame.
#[derive(Default)]
pub(crate) struct Typed {
    pub quit: bool,
    /// Whether Tab was pressed to switch between playing and watching.
    pub switch: bool,
    pub presses: Vec<Key>,
}

pub(crate) struct Keyboard {
    reports_releases: bool,
    /// The keys that are held, each with the time at which its hold expires, if it does.
    held: BTreeMap<Key, Option<Instant>>,
}

impl Keyboard {
    pub fn new(reports_releases: bool) -> Self {
        Self { reports_releases, held: BTreeMap::new() }
    }

    pub fn read(&mut self) -> io::Result<Typed> {
        let mut typed = Typed::default();
        let now = Instant::now();
        self.held.retain(|_, until| until.is_none_or(|until| until > now));
        while event::poll(Duration::ZERO)? {
            let Event::Key(event) = event::read()? else { continue };
            let pressed = event.kind == KeyEventKind::Press;
            let key = match event.code {
                KeyCode::Char('c') if event.modifiers.contains(KeyModifiers::CONTROL) => None,
                KeyCode::Char('q') | KeyCode::Esc => None,
                KeyCode::Char(character) => Some(Key::Char(character.to_ascii_lowercase())),
                KeyCode::Left => Some(Key::Left),
                KeyCode::Right => Some(Key::Right),
                KeyCode::Up => Some(Key::Up),
                KeyCode::Down => Some(Key::Down),
                KeyCode::Enter => Some(Key::Enter),
                other => {
                    typed.switch ^= pressed && other == KeyCode::Tab;
                    continue;
                }
            };
            match key {
                None => typed.quit = true,
                Some(key) if pressed => {
                    self.press(now, key);
                    typed.presses.push(key);
                }
                // A release ends the hold after this frame, so that a short tap is still seen.
                Some(key) if event.kind == KeyEventKind::Release => {
                    self.held.insert(key, Some(now));
                }
                Some(_) => {}
            }
        }
        Ok(typed)
    }

    /// Holds a key. If the terminal reports no releases, Left and Right stay held until the other
    /// one or Down is pressed.
    fn press(&mut self, now: Instant, key: Key) {
        let sideways = |key: &Key| matches!(key, Key::Left | Key::Right);
        if !self.reports_releases && (sideways(&key) || key == Key::Down) {
            self.held.retain(|held, _| !sideways(held));
        }
        self.held.insert(key, (!self.reports_releases && !sideways(&key)).then(|| now + TAP));
    }

    pub fn held(&self) -> Keys {
        self.held.keys().copied().collect()
    }
}
