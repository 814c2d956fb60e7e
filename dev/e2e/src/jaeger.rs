//! Runs a real Jaeger. Its conda-forge build does not accept OTLP, so a bridge converts the spans
//! to Zipkin's format.

use std::{collections::BTreeSet, net::SocketAddr};

use anyhow::Result;
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{
        KeyValue,
        any_value::Value::{IntValue, StringValue},
    },
};
use serde_json::{Map, Value, json};

use crate::{binary::Process, collector::Collector, web};

/// A Jaeger process and its bridge. Dropping it stops both.
pub struct Jaeger {
    /// The address of Jaeger's web pages and query API.
    pub query: SocketAddr,
    bridge: Collector,
    _process: Process,
}

fn tags(attributes: Vec<KeyValue>) -> Map<String, Value> {
    let tag = |pair: KeyValue| match pair.value?.value? {
        StringValue(text) => Some((pair.key, text.into())),
        IntValue(number) => Some((pair.key, number.to_string().into())),
        _ => None,
    };
    attributes.into_iter().filter_map(tag).collect()
}

fn pass_on(export: ExportTraceServiceRequest, zipkin: SocketAddr) -> Result<()> {
    let mut spans = Vec::new();
    for process in export.resource_spans {
        let service = tags(process.resource.unwrap_or_default().attributes).remove("service.name");
        spans.extend(process.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|span| {
            json!({
                "traceId": hex::encode(span.trace_id),
                "id": hex::encode(span.span_id),
                "parentId": Some(hex::encode(span.parent_span_id)).filter(|id| !id.is_empty()),
                "name": span.name,
                "timestamp": span.start_time_unix_nano / 1000,
                "duration": span.end_time_unix_nano.saturating_sub(span.start_time_unix_nano) / 1000 + 1,
                "localEndpoint": { "serviceName": service },
                "tags": tags(span.attributes),
            })
        }));
    }
    let request = web::client()?
        .post(format!("http://{zipkin}/api/v2/spans"))
        .header("content-type", "application/json");
    Ok(request.body(Value::from(spans).to_string()).send()?.error_for_status().map(drop)?)
}

impl Jaeger {
    /// Starts `jaeger-all-in-one` on loopback.
    pub fn start() -> Result<Self> {
        let [query, zipkin, collector, query_grpc] = web::free_addresses()?;
        let unused = [
            "admin.http.host-port",
            "collector.http-server.host-port",
            "http-server.host-port",
            "processor.jaeger-binary.server-host-port",
            "processor.jaeger-compact.server-host-port",
            "processor.zipkin-compact.server-host-port",
        ];
        let unused = unused.map(|flag| format!("--{flag}=127.0.0.1:0")).join(" ");
        let flags = format!(
            "--query.http-server.host-port={query} --query.grpc-server.host-port={query_grpc} \
             --collector.zipkin.host-port={zipkin} --collector.grpc-server.host-port={collector} \
             --reporter.grpc.host-port={collector} {unused} JAEGER_DISABLED=true"
        );
        let _process = Process::tool("jaeger-all-in-one", &flags)?;
        let bridge = Collector::start(move |export| pass_on(export, zipkin))?;
        Ok(Self { query, bridge, _process })
    }

    /// Whether Jaeger accepts spans and queries yet.
    pub fn is_ready(&self) -> bool {
        let empty = web::client().and_then(|client| {
            Ok(client.post(format!("http://{}/v1/traces", self.bridge.address)).send()?)
        });
        empty.is_ok_and(|answer| answer.status().is_success())
            && web::get(&self.query.to_string(), "/api/services").is_ok()
    }

    /// The environment variables that make a process send its spans here, under the name `service`.
    pub fn variables(&self, service: &str) -> String {
        format!(
            "OTEL_EXPORTER_OTLP_ENDPOINT=http://{} OTEL_SERVICE_NAME={service} OTEL_BSP_SCHEDULE_DELAY=200",
            self.bridge.address
        )
    }

    /// Finds a trace that contains all of `steps`. Each step is a service and a span name.
    pub fn find(&self, steps: &[(&str, &str)]) -> Option<Value> {
        let (service, operation) = steps.last()?;
        let path = format!("/api/traces?service={service}&operation={operation}&limit=100");
        let found: Value =
            serde_json::from_str(&web::get(&self.query.to_string(), &path).ok()?.1).ok()?;
        let has_all = |trace: &&Value| {
            let step = |span: &Value| {
                let service =
                    trace["processes"][span["processID"].as_str()?]["serviceName"].as_str()?;
                Some((service, span["operationName"].as_str()?.to_owned()))
            };
            let seen: BTreeSet<_> =
                trace["spans"].as_array().into_iter().flatten().filter_map(step).collect();
            steps.iter().all(|&(service, name)| seen.contains(&(service, name.to_owned())))
        };
        found["data"].as_array()?.iter().find(has_all).cloned()
    }
}
