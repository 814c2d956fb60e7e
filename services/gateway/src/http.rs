//! HTTP/1.1 on one port. A connection uses TLS if its first byte starts a TLS handshake.

use std::net::SocketAddr;

use axum::{Router, extract::ConnectInfo, http::Request, serve::Listener};
use hushnet_admin::{Connection, Port};
use hyper::{
    body::Incoming,
    server::conn::http1::Builder,
    service::{Service, service_fn},
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

/// The largest request head, in bytes.
const HEAD_BYTES: usize = 16 << 10;

/// Serves connections forever. They need no timeout, because a full [`Port`] evicts the one that
/// has been idle for longest.
pub(crate) async fn serve(mut port: Port, router: Router, tls: Option<TlsAcceptor>) {
    loop {
        let (connection, from) = port.accept().await;
        tokio::spawn(serve_connection(connection, from, router.clone(), tls.clone()));
    }
}

async fn serve_connection(
    connection: Connection,
    from: SocketAddr,
    router: Router,
    tls: Option<TlsAcceptor>,
) {
    let stream = connection.clone();
    let is_tls = connection.starts_with_tls().await;
    match tls.filter(|_| is_tls) {
        None => serve_requests(stream, from, router).await,
        Some(tls) => {
            if let Ok(stream) = tls.accept(stream).await {
                serve_requests(stream, from, router).await;
            }
        }
    }
    // A connection that is still open has become a WebSocket, and those have their own limit.
    connection.release();
}

async fn serve_requests(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    from: SocketAddr,
    router: Router,
) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(ConnectInfo(from));
        router.call(request)
    });
    let serving =
        Builder::new().max_buf_size(HEAD_BYTES).serve_connection(TokioIo::new(stream), service);
    drop(serving.with_upgrades().await);
}
