//! A node's interfaces for operators, over TCP: the gRPC admin API, metrics and health checks.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod api;
mod fleet;
mod grpc;
mod http;
mod metrics;
mod port;
mod reports;
mod size_limit;
mod tokens;
mod validation;

pub use grpc::serve_grpc;
pub use http::{Pages, routes, serve_metrics};
pub use port::{Connection, Port};

pub use tokens::Tokens;

#[allow(missing_docs, clippy::all, reason = "it is generated")]
pub mod generated {
    tonic::include_proto!("hushnet.v1");
}
