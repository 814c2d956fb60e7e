//! Exports spans over OTLP, and propagates trace contexts in protocol messages.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod exporter;

use std::{collections::HashMap, time::Duration};

use exporter::variable;
use hushnet_base::{
    Error, ErrorKind,
    trace::{self, Propagator},
};
use opentelemetry::{
    propagation::TextMapPropagator,
    trace::{TraceContextExt, TracerProvider},
};
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
use tracing::{Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{Layer, filter::filter_fn, registry::LookupSpan};

use crate::exporter::{LoggingExporter, setting};

const HEADER: &str = "traceparent";
/// How long flushing the last spans may delay a process's exit if the collector is unreachable.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// Sends this process's hushnet spans to an OpenTelemetry collector. Dropping it flushes the
/// remaining spans.
///
/// ```ignore
/// let telemetry = Telemetry::from_env("my-game")?;
/// if let Some(telemetry) = &telemetry {
///     tracing_subscriber::registry().with(telemetry.layer()).init();
/// }
/// ```
pub struct Telemetry(SdkTracerProvider);

/// The span's W3C `traceparent` value, or an empty string if the span is not sampled.
fn context_of(span: &Span) -> String {
    let (context, mut headers) = (span.context(), HashMap::new());
    if context.span().span_context().is_sampled() {
        TraceContextPropagator::new().inject_context(&context, &mut headers);
    }
    headers.remove(HEADER).unwrap_or_default()
}

fn set_parent(span: &Span, context: &str) {
    let headers = HashMap::from([(HEADER.to_owned(), context.to_owned())]);
    // This fails only for a span that no layer exports.
    drop(span.set_parent(TraceContextPropagator::new().extract(&headers)));
}

impl Telemetry {
    /// Configures the exporter from the standard `OTEL_*` variables. Returns `None` if they name no
    /// endpoint or disable tracing. `service` is the service name, unless the variables set one.
    pub fn from_env(service: &str) -> Result<Option<Self>, Error> {
        let Some(endpoint) = setting("ENDPOINT") else { return Ok(None) };
        let is = |name, value| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
        if is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
            return Ok(None);
        }
        let exporter = LoggingExporter::from_env(&endpoint).map_err(|cause| {
            Error::new(ErrorKind::Invalid, format!("the OTEL_* variables cannot be used: {cause}"))
        })?;
        let has_service_name = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES")
                .is_some_and(|all| all.contains("service.name="));
        let resource = if has_service_name {
            Resource::builder()
        } else {
            Resource::builder().with_service_name(service.to_owned())
        };
        trace::install(Propagator { context_of, set_parent });
        Ok(Some(Self(
            SdkTracerProvider::builder()
                .with_resource(resource.build())
                .with_batch_exporter(exporter)
                .build(),
        )))
    }

    /// The layer that exports hushnet's own spans, for `tracing-subscriber` 0.3.
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        let layer = tracing_opentelemetry::layer().with_tracer(self.0.tracer("hushnet"));
        let layer = layer
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false);
        layer.with_filter(filter_fn(|metadata| {
            metadata.is_span() && metadata.target().starts_with("hushnet")
        }))
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown_with_timeout(SHUTDOWN_TIMEOUT) {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}
