//! The plots of `docs/performance.md`.

use std::path::Path;

use anyhow::Result;
use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use crate::{
    Report, Row,
    report::ratio,
    suite::{GGRS, SMALL},
};

const WIDTH: u32 = 900;
const ROW_HEIGHT: u32 = 26;
/// The width of the column that names the measures.
const NAMES_WIDTH: u32 = 450;
const AHEAD: RGBColor = RGBColor(0, 114, 178);
const BEHIND: RGBColor = RGBColor(213, 94, 0);

/// Writes `ggrs.svg` and `scaling.svg` to a folder. A plot is skipped if the report has no rows for
/// it.
pub fn draw(report: &Report, folder: &Path) -> Result<()> {
    let plots = [
        ("ggrs.svg", GGRS, "hushnet's cost over GGRS's (log scale; left is better)"),
        ("scaling.svg", SMALL, "Unit cost at 10× the load (log scale; left is better)"),
    ];
    for (file, other, title) in plots {
        let is_shown = |row: &&Row| row.against.is_some_and(|(name, _)| name == other);
        let rows = report.rows.iter().filter(is_shown);
        let bars: Vec<_> = rows.filter_map(|row| Some((&*row.measure, row.ratio?))).collect();
        if !bars.is_empty() {
            draw_bars(&folder.join(file), title, &bars)?;
        }
    }
    Ok(())
}

/// Draws a bar chart on a log scale, in which each bar starts at a ratio of one.
fn draw_bars(file: &Path, title: &str, bars: &[(&str, f64)]) -> Result<()> {
    let size = (WIDTH, ROW_HEIGHT * (bars.len() as u32 + 2));
    let canvas = SVGBackend::new(file, size).into_drawing_area();
    canvas.fill(&WHITE)?;
    let reach = |pick: fn(f64, f64) -> f64| bars.iter().map(|bar| bar.1.ln()).fold(0.0, pick);
    let (left, right) = (reach(f64::min), reach(f64::max));
    let room = (right - left).max(1.0) / 6.0;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(title, ("sans-serif", 21))
        .margin(10)
        .margin_left(NAMES_WIDTH)
        .build_cartesian_2d(left - room..right + room, bars.len() as f64..0.0)?;
    let text = |side| ("sans-serif", 17).into_text_style(&canvas).pos(Pos::new(side, VPos::Center));
    for (place, &(measure, value)) in bars.iter().enumerate() {
        let (end, middle) = (value.ln(), place as f64 + 0.5);
        let (color, side, gap) = if value < 1.0 {
            (AHEAD, HPos::Right, -room / 8.0)
        } else {
            (BEHIND, HPos::Left, room / 8.0)
        };
        let bar = Rectangle::new([(0.0, middle - 0.35), (end, middle + 0.35)], color.filled());
        chart.draw_series([bar])?;
        chart.draw_series([Text::new(ratio(value), (end + gap, middle), text(side))])?;
        let (_, y) = chart.backend_coord(&(0.0, middle));
        canvas.draw_text(measure, &text(HPos::Left), (12, y))?;
    }
    chart.draw_series([PathElement::new([(0.0, 0.0), (0.0, bars.len() as f64)], BLACK)])?;
    Ok(canvas.present()?)
}
