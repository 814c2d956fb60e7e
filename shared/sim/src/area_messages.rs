//! Messages between areas.
//!
//! The outbox and the per-source cursors are part of the area's state, so they roll back with that
//! state and are included in its snapshots.

use std::collections::{BTreeMap, VecDeque};

use hushnet_base::{AreaId, PlayerId};
use serde::{Deserialize, Serialize};

use crate::EncodingError;

/// The maximum size of an encoded message. The fact that carries it must fit in one datagram.
pub const MESSAGE_BYTES: usize = 512;
/// The maximum number of messages that have been sent but are not yet known to have arrived.
pub const OUTBOX: usize = 256;
/// How many handed-over players an area remembers the destination of. A player who has been
/// forgotten joins this area as a new player instead of being redirected.
const MAX_FORWARDS: usize = 256;

/// A game's message together with the data needed to route it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    /// The other area: the destination in an outbox, and the source in a fact.
    pub area: AreaId,
    /// The sequence number, which increases with each message that the source area sends.
    pub number: u64,
    /// The game's message, encoded with postcard.
    pub value: Vec<u8>,
    /// The player who is handed over with the message, if any.
    pub traveller: Option<PlayerId>,
    /// Whether the message was refused and is returning to the area that first sent it.
    pub returned: bool,
}

/// A fact that changes an area's [`MessageState`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MessageFact {
    /// A message arrives from another area.
    Arrived {
        /// The message.
        envelope: Envelope,
        /// The source's [`MessageState::creation_id`].
        creation_id: u64,
        /// Whether the message is returned to its source without reaching this area's game.
        refused: bool,
    },
    /// A message is removed from the outbox, because it has either arrived or bounced.
    Settled {
        /// The message's [`Envelope::number`].
        number: u64,
        /// Why the message bounces back to the game, or `None` if it has arrived.
        bounce: Option<BounceReason>,
    },
    /// A player who was handed over to another area chooses to join this one again, so the area
    /// stops redirecting that player.
    Comeback(PlayerId),
}

/// Why a message, or a player who was handed over, has come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BounceReason {
    /// The game has no such area, or is being played without a host.
    NoSuchArea,
    /// The destination has no free seat, or its server has reached its limit of awake areas.
    Full,
    /// An operator has paused the destination.
    Paused,
    /// The destination is still counting down to its start.
    Starting,
    /// The player's ticket does not cover the destination.
    Forbidden,
    /// The destination has failed, or could not be reached for 10 s.
    Unavailable,
}

/// An encoded message or bounce that the game receives at this tick.
#[derive(Clone)]
pub(crate) struct Delivery {
    pub envelope: Envelope,
    pub bounce: Option<BounceReason>,
}

/// Why a message was not sent. Nothing was queued, so the game can keep the message and try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// Too many earlier messages have not arrived yet.
    #[error("{OUTBOX} messages to other areas have not arrived yet")]
    OutboxFull,
    /// The message encodes to more than 512 bytes.
    #[error("a message to another area must encode to at most {MESSAGE_BYTES} bytes")]
    TooLarge,
    /// The message cannot be encoded, or its destination could not decode it.
    #[error("a message to another area cannot be sent: {0}")]
    Invalid(EncodingError),
}

/// A message that reaches the game at this tick.
#[derive(Debug)]
pub struct Received<M> {
    pub(crate) area: AreaId,
    pub(crate) traveller: Option<PlayerId>,
    pub(crate) bounce: Option<BounceReason>,
    pub(crate) message: M,
}

impl<M> Received<M> {
    /// The area that sent the message. For a bounce, the area that the message was addressed to.
    pub fn area(&self) -> &AreaId {
        &self.area
    }

    /// The player who was handed over with the message, if any.
    pub fn traveller(&self) -> Option<PlayerId> {
        self.traveller
    }

    /// Whether this is one of this area's own messages, which could not be delivered.
    pub fn is_bounce(&self) -> bool {
        self.bounce.is_some()
    }

    /// Why the message could not be delivered, or `None` if it is not a bounce.
    pub fn bounce_reason(&self) -> Option<BounceReason> {
        self.bounce
    }

