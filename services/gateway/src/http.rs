//! HTTP/1.1 and HTTP/2 on one port. A connection uses TLS if its first byte starts a TLS handshake.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::{
    Router,
    http::{Request, header},
    response::{IntoResponse, Response},
    serve::Listener,
};
use hushnet_admin::{Connection, Port};
use hushnet_base::{CloseReason, HELLO_TIMEOUT};
use hyper::{
    StatusCode,
    body::Incoming,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    runtime::{self, Handle, Runtime},
    time::timeout,
};

use crate::{state::Shared, visitor::Visitor};

/// The largest request head, in bytes.
const HEAD_BYTES: usize = 16 << 10;
/// How long an HTTP/1.1 connection may wait for its next request. It is longer than the minute for
/// which load balancers keep theirs.
const KEEP_ALIVE: Duration = Duration::from_secs(75);
/// The most requests that one HTTP/2 connection has open.
const STREAMS: u32 = 128;
/// One address may have this share of a port's connections, unless it is a trusted proxy.
const ADDRESS_SHARE: usize = 4;

/// For a body that changes. Shared caches keep it for a second, and browsers do not keep it.
pub(crate) const BRIEFLY: &str = "max-age=0, s-maxage=1, stale-while-revalidate=0";
/// A page may be hosted on another origin.
pub(crate) const ANY_ORIGIN: (header::HeaderName, &str) =
    (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*");

/// The threads that serve HTTP. They are apart from those of the links, so that no player's message
/// waits in a queue behind downloads.
pub(crate) fn runtime() -> &'static Handle {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let mut builder = runtime::Builder::new_multi_thread();
        builder
            .thread_name("hushnet-http")
            .enable_all()
            .build()
            .expect("the system can start threads")
    });
    RUNTIME.handle()
}

/// The response for an error. No cache keeps it.
pub(crate) fn refusal(close_reason: &CloseReason) -> Response {
    let (status, body) = close_reason.to_http();
    let status = StatusCode::from_u16(status).expect("every close code has a valid status");
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ANY_ORIGIN,
    ];
    (status, headers, body).into_response()
}

/// Serves connections forever.
pub(crate) async fn serve(mut port: Port, router: Router, shared: Arc<Shared>) {
    // Each connection holds a clone of its address's entry.
    let mut by_address = HashMap::<IpAddr, Arc<()>>::new();
    loop {
        let (connection, from) = port.accept().await;
        let (access, address) = (shared.acceptor.access(), from.ip().to_canonical());
        if by_address.len() > 2 * shared.max_http_connections {
            by_address.retain(|_, entry| Arc::strong_count(entry) > 1);
        }
        let network = access.network_of(address).filter(|_| !access.is_trusted_proxy(address));
        let entry = network.map(|network| by_address.entry(network).or_default().clone());
        if entry.as_ref().map_or(0, Arc::strong_count)
            > 1 + shared.max_http_connections.div_ceil(ADDRESS_SHARE)
        {
            continue;
        }
        let serving = serve_connection(connection, from, router.clone(), shared.clone());
        tokio::spawn(async move { drop((serving.await, entry)) });
    }
}

async fn serve_connection(
    connection: Connection,
    from: SocketAddr,
    router: Router,
    shared: Arc<Shared>,
) {
    let is_tls = connection.starts_with_tls().await;
    let (stream, router) = (connection, TowerToHyperService::new(router));
    let tls = shared.tls.clone().filter(|_| is_tls);
    let service = service_fn(move |mut request: Request<Incoming>| {
        let visitor = Visitor::of(shared.acceptor.access(), from, is_tls, request.headers());
        request.extensions_mut().insert(visitor);
        router.call(request)
    });
    match tls {
        None => serve_requests(stream, service).await,
        Some(tls) => {
            if let Ok(Ok(stream)) = timeout(2 * HELLO_TIMEOUT, tls.accept(stream)).await {
                serve_requests(stream, service).await;
            }
        }
    }
}

async fn serve_requests<S>(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, service: S)
where
    S: Service<Request<Incoming>, Response = Response, Error = std::convert::Infallible>,
    S::Future: Send + 'static,
{
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .max_buf_size(HEAD_BYTES)
        .timer(TokioTimer::new())
        .header_read_timeout(KEEP_ALIVE);
    builder.http2().max_concurrent_streams(STREAMS).max_header_list_size(HEAD_BYTES as u32);
    drop(builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await);
}
