//! Traces other players' sampled inputs, to record whether each one causes a rollback.

use hushnet_base::{PlayerId, trace};
use hushnet_sim::Rollback;
use tracing::{Span, info_span};

/// The most traces that can be open at once. Each correction ends all of them.
const MAX_OPEN_TRACES: usize = 64;

#[derive(Default)]
pub(super) struct InputTraces(Vec<InputTrace>);

struct InputTrace {
    span: Span,
    player: PlayerId,
    tick: u64,
    /// Whether the input arrived before its tick had run.
    early: bool,
}

/// The file and the line of a rollback's query.
pub(super) fn query_of(rollback: &Rollback) -> String {
    format!("{}:{}", rollback.site.file(), rollback.site.line())
}

impl InputTraces {
    /// Continues the trace of an input for `tick`, which arrived when `head` was the next tick to
    /// run.
    pub fn begin(&mut self, context: &str, player: PlayerId, tick: u64, head: u64) {
        let late_by = head.saturating_sub(tick);
        let span = trace::child(context, || info_span!("input checked", %player, tick, late_by));
        if !span.is_none() && self.0.len() < MAX_OPEN_TRACES {
            self.0.push(InputTrace { span, player, tick, early: late_by == 0 });
        }
    }

    /// Ends all open traces with the result of a correction: its rollback, or `None` if it needed
    /// none.
    pub fn end(&mut self, rollback: Option<&Rollback>) {
        for InputTrace { span, player, tick, early } in self.0.drain(..) {
            let outcome = match rollback.filter(|_| !early) {
                Some(rollback @ &Rollback { tick, depth, .. }) if rollback.player == player => {
                    info_span!(
                        parent: &span,
                        "rollback",
                        %player,
                        tick,
                        depth,
                        query = query_of(rollback)
                    )
                }
                Some(rollback) => {
                    info_span!(
                        parent: &span,
                        "rollback shared",
                        %player,
                        tick,
                        cause = %rollback.player
                    )
                }
                None => {
                    let reason =
                        if early { "it came before its tick" } else { "no answer changed" };
                    info_span!(parent: &span, "rollback avoided", %player, tick, reason)
                }
            };
            drop(outcome.entered());
        }
    }
}
