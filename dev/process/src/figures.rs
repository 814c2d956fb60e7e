//! Writes the figures of a run into the tables of a docs page.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};

/// The start of the line in which a page names the machine that its figures come from.
const MACHINE_LINE: &str = "Machine: ";

/// This machine's processor, and its number of cores.
pub fn machine() -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    format!("{}, {cores} cores", model.map_or("unknown", |(_, model)| model))
}

/// Formats a count with a comma between each three digits.
pub fn with_commas(count: u64) -> String {
    match count / 1000 {
        0 => count.to_string(),
        thousands => format!("{},{:03}", with_commas(thousands), count % 1000),
    }
}

/// A Markdown file with tables of figures. The first cell of a row identifies it.
pub struct FiguresPage(PathBuf);

impl FiguresPage {
    /// Opens a page for a run on this machine. A page never mixes machines, so a run that will not
    /// rewrite every row is refused if the page's figures come from another one.
    pub fn open(path: PathBuf, rewrites_every_row: bool) -> Result<Self> {
        let (page, here) = (Self(path), machine());
        page.rewrite_line(MACHINE_LINE, |line| {
            ensure!(
                rewrites_every_row || line[MACHINE_LINE.len()..] == here,
                "{} has figures from another machine, so record a whole run instead of a part",
                page.0.display()
            );
            Ok(format!("{MACHINE_LINE}{here}"))
        })?;
        Ok(page)
    }

    /// Replaces the last cells of the row whose first cell is `name`.
    pub fn set(&self, name: &str, last_cells: &[String]) -> Result<()> {
        self.rewrite_line(&format!("| {name} |"), |line| {
            let mut cells: Vec<_> =
                line.trim_matches('|').split('|').map(|cell| cell.trim().to_owned()).collect();
            cells.truncate(cells.len().saturating_sub(last_cells.len()).max(1));
            cells.extend(last_cells.iter().map(|cell| cell.replace(['|', '\n'], " ")));
            Ok(format!("| {} |", cells.join(" | ")))
        })
    }

    fn rewrite_line(&self, start: &str, rewrite: impl Fn(&str) -> Result<String>) -> Result<()> {
        let text = fs::read_to_string(&self.0)?;
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        let line = lines.iter_mut().find(|line| line.starts_with(start));
        let line = line.with_context(|| format!("{} has no line {start}", self.0.display()))?;
        *line = rewrite(line)?;
        Ok(fs::write(&self.0, lines.join("\n") + "\n")?)
    }
}
