//! Follows other players' sampled inputs, from their arrival to the rollback that they cause or not.

use hushnet_base::{PlayerId, trace};
use hushnet_sim::Rollback;
use tracing::{Span, info_span};

/// Inputs that are followed at once. A frame ends all.
const FOLLOWED: usize = 64;

#[derive(Default)]
pub(super) struct InputTraces(Vec<InputTrace>);

struct InputTrace {
    span: Span,
    player: PlayerId,
    tick: u64,
    /// Whether its tick had not run yet.
    early: bool,
}

/// The file and the line of a rollback's query.
pub(super) fn query_of(rollback: &Rollback) -> String {
    format!("{}:{}", rollback.site.file(), rollback.site.line())
}

impl InputTraces {
    pub fn begin(&mut self, context: &str, player: PlayerId, tick: u64, head: u64) {
        let late_by = head.saturating_sub(tick);
        let span = trace::child(context, || info_span!("input checked", %player, tick, late_by));
        if !span.is_none() && self.0.len() < FOLLOWED {
            self.0.push(InputTrace { span, player, tick, early: late_by == 0 });
        }
    }

    /// Ends all with what the correction came to.
    pub fn end(&mut self, rollback: Option<&Rollback>) {
        for InputTrace { span, player, tick, early } in self.0.drain(..) {
            let outcome = match rollback.filter(|_| !early) {
                Some(rollback @ &Rollback { tick, depth, .. }) if rollback.player == player => {
                    info_span!(parent: &span, "rollback", %player, tick, depth, query = query_of(rollback))
                }
                Some(rollback) => {
                    info_span!(parent: &span, "rollback shared", %player, tick, cause = %rollback.player)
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