    /// The message.
    pub fn into_message(self) -> M {
        self.message
    }
}

/// The part of an area's state that tracks messages to and from other areas.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MessageState {
    /// Distinguishes this area from an earlier area of the same name whose state was not kept. A
    /// receiver restarts its cursor when the id changes.
    #[serde(rename = "birth")]
    pub creation_id: u64,
    /// The sequence number of the last message sent.
    sent: u64,
    outbox: VecDeque<Envelope>,
    /// For each source area, its creation id and the number of the last message received from it.
    cursors: BTreeMap<AreaId, (u64, u64)>,
    /// The destination of each handed-over player, oldest first.
    forwards: VecDeque<(PlayerId, AreaId)>,
}

impl MessageState {
    /// The messages that are not known to have arrived, oldest first.
    pub fn outbox(&self) -> &VecDeque<Envelope> {
        &self.outbox
    }

    /// The number of the last message received from `source`, or 0 if none has been received under
    /// this creation id.
    pub fn cursor(&self, source: &AreaId, creation_id: u64) -> u64 {
        self.cursors
            .get(source)
            .filter(|cursor| cursor.0 == creation_id)
            .map_or(0, |cursor| cursor.1)
    }

    /// The destination of each handed-over player, or `None` while the hand-over is still in the
    /// outbox.
    pub fn whereabouts(&self) -> BTreeMap<PlayerId, Option<AreaId>> {
        let arrived =
            |player| self.outbox.iter().all(|envelope| envelope.traveller != Some(player));
        self.forwards.iter().map(|(id, area)| (*id, arrived(*id).then(|| area.clone()))).collect()
    }

    /// Whether the player was handed over to another area and has not come back.
    pub(crate) fn was_handed_over(&self, player: PlayerId) -> bool {
        self.forwards.iter().any(|(traveller, _)| *traveller == player)
    }

    /// Gives a message the next sequence number, and appends it to the outbox.
    pub(crate) fn push(&mut self, mut envelope: Envelope) {
        if let Some(player) = envelope.traveller {
            self.forwards.retain(|(traveller, _)| *traveller != player);
            self.forwards.drain(..self.forwards.len().saturating_sub(MAX_FORWARDS - 1));
            self.forwards.push_back((player, envelope.area.clone()));
        }
        self.sent = self.sent.wrapping_add(1);
        envelope.number = self.sent;
        self.outbox.push_back(envelope);
    }

    /// Jumps past any sequence number that lost ticks could have used.
    pub(crate) fn skip_numbers(&mut self) {
        self.sent = self.sent.wrapping_add(1 << 32);
    }

    /// Bounces every message in the outbox, as if no destination existed.
    pub(crate) fn bounce_all(&mut self) -> Vec<Delivery> {
        self.forwards.clear();
        let bounce = Some(BounceReason::NoSuchArea);
        self.outbox.drain(..).map(|envelope| Delivery { envelope, bounce }).collect()
    }

    /// Applies a fact, and returns the message or bounce that the game receives from it, if any.
    pub(crate) fn apply(&mut self, fact: &MessageFact) -> Option<Delivery> {
        let (envelope, bounce) = match fact {
            MessageFact::Arrived { envelope: arrived, creation_id, refused } => {
                self.cursors.insert(arrived.area.clone(), (*creation_id, arrived.number));
                if *refused {
                    self.push(Envelope { returned: true, ..arrived.clone() });
                    return None;
                }
                // An area returns a message only when it has no seat for the traveller.
                (arrived.clone(), arrived.returned.then_some(BounceReason::Full))
            }
            MessageFact::Settled { number, bounce } => {
                let at = self.outbox.iter().position(|envelope| envelope.number == *number)?;
                (self.outbox.remove(at).filter(|_| bounce.is_some())?, *bounce)
            }
            MessageFact::Comeback(player) => {
                self.forwards.retain(|(traveller, _)| traveller != player);
                return None;
            }
        };
        self.forwards.retain(|(traveller, _)| Some(*traveller) != envelope.traveller);
        Some(Delivery { envelope, bounce })
    }
}
