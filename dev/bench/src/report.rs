//! The figures of a run, and their targets.

use std::fmt;

use hushnet_process::{machine, with_commas};
use serde::Serialize;

/// What a row has to meet.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// The ratio is at most this.
    RatioAtMost(f64),
    /// The ratio is below this.
    RatioBelow(f64),
    /// hushnet's figure is at most this.
    AtMost(f64),
}

/// One figure of hushnet's, and what it is compared with.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// What is measured.
    pub measure: String,
    /// The unit of both figures. Less is better.
    pub unit: &'static str,
    /// hushnet's figure.
    pub hushnet: f64,
    /// The name and the figure of what hushnet is compared with.
    pub against: Option<(&'static str, f64)>,
    /// hushnet's figure divided by the other one.
    pub ratio: Option<f64>,
    /// The target. A row without one is only reported.
    pub target: Option<Target>,
}

impl Row {
    pub(crate) fn against(&mut self, name: &'static str, figure: f64) -> &mut Self {
        (self.against, self.ratio) = (Some((name, figure)), Some(self.hushnet / figure));
        self
    }

    pub(crate) fn must(&mut self, target: Target) {
        self.target = Some(target);
    }

    /// The row's cells in a table: the measure, both figures, their ratio and the target.
    pub fn cells(&self) -> [String; 5] {
        let target = self.target.map(|target| match target {
            Target::RatioAtMost(most) => format!("≤ {}", ratio(most)),
            Target::RatioBelow(limit) => format!("< {}", ratio(limit)),
            Target::AtMost(most) => format!("≤ {}", (most * 100.0).round() / 100.0),
        });
        [
            self.measure.clone(),
            format!("{} {}", figure(self.hushnet), self.unit),
            self.against
                .map_or_else(String::new, |(name, other)| format!("{name}: {}", figure(other))),
            self.ratio.map_or_else(String::new, ratio),
            target.unwrap_or_default() + if self.holds() { "" } else { ", **missed**" },
        ]
    }

    /// Whether the row meets its target. NaN meets no target.
    pub fn holds(&self) -> bool {
        self.target.is_none_or(|target| match target {
            Target::RatioAtMost(most) => self.ratio.is_some_and(|ratio| ratio <= most),
            Target::RatioBelow(limit) => self.ratio.is_some_and(|ratio| ratio < limit),
            Target::AtMost(most) => self.hushnet <= most,
        })
    }
}

/// The results of one run of the suite.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The processor, and its number of cores.
    pub hardware: String,
    /// The figures.
    pub rows: Vec<Row>,
}

impl Report {
    pub(crate) fn new() -> Self {
        Self { hardware: machine(), rows: Vec::new() }
    }

    pub(crate) fn add(
        &mut self,
        measure: impl Into<String>,
        hushnet: f64,
        unit: &'static str,
    ) -> &mut Row {
        let measure = measure.into();
        self.rows.push_mut(Row { measure, unit, hushnet, against: None, ratio: None, target: None })
    }

    /// The measures that miss their targets.
    pub fn misses(&self) -> Vec<&str> {
        self.rows.iter().filter(|row| !row.holds()).map(|row| &*row.measure).collect()
    }
}

/// Formats a figure with three significant digits, but never drops digits before the decimal point.
fn figure(value: f64) -> String {
    if value >= 1000.0 {
        return with_commas(value.round() as u64);
    }
    let decimals = if value > 0.0 { 2.0 - value.log10().floor() } else { 0.0 };
    format!("{value:.*}", decimals.clamp(0.0, 6.0) as usize)
}

/// A ratio as people say it: `1/20` or `3.5×`.
pub(crate) fn ratio(ratio: f64) -> String {
    let short = |value: f64| {
        let text = format!("{value:.*}", usize::from(value < 9.95));
        text.trim_end_matches(".0").to_owned()
    };
    if ratio > 0.0 && ratio < 0.95 {
        format!("1/{}", short(1.0 / ratio))
    } else {
        // A ratio near its target of 1× or 1.25× needs two decimals.
        let exact = (ratio * 100.0).round() / 100.0;
        format!("{}×", if ratio < 1.5 { exact.to_string() } else { short(ratio) })
    }
}

/// A table in Markdown.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let head = ["Measure", "hushnet", "Against", "Ratio", "Target"].map(String::from);
        let mut lines: Vec<_> =
            [head].into_iter().chain(self.rows.iter().map(Row::cells)).collect();
        let widths: [usize; 5] = std::array::from_fn(|column| {
            lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0)
        });
        lines.insert(1, widths.map(|width| "-".repeat(width)));
        for line in lines {
            line.iter().zip(widths).try_for_each(|(cell, width)| write!(f, "| {cell:width$} "))?;
            writeln!(f, "|")?;
        }
        writeln!(f, "\n{}", self.hardware)
    }
}
