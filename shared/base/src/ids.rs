//! The ids of players, clients and areas.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::limits;

/// A player's id. It is derived from the client's identity, so it is the same after a reconnect.
///
/// It is displayed as 16 hexadecimal digits. JSON uses the same text, because many JSON parsers
/// round a 64-bit number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PlayerId(u64);

/// Converts a number from the wire to a player's id.
pub const fn player_id(number: u64) -> PlayerId {
    PlayerId(number)
}

/// Converts a player's id to its number on the wire.
pub const fn player_number(player: PlayerId) -> u64 {
    player.0
}

impl fmt::Display for PlayerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for PlayerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PlayerId({self})")
    }
}

impl Serialize for PlayerId {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { to.collect_str(self) } else { to.serialize_u64(self.0) }
    }
}

impl<'de> Deserialize<'de> for PlayerId {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if !from.is_human_readable() {
            return u64::deserialize(from).map(Self);
        }
        parse_player_id(&String::deserialize(from)?)
            .ok_or_else(|| D::Error::custom("a player's id is 16 hexadecimal digits"))
    }
}

/// Parses a player's id from its 16 hexadecimal digits.
pub fn parse_player_id(text: &str) -> Option<PlayerId> {
    let is_id = text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    u64::from_str_radix(text, 16).ok().filter(|_| is_id).map(PlayerId)
}

/// The name of an area: 1 to 64 ASCII letters, digits, `-`, `_` or `.`, not starting with `.`.
///
/// The default is `main`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct AreaId(String);

/// The error for a string that is not a valid [`AreaId`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an area's name is 1 to 64 letters, digits, '-', '_' or '.', and does not start with '.'")]
#[non_exhaustive]
pub struct InvalidAreaId;

impl AreaId {
    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for AreaId {
    fn default() -> Self {
        Self("main".to_owned())
    }
}

impl TryFrom<String> for AreaId {
    type Error = InvalidAreaId;

    fn try_from(name: String) -> Result<Self, InvalidAreaId> {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        let valid = plain && (1..=64).contains(&name.len()) && !name.starts_with('.');
        valid.then_some(Self(name)).ok_or(InvalidAreaId)
    }
}

impl FromStr for AreaId {
    type Err = InvalidAreaId;

    fn from_str(name: &str) -> Result<Self, InvalidAreaId> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for AreaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A client's id: the first 61 bits of the hash of its key. The low three bits are zero, and the
/// ids of the client's players hold their slots there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientId(u64);

impl ClientId {
    const SLOT_BITS: u64 = limits::LOCAL_PLAYERS as u64 - 1;

    /// The client whose key has this hash.
    pub fn from_key_hash(hash: &[u8; 32]) -> Self {
        let leading = hash.first_chunk().expect("a 32-byte hash has at least 8 bytes");
        Self(u64::from_be_bytes(*leading) & !Self::SLOT_BITS)
    }

    /// Converts a number from the wire to a client's id, ignoring the slot bits.
    pub fn from_number(number: u64) -> Self {
        Self(number & !Self::SLOT_BITS)
    }

    /// Parses 16 hexadecimal digits, which may be the id of the client or of any of its players.
    pub fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16).map(Self::from_number)
    }

    /// The id as a number on the wire.
    pub fn number(self) -> u64 {
        self.0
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

impl std::fmt::Display for ClientId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.player(0).fmt(f)
    }
}
