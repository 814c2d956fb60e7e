//! Kills and restarts a server repeatedly, while its clients keep running.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use hushnet_arcade::Yard;
use hushnet_base::{AreaId, Rng};
use hushnet_loadtest::play;
use hushnet_peer::Peer;
use hushnet_sim::Tools;

use crate::binary::Process;

const TIMEOUT: Duration = Duration::from_secs(120);

/// After each kill, the journal must hold every tick that a client saw as final, and must start
/// with everything that it held before. A watcher and a player run through all kills, and verify
/// hashes.
pub fn kill_and_resume(kills: u64) -> Result<String> {
    let data = tempfile::tempdir()?;
    let start = || Process::listen("serve", data.path(), "--bots 2");
    let (mut server, url) = start()?;
    let (mut player, watcher) =
        (Peer::<Yard>::connect(&url.parse()?)?, Peer::<Yard>::connect(&url.parse()?)?);
    let (mut bot, mut rng, mut known) = (Yard::bot(1), Rng::new(kills), Vec::new());
    let mut seen = 0;
    for kill in 0..=kills {
        // Wait until both clients are back, and then kill at a random moment: after 30 to 150 more
        // ticks and up to 50 ms.
        let (goal, since) = (seen + 30 + rng.below(120), Instant::now());
        while player.stats().final_tick.min(watcher.stats().final_tick) < goal {
            ensure!(since.elapsed() < TIMEOUT, "the clients did not come back after kill {kill}");
            play(&mut player, &mut *bot)?;
            thread::sleep(Duration::from_millis(16));
        }
        thread::sleep(Duration::from_micros(rng.below(50_000)));
        if kill == kills {
            break;
        }
        drop(server);
        thread::sleep(Duration::from_millis(50));
        play(&mut player, &mut *bot)?;
        seen = player.stats().final_tick.max(watcher.stats().final_tick);

        let journals = hushnet_store::read_area(data.path(), &AreaId::default())?;
        let runs: Vec<_> = journals.into_iter().flat_map(|journal| journal.runs).collect();
        ensure!(runs.starts_with(&known), "a sealed tick changed before kill {kill}");
        ensure!(
            runs.last().is_some_and(|run| run.end >= seen),
            "kill {kill} lost a tick before {seen}"
        );
        known = runs;
        let again;
        (server, again) = start()?;
        ensure!(again == url, "the URL changed to {again}");
    }
    let mut stats = player.stats();
    stats.add_counters(&watcher.stats());
    ensure!(stats.hash_mismatches == 0 && stats.checkpoints_verified > 0, "{stats:?}");
    Ok(format!(
        "{kills} kills in {seen} ticks, {} hashes verified, none differed",
        stats.checkpoints_verified
    ))
}
