//! `cargo xtask bench`.
#![allow(clippy::disallowed_methods, reason = "this program does I/O")]

#[cfg(target_os = "linux")]
fn main() -> anyhow::Result<()> {
    use std::{fs, path::PathBuf};

    use clap::{Parser, ValueEnum};
    use hushnet_bench::{Row, Scenario, Size, draw, run};
    use hushnet_process::FiguresPage;

    /// Measure hushnet beside GGRS and nchan, and print the ratios
    #[derive(Parser)]
    #[command(bin_name = "cargo xtask bench")]
    struct Args {
        /// The scenarios to run [default: all]
        scenarios: Vec<Scenario>,
        /// Where to write results.json and the plots [default: target/bench]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Measure this hushnet as the server [default: build it]
        #[arg(long, value_name = "FILE")]
        binary: Option<String>,
        /// Write the figures into docs/performance.md, and the plots beside it
        #[arg(long)]
        record: bool,
        /// Be the player whose CPU time the scenario `bevy` measures
        #[cfg(feature = "bevy")]
        #[arg(long, hide = true)]
        bevy_player: Option<String>,
    }

    let args = Args::parse();
    #[cfg(feature = "bevy")]
    if let Some(task) = args.bevy_player {
        return hushnet_bench::bevy::run_player(&task);
    }
    args.binary.inspect(|path| hushnet_process::use_binary(path));
    let out = args.out.unwrap_or_else(|| xtask::root().join("target/bench"));
    fs::create_dir_all(&out)?;
    let scenarios =
        if args.scenarios.is_empty() { Scenario::value_variants() } else { &args.scenarios };
    let docs = xtask::root().join("docs");
    let open = || FiguresPage::open(docs.join("performance.md"), args.scenarios.is_empty());
    let page = args.record.then(open).transpose()?;
    let report = run(scenarios, &Size::FULL)?;
    print!("{report}");
    fs::write(out.join("results.json"), serde_json::to_string_pretty(&report)?)?;
    draw(&report, &out)?;
    if let Some(page) = page {
        for [measure, figures @ ..] in report.rows.iter().map(Row::cells) {
            page.set(&measure, &figures)?;
        }
        if args.scenarios.is_empty() {
            draw(&report, &docs)?;
        }
    }
    eprintln!("The JSON and the plots are in {}.", out.display());
    anyhow::ensure!(report.misses().is_empty(), "missed: {}", report.misses().join("; "));
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn main() -> anyhow::Result<()> {
    anyhow::bail!("the benchmark needs Linux")
}
