//! Checks of the feed and the page over HTTP.

use std::time::Duration;

use anyhow::{Result, ensure};
use hushnet_e2e::{
    binary::{Process, figure, with_commas},
    cdn,
};

use crate::summary::{count, load_test};

pub fn varnish() -> Result<String> {
    let (few, many) = (cdn::through_varnish(100, 60, "")?, cdn::through_varnish(5000, 60, "")?);
    let audience = figure(&many.report, "audience")?;
    let figures = format!(
        "{}; the origin has {:.2} requests a second and {:.3} cores, against {:.2} and {:.3} for 100 watchers; the count is {}",
        load_test(&many.report)?,
        many.requests_per_second,
        many.cores,
        few.requests_per_second,
        few.cores,
        count(&many.report, "audience")?,
    );
    ensure!(figure(&many.report, "delay_ms/p99")? <= 1500.0, "{figures}");
    ensure!(many.requests_per_second <= few.requests_per_second * 1.1, "{figures}");
    ensure!(many.cores <= few.cores * 1.1 && (4500.0..=5500.0).contains(&audience), "{figures}");
    Ok(figures)
}

pub fn nginx() -> Result<String> {
    let report = cdn::through_nginx(10_000, 30, "http")?;
    let last = count(&report, "votes/all_answered_ms")?;
    let figures =
        format!("{}; an exact tally, with the last receipt after {last} ms", load_test(&report)?);
    ensure!(figure(&report, "votes/all_answered_ms")? <= 5000.0, "{figures}");
    Ok(figures)
}

pub fn long_segments() -> Result<String> {
    let run = cdn::through_varnish(1000, 60, "--segment-length 5s")?;
    let figures = format!(
        "{}; the origin has {:.2} requests a second",
        load_test(&run.report)?,
        run.requests_per_second
    );
    ensure!(figure(&run.report, "delay_ms/p99")? <= 1000.0, "{figures}");
    Ok(figures)
}

/// The server's budget of writes stretches the flush interval to a second.
pub fn feed_size() -> Result<String> {
    let data = tempfile::tempdir()?;
    let (_server, url) = Process::listen("serve", data.path(), "--writes-per-second 100")?;
    let run = |transport| {
        let arguments = format!(
            "--players 8 --watchers 100 --simulating 10 --seconds 60 --transport {transport}"
        );
        Process::load(&url, &arguments)?.json()
    };
    let (link, segments) = (run("quic")?, run("http")?);
    let [on_link, in_segments] =
        [&link, &segments].map(|it| figure(it, "feed_bytes_per_watcher_second"));
    let (on_link, in_segments, flush) =
        (on_link?, in_segments?, figure(&link, "flush_interval_ms")?);
    let figures = format!(
        "{on_link:.0} bytes a second on a link with a flush of {flush} ms, and {in_segments:.0} in segments"
    );
    ensure!(on_link.max(in_segments) <= 220.0 && flush <= 1100.0, "{figures}");
    Ok(figures)
}

pub fn guards() -> Result<String> {
    let rotation = Duration::from_secs(5);
    let (delay, out_after, (made_up, growth)) =
        (cdn::delay()?, cdn::tickets(rotation)?, cdn::made_up_urls(60_000)?);
    let figures = format!(
        "{delay}; nothing is served with no ticket; with a rotation of 5 s a banned viewer is out after {:.1} s; {made_up}",
        out_after.as_secs_f64()
    );
    // The last poll of the pass may come 50 ms after it has lapsed.
    ensure!(
        out_after <= rotation * 2 + Duration::from_millis(100) && growth <= 8192.0,
        "{figures}"
    );
    Ok(figures)
}

pub fn page_loads() -> Result<String> {
    let ([elsewhere, here], served) = cdn::page_loads(5000, 20)?;
    let figures = format!(
        "all {} loads end whole, 5,000 at a time; the input latency's p99 is {here:.0} ms, and {elsewhere:.0} ms with that load on another process",
        with_commas(served as u64)
    );
    ensure!(here <= elsewhere + 20.0, "{figures}");
    Ok(figures)
}
