//! Sets up a process's logging and span export.

use std::io::{self, IsTerminal};

use hushnet_telemetry::Telemetry;
use tracing_subscriber::{
    EnvFilter,
    filter::{FilterExt, filter_fn},
    fmt,
    prelude::*,
};

use crate::{
    args::{Listen, LogFormat},
    process::Outcome,
};

/// Installs the tracing subscriber. By default servers log to standard error, and other commands
/// log only failed exports. `RUST_LOG` overrides that. Spans are exported until the result is
/// dropped.
pub(crate) fn start(command: &str, server: Option<&Listen>) -> Outcome<Option<Telemetry>> {
    let default = if server.is_some() { "hushnet=info" } else { "hushnet_telemetry=warn" };
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default));
    let log = fmt::layer().with_target(false).with_writer(io::stderr);
    let log = match server.map(|server| server.log_format) {
        Some(LogFormat::Json) => log.json().flatten_event(true).boxed(),
        _ => log.with_ansi(io::stderr().is_terminal()).boxed(),
    };
    let log = log.with_filter(filter.and(filter_fn(|metadata| metadata.is_event())));
    let telemetry = Telemetry::from_env(&format!("hushnet-{command}"))?;
    // A `None` layer would enable every span, including quinn's for each packet, so use a `Vec`.
    let layers: Vec<_> =
        [log.boxed()].into_iter().chain(telemetry.as_ref().map(|t| t.layer().boxed())).collect();
    // Ignore a failure, because the embedding program may have installed its own subscriber.
    drop(tracing_subscriber::registry().with(layers).try_init());
    Ok(telemetry)
}
