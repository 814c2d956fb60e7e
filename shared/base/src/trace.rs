//! Carries a span's context in a message. This crate knows no tracing system: a process that
//! exports spans installs a [`Propagator`], and without one nothing is sampled.

use std::sync::OnceLock;

use tracing::Span;

/// The length of a W3C traceparent.
const CONTEXT_BYTES: usize = 55;

static PROPAGATOR: OnceLock<Propagator> = OnceLock::new();

/// Between spans and W3C traceparents.
pub struct Propagator {
    /// A span's context, or nothing if it is not sampled.
    pub context_of: fn(&Span) -> String,
    /// Makes a span that has not started the child of a context.
    pub set_parent: fn(&Span, &str),
}

/// Only the first call counts.
pub fn install(propagator: Propagator) {
    PROPAGATOR.get_or_init(|| propagator);
}

/// The first span of a trace, if this process traces and `allowed` says so.
pub fn root(allowed: impl FnOnce() -> bool, make: impl FnOnce() -> Span) -> Span {
    if PROPAGATOR.get().is_some() && allowed() { make() } else { Span::none() }
}

/// Whether a message's field can be a context.
pub fn is_context(text: &str) -> bool {
    text.len() == CONTEXT_BYTES
}

/// A span that continues another process's trace, if there is one and this process traces.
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

/// What a message carries of a span.
pub fn context_of(span: &Span) -> String {
    PROPAGATOR.get().filter(|_| !span.is_none()).map_or_else(String::new, |p| (p.context_of)(span))
}

/// Adds a step to a trace that is passing through. A process that does not trace passes it on as it is.
pub fn pass_on(context: &mut String, make: impl FnOnce() -> Span) {
    let span = child(context, make);
    if !span.is_none() {
        *context = context_of(&span);
    }
}
