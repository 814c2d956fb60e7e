//! A hosted client's desync recovery. It asks for a snapshot when hashes differ, and decodes the
//! snapshots that arrive so that the game loop does not have to.

use std::collections::VecDeque;

use hushnet_base::{LinkId, Moment, NetAction, RepairLimiter, StateMachine, trace};
use hushnet_proto::{Mismatch, client_message};
use hushnet_protocol::codec::decode_snapshot;
use hushnet_sim::Game;
use tracing::{Span, info_span};

use super::{
    ClientOutput, SessionInput,
    messages::{HashComparison, RepairInput},
};

/// Requests snapshots, one at a time, and backs off while the hashes keep differing.
pub struct Repair<G: Game> {
    limiter: RepairLimiter,
    /// The link on which a snapshot was requested. The request travels on a reliable stream, so it
    /// is repeated only on a new link.
    requested_on: Option<LinkId>,
    span: Span,
    out: VecDeque<ClientOutput<G>>,
}

impl<G: Game> Repair<G> {
    pub(super) fn new() -> Self {
        Self {
            limiter: RepairLimiter::default(),
            requested_on: None,
            span: Span::none(),
            out: VecDeque::new(),
        }
    }
}

impl<G: Game> StateMachine for Repair<G> {
    type In = RepairInput;
    type Out = ClientOutput<G>;

    fn handle(&mut self, now: Moment, input: RepairInput) {
        match input {
            RepairInput::Compared(Some(link), HashComparison { tick, ours, theirs })
                if ours != theirs =>
            {
                if self.requested_on != Some(link) && self.limiter.try_start(now) {
                    self.requested_on = Some(link);
                    self.span = trace::root(|| true, || info_span!("recovery", tick));
                    let trace = trace::context_of(&self.span);
                    let report =
                        client_message::Kind::Mismatch(Mismatch { tick, hash: ours, trace });
                    self.out.push_back(ClientOutput::Net(NetAction::to_server(link, report)));
                }
            }
            RepairInput::Compared(..) | RepairInput::Adopted => {
                (self.requested_on, self.span) = (None, Span::none())
            }
            RepairInput::Snapshot(link, bytes) => {
                self.out.push_back(ClientOutput::Session(match decode_snapshot(bytes) {
                    Ok(world) => SessionInput::Snapshot(link, world),
                    Err(error) => SessionInput::Failed(error.into()),
                }));
            }
        }
    }

    fn poll_output(&mut self) -> Option<ClientOutput<G>> {
        self.out.pop_front()
    }
}
