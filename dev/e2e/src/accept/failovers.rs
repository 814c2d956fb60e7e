//! Checks of a cluster, on a real control plane.

use std::time::Duration;

use anyhow::{Result, ensure};
use hushnet_e2e::kubernetes::{
    LiveEvent, check_manifests, move_watchers, play_locally, serve_from_image,
};

const PLAYERS: usize = 8;
const WATCHERS: usize = 2000;
const KILLS: usize = 20;
const FAILOVER: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(500);

pub fn manifests() -> Result<String> {
    let exceptions = check_manifests()?;
    play_locally()?;
    Ok(format!("all apply, and the Job passes; host ports: {}", exceptions.join(", ")))
}

pub fn failover() -> Result<String> {
    let mut event = LiveEvent::open("large", PLAYERS, WATCHERS)?;
    let mut outages = (0..KILLS).map(|_| event.kill_host()).collect::<Result<Vec<_>>>()?;
    outages.sort();
    event.check_controls_survive_failover()?;
    let (least, median, most) = (outages[0], outages[KILLS / 2], outages[KILLS - 1]);
    let figures = format!(
        "{KILLS} kills: all play again after {least:.1?} to {most:.1?}, median {median:.1?}, with {} skips to a snapshot; {}",
        event.skips(),
        event.audit()?
    );
    ensure!(most <= FAILOVER, "{figures}");
    Ok(figures)
}

pub fn frozen() -> Result<String> {
    let mut event = LiveEvent::open("large", PLAYERS, WATCHERS)?;
    let frozen = event.freeze_host()?;
    Ok(format!("frozen for {frozen:.1?}, it released nothing; {}", event.audit()?))
}

pub fn double_loss() -> Result<String> {
    let ((from, to), outage) = LiveEvent::open("large", PLAYERS, WATCHERS)?.lose_both()?;
    Ok(format!(
        "all were told that ticks {from} to {to} are lost, and played again after {outage:.1?}"
    ))
}

pub fn api_outage() -> Result<String> {
    let mut event = LiveEvent::open("large", PLAYERS, WATCHERS)?;
    let (took, pause, moved) = event.lose_api(3600)?;
    let figures = format!(
        "3600 ticks in {took:.1?}, longest pause {pause:.0?}, {moved} shards moved; {}",
        event.audit()?
    );
    ensure!(took <= Duration::from_secs(61) && pause <= PAUSE, "{figures}");
    Ok(figures)
}

pub fn rolling() -> Result<String> {
    let mut event = LiveEvent::open("large", PLAYERS, WATCHERS)?;
    let (pause, drain) = event.rolling_restart()?;
    let figures = format!(
        "longest pause {pause:.0?}, longest drain {drain:.1?}, {} skips; {}",
        event.skips(),
        event.audit()?
    );
    ensure!(pause <= PAUSE && event.skips() == 0, "{figures}");
    Ok(figures)
}

pub fn relay_loss() -> Result<String> {
    let [drained, recovered, unlisted] = move_watchers(5000)?;
    let figures = format!(
        "5000 watchers with no gap: drained in {drained:.1?}, back {recovered:.1?} after a kill, unlisted within {unlisted:.1?}"
    );
    ensure!(unlisted <= FAILOVER, "{figures}");
    Ok(figures)
}

pub fn image() -> Result<String> {
    let (user, bytes) = serve_from_image()?;
    Ok(format!("{} MB, serves as user {user}", bytes / 1_000_000))
}

pub fn ingress() -> Result<String> {
    LiveEvent::open("production", 2, 1)?.fail_behind_ingress(0)
}

pub fn behind_cache() -> Result<String> {
    LiveEvent::open("large", PLAYERS, 1)?.fail_behind_ingress(1000)
}
