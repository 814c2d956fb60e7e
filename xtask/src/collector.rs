//! Takes spans over OTLP, by HTTP and by gRPC, on one port of loopback.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use axum::{Router, body::Bytes, http::StatusCode, routing::post};
use hushnet_actor::runtime;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
    trace_service_server::{TraceService, TraceServiceServer},
};
use prost::Message;
use tokio::task::{JoinHandle, spawn_blocking};
use tonic::{
    Request, Response, Status,
    service::Routes,
    transport::{Server, server::TcpIncoming},
};

/// It runs until it is dropped.
pub struct Collector {
    /// Where it listens.
    pub address: SocketAddr,
    server: JoinHandle<Result<(), tonic::transport::Error>>,
}

#[derive(Clone)]
struct Sink(Arc<dyn Fn(ExportTraceServiceRequest) -> Result<()> + Send + Sync>);

#[tonic::async_trait]
impl TraceService for Sink {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let take = self.0.clone();
        match spawn_blocking(move || take(request.into_inner())).await {
            Ok(Ok(())) => Ok(Response::new(ExportTraceServiceResponse::default())),
            _ => Err(Status::unavailable("the spans were not taken")),
        }
    }
}

impl Collector {
    /// `take` gets each export, and may block.
    pub fn start(
        take: impl Fn(ExportTraceServiceRequest) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (_runtime, sink) = (runtime().enter(), Sink(Arc::new(take)));
        let (incoming, grpc) =
            (TcpIncoming::bind(([127, 0, 0, 1], 0).into())?, TraceServiceServer::new(sink.clone()));
        let http = async move |body: Bytes| match ExportTraceServiceRequest::decode(body) {
            Ok(export) if sink.export(Request::new(export.clone())).await.is_ok() => StatusCode::OK,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        let routes = Routes::from(Router::new().route("/v1/traces", post(http))).add_service(grpc);
        let (address, router) =
            (incoming.local_addr()?, Server::builder().accept_http1(true).add_routes(routes));
        Ok(Self { address, server: runtime().spawn(router.serve_with_incoming(incoming)) })
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.server.abort();
    }
}
