//! A participant's recovery part: it asks for a snapshot when hashes differ, and decodes the
//! snapshots that arrive, away from the game loop.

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

/// Has at most one request under way, and backs off while the hashes keep differing.
pub struct Repair<G: Game> {
    gate: RepairLimiter,
    /// The link on which a snapshot is awaited. Its stream loses no request while it lasts.
    asked: Option<LinkId>,
    span: Span,
    out: VecDeque<ClientOutput<G>>,
}

impl<G: Game> Repair<G> {
    pub(super) fn new() -> Self {
        Self {
            gate: RepairLimiter::default(),
            asked: None,
            span: Span::none(),
            out: VecDeque::new(),
        }
    }
}

impl<G: Game> StateMachine for Repair<G> {
    type In = RepairInput;
    type Out = ClientOutput<G>;

    fn handle(&mut self, now: Moment, mail: RepairInput) {
        match mail {
            RepairInput::Verdict(Some(link), HashComparison { tick, ours, theirs })
                if ours != theirs =>
            {
                if self.asked != Some(link) && self.gate.pass(now) {
                    self.asked = Some(link);
                    self.span = trace::root(|| true, || info_span!("recovery", tick));
                    let trace = trace::context_of(&self.span);
                    let report =
                        client_message::Kind::Mismatch(Mismatch { tick, hash: ours, trace });
                    self.out.push_back(ClientOutput::Net(NetAction::to_server(link, report)));
                }
            }
            RepairInput::Verdict(..) | RepairInput::Adopted => {
                (self.asked, self.span) = (None, Span::none())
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
