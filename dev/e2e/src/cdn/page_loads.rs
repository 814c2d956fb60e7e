//! A crowd loads the page while a game is played.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use hushnet_runtime::runtime;

use super::Origin;
use crate::{
    binary::{Process, figure},
    browser::pages,
};

/// Loads the index and the game's module on a new connection. Fails unless both arrive whole.
async fn load_page(client: reqwest::Client, address: String) -> Result<()> {
    for name in ["", "game.wasm"] {
        let request =
            client.get(format!("http://{address}/{name}")).header("accept-encoding", "gzip");
        let mut response = request.send().await?.error_for_status()?;
        let (length, mut received) = (response.content_length().context("it has no length")?, 0);
        while let Some(chunk) = response.chunk().await? {
            received += chunk.len() as u64;
        }
        ensure!(received == length, "{name}: {received} of {length} bytes");
    }
    Ok(())
}

/// Makes `loads` page loads at once, over and over for `seconds`, first from another process and then
/// from the players' own server. Returns the players' input latency at p99 in both cases, and the
/// number of loads that their own server has served.
pub fn page_loads(loads: usize, seconds: u64) -> Result<([f64; 2], usize)> {
    rlimit::increase_nofile_limit(1 << 16)?;
    hushnet_transport::install_crypto_provider();
    let arguments = format!("--page {}", pages()?.stock.display());
    let (own, other) = (Origin::start(&arguments)?, Origin::start(&arguments)?);
    let run = |target: &Origin| {
        let players =
            Process::load(&own.url, &format!("--players 8 --watchers 0 --seconds {seconds}"))?;
        let (since, mut served) = (Instant::now(), 0);
        while since.elapsed() < Duration::from_secs(seconds) {
            let client = reqwest::Client::builder().no_proxy().no_gzip().build()?;
            let wave =
                (0..loads).map(|_| runtime().spawn(load_page(client.clone(), target.http.clone())));
            runtime().block_on(try_join_all(wave))?.into_iter().collect::<Result<()>>()?;
            served += loads;
        }
        anyhow::Ok((figure(&players.json()?, "input_latency_ms/p99")?, served))
    };
    let ((elsewhere, _), (here, served)) = (run(&other)?, run(&own)?);
    Ok(([elsewhere, here], served))
}
