//! What operators see of a node over TCP: the gRPC admin API, metrics and health checks.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod api;
mod fleet;
mod grpc;
mod http;
mod metrics;
mod tokens;

use std::net::{SocketAddr, TcpListener};

pub use grpc::serve_grpc;
pub use http::serve_http;
use hushnet_sync::client::{Error, ErrorKind};
pub use tokens::Tokens;

#[allow(missing_docs, clippy::all, reason = "it is generated")]
pub mod generated {
    tonic::include_proto!("hushnet.v1");
}

/// A socket on the runtime, and its address.
fn bind(address: SocketAddr) -> Result<(tokio::net::TcpListener, SocketAddr), Error> {
    let _runtime = hushnet_actor::runtime().enter();
    let bound = TcpListener::bind(address).and_then(|listener| {
        listener.set_nonblocking(true)?;
        Ok((listener.local_addr()?, tokio::net::TcpListener::from_std(listener)?))
    });
    let unbound =
        |cause| Error::new(ErrorKind::Listen, format!("cannot listen on {address}: {cause}"));
    bound.map(|(address, listener)| (listener, address)).map_err(unbound)
}
