//! `cargo xtask accept`: the full sizes, sweeps and deadlines, on the release build.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod caches;
mod capacity;
mod durability;
mod events;
mod failovers;
mod fuzzing;
mod meshes;
mod operations;
mod shows;
mod simulations;
mod summary;

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use hushnet_e2e::{
    binary::{self, FiguresPage},
    browser::{self, Size},
    packaging,
    shows::Delivery,
};
use simulations::Sweep;

/// Returns its figures, or what fell short.
type Check = fn() -> Result<String>;

const CHECKS: &[(&str, Check)] = &[
    ("savings", simulations::savings),
    ("memory", simulations::memory),
    ("demo", events::demo),
    ("ten-thousand", capacity::ten_thousand),
    ("votes", capacity::votes),
    ("fifty-thousand", capacity::fifty_thousand),
    ("feed-size", caches::feed_size),
    ("varnish", caches::varnish),
    ("nginx", caches::nginx),
    ("long-segments", caches::long_segments),
    ("stale-objects", hushnet_e2e::cdn::lost_state),
    ("feed-guards", caches::guards),
    ("page-loads", caches::page_loads),
    ("chain", events::chain),
    ("plaza", events::plaza),
    ("step-in", events::step_in),
    ("far-players", events::far_players),
    ("kills", || hushnet_e2e::restarts::kill_and_resume(20)),
    ("lost-state", durability::lost_state),
    ("acknowledged", || hushnet_e2e::losses::kill_after_commands(20)),
    ("syncs", durability::syncs),
    ("webhook", || shows::results(Delivery::Webhook)),
    ("report-stream", || shows::results(Delivery::Stream)),
    ("report-failover", hushnet_e2e::shows::results_across_failover),
    ("finalist", shows::finalist),
    ("quiz", || hushnet_e2e::shows::sealed_quiz(10_000, 20)),
    ("pointers", shows::pointers),
    ("level", hushnet_e2e::shows::large_level),
    ("upgrade", hushnet_e2e::shows::upgrade_stored),
    ("cluster-upgrade", hushnet_e2e::shows::upgrade_cluster),
    ("mesh-calm", meshes::calm),
    ("mesh-idle", meshes::idle),
    ("nat", meshes::nat),
    ("partition", meshes::partition),
    ("paging", operations::paging),
    ("tracing", operations::tracing),
    ("dead-collector", operations::dead_collector),
    ("strangers", operations::strangers),
    ("manifests", failovers::manifests),
    ("image", failovers::image),
    ("failover", failovers::failover),
    ("frozen", failovers::frozen),
    ("double-loss", failovers::double_loss),
    ("api-outage", failovers::api_outage),
    ("rolling", failovers::rolling),
    ("relay-loss", failovers::relay_loss),
    ("ingress", failovers::ingress),
    ("cache-failover", failovers::behind_cache),
    ("page-watch", || browser::watch(Size::timed(60))),
    ("page-play", || browser::play(Size::timed(0))),
    ("page-lossy", || browser::lossy(Size::timed(60))),
    ("page-hidden", || browser::hidden(Size::timed(300))),
    ("page-no-udp", || browser::no_udp(Size::timed(0))),
    ("page-restart", || browser::restart(Size::timed(0))),
    ("page-situations", browser::situations),
    ("page-layouts", || browser::layouts(Size::timed(0))),
    ("page-viewer", browser::viewer),
    ("page-rewind", || browser::rewind(Size::timed(60))),
    ("page-goal", browser::goal),
    ("page-embedding", browser::embedding),
    ("page-firefox", browser::firefox),
    ("page-webkit", browser::webkit),
    ("page-town", browser::town),
    ("page-segments", browser::segments),
    ("page-hashes", || browser::fixed_facts(36_000)),
    ("page-ball", browser::ball),
    ("page-upgrade", || browser::upgrade(Size::timed(0))),
    ("client-only", packaging::client_only),
    ("other-systems", packaging::other_systems),
    ("install", packaging::install),
    ("archives", packaging::archives),
    ("own-game", packaging::own_game),
    ("bevy-guide", hushnet_e2e::bevy_windows::guide),
    ("rebuild", packaging::rebuild),
    ("fuzz", fuzzing::fuzz),
    ("sweep", || simulations::sweep(Sweep::Hosted)),
    ("mesh-sweep", || simulations::sweep(Sweep::Mesh)),
    ("cluster-sweep", || simulations::sweep(Sweep::Cluster)),
    ("show-sweep", || simulations::sweep(Sweep::Show)),
    ("cluster-show-sweep", || simulations::sweep(Sweep::ClusterShow)),
    ("segment-sweep", || simulations::sweep(Sweep::Segment)),
    ("ecs-sweep", || simulations::sweep(Sweep::Ecs)),
    ("late-watcher", events::late_watcher),
];

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the named checks, or all of them
    Accept {
        checks: Vec<String>,
        /// Write each check's figures into docs/measurements.md
        #[arg(long)]
        record: bool,
        /// Check this hushnet [default: build it]
        #[arg(long, value_name = "FILE")]
        binary: Option<String>,
    },
    /// Run one seed of a sweep, and print its scenario and report
    Seed {
        seed: u64,
        /// Which sweep
        #[arg(long, default_value = "hosted")]
        of: Sweep,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Accept { checks, record, binary } => {
            binary.inspect(|path| binary::use_binary(path));
            accept(&checks, record)
        }
        Task::Seed { seed, of } => {
            println!("{:#?}", simulations::scenario(seed, of));
            println!("{:#?}", simulations::run_seed(seed, of)?);
            Ok(())
        }
    }
}

fn accept(chosen: &[String], record: bool) -> Result<()> {
    let names: Vec<_> = CHECKS.iter().map(|&(name, _)| name).collect();
    if let Some(unknown) = chosen.iter().find(|name| !names.contains(&name.as_str())) {
        bail!("there is no check {unknown}: choose from {}", names.join(", "));
    }
    let path = packaging::root().join("docs/measurements.md");
    let page = record.then(|| FiguresPage::open(path, chosen.is_empty())).transpose()?;
    let mut failed = Vec::new();
    for &(name, check) in CHECKS {
        if chosen.is_empty() || chosen.iter().any(|choice| choice == name) {
            let (started, outcome) = (Instant::now(), check());
            let seconds = started.elapsed().as_secs();
            match &outcome {
                Ok(figures) => println!("ok    {name} ({seconds} s): {figures}"),
                Err(error) => println!("FAIL  {name} ({seconds} s): {error:#}"),
            }
            failed.extend(outcome.is_err().then_some(name));
            if let Some(page) = &page {
                let result = outcome.unwrap_or_else(|error| format!("**Failed:** {error:#}"));
                page.set(&format!("`{name}`"), &[result])?;
            }
        }
    }
    ensure!(failed.is_empty(), "these checks failed: {}", failed.join(", "));
    Ok(())
}
