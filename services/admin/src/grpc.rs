//! Serves the admin API, with reflection and health.

use std::{io, net::SocketAddr, time::Duration};

use axum::serve::Listener;
use futures_util::{StreamExt, future::ready, stream};
use hushnet_base::Error;
use hushnet_node::Node;
use hushnet_proto::ADMIN_DESCRIPTORS;
use hushnet_transport::{addresses_of, tcp_server};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::transport::{
    Server,
    server::{Connected, TcpConnectInfo},
};
use tonic_health::ServingStatus;

use crate::{
    Tokens,
    api::Api,
    generated::admin_server::{AdminServer, SERVICE_NAME},
    port::{Connection, OPERATOR_CONNECTIONS, Port},
    size_limit::SizeLimited,
};

/// How long a TLS handshake may take. The [`Port`] limits how many are in progress.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// A connection with or without TLS.
trait Stream: AsyncRead + AsyncWrite + Send + Unpin {
    fn tcp(&self) -> &Connection;
}

impl Stream for Connection {
    fn tcp(&self) -> &Connection {
        self
    }
}

impl Stream for TlsStream<Connection> {
    fn tcp(&self) -> &Connection {
        self.get_ref().0
    }
}

impl Connected for Box<dyn Stream> {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        self.tcp().connect_info()
    }
}

async fn handshake(
    connection: Connection,
    tls: TlsAcceptor,
    allows_plaintext: bool,
) -> io::Result<Box<dyn Stream>> {
    if allows_plaintext && !connection.starts_with_tls().await {
        return Ok(Box::new(connection));
    }
    Ok(Box::new(timeout(HANDSHAKE_TIMEOUT, tls.accept(connection)).await??))
}

/// Serves the admin API over TLS until the node stops, and returns the bound address. Plaintext is
/// accepted only on loopback, because every call may carry a token.
pub fn serve_grpc(node: &Node, address: SocketAddr, tokens: Tokens) -> Result<SocketAddr, Error> {
    tokens.validate(address)?;
    let port = Port::bind(address, OPERATOR_CONNECTIONS)?;
    let address = port.address;
    let node_state = node.node_state().clone();
    let tls = TlsAcceptor::from(tcp_server(node.identity(), node.certificate(), "h2"));
    let dialer = node.dialer(Some(addresses_of(node.local_url())))?;
    let api = Api::new(node.node_state().clone(), dialer, tokens.clone());
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(ADMIN_DESCRIPTORS);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let router = Server::builder()
        .max_concurrent_streams(32)
        .http2_keepalive_interval(Some(Duration::from_secs(30)))
        .add_service(SizeLimited { server: AdminServer::new(api), tokens })
        .add_service(health)
        .add_service(reflection().build_v1().expect("the descriptors are valid"))
        .add_service(reflection().build_v1alpha().expect("the descriptors are valid"));
    let sockets =
        stream::unfold(port, |mut port| async move { Some((port.accept().await.0, port)) });
    let streams = sockets
        .map(move |socket| handshake(socket, tls.clone(), address.ip().is_loopback()))
        .buffer_unordered(usize::MAX)
        .filter(|stream| ready(stream.is_ok()));
    let serving = router.serve_with_incoming(streams);
    let reporting = async move {
        loop {
            let status = if node_state.unready().is_none() {
                ServingStatus::Serving
            } else {
                ServingStatus::NotServing
            };
            for service in ["", SERVICE_NAME] {
                reporter.set_service_status(service, status).await;
            }
            sleep(Duration::from_secs(1)).await;
        }
    };
    // Drop the server instead of shutting it down gracefully, which would wait for open streams.
    node.spawn(|stop| async move {
        tokio::select! {
            Err(error) = serving => tracing::error!(%error, "the admin API has stopped"),
            () = reporting => {}
            () = stop.cancelled() => {}
        }
    });
    Ok(address)
}
