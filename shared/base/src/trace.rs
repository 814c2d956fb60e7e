//! Carries a span's context in a message. This crate depends on no tracing backend: a process that
//! exports spans installs a [`Propagator`], and without one nothing is sampled.

use std::sync::OnceLock;

use tracing::Span;

/// The length of a W3C traceparent.
const CONTEXT_BYTES: usize = 55;

static PROPAGATOR: OnceLock<Propagator> = OnceLock::new();

/// Converts between spans and W3C traceparents.
pub struct Propagator {
    /// Returns a span's context, or an empty string if the span is not sampled.
    pub context_of: fn(&Span) -> String,
    /// Sets a context as the parent of a span that has not started yet.
    pub set_parent: fn(&Span, &str),
}

/// Installs the process's propagator. Calls after the first are ignored.
pub fn install(propagator: Propagator) {
    PROPAGATOR.get_or_init(|| propagator);
}

/// Starts a new trace if a propagator is installed and `allowed` returns true. Otherwise returns a
/// disabled span.
pub fn root(allowed: impl FnOnce() -> bool, make: impl FnOnce() -> Span) -> Span {
    if PROPAGATOR.get().is_some() && allowed() { make() } else { Span::none() }
}

/// Whether `text` has the length of a traceparent.
pub fn is_context(text: &str) -> bool {
    text.len() == CONTEXT_BYTES
}

/// Continues another process's trace. Returns a disabled span if `context` is not a traceparent or
/// no propagator is installed.
pub fn child(context: &str, make: impl FnOnce() -> Span) -> Span {
    match PROPAGATOR.get().filter(|_| is_context(context)) {
        Some(propagator) => {
            let span = make();
            (propagator.set_parent)(&span, context);
            span
        }
        None => Span::none(),
    }
}

/// The context to put in a message, or an empty string if the span is not sampled.
pub fn context_of(span: &Span) -> String {
    PROPAGATOR.get().filter(|_| !span.is_none()).map_or_else(String::new, |p| (p.context_of)(span))
}

/// Adds a span to the trace of a message that is being forwarded, and makes it the new `context`.
/// Without a propagator, `context` is left unchanged.
pub fn pass_on(context: &mut String, make: impl FnOnce() -> Span) {
    let span = child(context, make);
    if !span.is_none() {
        *context = context_of(&span);
    }
}
