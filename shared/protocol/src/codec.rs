//! Converts between protobuf messages and a game's own types.

use bytes::Bytes;
use hushnet_base::{Error, ErrorKind, is_unprintable, limits, player_id, player_number};
use hushnet_proto::{self as proto, fact::Kind};
use hushnet_sim::{
    BounceReason, CrowdChange, DRAW_WINNERS, Drawn, Envelope, Fact, FactKind, FactOf, Game,
    GameError, MESSAGE_BYTES, MessageFact, SNAPSHOT_FORMAT, Setup, World, crowd_of, decode_exact,
    encode_verified, format_of, hash_bytes, totals_of,
};
use prost::Message;
use serde::{Serialize, de::DeserializeOwned};

use crate::crowd_codec;

/// Why a value cannot be encoded for the network, or decoded from it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CodecError(pub String);

fn check_size(what: &str, size: usize, limit: usize) -> Result<(), CodecError> {
    if size > limit {
        return Err(CodecError(format!("the {what} takes {size} bytes, and the limit is {limit}")));
    }
    Ok(())
}

/// Why an input or a command is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EncodeError {
    /// The encoded value exceeds its size limit.
    #[error("{0}")]
    TooLarge(String),
    /// The value cannot be encoded, or its encoding does not decode to an equal value.
    #[error("{0}")]
    Invalid(String),
}

impl From<EncodeError> for CodecError {
    fn from(error: EncodeError) -> Self {
        Self(error.to_string())
    }
}

fn encode<T>(what: &str, value: &T, limit: usize) -> Result<Bytes, EncodeError>
where
    T: Serialize + DeserializeOwned + Eq,
{
    let name = std::any::type_name::<T>();
    let bytes = encode_verified(value).map_err(|cause| {
        EncodeError::Invalid(format!("{name}: the {what} cannot be sent: {cause}"))
    })?;
    check_size(what, bytes.len(), limit)
        .map_err(|cause| EncodeError::TooLarge(format!("{name}: {cause}")))?;
    Ok(bytes.into())
}

fn decode<T>(what: &str, bytes: &[u8], limit: usize) -> Result<T, CodecError>
where
    T: Serialize + DeserializeOwned + Eq,
{
    check_size(what, bytes.len(), limit)?;
    let value = decode_exact(bytes)
        .ok_or_else(|| CodecError(format!("the {what} is not one of this game's")))?;
    // A host encodes each value again for its feed, and a failure there stops the area. So a value
    // that `encode` would reject must be rejected here. The full check is skipped if the value
    // encodes to the bytes that it came from, because it is then certain to pass.
    let mut buffer = [0; limits::COMMAND_BYTES];
    if !postcard::to_slice(&value, &mut buffer).is_ok_and(|again| again == bytes) {
        encode(what, &value, limit)?;
    }
    Ok(value)
}

/// Encodes an input, and checks that it decodes to an equal input. The error names the type.
pub fn encode_input<G: Game>(input: &G::Input) -> Result<Bytes, EncodeError> {
    encode("input", input, limits::INPUT_BYTES)
}

/// Encodes a command, and checks that it decodes to an equal command. The error names the type.
pub fn encode_command<G: Game>(command: &G::Command) -> Result<Bytes, EncodeError> {
    encode("command", command, limits::COMMAND_BYTES)
}

/// Encodes a fact for the network or the journal.
pub fn encode_fact<G: Game>(tick: u64, fact: &FactOf<G>) -> Result<proto::Fact, CodecError> {
    let kind = match &fact.kind {
        FactKind::Join { name, data } => {
            Kind::Join(proto::Join { name: name.clone(), data: data.to_string() })
        }
        &FactKind::Return { cursor } => Kind::Returned(proto::Return { cursor }),
        FactKind::Input { sequence, value } => Kind::Input(proto::InputChange {
            sequence: *sequence,
            value: encode_input::<G>(value)?,
        }),
        FactKind::Command { number, value, late_by } => Kind::Command(proto::Command {
            number: *number,
            value: encode_command::<G>(value)?,
            late_by: *late_by,
        }),
        &FactKind::Disconnect { joined_at } => Kind::Disconnect(proto::Disconnect { joined_at }),
        FactKind::Leave => Kind::Leave(proto::Leave { moved: false }),
        FactKind::Depart => Kind::Leave(proto::Leave { moved: true }),
        FactKind::Message { order, fact } => encode_message_fact(*order, fact),
        FactKind::Tally(crowd) => {
            let (cheers, polls) = totals_of(crowd);
            let polls = polls.iter().cloned().map(|(poll, votes)| proto::PollTally { poll, votes });
            Kind::Tally(proto::Tally { cheers: cheers.into(), polls: polls.collect() })
        }
        FactKind::Crowd { order, change } => encode_crowd_change(*order, change),
        FactKind::Drawn(drawn) => encode_drawn(drawn),
    };
    Ok(proto::Fact {
        tick,
        player: player_number(fact.player),
        kind: Some(kind),
        trace: String::new(),
    })
}

