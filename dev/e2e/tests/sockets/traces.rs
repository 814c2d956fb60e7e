//! The export of spans, under the standard `OTEL_*` variables.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use hushnet::Peer;
use hushnet_arcade::Yard;
use hushnet_e2e::collector::{Collector, Requirements};
use hushnet_transport::Certificate;

use crate::{
    access::certify,
    eventually,
    process::{serve, start},
};

const PROTOCOLS: [&str; 2] = ["grpc", "http/protobuf"];

/// Runs a server and a client with these variables, until a collector has had spans.
fn assert_exports(requirements: &Requirements, variables: &str) {
    for protocol in PROTOCOLS {
        let (data, has_spans) = (tempfile::tempdir().unwrap(), Arc::new(AtomicBool::new(false)));
        let noted = has_spans.clone();
        let take = move |_| {
            noted.store(true, Relaxed);
            Ok(())
        };
        let collector = Collector::with_requirements(requirements.clone(), take).unwrap();
        let scheme = if requirements.tls.is_some() { "https" } else { "http" };
        let variables = format!("{} {variables}", exporting_to(scheme, &collector, protocol));
        let (_server, url) = serve(data.path(), &variables);
        let _watcher = start(&format!("watch {url} --json {variables}"));
        eventually(|| has_spans.load(Relaxed).then_some(()));
    }
}

fn exporting_to(scheme: &str, collector: &Collector, protocol: &str) -> String {
    format!(
        "OTEL_EXPORTER_OTLP_ENDPOINT={scheme}://{} OTEL_EXPORTER_OTLP_PROTOCOL={protocol} \
         OTEL_BSP_SCHEDULE_DELAY=50 NO_PROXY=127.0.0.1",
        collector.address
    )
}

#[test]
fn spans_are_compressed_if_that_is_asked_for() {
    assert_exports(&Requirements { gzip: true, tls: None }, "OTEL_EXPORTER_OTLP_COMPRESSION=gzip");
}

#[test]
fn spans_go_over_tls_to_a_collector_that_the_system_or_a_variable_trusts() {
    let folder = tempfile::tempdir().unwrap();
    let trusted_by_the_system = certify(folder.path(), "ca.pem");
    let [chain, key] =
        ["tls.crt", "tls.key"].map(|name| fs::read(folder.path().join(name)).unwrap());
    let certificate = Certificate::default();
    certificate.load(&chain, &key).unwrap();
    let requirements = Requirements { gzip: false, tls: Some(certificate) };
    assert_exports(&requirements, &trusted_by_the_system);
    let named = format!("OTEL_EXPORTER_OTLP_CERTIFICATE={}/ca.pem", folder.path().display());
    assert_exports(&requirements, &named);
}

/// The stock binary has all features, so only the list of crates can show this.
#[test]
fn the_telemetry_feature_alone_has_an_https_client() {
    assert!(hushnet_e2e::packaging::dependencies("telemetry").unwrap().contains("hyper-rustls"));
}

#[test]
fn a_failed_export_is_logged_and_stops_nothing() {
    let refusing =
        Collector::with_requirements(Requirements { gzip: true, tls: None }, |_| Ok(())).unwrap();
    for protocol in PROTOCOLS {
        let data = tempfile::tempdir().unwrap();
        let variables =
            exporting_to("http", &refusing, protocol) + " OTEL_EXPORTER_OTLP_TIMEOUT=200";
        let (mut server, url) = serve(data.path(), &variables);
        let mut watcher = start(&format!("watch {url} --json {variables}"));
        watcher.logged("spans cannot be exported");
        server.logged("spans cannot be exported");
        Peer::<Yard>::connect(&url.parse().unwrap()).unwrap();
        watcher.terminate().json();
        server.terminate().text();
    }
}
