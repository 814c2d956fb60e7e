//! Checks what operators, tracing and misbehaving clients cost a running event.

use std::{
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use hushnet_e2e::{
    binary::{Process, figure},
    collector::Collector,
    grpcurl,
    misbehaving_client::MisbehavingClient,
};
use serde_json::json;
use tempfile::TempDir;

/// A `serve` process, and a load test with eight players.
struct Event {
    server: Process,
    tester: Process,
    url: String,
    data: TempDir,
}

impl Event {
    /// Starts both processes, each with the environment `variables`.
    fn start(variables: &str, watchers: usize, seconds: u64) -> Result<Self> {
        let data = tempfile::tempdir()?;
        let (server, url) =
            Process::listen("serve", data.path(), &format!("--admin 127.0.0.1:0 {variables}"))?;
        let load = format!("--players 8 --watchers {watchers} --seconds {seconds} {variables}");
        Ok(Self { tester: Process::load(&url, &load)?, server, url, data })
    }

    /// The CPU seconds and the resident KiB of the server, and of the tester.
    fn usage(&self) -> Result<[(f64, f64); 2]> {
        Ok([self.server.usage()?, self.tester.usage()?])
    }

    /// Waits for the end, and returns the tick rate and the 99th percentile of the input latency.
    fn finish(self) -> Result<(f64, f64)> {
        let report = self.tester.json()?;
        ensure!(report["disconnects"] == 0, "{report}");
        Ok((figure(&report, "slowest_tick_rate")?, figure(&report, "input_latency_ms/p99")?))
    }
}

/// Pages through the list of watchers repeatedly for most of the run. The tick rate must not drop.
pub fn paging() -> Result<String> {
    let event = Event::start("", 10_000, 40)?;
    let (data, started, mut rounds) = (event.data.path(), Instant::now(), 0);
    let areas = grpcurl::call(data, "hushnet.v1.Admin/ListAreas", json!({}))?;
    ensure!(figure(&areas, "areas/0/watchers")? >= 10_000.0, "{areas}");
    while started.elapsed() < Duration::from_secs(30) {
        let (watchers, pages) = grpcurl::count_watchers(data, 500)?;
        ensure!(watchers == 10_000, "{pages} pages had {watchers} watchers");
        rounds += 1;
    }
    let (each, (rate, latency)) = (started.elapsed() / rounds, event.finish()?);
    let figures = format!(
        "{rounds} rounds through 10,000 watchers in pages of 500, {each:.1?} each; \
         {rate} ticks a second, input latency p99 {latency} ms"
    );
    ensure!(rate >= 59.5, "{figures}");
    Ok(figures)
}

/// The mean of some readings, and its standard error.
fn mean_of(readings: &[f64]) -> (f64, f64) {
    let count = readings.len() as f64;
    let mean = readings.iter().sum::<f64>() / count;
    let variance =
        readings.iter().map(|reading| (reading - mean).powi(2)).sum::<f64>() / (count - 1.0);
    (mean, (variance / count).sqrt())
}

/// Measures the CPU cost of tracing. Each round runs three events that trace beside three that do
/// not, so that changes in the machine's speed affect both alike. Each event has only one watcher,
/// because watchers produce no spans and would dilute the cost.
pub fn tracing() -> Result<String> {
    const ROUNDS: usize = 16;
    let spans = Arc::new(AtomicUsize::new(0));
    let counted = spans.clone();
    let collector = Collector::start(move |export| {
        let scopes = export.resource_spans.iter().flat_map(|process| &process.scope_spans);
        counted.fetch_add(scopes.map(|scope| scope.spans.len()).sum(), Relaxed);
        Ok(())
    })?;
    let variables =
        [String::new(), format!("OTEL_EXPORTER_OTLP_ENDPOINT=http://{}", collector.address)];
    // The extra CPU of each round in percent: of the servers, and of the players.
    let mut costs = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        let start = |kind: usize| Event::start(&variables[kind], 1, 60).map(|event| (kind, event));
        let events = (round..round + 6).map(|turn| start(turn % 2)).collect::<Result<Vec<_>>>()?;
        // By process, and then by whether it traces.
        let mut seconds = [[0.0; 2]; 2];
        for (wait, sign) in [(2, -1.0), (20, 1.0)] {
            sleep(Duration::from_secs(wait));
            for (kind, event) in &events {
                seconds
                    .iter_mut()
                    .zip(event.usage()?)
                    .for_each(|(sums, (used, _))| sums[*kind] += sign * used);
            }
        }
        costs
            .iter_mut()
            .zip(seconds)
            .for_each(|(all, [plain, traced])| all.push((traced / plain - 1.0) * 100.0));
    }
    let ([server, players], spans) = (costs.map(|all| mean_of(&all)), spans.load(Relaxed));
    let figures = format!(
        "{:+.1}% ± {:.1} of the server's CPU, {:+.1}% ± {:.1} of the players', for {spans} spans",
        server.0, server.1, players.0, players.1
    );
    ensure!(spans > 50_000 && server.0.max(players.0) <= 3.0, "{figures}");
    Ok(figures)
}

