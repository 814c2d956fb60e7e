//! The first message of a link: who is let in, and where it goes.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use hushnet_proto::{
    ClientMessage, CloseCode, Enrol, Hello, Play, Register, Standby, Watch, client_message,
    hello::Purpose,
};
use hushnet_sim::{AreaId, PlayerId, player_id, player_number};
use prost::Message;

use crate::{
    Closure, LinkId, NetAction,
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

    /// The client with this number on the wire.
    pub fn from_number(number: u64) -> Self {
        Self(number & !Self::SLOT_BITS)
    }

    /// The client of an identity or a player, as operators write it.
    pub fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16).map(Self::from_number)
    }

    /// Its number on the wire.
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

/// What an admitted link is for.
#[derive(Clone, Debug)]
pub enum Admitted {
    /// It goes to a relay.
    Watch(Watch),
    /// It goes to the area's host.
    Play(Play),
    /// It comes from a peer of the mesh with this id.
    Mesh(u64),
    /// It goes to a directory's lobbies.
    Enrol(Enrol),
    /// It is a relay, and goes to the host or to another relay.
    Relay(Watch),
    /// It brings letters to the area's host.
    Post,
    /// It offers a node to a directory.
    Register(Register),
    /// It brings an operator's orders.
    Orders,
    /// It comes from another area host, which offers to hold replicas.
    Standby(Standby),
}

/// What a client's ticket allows. The default is for an event with no tickets.
#[derive(Clone, Debug)]
pub struct Rights {
    /// Whether it may cheer and vote.
    pub vote: bool,
    /// How many of its local players may sit or wait in one area.
    pub seats: usize,
    /// The names of its areas, or `None` for all. One that ends in `*` stands for all that start so.
    pub areas: Option<Arc<[String]>>,
}

impl Default for Rights {
    fn default() -> Self {
        Self { vote: true, seats: limits::LOCAL_PLAYERS, areas: None }
    }
}

impl Rights {
    /// Whether it may enter an area.
    pub fn covers(&self, area: &AreaId) -> bool {
        let covers = |name: &String| match name.strip_suffix('*') {
            Some(start) => area.as_str().starts_with(start),
            None => area.as_str() == name,
        };
        self.areas.as_ref().is_none_or(|names| names.iter().any(covers))
    }
}

/// A link whose hello is in order.
#[derive(Clone, Debug)]
pub struct Visit {
    /// Who the TLS handshake, or later its ticket, proved it to be.
    pub client: ClientId,
    /// The game that it runs.
    pub game: String,
    /// The area that it wants.
    pub area: AreaId,
    /// What for.
    pub purpose: Admitted,
    /// What it may do, once its ticket is checked.
    pub rights: Rights,
    /// Its ticket, which is not checked yet, and its trace context. Both may be empty.
    pub ticket: String,
    /// See [`ticket`](Self::ticket).
    pub trace: String,
}

impl Visit {
    /// Checks that it runs the server's game.
    pub fn check_game(&self, game: &str) -> Result<(), Closure> {
        (self.game == game).then_some(()).ok_or_else(|| incompatible("runs", game, &self.game))
    }
}

fn incompatible(what: &str, ours: &str, theirs: &str) -> Closure {
    let reason = format!("the server {what} {ours}, but this client {what} {theirs}");
    Closure::new(CloseCode::Incompatible, reason)
}

/// The first message of a link that needs no ticket.
pub fn hello(link: LinkId, game: &str, area: &AreaId, purpose: Purpose) -> NetAction {
    hello_with(link, game, area, purpose, [String::new(), String::new()])
}

/// The first message of a link, with a ticket and a trace context.
pub fn hello_with(
    link: LinkId,
    game: &str,
    area: &AreaId,
    purpose: Purpose,
    [ticket, trace]: [String; 2],
) -> NetAction {
    let (game, area) = (game.to_owned(), area.to_string());
    let hello =
        Hello { protocol: limits::PROTOCOL, game, area, purpose: Some(purpose), ticket, trace };
    NetAction::to_server(link, client_message::Kind::Hello(hello))
}

/// Judges a link's first message. `service` says whether its key is the server's own.
pub fn admit(message: Bytes, client: ClientId, service: bool) -> Result<Visit, Closure> {
    let Ok(ClientMessage { kind: Some(client_message::Kind::Hello(hello)) }) =
        ClientMessage::decode(message)
    else {
        return Err(Closure::refused("a link must start with a hello"));
    };
    if hello.protocol != limits::PROTOCOL {
        let (ours, theirs) = (limits::PROTOCOL.to_string(), hello.protocol.to_string());
        return Err(incompatible("speaks protocol", &ours, &theirs));
    }
    let area = hello.area.parse().map_err(|cause| Closure::new(CloseCode::NoSuchArea, cause))?;
    let purpose = match hello.purpose.ok_or_else(|| Closure::refused("the hello has no purpose"))? {
        Purpose::Watch(watch) => Admitted::Watch(watch),
        Purpose::Play(play) => {
            check_name(&play.name).map_err(Closure::refused)?;
            Admitted::Play(play)
        }
        Purpose::Mesh(mesh) => Admitted::Mesh(mesh.id),
        Purpose::Enrol(enrol) => {
            check_name(&enrol.name).map_err(Closure::refused)?;
            Admitted::Enrol(enrol)
        }
        _ if !service => return Err(Closure::refused("a service must prove the server's key")),
        Purpose::Relay(watch) => Admitted::Relay(watch),
        Purpose::Orders(_) => Admitted::Orders,
        Purpose::Standby(offer) => Admitted::Standby(offer),
        Purpose::Post(_) => Admitted::Post,
        Purpose::Register(register) => Admitted::Register(register),
    };
    Ok(Visit {
        client,
        game: printable(&hello.game),
        area,
        purpose,
        rights: Rights::default(),
        ticket: hello.ticket,
        trace: hello.trace,
    })
}

/// The answer to a hello for an area that the game does not have.
pub fn no_such_area(area: &AreaId) -> Closure {
    Closure::new(CloseCode::NoSuchArea, format!("the game has no area named {area}"))
}
