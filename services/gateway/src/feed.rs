//! Answers the GETs under `/feed/`.
//!
//! Requests for the same object share one download from the area's fan-out. So an audience with no
//! cache before it costs the area no more than one with a cache.

use std::{
    collections::HashMap,
    io,
    net::Ipv4Addr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use axum::{
    Extension,
    body::Body,
    extract::State,
    http::{Uri, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::stream;
use hushnet_base::{AreaId, CloseReason, limits};
use hushnet_node::needs_ticket;
use hushnet_proto::{CloseCode, Fetch, Hello, hello::Purpose, server_message::Kind};
use hushnet_protocol::segments::{FeedPath, NO_PASS};
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    certificates::now,
    exchange::{Answer, Exchange},
    http::{ANY_ORIGIN, BRIEFLY, refusal},
    state::Shared,
    visitor::Visitor,
};

/// For a body that never changes. An hour covers any rewind that a cache is likely to be asked for.
const IMMUTABLE: &str = "max-age=3600";
/// The most objects that are being downloaded at once.
const MAX_DOWNLOADS: usize = 8192;
/// How long a finished download is shared with later requests.
const LINGER: Duration = Duration::from_millis(100);
/// How long a download may be silent. It covers a large snapshot from another node.
const TIMEOUT: Duration = Duration::from_secs(30);
/// How long an area is remembered as existing after it has last answered.
const KNOWN_FOR: Duration = Duration::from_secs(60);

/// What has arrived of an object.
#[derive(Default)]
struct Download {
    parts: Vec<Bytes>,
    is_immutable: bool,
    end: Option<Result<(), CloseReason>>,
}

pub(crate) struct Downloads {
    /// By the object's path with no pass.
    open: Mutex<HashMap<String, watch::Receiver<Download>>>,
    known_areas: Cache<AreaId, ()>,
}

impl Default for Downloads {
    fn default() -> Self {
        let known_areas = Cache::builder().max_capacity(1 << 16).time_to_live(KNOWN_FOR).build();
        Self { open: Mutex::default(), known_areas }
    }
}

pub(crate) async fn get(
    State(shared): State<Arc<Shared>>,
    Extension(visitor): Extension<Visitor>,
    uri: Uri,
) -> Response {
    shared.node_state.feed_requests.fetch_add(1, Relaxed);
    let download = check(&shared, visitor, &uri).and_then(|path| join(&shared, visitor, path));
    let response = async { respond(download?).await };
    response.await.unwrap_or_else(|close_reason| refusal(&close_reason))
}

/// Checks a request's URL and pass. Returns its path with no pass.
fn check(shared: &Shared, visitor: Visitor, uri: &Uri) -> Result<FeedPath, CloseReason> {
    visitor.check_welcome(shared.acceptor.access())?;
    let not_found = || CloseReason::new(CloseCode::NotFound, "the feed has no such URL");
    let path = uri.path().strip_prefix('/').and_then(FeedPath::parse).ok_or_else(not_found)?;
    match (&shared.passes, path.pass == NO_PASS) {
        (None, true) => Ok(path),
        (None, false) => Err(not_found()),
        (Some(_), true) => Err(needs_ticket()),
        (Some(passes), false) if passes.accepts(&path.area, &path.pass, now()) => {
            Ok(FeedPath { pass: NO_PASS.to_owned(), ..path })
        }
        (Some(_), false) => {
            Err(CloseReason::new(CloseCode::Stale, "this pass is not valid, or no longer"))
        }
    }
}

/// Joins the download of an object, and starts it if there is none.
fn join(
    shared: &Arc<Shared>,
    visitor: Visitor,
    path: FeedPath,
) -> Result<watch::Receiver<Download>, CloseReason> {
    let (key, mut open) = (path.to_string(), shared.downloads.open.lock());
    if let Some(download) = open.get(&key) {
        return Ok(download.clone());
    }
    // A request may wake an area or create one, so it counts as much as a new link would.
    if !shared.downloads.known_areas.contains_key(&path.area) {
        shared.acceptor.allows(visitor.address, open.len(), MAX_DOWNLOADS / 8)?;
    } else if open.len() >= MAX_DOWNLOADS {
        return Err(CloseReason::full("the server has too many requests", Duration::from_secs(1)));
    }
    let (sender, receiver) = watch::channel(Download::default());
    open.insert(key.clone(), receiver.clone());
    let shared = shared.clone();
    tokio::spawn(async move {
        let outcome = download(&shared, &path, &sender).await;
        let is_whole = outcome.is_ok();
        sender.send_modify(|download| download.end = Some(outcome));
        if is_whole {
            shared.downloads.known_areas.insert(path.area, ());
            sleep(LINGER).await;
        }
        shared.downloads.open.lock().remove(&key);
    });
    Ok(receiver)
}

async fn download(
    shared: &Shared,
    path: &FeedPath,
    sender: &watch::Sender<Download>,
) -> Result<(), CloseReason> {
    let hello = Hello {
        protocol: limits::PROTOCOL,
        game: shared.game.to_owned(),
        area: path.area.to_string(),
        purpose: Some(Purpose::Fetch(Fetch { object: Some(path.object) })),
        ..Hello::default()
    };
    let mut exchange =
        Exchange::open(&shared.acceptor, (Ipv4Addr::LOCALHOST, 0).into(), shared.own_key, hello);
    loop {
        let answer =
            timeout(TIMEOUT, exchange.next()).await.map_err(|_| CloseReason::silent(TIMEOUT))?;
        let (data, is_last, is_immutable) = match answer? {
            Answer::Message(Kind::Part(part)) => (part.data, part.is_last, part.is_immutable),
            Answer::Bulk(data) => (data, true, true),
            Answer::Message(_) => continue,
        };
        // The last part and the end are announced together, so that a whole body gets its length.
        sender.send_if_modified(|download| {
            download.parts.push(data);
            download.is_immutable = is_immutable;
            !is_last
        });
        if is_last {
            return Ok(());
        }
    }
}

/// Waits for the first part of a download, and returns a response that follows it to its end.
async fn respond(mut download: watch::Receiver<Download>) -> Result<Response, CloseReason> {
    let (is_immutable, whole) = {
        let begun = download.wait_for(|it| !it.parts.is_empty() || it.end.is_some()).await;
        let begun = begun.map_err(|_| {
            CloseReason::new(CloseCode::ShuttingDown, "the server is shutting down")
        })?;
        let is_whole = begun.end.clone().transpose()?.is_some();
        let whole = is_whole.then(|| match &begun.parts[..] {
            [only] => only.clone(),
            parts => parts.concat().into(),
        });
        (begun.is_immutable, whole)
    };
    let body = whole.map_or_else(
        || Body::from_stream(stream::try_unfold((download, 0), next_part)),
        Body::from,
    );
    let caching = (header::CACHE_CONTROL, if is_immutable { IMMUTABLE } else { BRIEFLY });
    Ok(([caching, ANY_ORIGIN], body).into_response())
}

/// A download, and how many of its parts a response has sent.
type Cursor = (watch::Receiver<Download>, usize);

/// An error makes the server cut the response off, so that no cache takes it for whole.
async fn next_part((mut download, sent): Cursor) -> io::Result<Option<(Bytes, Cursor)>> {
    let part = {
        let state = download.wait_for(|it| it.parts.len() > sent || it.end.is_some()).await;
        let state = state.map_err(io::Error::other)?;
        match (state.parts.get(sent), &state.end) {
            (None, Some(Err(close_reason))) => {
                return Err(io::Error::other(close_reason.reason.clone()));
            }
            (part, _) => part.cloned(),
        }
    };
    Ok(part.map(|part| (part, (download, sent + 1))))
}
