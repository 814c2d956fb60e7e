//! Serves the admin API, with reflection and health.

use std::{io, net::SocketAddr, time::Duration};

use axum::serve::Listener;
use futures_util::{StreamExt, future::ready, stream};
use hushnet_proto::ADMIN_DESCRIPTORS;
use hushnet_service::Node;
use hushnet_sync::client::Error;
use hushnet_transport::addresses_of;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tonic::transport::Server;
use tonic_health::ServingStatus;

use crate::{
    Tokens,
    api::Api,
    generated::admin_server::{AdminServer, SERVICE_NAME},
    port::{CONNECTIONS, Port},
};

/// How long a TLS handshake may take. The port limits how many there are.
const HANDSHAKE: Duration = Duration::from_secs(5);
/// No request is longer.
const REQUEST_BYTES: usize = 16 << 10;

/// Serves it until the node stops, over TLS if the node has a certificate. Returns the address.
pub fn serve_grpc(node: &Node, address: SocketAddr, tokens: Tokens) -> Result<SocketAddr, Error> {
    tokens.validate(address)?;
    let port = Port::bind(address, CONNECTIONS)?;
    let (address, tls) = (port.address, node.certificate().for_tcp("h2").map(TlsAcceptor::from));
    let (api, bureau) = (
        Api::new(node.bureau().clone(), node.dialer(Some(addresses_of(node.local_url())))?, tokens),
        node.bureau().clone(),
    );
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(ADMIN_DESCRIPTORS);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let router = Server::builder()
        .max_concurrent_streams(32)
        .http2_keepalive_interval(Some(Duration::from_secs(30)))
        .add_service(AdminServer::new(api).max_decoding_message_size(REQUEST_BYTES))
        .add_service(health)
        .add_service(reflection().build_v1().expect("the descriptors are valid"))
        .add_service(reflection().build_v1alpha().expect("the descriptors are valid"));
    let sockets =
        stream::unfold(port, |mut port| async move { Some((port.accept().await.0, port)) });
    let serving = async move {
        match tls {
            None => router.serve_with_incoming(sockets.map(Ok::<_, io::Error>)).await,
            Some(tls) => {
                let shaken = sockets
                    .map(move |socket| timeout(HANDSHAKE, tls.accept(socket)))
                    .buffer_unordered(usize::MAX);
                router
                    .serve_with_incoming(
                        shaken.filter_map(|socket| ready(socket.ok().filter(Result::is_ok))),
                    )
                    .await
            }
        }
    };
    let reporting = async move {
        loop {
            let status = if bureau.unready().is_none() {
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
    // Open streams would hold up a graceful end.
    node.spawn(|stop| async move {
        tokio::select! {
            Err(error) = serving => tracing::error!(%error, "the admin API has stopped"),
            () = reporting => {}
            () = stop.cancelled() => {}
        }
    });
    Ok(address)
}
