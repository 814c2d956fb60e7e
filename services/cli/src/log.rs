//! Where a process's logs and spans go.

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

/// Servers log to standard error, and other commands log only failed exports. `RUST_LOG` overrides
/// that. Spans are exported for as long as the result is kept.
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
    // An absent layer in an `Option` would switch on every span, quinn's for each packet too.
    let layers: Vec<_> =
        [log.boxed()].into_iter().chain(telemetry.as_ref().map(|t| t.layer().boxed())).collect();
    // The program around this command line may have a subscriber of its own.
    drop(tracing_subscriber::registry().with(layers).try_init());
    Ok(telemetry)
}
