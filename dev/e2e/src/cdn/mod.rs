//! The feed and the page over HTTP, behind the real Varnish and nginx. Each scenario returns its figures.

mod audiences;
mod guards;
mod page_loads;
pub(crate) mod proxies;

use anyhow::{Context, Result, ensure};
pub use audiences::{Run, lost_state, through_nginx, through_varnish};
pub use guards::{delay, made_up_urls, tickets};
use hushnet_base::AreaId;
use hushnet_proto::{Live, SegmentName, SnapshotName, fetch::Object};
use hushnet_protocol::segments::{FeedPath, NO_PASS};
pub use page_loads::page_loads;
use prost::Message;
use serde_json::Value;
use tempfile::TempDir;

use crate::{binary::Process, kubernetes::until, web};

/// The length of a segment of the arcade, with the default settings.
const SEGMENT_TICKS: u64 = 60;

/// A `serve` process with the arcade, which keeps its addresses when it is restarted.
struct Origin {
    process: Option<Process>,
    url: String,
    http: String,
    admin: String,
    arguments: String,
    data: TempDir,
}

impl Origin {
    fn start(arguments: &str) -> Result<Self> {
        let [http, admin] = web::free_addresses()?.map(|address| address.to_string());
        let (data, arguments) =
            (tempfile::tempdir()?, format!("--http {http} --admin {admin} {arguments}"));
        let (process, url) = Process::listen("serve", data.path(), &arguments)?;
        Ok(Self { process: Some(process), url, http, admin, arguments, data })
    }

    fn admin(&self, call: &str) -> Result<Value> {
        Process::start(&format!("admin --at {} --json {call}", self.admin))?.json()
    }

    /// The CPU time in seconds, and the memory in KiB.
    fn usage(&self) -> Result<(f64, f64)> {
        self.process.as_ref().context("the server is down")?.usage()
    }

    fn feed_requests(&self) -> Result<f64> {
        let metrics = web::get(&self.http, "/metrics")?.1;
        let line = metrics.lines().find(|line| line.starts_with("hushnet_feed_requests_total"));
        Ok(line.and_then(|line| line.rsplit(' ').next()).context("it has no count")?.parse()?)
    }
}

/// Fetches the objects of the default area from a server or a cache.
struct Feed {
    address: String,
    pass: String,
}

impl Feed {
    fn at(address: &str) -> Self {
        Self { address: address.to_owned(), pass: NO_PASS.to_owned() }
    }

    /// The body of an object. It is empty if the request is refused.
    fn get(&self, object: Object) -> Result<Vec<u8>> {
        let path = FeedPath { area: AreaId::default(), pass: self.pass.clone(), object };
        let response = web::client()?.get(format!("http://{}/{path}", self.address)).send()?;
        Ok(if response.status() == 200 { response.bytes()?.into() } else { Vec::new() })
    }

    /// Waits for the live pointer to reach a tick.
    fn live_from(&self, tick: u64) -> Result<Live> {
        until(&format!("the feed to reach tick {tick}"), || {
            let live = Live::decode(&self.get(Object::Live(true))?[..])?;
            ensure!(live.welcome.is_some() && live.sealed >= tick, "it is at {}", live.sealed);
            Ok(live)
        })
    }
}

/// Both forms of the segment that starts at `tick`, and the snapshot of that tick.
fn objects_at(live: &Live, tick: u64) -> [Object; 3] {
    let start = live.welcome.as_ref().and_then(|welcome| welcome.lineage.last());
    let (incarnation, end) = (start.map_or(0, |start| start.id), tick + SEGMENT_TICKS);
    let segment =
        |is_delta| Object::Segment(SegmentName { incarnation, first_tick: tick, end, is_delta });
    [segment(false), segment(true), Object::Snapshot(SnapshotName { incarnation, tick })]
}