/// Encodes a fact about a message between areas. `order` is its position among such facts in its
/// tick.
pub fn encode_message_fact(order: u64, fact: &MessageFact) -> Kind {
    match *fact {
        MessageFact::Arrived { envelope: ref message, creation_id, refused } => {
            let envelope = Some(encode_envelope(message, creation_id));
            Kind::Arrival(Box::new(proto::Arrival { order, envelope, refused }))
        }
        MessageFact::Settled { number, bounce } => Kind::Settlement(proto::Settlement {
            order,
            number,
            undeliverable: bounce.is_some(),
            reason: bounce.map_or(0, |reason| encode_bounce(reason).into()),
        }),
        MessageFact::Comeback(_) => Kind::Comeback(proto::Comeback {}),
    }
}

/// Encodes a change of the audience's totals. `order` is its position among those of its tick.
pub fn encode_crowd_change(order: u32, change: &CrowdChange) -> Kind {
    Kind::CrowdChange(crowd_codec::encode(order, change).into())
}

/// Encodes the result of a draw.
pub fn encode_drawn(drawn: &Drawn) -> Kind {
    let winners = drawn.winners().iter().copied().map(player_number).collect();
    Kind::Drawn(proto::Drawn { id: drawn.id(), winners })
}

/// Decodes and validates a fact. The caller reads the fact's tick from the message.
pub fn decode_fact<G: Game>(fact: &proto::Fact) -> Result<FactOf<G>, CodecError> {
    let kind = match fact.kind.as_ref().ok_or_else(|| CodecError("a fact has no kind".into()))? {
        Kind::Join(join) => {
            check_name(&join.name)?;
            check_size("ticket's data", join.data.len(), limits::PLAYER_DATA_BYTES)?;
            FactKind::Join { name: join.name.clone(), data: join.data.as_str().into() }
        }
        &Kind::Returned(proto::Return { cursor }) => FactKind::Return { cursor },
        Kind::Input(input) => FactKind::Input {
            sequence: input.sequence,
            value: decode("input", &input.value, limits::INPUT_BYTES)?,
        },
        Kind::Command(command) => FactKind::Command {
            number: command.number,
            value: decode("command", &command.value, limits::COMMAND_BYTES)?,
            late_by: command.late_by,
        },
        &Kind::Disconnect(proto::Disconnect { joined_at }) => FactKind::Disconnect { joined_at },
        Kind::Leave(proto::Leave { moved: true }) => FactKind::Depart,
        Kind::Leave(_) => FactKind::Leave,
        Kind::Arrival(arrival) => {
            let envelope = arrival.envelope.clone().unwrap_or_default();
            let fact = Box::new(MessageFact::Arrived {
                envelope: decode_envelope(&envelope)?,
                creation_id: envelope.creation_id,
                refused: arrival.refused,
            });
            FactKind::Message { order: arrival.order, fact }
        }
        Kind::Settlement(settlement) => {
            let bounce = settlement.undeliverable.then(|| decode_bounce(settlement.reason()));
            let fact = Box::new(MessageFact::Settled { number: settlement.number, bounce });
            FactKind::Message { order: settlement.order, fact }
        }
        Kind::Comeback(_) => FactKind::Message {
            order: 0,
            fact: Box::new(MessageFact::Comeback(player_id(fact.player))),
        },
        Kind::Tally(tally) => {
            let cheers = crowd_codec::cheer_totals(&tally.cheers);
            let polls = tally.polls.iter().map(|poll| (poll.poll, poll.votes.clone()));
            FactKind::Tally(crowd_of(cheers, polls.collect()).into())
        }
        Kind::CrowdChange(encoded) => {
            let invalid = || CodecError("a change of the crowd is out of range".into());
            let change = crowd_codec::decode(encoded).ok_or_else(invalid)?.into();
            FactKind::Crowd { order: encoded.order, change }
        }
        Kind::Drawn(proto::Drawn { id, winners }) => {
            let winners = winners.iter().copied().take(DRAW_WINNERS).map(player_id);
            FactKind::Drawn(Drawn::new(*id, winners.collect()))
        }
    };
    Ok(Fact { player: player_id(fact.player), kind })
}

