//! A hosted client's desync recovery. It asks for a snapshot when hashes differ, and decodes the
//! snapshots that arrive so that the game loop does not have to.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use hushnet_base::{LinkId, Moment, NetAction, RepairLimiter, StateMachine, trace};
use hushnet_proto::{Mismatch, client_message};
use hushnet_protocol::codec::state_of_snapshot;
use hushnet_sim::{Game, GameError, Setup, World};
use tracing::{Span, info_span};

use super::{
    ClientOutput, SessionInput,
    messages::{HashComparison, RepairInput},
};

/// How many links can have a snapshot that waits for the setup: the feed, its successor and the host.
const WAITING_SNAPSHOTS: usize = 3;

/// Requests snapshots, one at a time, and backs off while the hashes keep differing.
pub struct Repair<G: Game> {
    limiter: RepairLimiter,
    /// The link on which a snapshot was requested. The request travels on a reliable stream, so it
    /// is repeated only on a new link.
    requested_on: Option<LinkId>,
    span: Span,
    setup: Setup,
    /// The newest snapshot of each recent link, if it needs a setup that has not arrived.
    waiting: BTreeMap<LinkId, Bytes>,
    out: VecDeque<ClientOutput<G>>,
}

impl<G: Game> Repair<G> {
    pub(super) fn new() -> Self {
        Self {
            limiter: RepairLimiter::default(),
            requested_on: None,
            span: Span::none(),
            setup: Setup::default(),
            waiting: BTreeMap::new(),
            out: VecDeque::new(),
        }
    }

    /// Decodes a snapshot for the session, or keeps it until its setup has arrived.
    fn handle_snapshot(&mut self, link: LinkId, message: Bytes) {
        let decode = || -> Result<Option<World<G>>, GameError> {
            let state = state_of_snapshot(message.clone())?;
            match World::<G>::setup_hash_of(&state)? {
                0 => World::decode(&state, &Setup::default()).map(Some),
                hash => (hash == self.setup.hash())
                    .then(|| World::decode(&state, &self.setup))
                    .transpose(),
            }
        };
        let input = match decode() {
            Ok(Some(world)) => SessionInput::Snapshot(link, world),
            Err(error) => SessionInput::Failed(error.into()),
            Ok(None) => {
                self.waiting.insert(link, message);
                if self.waiting.len() > WAITING_SNAPSHOTS {
                    self.waiting.pop_first();
                }
                return;
            }
        };
        self.out.push_back(ClientOutput::Session(input));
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
            RepairInput::Snapshot(link, message) => self.handle_snapshot(link, message),
            RepairInput::Setup(setup) => {
                self.setup = setup;
                for (link, message) in std::mem::take(&mut self.waiting) {
                    self.handle_snapshot(link, message);
                }
            }
        }
    }

    fn poll_output(&mut self) -> Option<ClientOutput<G>> {
        self.out.pop_front()
    }
}
