//! Messages between areas. The outbox and the cursors are part of the state, so they roll back
//! with it, and a snapshot carries them.

use std::collections::{BTreeMap, VecDeque};

use hushnet_base::{AreaId, PlayerId};
use serde::{Deserialize, Serialize};

use crate::EncodingError;

/// An encoded message. Its fact must fit one datagram.
pub const MESSAGE_BYTES: usize = 512;
/// Messages that are sent and not known to have arrived.
pub const OUTBOX: usize = 256;
/// Players whose new area is remembered. One who is forgotten joins here as a stranger.
const FORWARDS: usize = 256;

/// A message as it travels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    /// The other area: the destination in an outbox, and the source in a fact.
    pub area: AreaId,
    /// It rises with each message of the source.
    pub number: u64,
    /// The game's message, in postcard.
    pub value: Vec<u8>,
    /// The player who goes with it.
    pub traveller: Option<PlayerId>,
    /// Whether it is on its way back to the area that wrote it.
    pub returned: bool,
}

/// Something that happens to an area's post.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MessageFact {
    /// A message arrives.
    Arrived {
        /// The message.
        parcel: Envelope,
        /// The source's [`MessageState::creation_id`].
        creation_id: u64,
        /// Whether it is sent back unread.
        refused: bool,
    },
    /// A message leaves the outbox.
    Settled {
        /// Its number.
        number: u64,
        /// Why it goes back to the game. Otherwise it has arrived.
        bounce: Option<BounceReason>,
    },
    /// A player who was handed over from here joins again by its own choice.
    Comeback(PlayerId),
}

/// Why a message, or a player who was handed over, has come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BounceReason {
    /// The game has no such area, or is played with no host.
    NoSuchArea,
    /// The area has no free seat, or its server has as many areas awake as it can.
    Full,
    /// An operator has paused the area.
    Paused,
    /// The area is counting down to its start.
    Starting,
    /// The player's ticket is not for that area.
    Forbidden,
    /// The area has failed, or could not be reached for 10 s.
    Unavailable,
}

/// A message that the game gets at this tick.
#[derive(Clone)]
pub(crate) struct Delivery {
    pub parcel: Envelope,
    pub bounce: Option<BounceReason>,
}

/// Why a message was not sent. The game still has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// Too many earlier messages have not arrived yet.
    #[error("{OUTBOX} messages to other areas have not arrived yet")]
    OutboxFull,
    /// The message is too large.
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
    /// The area that sent it, or the one that it bounced off.
    pub fn area(&self) -> &AreaId {
        &self.area
    }

    /// The player who was handed over with it.
    pub fn traveller(&self) -> Option<PlayerId> {
        self.traveller
    }

    /// Whether this area sent it, and it has come back.
    pub fn is_bounce(&self) -> bool {
        self.bounce.is_some()
    }

    /// Why it has come back, if it has.
    pub fn bounce_reason(&self) -> Option<BounceReason> {
        self.bounce
    }

    /// The message.
    pub fn into_message(self) -> M {
        self.message
    }
}

/// An area's dealings with other areas.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MessageState {
    /// Tells this area from an earlier one of its name whose state was not kept.
    #[serde(rename = "birth")]
    pub creation_id: u64,
    sent: u64,
    outbox: VecDeque<Envelope>,
    /// For each source, its birth and the number of its last message.
    cursors: BTreeMap<AreaId, (u64, u64)>,
    /// Where players went, oldest first.
    forwards: VecDeque<(PlayerId, AreaId)>,
}

impl MessageState {
    /// The messages that are not known to have arrived, oldest first.
    pub fn outbox(&self) -> &VecDeque<Envelope> {
        &self.outbox
    }

    /// The number of the last message from a source.
    pub fn cursor(&self, source: &AreaId, creation_id: u64) -> u64 {
        self.cursors
            .get(source)
            .filter(|cursor| cursor.0 == creation_id)
            .map_or(0, |cursor| cursor.1)
    }

    /// The players who were handed over, each with its new area once it has arrived there.
    pub fn whereabouts(&self) -> BTreeMap<PlayerId, Option<AreaId>> {
        let arrived = |player| self.outbox.iter().all(|parcel| parcel.traveller != Some(player));
        self.forwards.iter().map(|(id, area)| (*id, arrived(*id).then(|| area.clone()))).collect()
    }

    pub(crate) fn has_left(&self, player: PlayerId) -> bool {
        self.forwards.iter().any(|(gone, _)| *gone == player)
    }

    /// Numbers a message, and puts it in the outbox.
    pub(crate) fn push(&mut self, mut parcel: Envelope) {
        if let Some(player) = parcel.traveller {
            self.forwards.retain(|(gone, _)| *gone != player);
            self.forwards.drain(..self.forwards.len().saturating_sub(FORWARDS - 1));
            self.forwards.push_back((player, parcel.area.clone()));
        }
        self.sent = self.sent.wrapping_add(1);
        parcel.number = self.sent;
        self.outbox.push_back(parcel);
    }

    pub(crate) fn skip_numbers(&mut self) {
        self.sent = self.sent.wrapping_add(1 << 32);
    }

    /// Empties the outbox, as if no destination existed.
    pub(crate) fn bounce_all(&mut self) -> Vec<Delivery> {
        self.forwards.clear();
        let bounce = Some(BounceReason::NoSuchArea);
        self.outbox.drain(..).map(|parcel| Delivery { parcel, bounce }).collect()
    }

    /// Returns the message that the game gets from this fact, if any.
    pub(crate) fn apply(&mut self, fact: &MessageFact) -> Option<Delivery> {
        let (parcel, bounce) = match fact {
            MessageFact::Arrived { parcel, creation_id, refused } => {
                self.cursors.insert(parcel.area.clone(), (*creation_id, parcel.number));
                if *refused {
                    self.push(Envelope { returned: true, ..parcel.clone() });
                    return None;
                }
                // An area sends a letter back only for want of a seat.
                (parcel.clone(), parcel.returned.then_some(BounceReason::Full))
            }
            MessageFact::Settled { number, bounce } => {
                let at = self.outbox.iter().position(|parcel| parcel.number == *number)?;
                (self.outbox.remove(at).filter(|_| bounce.is_some())?, *bounce)
            }
            MessageFact::Comeback(player) => {
                self.forwards.retain(|(gone, _)| gone != player);
                return None;
            }
        };
        self.forwards.retain(|(gone, _)| Some(*gone) != parcel.traveller);
        Some(Delivery { parcel, bounce })
    }
}
