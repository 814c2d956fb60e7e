//! Builds the OTLP exporter from the `OTEL_*` variables, and logs its failures.

use std::{
    env,
    error::Error,
    fs,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use opentelemetry_otlp::{
    OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, SpanExporter, WithHttpConfig, WithTonicConfig,
    tonic_types::transport::{Certificate, ClientTlsConfig},
};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{self, SpanData},
};

type BuildResult<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Reads an OTLP exporter setting. The variable for traces overrides the general one.
pub(crate) fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn grpc_exporter(endpoint: &str, ca_pem: Option<Vec<u8>>) -> BuildResult<SpanExporter> {
    let builder = SpanExporter::builder().with_tonic();
    let _runtime = hushnet_runtime::runtime().enter();
    if endpoint.starts_with("http://") {
        return Ok(builder.build()?);
    }
    // Tonic's default TLS configuration trusts no certificate authority at all.
    let tls = match ca_pem {
        Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    Ok(builder.with_tls_config(tls).build()?)
}

fn http_exporter(ca_pem: Option<Vec<u8>>) -> BuildResult<SpanExporter> {
    let builder = SpanExporter::builder().with_http();
    let Some(pem) = ca_pem else { return Ok(builder.build()?) };
    let timeout = setting("TIMEOUT").and_then(|millis| millis.parse().ok());
    let client = reqwest::blocking::Client::builder()
        .tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem)?)
        .timeout(timeout.map_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis));
    // A blocking client cannot be built in an async context, which the caller may be in.
    let client = thread::spawn(|| client.build()).join().expect("building does not panic")?;
    Ok(builder.with_http_client(client).build()?)
}

/// Wraps the exporter, and logs only when exports start to fail and when they recover.
#[derive(Debug)]
pub(crate) struct LoggingExporter {
    inner: SpanExporter,
    is_failing: AtomicBool,
}

impl LoggingExporter {
    pub fn from_env(endpoint: &str) -> BuildResult<Self> {
        hushnet_transport::install_crypto_provider();
        let read = |path| fs::read(&path).map_err(|cause| format!("cannot read {path}: {cause}"));
        let ca_pem = setting("CERTIFICATE").map(read).transpose()?;
        let is_grpc = setting("PROTOCOL").is_some_and(|name| name.eq_ignore_ascii_case("grpc"));
        let inner = if is_grpc { grpc_exporter(endpoint, ca_pem)? } else { http_exporter(ca_pem)? };
        Ok(Self { inner, is_failing: AtomicBool::new(false) })
    }
}

impl trace::SpanExporter for LoggingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.inner.export(batch).await;
        let was_failing = self.is_failing.swap(outcome.is_err(), Relaxed);
        match &outcome {
            Err(error) if !was_failing => tracing::warn!(%error, "spans cannot be exported"),
            Ok(()) if was_failing => tracing::info!("spans are exported again"),
            _ => {}
        }
        outcome
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.inner.shutdown_with_timeout(timeout)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.inner.force_flush()
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}

/// Reads an environment variable. An empty value counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
