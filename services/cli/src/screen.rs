//! The terminal UI: the game, a panel of figures beside it, and a footer.

use std::io;

use hushnet_base::{AreaId, PlayerId};
use hushnet_client::Frame;
use hushnet_sim::{Canvas, Tools, strokes};
use ratatui::{
    DefaultTerminal,
    crossterm::{
        event::{
            KeyboardEnhancementFlags, PopKeyboardEnhancementFlags, PushKeyboardEnhancementFlags,
        },
        execute,
        terminal::supports_keyboard_enhancement,
    },
    layout::{Constraint, Layout},
    style::{Color, Style, Stylize},
    text::Line,
    widgets::{Block, Padding, Paragraph},
};

/// The size of the game's box. With the panel and the footer, it fits an 80 by 24 terminal.
const GAME_SIZE: (u16, u16) = (58, 23);
const PANEL_WIDTH: u16 = 22;

/// Figures under headings.
#[derive(Default)]
pub(crate) struct Panel(Vec<Line<'static>>);

impl Panel {
    pub fn heading(mut self, text: &str) -> Self {
        self.0.extend([Line::default(), Line::from(text.to_owned()).bold()]);
        self
    }

    /// Adds the cheers, and the votes of the newest poll.
    pub fn crowd<G: Tools>(self, frame: &Frame<G>) -> Self {
        let poll = frame.state().polls().last().copied();
        let votes = poll.map_or(&[][..], |poll| frame.crowd().votes(poll.id()));
        let panel = self.heading("Crowd").row("cheers", frame.crowd().cheers(0));
        (1..)
            .zip(votes)
            .fold(panel, |panel, (key, votes)| panel.row(&format!("votes for {key}"), votes))
    }

    pub fn row(mut self, name: &str, value: impl ToString) -> Self {
        let room = usize::from(PANEL_WIDTH - 2).saturating_sub(name.len());
        let value = format!("{:>room$}", value.to_string());
        self.0.push(Line::from(vec![name.to_owned().dim(), value.into()]));
        self
    }
}

/// The terminal's alternate screen, in raw mode. Dropping this restores the terminal.
pub(crate) struct Screen {
    terminal: DefaultTerminal,
    reports_releases: bool,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let terminal = ratatui::try_init()?;
        let flags = KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES
            | KeyboardEnhancementFlags::REPORT_EVENT_TYPES;
        let reports_releases = supports_keyboard_enhancement().unwrap_or(false)
            && execute!(io::stdout(), PushKeyboardEnhancementFlags(flags)).is_ok();
        Ok(Self { terminal, reports_releases })
    }

    pub fn reports_releases(&self) -> bool {
        self.reports_releases
    }

    pub fn draw<G: Tools>(
        &mut self,
        (shown, neighbours): (&Frame<G>, &[Frame<G>]),
        me: Option<PlayerId>,
        panel: &Panel,
        footer: &str,
    ) -> io::Result<()> {
        self.draw_state((shown.state(), shown.area(), neighbours), me, panel, footer)
    }

    pub fn draw_state<G: Tools>(
        &mut self,
        (shown, area, neighbours): (&G, &AreaId, &[Frame<G>]),
        me: Option<PlayerId>,
        panel: &Panel,
        footer: &str,
    ) -> io::Result<()> {
        let drawn = self.terminal.draw(|frame| {
            let rows = [Constraint::Max(GAME_SIZE.1), Constraint::Length(1)];
            let [top, bottom] = Layout::vertical(rows).areas(frame.area());
            let columns = [Constraint::Length(GAME_SIZE.0), Constraint::Max(PANEL_WIDTH)];
            let [left, right] = Layout::horizontal(columns).areas(top);
            let border = Block::bordered()
                .title(format!(" {} · {area} ", G::ID))
                .border_style(Style::new().dim());
            let inner = border.inner(left);
            frame.render_widget(border, left);

            let mut canvas = Canvas::new(inner.width, inner.height);
            for (neighbour, me) in neighbours.iter().zip(me.into_iter().cycle()) {
                shown.draw_neighbour(neighbour.state(), me, &mut canvas);
            }
            shown.draw(me, &mut canvas);
            for stroke in strokes(&canvas).iter().filter(|stroke| stroke.x < inner.width) {
                let (x, y, room) = (inner.x + stroke.x, inner.y + stroke.y, inner.width - stroke.x);
                let style = Style::new().fg(Color::Indexed(stroke.color.index()));
                frame.buffer_mut().set_stringn(x, y, &stroke.text, room.into(), style);
            }
            let margin = Block::new().padding(Padding::horizontal(1));
            frame.render_widget(Paragraph::new(panel.0.clone()).block(margin.clone()), right);
            frame.render_widget(Paragraph::new(footer).block(margin), bottom);
        });
        drawn.map(drop)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if self.reports_releases {
            drop(execute!(io::stdout(), PopKeyboardEnhancementFlags));
        }
        ratatui::restore();
    }
}
