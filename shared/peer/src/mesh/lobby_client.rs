//! The client side of the lobby protocol: a mesh peer's one socket, and what its directories have
//! reported.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    sync::Arc,
    time::{Duration, Instant},
};

use hushnet_base::{ClientId, Error, ErrorKind, LinkId, NetAction, limits};
use hushnet_client::ClientSettings;
use hushnet_proto::{
    self as proto, Enrol, LobbyAnswer, LobbyMember, LobbyMembers, LobbyRequest,
    client_message::Kind, hello::Purpose, lobby_request,
};
use hushnet_protocol::{admission::hello_with, check_lobby};
use hushnet_transport::{Fingerprint, Identity, Link, Listener, Url, addresses_of, fingerprint_of};
use tokio::{net::lookup_host, sync::watch, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::routes::Routes;

/// The most connections on the socket. This allows for each neighbour's link and dials, and for the
/// directories.
const CONNECTIONS: usize = limits::NEIGHBOURS * 16;
/// Addresses that are reserved for documentation. They are used only to look up the default route,
/// and no packet is sent to them.
const ROUTE_PROBES: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)),
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1)),
];

/// The link to one directory, and what that directory has reported.
#[derive(Default)]
pub(super) struct DirectoryState {
    /// The link, while this client is enrolled with the directory.
    pub link: Option<Link>,
    /// The handle that the directory has assigned, while this client is enrolled.
    pub handle: Option<String>,
    /// Why the last link or dial failed.
    pub failure: Option<Error>,
    pub lobby_members: Option<LobbyMembers>,
    /// The directory's answer to the latest request that it has answered.
    pub answer: Option<LobbyAnswer>,
}

impl DirectoryState {
    pub fn send(&self, kind: Kind) {
        if let (Some(link), NetAction::Send(_, channel, bytes)) =
            (&self.link, NetAction::to_server(LinkId(0), kind))
        {
            link.send(channel, bytes);
        }
    }

    /// Sends a request. The answer to a request with the number 0 is ignored.
    pub fn request(&self, number: u32, kind: lobby_request::Kind) {
        self.send(Kind::Request(LobbyRequest { number, kind: Some(kind) }));
    }

    /// Whether the directory lists `peer` as a member of this client's lobby.
    pub fn lists(&self, peer: ClientId) -> bool {
        self.lobby_members
            .iter()
            .flat_map(|lobby_members| &lobby_members.members)
            .any(|member| client_of(member) == Some(peer))
    }
}

#[derive(Default)]
pub(super) struct State {
    pub directories: Vec<DirectoryState>,
    /// The lobby that this client is in. It is sent to each directory on every new link.
    pub lobby: Option<proto::Lobby>,
    /// The lobby's members, merged from all directories. Once the game has started, a member is
    /// kept even if no directory lists it any more.
    pub members: BTreeMap<ClientId, LobbyMember>,
    /// Since when no directory has listed the host. A directory that has restarted does not know
    /// whether the host has left, so it appoints no successor.
    pub hostless_since: Option<Instant>,
    last_request: u32,
}

pub(super) fn key_of(member: &LobbyMember) -> Option<Fingerprint> {
    member.key[..].try_into().ok().map(Fingerprint)
}

fn client_of(member: &LobbyMember) -> Option<ClientId> {
    key_of(member).map(|key| key.client())
}

fn id_of(lobby: &proto::Lobby) -> Option<u64> {
    lobby.mesh_rules.map(|mesh_rules| mesh_rules.id)
}

impl State {
    /// Switches to another lobby, or to none, and forgets the members.
    pub fn move_to(&mut self, lobby: Option<proto::Lobby>) {
        for directory in &mut self.directories {
            directory.lobby_members = None;
        }
        self.lobby = lobby;
        self.members = BTreeMap::new();
        self.hostless_since = None;
    }

    /// Takes the member list from the directory at `index`, and merges it with the lists of the
    /// others.
    pub fn update_members(&mut self, index: usize, lobby_members: LobbyMembers) {
        let Some((ours, theirs)) = self.lobby.as_mut().zip(lobby_members.lobby.as_ref()) else {
            return;
        };
        if id_of(ours) != id_of(theirs) || check_lobby(theirs).is_err() {
            return;
        }
        if !ours.started {
            ours.clone_from(theirs);
            if ours.started {
                // Tell every directory, since the host may not be connected to all of them.
                for directory in &self.directories {
                    directory.request(0, lobby_request::Kind::Enter(ours.clone()));
                }
            }
        }
        self.directories[index].lobby_members = Some(lobby_members);
        let listed = self
            .directories
            .iter()
            .flat_map(|d| &d.lobby_members)
            .flat_map(|lobby_members| &lobby_members.members);
        let mut members = BTreeMap::<ClientId, LobbyMember>::new();
        for (client, member) in listed.filter_map(|member| Some((client_of(member)?, member))) {
            let known = members
                .entry(client)
                .or_insert_with(|| LobbyMember { addresses: Vec::new(), ..member.clone() });
            known
                .addresses
                .extend(member.addresses.iter().take(1 + limits::OWN_ADDRESSES).cloned());
        }
        if ours.started {
            for (client, member) in std::mem::take(&mut self.members) {
                if members.len() < limits::NEIGHBOURS {
                    members.entry(client).or_insert(member);
                }
            }
            members.retain(|client, _| ours.stays_open || ours.admitted.contains(&client.number()));
        }
        let hostless = !members.contains_key(&ClientId::from_number(ours.host));
        self.hostless_since = hostless.then(|| self.hostless_since.unwrap_or_else(Instant::now));
        self.members = members;
    }
}

