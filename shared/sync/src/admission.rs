//! The first message of a link: who is let in, and where it goes.

use std::time::Duration;

use bytes::Bytes;
use hushnet_proto::{ClientMessage, CloseCode, Play, Watch, client_message, hello::Purpose};
use hushnet_sim::{AreaId, PlayerId, player_id, player_number};
use prost::Message;

use crate::{
    Closure,
    codec::{check_name, printable},
    limits,
};

/// How long a new link has to finish its handshake and say hello.
pub const HELLO_TIMEOUT: Duration = Duration::from_secs(5);

/// A client: the leading bits of the hash of its key. Its players' ids differ from it in the slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientId(u64);

impl ClientId {
    const SLOT_BITS: u64 = limits::LOCAL_PLAYERS as u64 - 1;

    /// The client whose key has this hash.
    pub fn from_key_hash(hash: &[u8; 32]) -> Self {
        let leading = hash.first_chunk().expect("32 bytes have 8 leading ones");
        Self(u64::from_be_bytes(*leading) & !Self::SLOT_BITS)
    }

    /// The client that a player belongs to, and the player's slot.
    pub fn of(player: PlayerId) -> (Self, usize) {
        let number = player_number(player);
        (Self(number & !Self::SLOT_BITS), (number & Self::SLOT_BITS) as usize)
    }

    /// The local player in a slot.
    pub fn player(self, slot: usize) -> PlayerId {
        player_id(self.0 | (slot as u64 & Self::SLOT_BITS))
    }

    /// The players of all slots.
    pub fn players(self) -> impl Iterator<Item = PlayerId> {
        (0..limits::LOCAL_PLAYERS).map(move |slot| self.player(slot))
    }
}

/// What an admitted link is for.
#[derive(Clone, Debug)]
pub enum Admitted {
    /// It goes to the area's relay.
    Watch(Watch),
    /// It goes to the area's host.
    Play(ClientId, Play),
}

/// Judges a link's first message. `client` is who the TLS handshake proved it to be.
pub fn admit(
    message: Bytes,
    game: &str,
    client: Option<ClientId>,
) -> Result<(AreaId, Admitted), Closure> {
    let Ok(ClientMessage { kind: Some(client_message::Kind::Hello(hello)) }) =
        ClientMessage::decode(message)
    else {
        return Err(Closure::refused("a link must start with a hello"));
    };
    let incompatible = |what: &str, ours: &str, theirs: &str| {
        let reason = format!("the server {what} {ours}, but this client {what} {theirs}");
        Err(Closure::new(CloseCode::Incompatible, reason))
    };
    if hello.protocol != limits::PROTOCOL {
        let (ours, theirs) = (limits::PROTOCOL.to_string(), hello.protocol.to_string());
        return incompatible("speaks protocol", &ours, &theirs);
    }
    if hello.game != game {
        return incompatible("runs", game, &printable(&hello.game));
    }
    let area = hello.area.parse().map_err(|cause| Closure::new(CloseCode::NoSuchArea, cause))?;
    match (hello.purpose, client) {
        (Some(Purpose::Watch(watch)), _) => Ok((area, Admitted::Watch(watch))),
        (Some(Purpose::Play(play)), Some(client)) => {
            check_name(&play.name).map_err(Closure::refused)?;
            Ok((area, Admitted::Play(client, play)))
        }
        (Some(Purpose::Play(_)), None) => Err(Closure::refused("playing needs a client key")),
        (None, _) => Err(Closure::refused("the hello has no purpose")),
    }
}

/// The answer to a hello for an area that this server does not host.
pub fn no_such_area(area: &AreaId) -> Closure {
    Closure::new(CloseCode::NoSuchArea, format!("the server has no area named {area}"))
}
