//! HTTP/1.1 on one port, with TLS for those who start with it.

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

/// The most that a request's head may have.
const HEAD_BYTES: usize = 16 << 10;

/// There is no timeout: the port pushes out whoever has been quiet for longest.
pub(crate) async fn serve(mut port: Port, router: Router, tls: Option<TlsAcceptor>) {
    loop {
        let (connection, from) = port.accept().await;
        tokio::spawn(take(connection, from, router.clone(), tls.clone()));
    }
}

async fn take(connection: Connection, from: SocketAddr, router: Router, tls: Option<TlsAcceptor>) {
    let (stream, is_tls) = (connection.clone(), connection.starts_with_tls().await);
    match tls.filter(|_| is_tls) {
        None => answer(stream, from, router).await,
        Some(tls) => {
            if let Ok(stream) = tls.accept(stream).await {
                answer(stream, from, router).await;
            }
        }
    }
    // If it is still open, it is a WebSocket.
    connection.release();
}

async fn answer(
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
