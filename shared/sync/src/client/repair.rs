//! A participant's recovery part: it asks for a snapshot when hashes differ, and decodes the
//! snapshots that arrive, away from the game loop.

use std::collections::VecDeque;

use bytes::Bytes;
use hushnet_proto::{Mismatch, client_message};
use hushnet_sim::Game;
use tracing::{Span, info_span};

use super::{Mail, SessionMail};
use crate::{LinkId, Moment, NetAction, Part, codec::decode_snapshot, pacing::RepairGate, trace};

/// The two hashes of one final checkpoint.
#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    /// The checkpoint.
    pub tick: u64,
    /// This participant's hash.
    pub ours: u64,
    /// The host's.
    pub theirs: u64,
}

/// Mail for [`Repair`].
#[derive(Debug)]
pub enum RepairMail {
    /// A checkpoint was compared. The link is the one that the timeline follows, if it is up.
    Verdict(Option<LinkId>, Verdict),
    /// A snapshot arrived.
    Snapshot(LinkId, Bytes),
    /// The session has started again from a snapshot.
    Adopted,
}

/// Has at most one request under way, and backs off while the hashes keep differing.
pub struct Repair<G: Game> {
    gate: RepairGate,
    /// The link on which a snapshot is awaited. Its stream loses no request while it lasts.
    asked: Option<LinkId>,
    span: Span,
    out: VecDeque<Mail<G>>,
}

impl<G: Game> Repair<G> {
    pub(super) fn new() -> Self {
        Self { gate: RepairGate::new(), asked: None, span: Span::none(), out: VecDeque::new() }
    }
}

impl<G: Game> Part for Repair<G> {
    type In = RepairMail;
    type Out = Mail<G>;

    fn handle(&mut self, now: Moment, mail: RepairMail) {
        match mail {
            RepairMail::Verdict(Some(link), Verdict { tick, ours, theirs }) if ours != theirs => {
                if self.asked != Some(link) && self.gate.pass(now) {
                    self.asked = Some(link);
                    self.span = trace::root(|| true, || info_span!("recovery", tick));
                    let trace = trace::context_of(&self.span);
                    let report =
                        client_message::Kind::Mismatch(Mismatch { tick, hash: ours, trace });
                    self.out.push_back(Mail::Net(NetAction::to_server(link, report)));
                }
            }
            RepairMail::Verdict(..) | RepairMail::Adopted => {
                (self.asked, self.span) = (None, Span::none())
            }
            RepairMail::Snapshot(link, bytes) => {
                self.out.push_back(Mail::Session(match decode_snapshot(bytes) {
                    Ok(world) => SessionMail::Snapshot(link, world),
                    Err(error) => SessionMail::Failed(error.into()),
                }));
            }
        }
    }

    fn poll_output(&mut self) -> Option<Mail<G>> {
        self.out.pop_front()
    }
}
