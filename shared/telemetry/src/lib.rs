//! Exports spans over OTLP, and lets their contexts travel in messages.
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
/// How long the last spans may hold up the end of a process, when the collector is dead.
const FAREWELL: Duration = Duration::from_secs(1);

/// Sends this process's share of hushnet's traces to an OpenTelemetry collector. Dropping it sends
/// what is left.
///
/// ```ignore
/// let telemetry = Telemetry::from_env("my-game")?;
/// if let Some(telemetry) = &telemetry {
///     tracing_subscriber::registry().with(telemetry.layer()).init();
/// }
/// ```
pub struct Telemetry(SdkTracerProvider);

fn context_of(span: &Span) -> String {
    let (context, mut headers) = (span.context(), HashMap::new());
    if context.span().span_context().is_sampled() {
        TraceContextPropagator::new().inject_context(&context, &mut headers);
    }
    headers.remove(HEADER).unwrap_or_default()
}

fn set_parent(span: &Span, context: &str) {
    let headers = HashMap::from([(HEADER.to_owned(), context.to_owned())]);
    // It fails only for a span that no layer exports.
    drop(span.set_parent(TraceContextPropagator::new().extract(&headers)));
}

impl Telemetry {
    /// Follows the standard `OTEL_*` variables. There is none unless they name an endpoint. `service`
    /// is the name to use unless they give one.
    pub fn from_env(service: &str) -> Result<Option<Self>, Error> {
        let Some(endpoint) = setting("ENDPOINT") else { return Ok(None) };
        let is = |name, value| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
        if is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
            return Ok(None);
        }
        let exporter = LoggingExporter::from_env(&endpoint).map_err(|cause| {
            Error::new(ErrorKind::Invalid, format!("the OTEL_* variables cannot be used: {cause}"))
        })?;
        let named = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES")
                .is_some_and(|all| all.contains("service.name="));
        let resource = if named {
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
        if let Err(error) = self.0.shutdown_with_timeout(FAREWELL) {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}