/// Encodes the reason why a message was returned to its sender.
pub fn encode_bounce(reason: BounceReason) -> proto::BounceReason {
    match reason {
        BounceReason::NoSuchArea => proto::BounceReason::NoSuchArea,
        BounceReason::Full => proto::BounceReason::Full,
        BounceReason::Paused => proto::BounceReason::Paused,
        BounceReason::Starting => proto::BounceReason::Starting,
        BounceReason::Forbidden => proto::BounceReason::Forbidden,
        _ => proto::BounceReason::Unavailable,
    }
}

/// Decodes the reason why a message was returned to its sender.
pub fn decode_bounce(reason: proto::BounceReason) -> BounceReason {
    match reason {
        proto::BounceReason::NoSuchArea => BounceReason::NoSuchArea,
        proto::BounceReason::Full => BounceReason::Full,
        proto::BounceReason::Paused => BounceReason::Paused,
        proto::BounceReason::Starting => BounceReason::Starting,
        proto::BounceReason::Forbidden => BounceReason::Forbidden,
        proto::BounceReason::Unavailable => BounceReason::Unavailable,
    }
}

/// Encodes a message between areas. `envelope.area` must be the source, and `creation_id` the
/// source's creation id.
pub fn encode_envelope(envelope: &Envelope, creation_id: u64) -> proto::Envelope {
    proto::Envelope {
        source: envelope.area.to_string(),
        creation_id,
        number: envelope.number,
        value: envelope.value.clone().into(),
        traveller: envelope.traveller.map(player_number),
        returned: envelope.returned,
    }
}

/// Decodes and validates a message between areas. The `area` of the result is the source.
pub fn decode_envelope(envelope: &proto::Envelope) -> Result<Envelope, CodecError> {
    check_size("message", envelope.value.len(), MESSAGE_BYTES)?;
    Ok(Envelope {
        area: envelope
            .source
            .parse()
            .map_err(|_| CodecError("a message between areas has no valid source area".into()))?,
        number: envelope.number,
        value: envelope.value.to_vec(),
        traveller: envelope.traveller.map(player_id),
        returned: envelope.returned,
    })
}

/// Checks that a player's name is short, and safe to print.
pub fn check_name(name: &str) -> Result<(), CodecError> {
    check_size("name", name.len(), limits::NAME_BYTES)?;
    if name.chars().any(is_unprintable) {
        return Err(CodecError("the name holds a control character".into()));
    }
    Ok(())
}

/// A checkpoint's state, encoded once and shared by every client that needs it.
#[derive(Clone, Debug)]
pub struct EncodedSnapshot {
    /// The checkpoint's tick.
    pub tick: u64,
    /// The hash of the encoded state.
    pub hash: u64,
    /// The encoded [`proto::Snapshot`] message.
    pub message: Bytes,
}

/// Encodes and hashes a state. It fails if the state could not be restored from the snapshot.
pub fn encode_snapshot<G: Game>(world: &World<G>) -> Result<EncodedSnapshot, GameError> {
    let tick = world.tick();
    let state = world.encode_verified()?;
    let hash = hash_bytes(&state);
    let message = proto::Snapshot { format: format_of(&state), hash, state: state.into(), tick };
    check_size("snapshot", message.encoded_len(), limits::SNAPSHOT_BYTES)
        .map_err(|cause| GameError::unsavable(tick, cause))?;
    Ok(EncodedSnapshot { tick, hash, message: message.encode_to_vec().into() })
}

/// The encoded state in a [`proto::Snapshot`] message, once its format and hash are checked.
pub fn state_of_snapshot(message: Bytes) -> Result<Bytes, GameError> {
    let proto::Snapshot { format, hash, state, .. } =
        proto::Snapshot::decode(message).map_err(GameError::unreadable)?;
    if !(1..=SNAPSHOT_FORMAT).contains(&format) {
        let cause = format!("its format is {format}, and this build reads 1 to {SNAPSHOT_FORMAT}");
        return Err(GameError::unreadable(cause));
    }
    if hash_bytes(&state) != hash {
        return Err(GameError::unreadable("it does not match its hash"));
    }
    Ok(state)
}

/// Decodes a [`proto::Snapshot`] message of an area with this setup.
pub fn decode_snapshot<G: Game>(message: Bytes, setup: &Setup) -> Result<World<G>, GameError> {
    World::decode(&state_of_snapshot(message)?, setup)
}

#[doc(hidden)]
impl From<EncodeError> for Error {
    fn from(error: EncodeError) -> Self {
        match error {
            EncodeError::TooLarge(message) => Self::new(ErrorKind::TooLarge, message),
            EncodeError::Invalid(message) => Self::new(ErrorKind::Invalid, message),
        }
    }
}
