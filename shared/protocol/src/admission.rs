//! The first message of a link: who is let in, and where it goes.

use std::sync::Arc;

use bytes::Bytes;
use hushnet_base::{AreaId, ClientId, CloseReason, LinkId, NetAction, limits, printable};
use hushnet_proto::{
    ClientMessage, CloseCode, Enrol, Hello, Play, Register, Standby, Watch, Welcome,
    client_message, hello::Purpose,
};
use prost::Message;

use crate::codec::check_name;

/// What an admitted link is for.
#[derive(Clone, Debug)]
pub enum LinkPurpose {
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
pub struct LinkRequest {
    /// Who the TLS handshake, or later its ticket, proved it to be.
    pub client: ClientId,
    /// The game that it runs.
    pub game: String,
    /// The area that it wants.
    pub area: AreaId,
    /// What for.
    pub purpose: LinkPurpose,
    /// What it may do, once its ticket is checked.
    pub rights: Rights,
    /// Its ticket, which is not checked yet, and its trace context. Both may be empty.
    pub ticket: String,
    /// See [`ticket`](Self::ticket).
    pub trace: String,
}

impl LinkRequest {
    /// Checks that it runs the server's game.
    pub fn check_game(&self, game: &str) -> Result<(), CloseReason> {
        (self.game == game).then_some(()).ok_or_else(|| incompatible("runs", game, &self.game))
    }
}

fn incompatible(what: &str, ours: &str, theirs: &str) -> CloseReason {
    let reason = format!("the server {what} {ours}, but this client {what} {theirs}");
    CloseReason::new(CloseCode::Incompatible, reason)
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
pub fn admit(message: Bytes, client: ClientId, service: bool) -> Result<LinkRequest, CloseReason> {
    let Ok(ClientMessage { kind: Some(client_message::Kind::Hello(hello)) }) =
        ClientMessage::decode(message)
    else {
        return Err(CloseReason::refused("a link must start with a hello"));
    };
    if hello.protocol != limits::PROTOCOL {
        let (ours, theirs) = (limits::PROTOCOL.to_string(), hello.protocol.to_string());
        return Err(incompatible("speaks protocol", &ours, &theirs));
    }
    let area =
        hello.area.parse().map_err(|cause| CloseReason::new(CloseCode::NoSuchArea, cause))?;
    let purpose = match hello
        .purpose
        .ok_or_else(|| CloseReason::refused("the hello has no purpose"))?
    {
        Purpose::Watch(watch) => LinkPurpose::Watch(watch),
        Purpose::Play(play) => {
            check_name(&play.name).map_err(CloseReason::refused)?;
            LinkPurpose::Play(play)
        }
        Purpose::Mesh(mesh) => LinkPurpose::Mesh(mesh.id),
        Purpose::Enrol(enrol) => {
            check_name(&enrol.name).map_err(CloseReason::refused)?;
            LinkPurpose::Enrol(enrol)
        }
        _ if !service => return Err(CloseReason::refused("a service must prove the server's key")),
        Purpose::Relay(watch) => LinkPurpose::Relay(watch),
        Purpose::Orders(_) => LinkPurpose::Orders,
        Purpose::Standby(offer) => LinkPurpose::Standby(offer),
        Purpose::Post(_) => LinkPurpose::Post,
        Purpose::Register(register) => LinkPurpose::Register(register),
    };
    Ok(LinkRequest {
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
pub fn no_such_area(area: &AreaId) -> CloseReason {
    CloseReason::new(CloseCode::NoSuchArea, format!("the game has no area named {area}"))
}

/// Refuses a welcome from a host whose shard has passed to another.
pub fn check_epoch(highest: &mut u64, welcome: &Welcome) -> Result<(), CloseReason> {
    if (1..*highest).contains(&welcome.lease_epoch) {
        return Err(CloseReason::new(CloseCode::Stale, "this area has a newer host"));
    }
    *highest = welcome.lease_epoch;
    Ok(())
}