/// The socket and the links to the directories. Its tasks run until `stop` is cancelled.
pub(super) struct LobbyClient {
    pub identity: Identity,
    pub listener: Listener,
    pub state: watch::Sender<State>,
    pub routes: Routes,
    pub stop: CancellationToken,
    pub tasks: TaskTracker,
}

/// The local address that this machine would use to reach `toward`. No packet is sent.
fn own_address(toward: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if toward.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((toward, 9)).and_then(|()| socket.local_addr()).ok().map(|address| address.ip())
}

impl LobbyClient {
    /// Binds the socket, and returns the client with the hello that it must send to each directory.
    /// The socket is bound to loopback if all directories are on loopback.
    pub async fn bind(
        game_id: &str,
        url: &Url,
        identity: Identity,
        settings: &ClientSettings,
    ) -> Result<(Arc<Self>, NetAction), Error> {
        let names: Vec<_> = addresses_of(url).split(',').collect();
        let mut ips = Vec::new();
        for name in &names {
            ips.extend(lookup_host(name).await.into_iter().flatten().map(|address| address.ip()));
        }
        ips.sort();
        let local = ips.first().filter(|_| ips.iter().all(IpAddr::is_loopback));
        let bind = |ip: IpAddr| Listener::for_peer((ip, 0).into(), &identity, CONNECTIONS);
        let bound = match local {
            Some(&loopback) => bind(loopback),
            None => {
                bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| bind(Ipv4Addr::UNSPECIFIED.into()))
            }
        };
        let bound = bound.and_then(|listener| Ok((listener.address()?, listener)));
        let (address, listener) = bound.map_err(|cause| {
            Error::new(ErrorKind::Listen, format!("cannot bind a socket: {cause}"))
        })?;
        let targets = ips.first().into_iter().chain(&ROUTE_PROBES).filter(|_| local.is_none());
        let own: BTreeSet<_> = targets.filter_map(|&toward| own_address(toward)).collect();
        let addresses = own.into_iter().map(|ip| SocketAddr::new(ip, address.port()).to_string());
        let enrol = Enrol { name: settings.name.clone(), addresses: addresses.collect() };

        let hello = hello_with(
            LinkId(0),
            game_id,
            url.area(),
            Purpose::Enrol(enrol),
            [settings.ticket.clone(), String::new()],
        );
        let directories = names.iter().map(|_| DirectoryState::default()).collect();
        let state = watch::Sender::new(State { directories, ..State::default() });
        let (stop, tasks) = Default::default();
        let client =
            Arc::new(Self { identity, listener, state, routes: Routes::new(address), stop, tasks });
        Ok((client, hello))
    }

    pub fn client(&self) -> ClientId {
        fingerprint_of(&self.identity).client()
    }

    /// Waits until the state meets a condition. Returns false if `limit` passes first.
    pub async fn until(&self, limit: Duration, met: impl FnMut(&State) -> bool) -> bool {
        timeout(limit, self.state.subscribe().wait_for(met)).await.is_ok()
    }

    /// Sends a request to all connected directories. Returns the answers once all have answered,
    /// one answer is `enough`, or `limit` has passed.
    pub async fn ask(
        &self,
        request: lobby_request::Kind,
        limit: Duration,
        enough: fn(&LobbyAnswer) -> bool,
    ) -> Result<Vec<LobbyAnswer>, Error> {
        let (mut number, mut asked) = (0, Vec::new());
        self.state.send_modify(|state| {
            state.last_request = state.last_request.wrapping_add(1).max(1);
            number = state.last_request;
            asked.extend(
                (0..state.directories.len()).filter(|&at| state.directories[at].link.is_some()),
            );
            for directory in &state.directories {
                directory.request(number, request.clone());
            }
        });
        let answer = |directory: &DirectoryState| {
            directory.answer.clone().filter(|answer| answer.number == number)
        };
        let done = |state: &State| {
            let mut asked = asked.iter().map(|&at| &state.directories[at]);
            asked.all(|directory| directory.link.is_none() || answer(directory).is_some())
                || state.directories.iter().filter_map(answer).any(|answer| enough(&answer))
        };
        self.until(limit, done).await;
        let answers: Vec<_> = self.state.borrow().directories.iter().filter_map(answer).collect();
        if answers.is_empty() { Err(self.outage_error()) } else { Ok(answers) }
    }

    /// The error to report when no directory answers.
    pub fn outage_error(&self) -> Error {
        let failure =
            self.state.borrow().directories.iter().find_map(|directory| directory.failure.clone());
        failure.unwrap_or_else(|| Error::new(ErrorKind::Unreachable, "no directory has answered"))
    }
}
