//! The hello, which is the first message of every link: how it is built and how it is validated.

use std::sync::Arc;

use bytes::Bytes;
use hushnet_base::{AreaId, ClientId, CloseReason, LinkId, NetAction, limits, printable};
use hushnet_proto::{
    ClientMessage, CloseCode, Enrol, Hello, Play, Register, Standby, Voices, Watch, Welcome,
    client_message, fetch, hello::Purpose,
};
use prost::Message;

use crate::codec::check_name;

/// What an admitted link is for.
#[derive(Clone, Debug)]
pub enum LinkPurpose {
    /// A client wants an area's feed.
    Watch(Watch),
    /// A client wants to play in an area.
    Play(Play),
    /// A peer wants to connect within the mesh that has this id.
    Mesh(u64),
    /// A client wants to use a directory's lobbies.
    Enrol(Enrol),
    /// A watcher that reads segments has made a POST.
    Voices(Voices),
    /// A gateway wants an object of the feed over HTTP.
    Fetch(fetch::Object),
    /// A relay wants an area's feed, from the host or from another relay.
    Relay(Watch),
    /// Another area wants to send messages to this area.
    Deliver,
    /// A node wants to register with a directory.
    Register(Register),
    /// A node wants to pass on an operator's orders.
    Orders,
    /// Another host offers to act as a standby.
    Standby(Standby),
}

impl LinkPurpose {
    /// Whether the link belongs to the audience, so that a relay is the best place for it.
    pub fn is_of_audience(&self) -> bool {
        matches!(self, Self::Watch(_) | Self::Voices(_) | Self::Fetch(_))
    }

    /// Whether an area's fan-out serves the link.
    pub fn is_for_fanout(&self) -> bool {
        self.is_of_audience() || matches!(self, Self::Relay(_))
    }
}

/// What a client's ticket allows. The default applies to an event that requires no tickets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rights {
    /// Whether the client may cheer and vote.
    pub vote: bool,
    /// How many of the client's local players may be seated or queued in one area.
    pub seats: usize,
    /// The areas that the client may enter, or `None` for all. A name that ends in `*` matches by
    /// prefix.
    pub areas: Option<Arc<[String]>>,
    /// The ticket's `data` claim as JSON, or an empty string.
    pub data: String,
    /// For a client with no ticket, a hash of its IP address, by which its votes are limited. It is
    /// 0 if they are not.
    pub network: u64,
}

impl Default for Rights {
    fn default() -> Self {
        Self {
            vote: true,
            seats: limits::LOCAL_PLAYERS,
            areas: None,
            data: String::new(),
            network: 0,
        }
    }
}

impl Rights {
    /// Whether the client may enter an area.
    pub fn covers(&self, area: &AreaId) -> bool {
        let covers = |name: &String| match name.strip_suffix('*') {
            Some(prefix) => area.as_str().starts_with(prefix),
            None => area.as_str() == name,
        };
        self.areas.as_ref().is_none_or(|names| names.iter().any(covers))
    }
}

/// The contents of a valid hello.
#[derive(Clone, Debug)]
pub struct LinkRequest {
    /// The client's identity, as proved by the TLS handshake or, once that is checked, by its
    /// ticket.
    pub client: ClientId,
    /// The ID of the game that the client runs.
    pub game: String,
    /// The area that the client asks for.
    pub area: AreaId,
    /// What the link is for.
    pub purpose: LinkPurpose,
    /// What the client may do. This is the default until its ticket has been checked.
    pub rights: Rights,
    /// The client's ticket, not yet checked. It is empty if the client showed none.
    pub ticket: String,
    /// The client's W3C trace context. It is empty unless the hello is traced.
    pub trace: String,
}

impl LinkRequest {
    /// Checks that the client runs the server's game.
    pub fn check_game(&self, game: &str) -> Result<(), CloseReason> {
        check_game(game, &self.game)
    }
}

/// Checks that a server and a client run the same game.
pub fn check_game(of_server: &str, of_client: &str) -> Result<(), CloseReason> {
    (of_server == of_client).then_some(()).ok_or_else(|| incompatible("runs", of_server, of_client))
}

/// Checks that a server and a client speak the same protocol.
pub fn check_protocol(of_server: u32, of_client: u32) -> Result<(), CloseReason> {
    let differ = || incompatible("speaks protocol", &of_server.to_string(), &of_client.to_string());
    (of_server == of_client).then_some(()).ok_or_else(differ)
}

fn incompatible(what: &str, ours: &str, theirs: &str) -> CloseReason {
    let reason = format!("the server {what} {ours}, but this client {what} {theirs}");
    CloseReason::new(CloseCode::Incompatible, reason)
}

/// Builds a hello with no ticket and no trace context.
pub fn hello(link: LinkId, game: &str, area: &AreaId, purpose: Purpose) -> NetAction {
    hello_with(link, game, area, purpose, [String::new(), String::new()])
}

/// Builds a hello with a ticket and a trace context. Either may be empty.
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

/// Decodes and validates a link's first message. `is_service` says whether the other side proved
/// the server's own key, which the purposes that are meant for services require.
pub fn admit(
    message: Bytes,
    client: ClientId,
    is_service: bool,
) -> Result<LinkRequest, CloseReason> {
    let Ok(ClientMessage { kind: Some(client_message::Kind::Hello(hello)) }) =
        ClientMessage::decode(message)
    else {
        return Err(CloseReason::refused("a link must start with a hello"));
    };
    check_protocol(limits::PROTOCOL, hello.protocol)?;
    let area =
        hello.area.parse().map_err(|cause| CloseReason::new(CloseCode::NoSuchArea, cause))?;
    let purpose =
        match hello.purpose.ok_or_else(|| CloseReason::refused("the hello has no purpose"))? {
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
            Purpose::Voices(voices) => LinkPurpose::Voices(voices),
            _ if !is_service => {
                return Err(CloseReason::refused("a service must prove the server's key"));
            }
            Purpose::Relay(watch) => LinkPurpose::Relay(watch),
            Purpose::Fetch(fetch) => LinkPurpose::Fetch(
                fetch.object.ok_or_else(|| CloseReason::refused("the hello names no object"))?,
            ),
            Purpose::Orders(_) => LinkPurpose::Orders,
            Purpose::Standby(offer) => LinkPurpose::Standby(offer),
            Purpose::Deliver(_) => LinkPurpose::Deliver,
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

/// The close reason for a hello that names an area which the game does not have.
pub fn no_such_area(area: &AreaId) -> CloseReason {
    CloseReason::new(CloseCode::NoSuchArea, format!("the game has no area named {area}"))
}

/// Rejects a welcome from a host whose shard has since moved to another host. `highest` is the
/// Lease epoch of the last accepted welcome, and is updated. Epoch 0 is always accepted: it comes
/// from a host outside a cluster.
pub fn check_epoch(highest: &mut u64, welcome: &Welcome) -> Result<(), CloseReason> {
    if (1..*highest).contains(&welcome.lease_epoch) {
        return Err(CloseReason::new(CloseCode::Stale, "this area has a newer host"));
    }
    *highest = welcome.lease_epoch;
    Ok(())
}
