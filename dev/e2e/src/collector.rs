//! A collector that receives spans over OTLP, by HTTP and by gRPC, on one loopback port.

use std::{future::ready, io::Read, net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use flate2::read::GzDecoder;
use futures_util::{StreamExt, TryStreamExt};
use hushnet_runtime::runtime;
use hushnet_transport::Certificate;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
    trace_service_server::{TraceService, TraceServiceServer},
};
use prost::Message;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_rustls::TlsAcceptor;
use tonic::{
    Request, Response, Status,
    codec::CompressionEncoding,
    metadata::MetadataMap,
    service::Routes,
    transport::{Server, server::TcpIncoming},
};

/// A running collector. Dropping it stops it.
pub struct Collector {
    /// The address that the collector listens on.
    pub address: SocketAddr,
    server: JoinHandle<Result<(), tonic::transport::Error>>,
}

/// What a collector requires of its exporters.
#[derive(Clone, Default)]
pub struct Requirements {
    /// If set, the collector accepts only TLS, and presents this certificate.
    pub tls: Option<Certificate>,
    /// Whether the collector refuses exports that are not compressed.
    pub gzip: bool,
}

#[derive(Clone)]
struct Sink {
    take: Arc<dyn Fn(ExportTraceServiceRequest) -> Result<()> + Send + Sync>,
    requires_gzip: bool,
}

fn is_gzip(headers: &MetadataMap) -> bool {
    let names = ["content-encoding", "grpc-encoding"];
    names.into_iter().any(|name| headers.get(name).is_some_and(|encoding| encoding == "gzip"))
}

#[tonic::async_trait]
impl TraceService for Sink {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        if self.requires_gzip && !is_gzip(request.metadata()) {
            return Err(Status::invalid_argument("the spans are not compressed"));
        }
        let take = self.take.clone();
        match spawn_blocking(move || take(request.into_inner())).await {
            Ok(Ok(())) => Ok(Response::new(ExportTraceServiceResponse::default())),
            _ => Err(Status::unavailable("the spans were not taken")),
        }
    }
}

impl Sink {
    async fn export_by_http(&self, headers: HeaderMap, mut body: Bytes) -> Result<()> {
        let headers = MetadataMap::from_headers(headers);
        if is_gzip(&headers) {
            let mut plain = Vec::new();
            GzDecoder::new(&body[..]).read_to_end(&mut plain)?;
            body = plain.into();
        }
        let export = ExportTraceServiceRequest::decode(body)?;
        self.export(Request::from_parts(headers, Default::default(), export)).await?;
        Ok(())
    }
}

impl Collector {
    /// Starts a collector. `take` is called with each export, and may block.
    pub fn start(
        take: impl Fn(ExportTraceServiceRequest) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::with_requirements(Requirements::default(), take)
    }

    /// Like [`start`](Self::start), but refuses exporters that do not meet the requirements.
    pub fn with_requirements(
        requirements: Requirements,
        take: impl Fn(ExportTraceServiceRequest) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        let _runtime = runtime().enter();
        let sink = Sink { take: Arc::new(take), requires_gzip: requirements.gzip };
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?;
        let grpc =
            TraceServiceServer::new(sink.clone()).accept_compressed(CompressionEncoding::Gzip);
        let http = async move |headers: HeaderMap, body: Bytes| match sink
            .export_by_http(headers, body)
            .await
        {
            Ok(()) => StatusCode::OK,
            Err(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        let routes = Routes::from(Router::new().route("/v1/traces", post(http))).add_service(grpc);
        let (address, router) =
            (incoming.local_addr()?, Server::builder().accept_http1(true).add_routes(routes));
        let Some(certificate) = requirements.tls else {
            return Ok(Self {
                address,
                server: runtime().spawn(router.serve_with_incoming(incoming)),
            });
        };
        let mut config = certificate.for_tcp(&["h2"]).context("the certificate is empty")?;
        Arc::make_mut(&mut config).alpn_protocols.push(b"http/1.1".into());
        let tls = TlsAcceptor::from(config);
        let incoming = incoming
            .and_then(move |stream| tls.accept(stream))
            .filter(|stream| ready(stream.is_ok()));
        Ok(Self { address, server: runtime().spawn(router.serve_with_incoming(incoming)) })
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.server.abort();
    }
}
