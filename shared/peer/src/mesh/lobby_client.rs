//! A client of the lobbies: its one socket, and what its directories have told it.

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
use hushnet_sim::Game;
use hushnet_transport::{Fingerprint, Identity, Link, Listener, Url, addresses_of, fingerprint_of};
use tokio::{net::lookup_host, sync::watch, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{directory_link, routes::Routes};

/// Connections on the socket: each neighbour's link and a few dials, and the directories.
const CONNECTIONS: usize = limits::NEIGHBOURS * 16;
/// Addresses that are kept for examples. They only select the default route, and get no packet.
const ANYWHERE: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)),
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1)),
];

/// What one directory has said.
#[derive(Default)]
pub(super) struct DirectoryState {
    /// Both are set while it is enrolled.
    pub link: Option<Link>,
    pub handle: Option<String>,
    pub failure: Option<Error>,
    pub lobby_members: Option<LobbyMembers>,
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

    pub fn request(&self, number: u32, kind: lobby_request::Kind) {
        self.send(Kind::Request(LobbyRequest { number, kind: Some(kind) }));
    }

    pub fn lists(&self, peer: ClientId) -> bool {
        self.lobby_members
            .iter()
            .flat_map(|lobby_members| &lobby_members.members)
            .any(|member| client_of(member) == Some(peer))
    }
}

#[derive(Default)]
pub(super) struct State {
    pub mirrors: Vec<DirectoryState>,
    /// The lobby that it is in, which it states to every directory.
    pub lobby: Option<proto::Lobby>,
    /// The members. After the start they stay when they lose their directory, or it dies.
    pub members: BTreeMap<ClientId, LobbyMember>,
    /// Since when no directory lists the host. One that has started again does not know that it left.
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
    /// Enters a lobby, or none, with no member known yet.
    pub fn move_to(&mut self, lobby: Option<proto::Lobby>) {
        self.mirrors.iter_mut().for_each(|mirror| mirror.lobby_members = None);
        (self.lobby, self.members, self.hostless_since) = (lobby, BTreeMap::new(), None);
    }

    pub fn take_lobby_members(&mut self, index: usize, lobby_members: LobbyMembers) {
        let Some((ours, theirs)) = self.lobby.as_mut().zip(lobby_members.lobby.as_ref()) else {
            return;
        };
        if id_of(ours) != id_of(theirs) || check_lobby(theirs).is_err() {
            return;
        }
        if !ours.started {
            ours.clone_from(theirs);
            let news = ours.started.then(|| lobby_request::Kind::Enter(ours.clone()));
            news.iter().for_each(|news| {
                self.mirrors.iter().for_each(|mirror| mirror.request(0, news.clone()))
            });
        }
        self.mirrors[index].lobby_members = Some(lobby_members);
        let listed = self
            .mirrors
            .iter()
            .flat_map(|m| &m.lobby_members)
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

/// It lives until its token is cancelled.
pub(super) struct LobbyClient {
    pub identity: Identity,
    pub listener: Listener,
    pub state: watch::Sender<State>,
    pub routes: Routes,
    pub stop: CancellationToken,
    pub tasks: TaskTracker,
}

/// This machine's address on the way to another.
fn own_address(toward: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if toward.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((toward, 9)).and_then(|()| socket.local_addr()).ok().map(|address| address.ip())
}

impl LobbyClient {
    /// Binds its socket, on loopback if all directories are there, and keeps up a link to each.
    pub async fn start<G: Game>(
        url: &Url,
        identity: Identity,
        settings: &ClientSettings,
    ) -> Result<Arc<Self>, Error> {
        let (names, mut directories): (Vec<_>, _) =
            (addresses_of(url).split(',').collect(), Vec::new());
        for name in &names {
            directories
                .extend(lookup_host(name).await.into_iter().flatten().map(|address| address.ip()));
        }
        directories.sort();
        let local = directories.first().filter(|_| directories.iter().all(IpAddr::is_loopback));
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
        let ways = directories.first().into_iter().chain(&ANYWHERE).filter(|_| local.is_none());
        let own: BTreeSet<_> = ways.filter_map(|&toward| own_address(toward)).collect();
        let addresses = own.into_iter().map(|ip| SocketAddr::new(ip, address.port()).to_string());
        let enrol = Enrol { name: settings.name.clone(), addresses: addresses.collect() };

        let hello = hello_with(
            LinkId(0),
            G::ID,
            url.area(),
            Purpose::Enrol(enrol),
            [settings.ticket.clone(), String::new()],
        );
        let mirrors = names.iter().map(|_| DirectoryState::default()).collect();
        let state = watch::Sender::new(State { mirrors, ..State::default() });
        let (stop, tasks) = Default::default();
        let guest =
            Arc::new(Self { identity, listener, state, routes: Routes::new(address), stop, tasks });
        for (index, name) in names.into_iter().enumerate() {
            let keeping = directory_link::keep_up(
                guest.clone(),
                (index, name.to_owned()),
                url.clone(),
                hello.clone(),
            );
            guest.tasks.spawn(keeping);
        }
        Ok(guest)
    }

    pub fn client(&self) -> ClientId {
        fingerprint_of(&self.identity).client()
    }

    /// Waits until the state meets a condition, and returns whether it has in time.
    pub async fn until(&self, limit: Duration, met: impl FnMut(&State) -> bool) -> bool {
        timeout(limit, self.state.subscribe().wait_for(met)).await.is_ok()
    }

    /// Asks all directories that are up. Returns once all have answered, or one's answer is `enough`.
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
            asked.extend((0..state.mirrors.len()).filter(|&at| state.mirrors[at].link.is_some()));
            state.mirrors.iter().for_each(|mirror| mirror.request(number, request.clone()));
        });
        let answer = |mirror: &DirectoryState| {
            mirror.answer.clone().filter(|answer| answer.number == number)
        };
        let done = |state: &State| {
            let mut asked = asked.iter().map(|&at| &state.mirrors[at]);
            asked.all(|mirror| mirror.link.is_none() || answer(mirror).is_some())
                || state.mirrors.iter().filter_map(answer).any(|answer| enough(&answer))
        };
        self.until(limit, done).await;
        let answers: Vec<_> = self.state.borrow().mirrors.iter().filter_map(answer).collect();
        if answers.is_empty() { Err(self.silence()) } else { Ok(answers) }
    }

    /// Why no directory answers.
    pub fn silence(&self) -> Error {
        let failure = self.state.borrow().mirrors.iter().find_map(|mirror| mirror.failure.clone());
        failure.unwrap_or_else(|| Error::new(ErrorKind::Unreachable, "no directory has answered"))
    }
}
