//! Audiences that watch through a cache.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use hushnet::Peer;
use hushnet_arcade::Yard;
use serde_json::Value;

use super::{Feed, Origin, SEGMENT_TICKS, objects_at, proxies::Proxy};
use crate::{binary::Process, kubernetes::until};

/// A load test that has passed its own checks, and what it has cost the origin.
#[allow(missing_docs)]
pub struct Run {
    pub report: Value,
    pub requests_per_second: f64,
    pub cores: f64,
}

/// The load tester's flags. One watcher in ten runs the game, up to the default of 100.
fn audience(watchers: usize) -> String {
    let simulating = (watchers / 10).clamp(1, 100);
    format!("--players 8 --transport http --watchers {watchers} --simulating {simulating}")
}

/// Eight players play, while `watchers` watch through Varnish.
pub fn through_varnish(watchers: usize, seconds: u64, server_arguments: &str) -> Result<Run> {
    let origin = Origin::start(server_arguments)?;
    let cache = Proxy::varnish(std::slice::from_ref(&origin.http))?;
    let site = format!("--web-address http://{}", cache.address);
    let tester =
        Process::load(&origin.url, &format!("{} {site} --seconds {seconds}", audience(watchers)))?;
    // The origin's costs are measured once the watchers have caught up, and before they leave.
    thread::sleep(Duration::from_secs(seconds) / 6);
    let (since, requests, (cpu, _)) = (Instant::now(), origin.feed_requests()?, origin.usage()?);
    thread::sleep(Duration::from_secs(seconds) * 3 / 4);
    let elapsed = since.elapsed().as_secs_f64();
    let (requests_per_second, cores) =
        ((origin.feed_requests()? - requests) / elapsed, (origin.usage()?.0 - cpu) / elapsed);
    Ok(Run { report: tester.json()?, requests_per_second, cores })
}

/// Watchers on these transports come through nginx, and all vote. Returns the load test's report.
pub fn through_nginx(watchers: usize, seconds: u64, transports: &str) -> Result<Value> {
    let origin = Origin::start("")?;
    let proxy = Proxy::nginx(&origin.http)?;
    let audience = audience(watchers).replace("http", transports);
    let site = format!("--web-address https://{} {}", proxy.address, proxy.trust());
    let arguments = format!("{audience} {site} --voters {watchers} --seconds {seconds}");
    let report = Process::load(&origin.url, &arguments)?.json()?;
    ensure!(
        report["votes"]["counted"] == watchers && report["votes"]["tally_exact"] == true,
        "{report}"
    );
    Ok(report)
}

/// The server loses its journal, and plays the same ticks anew while the cache still has the old ones.
pub fn lost_state() -> Result<String> {
    const TICKS: u64 = 4 * SEGMENT_TICKS;
    let mut origin = Origin::start("--bots 4")?;
    let cache = Proxy::varnish(std::slice::from_ref(&origin.http))?;
    let (feed, cdn) = (Feed::at(&cache.address.to_string()), format!("http://{}", cache.address));
    let watcher = || Peer::<Yard>::builder(&origin.url.parse()?).cdn(&cdn).connect();
    let verify_more = |peer: &mut Peer<Yard>| {
        let before = peer.stats().checkpoints_verified;
        until("more hashes", || {
            peer.frame(|_, _| None)?;
            ensure!(peer.stats().checkpoints_verified > before + 2, "{:?}", peer.stats());
            Ok(peer.stats().hash_mismatches)
        })
    };
    let mut early = watcher()?;
    verify_more(&mut early)?;
    let old = feed.live_from(TICKS)?;
    let [old_segment, ..] = objects_at(&old, TICKS - SEGMENT_TICKS);
    let old_body = feed.get(old_segment)?;

    origin.process = None;
    fs::remove_dir_all(origin.data.path().join("areas"))?;
    origin.process = Some(Process::listen("serve", origin.data.path(), &origin.arguments)?.0);
    let mut late = watcher()?;
    let mismatches = verify_more(&mut late)? + verify_more(&mut early)?;
    let [new_segment, ..] = objects_at(&feed.live_from(TICKS)?, TICKS - SEGMENT_TICKS);
    ensure!(
        feed.get(old_segment)? == old_body,
        "the cache has lost the old segment, so this shows nothing"
    );
    ensure!(
        new_segment != old_segment && feed.get(new_segment)? != old_body,
        "a stale segment was served"
    );
    ensure!(mismatches == 0, "{mismatches} hashes differ");
    Ok("the same ticks have new URLs; a watcher that stayed and one that came later verify every hash".to_owned())
}