/// Runs three events side by side: one does not trace, and two export to a port that never answers.
/// The exporters' queues have had time to fill before the first reading.
pub fn dead_collector() -> Result<String> {
    let dead = TcpListener::bind("127.0.0.1:0")?;
    let endpoint = format!("OTEL_EXPORTER_OTLP_ENDPOINT=http://{}", dead.local_addr()?);
    let start = |protocol| {
        Event::start(&format!("{endpoint} OTEL_EXPORTER_OTLP_PROTOCOL={protocol}"), 1, 310)
    };
    let events = [Event::start("", 1, 310)?, start("http/protobuf")?, start("grpc")?];
    // Each event's CPU seconds and resident KiB, of both its processes.
    let read = || -> Result<Vec<(f64, f64)>> {
        sleep(Duration::from_secs(150));
        events.iter().map(|event| event.usage().map(|[a, b]| (a.0 + b.0, a.1 + b.1))).collect()
    };
    let (before, after, mut rows, mut figures) = (read()?, read()?, Vec::new(), Vec::new());
    for (at, (event, name)) in events.into_iter().zip(["no tracing", "HTTP", "gRPC"]).enumerate() {
        let (cpu, growth) = (after[at].0 - before[at].0, after[at].1 - before[at].1);
        let (rate, latency) = event.finish()?;
        figures.push(format!(
            "{name}: {cpu:.1} s of CPU, {} KiB and then {growth:+}, {rate} ticks a second, input latency p99 {latency} ms",
            before[at].1
        ));
        rows.push([cpu, growth, rate, latency]);
    }
    let (figures, plain) = (figures.join("; "), rows[0]);
    let unharmed = |&[cpu, growth, rate, latency]: &[f64; 4]| {
        cpu <= plain[0] * 1.05
            && growth <= plain[1] + 1024.0
            && rate >= 59.5
            && latency <= plain[3] + 5.0
    };
    ensure!(rows.iter().all(unharmed), "{figures}");
    Ok(figures)
}

/// Compares two events with 500 watchers each. In the second, another 500 watchers vanish without
/// closing their links, one client never reads, and a new client floods the server each second.
pub fn strangers() -> Result<String> {
    let (_, calm) = Event::start("", 500, 45)?.finish()?;
    let event = Event::start("", 500, 45)?;
    let vanishing =
        Process::load(&event.url, "--players 0 --watchers 500 --simulating 0 --seconds 45")?;
    let (_deaf, before) = (MisbehavingClient::deaf(&event.url)?, event.server.usage()?.1);
    drop(vanishing);
    let flood = || -> Result<f64> {
        for _ in 0..20 {
            let _flooder = MisbehavingClient::flood(&event.url)?;
            sleep(Duration::from_secs(1));
        }
        Ok(event.server.usage()?.1)
    };
    // A vanished watcher's feed is queued until its link times out.
    let (timed_out, after) = (flood()?, flood()?);
    let refusals = json!({ "kinds": ["EVENT_KIND_REFUSED"], "limit": 1000 });
    let refusals =
        grpcurl::call(event.data.path(), "hushnet.v1.Admin/ListEvents", refusals)?.to_string();
    let [flooders, deaf] =
        ["too many messages", "is not being read"].map(|reason| refusals.matches(reason).count());
    let (each, growth, (rate, latency)) =
        ((timed_out - before) / 500.0, after - timed_out, event.finish()?);
    let figures = format!(
        "{flooders} of 40 flooders and {deaf} of 1 that never read were cut off; {rate} ticks a second, \
         input latency p99 {latency} ms against {calm} ms; {each:.0} KiB for each who vanished, and then {growth:+} KiB"
    );
    ensure!((flooders, deaf) == (40, 1) && rate >= 59.5 && latency <= calm + 20.0, "{figures}");
    ensure!(each <= 64.0 && growth <= 1024.0, "{figures}");
    Ok(figures)
}
