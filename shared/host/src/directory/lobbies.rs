//! A directory's lobbies, in which the peers of a mesh find each other. The directory also tunnels
//! packets between peers whose NATs prevent a direct link.

use std::{collections::BTreeMap, net::SocketAddr};

use bytes::Bytes;
use hushnet_base::{ClientId, CloseReason, LinkId, Moment, NetAction, TokenBucket, limits};
use hushnet_proto::{
    ClientMessage, CloseCode, Enrol, Enrolled, Listing, Lobby, LobbyAnswer, LobbyMember,
    LobbyMembers, Pong, Tunnel, client_message, lobby_request, server_message::Kind,
};
use hushnet_protocol::check_lobby;
use prost::Message;

/// The rate per second and the burst of one client's requests and pings.
const REQUEST_RATE: (u32, u32) = (5, 20);
/// The rate per second and the burst of one client's tunnelled packets, which allows up to 2.4
/// MB/s. Further packets are dropped.
const TUNNEL_PACKET_RATE: (u32, u32) = (2000, 1000);
/// The most lobbies in one answer.
const MAX_LISTINGS: usize = 32;
/// The most handles or lobbies that are examined for one answer.
const MAX_SEARCHED: usize = 4096;
/// How many tags there are for each name, such as the 1234 in `ada#1234`.
const TAGS: u64 = 10_000;

/// A key that is scoped to a game's ID. Games can share a directory without seeing each other.
type PerGame<T> = (String, T);

struct LobbyUser {
    client: ClientId,
    game: String,
    lobby_member: LobbyMember,
    lobby: Option<u64>,
    requests: TokenBucket,
    packets: TokenBucket,
}

struct OpenLobby {
    lobby: Lobby,
    /// The members, in the order in which they joined.
    members: Vec<(ClientId, LinkId)>,
}

impl OpenLobby {
    fn admits(&self, client: ClientId) -> Result<(), String> {
        let Lobby { started, stays_open, admitted, .. } = &self.lobby;
        if self.members.iter().any(|&(member, _)| member == client) {
            Ok(())
        } else if *started && !stays_open && !admitted.contains(&client.number()) {
            Err("that lobby has closed, because its game has started".to_owned())
        } else if self.members.len() >= limits::NEIGHBOURS {
            Err("that lobby is full".to_owned())
        } else {
            Ok(())
        }
    }
}

/// The enrolled clients and their lobbies. Nothing is stored: a client lasts as long as its link,
/// and a lobby as long as it has a member.
#[derive(Default)]
pub struct Lobbies {
    users: BTreeMap<LinkId, LobbyUser>,
    clients: BTreeMap<ClientId, LinkId>,
    handles: BTreeMap<PerGame<String>, LinkId>,
    lobbies: BTreeMap<PerGame<u64>, OpenLobby>,
    out: Vec<NetAction>,
}

impl Lobbies {
    /// Takes the network actions that have been queued since the last call.
    pub fn actions(&mut self) -> Vec<NetAction> {
        std::mem::take(&mut self.out)
    }

    /// Enrols a client and assigns its handle. `key` is the hash of its public key, and `observed`
    /// is the address that its packets come from.
    pub fn enrol(
        &mut self,
        link: LinkId,
        (key, observed): ([u8; 32], SocketAddr),
        game: String,
        enrol: Enrol,
    ) {
        let client = ClientId::from_key_hash(&key);
        if let Some(&old) = self.clients.get(&client) {
            self.close(
                old,
                CloseReason::new(
                    CloseCode::Replaced,
                    "another client connected with this identity",
                ),
            );
        }
        // The tag is derived from the key, so that every mirror of the directory assigns the same
        // one unless it is taken.
        let tags = (0..TAGS).map(|step| ((client.number() >> 3) + step) % TAGS);
        let mut handles = tags.map(|tag| (game.clone(), format!("{}#{tag:04}", enrol.name)));
        let Some(handle) = handles.find(|handle| !self.handles.contains_key(handle)) else {
            return self.close(link, CloseReason::refused("too many players have this name"));
        };
        let own =
            enrol.addresses.iter().take(limits::OWN_ADDRESSES).filter_map(|own| own.parse().ok());
        let addresses = [observed].into_iter().chain(own.filter(|&own| own != observed));
        let lobby_member = LobbyMember {
            key: key.to_vec().into(),
            handle: handle.1.clone(),
            addresses: addresses.map(|address| address.to_string()).collect(),
        };
        self.send(link, Kind::Enrolled(Enrolled { handle: handle.1.clone() }));
        let requests = TokenBucket::new(REQUEST_RATE.0, REQUEST_RATE.1);
        let packets = TokenBucket::new(TUNNEL_PACKET_RATE.0, TUNNEL_PACKET_RATE.1);
        self.users
            .insert(link, LobbyUser { client, game, lobby_member, lobby: None, requests, packets });
        self.clients.insert(client, link);
        self.handles.insert(handle, link);
    }

    /// Forgets a link that has ended.
    pub fn forget(&mut self, link: LinkId) {
        self.leave(link);
        if let Some(user) = self.users.remove(&link) {
            self.clients.remove(&user.client);
            self.handles.remove(&(user.game, user.lobby_member.handle));
        }
    }

    /// Handles a client's message.
    pub fn receive(&mut self, now: Moment, link: LinkId, bytes: Bytes) {
        let Some(user) = self.users.get_mut(&link) else { return };
        match ClientMessage::decode(bytes).ok().and_then(|message| message.kind) {
            Some(client_message::Kind::Tunnel(tunnel)) => {
                if user.packets.take(now) {
                    self.forward_tunnel(link, tunnel);
                }
            }
            _ if !user.requests.take(now) => {
                self.close(link, CloseReason::refused("too many requests"))
            }
            Some(client_message::Kind::Ping(ping)) => {
                self.send(link, Kind::Pong(Pong { sent: ping.sent, ..Pong::default() }));
            }
            Some(client_message::Kind::Request(request)) => {
                let answer = self.answer(link, request.kind);
                let answer = answer
                    .unwrap_or_else(|denial| LobbyAnswer { denial, ..LobbyAnswer::default() });
                self.send(link, Kind::Answer(LobbyAnswer { number: request.number, ..answer }));
            }
            _ => self.close(
                link,
                CloseReason::refused("this kind of message is not allowed on this link"),
            ),
        }
    }

    fn answer(
        &mut self,
        link: LinkId,
        request: Option<lobby_request::Kind>,
    ) -> Result<LobbyAnswer, String> {
        let LobbyUser { client, game, .. } = &self.users[&link];
        let mut answer = LobbyAnswer::default();
        match request.ok_or("this directory does not know that request")? {
            lobby_request::Kind::Enter(lobby) => self.enter(link, lobby)?,
            lobby_request::Kind::Leave(_) => self.leave(link),
            lobby_request::Kind::Seek(handle) => {
                let unknown = "nobody with this game has that handle, which looks like ada#1234";
                let other = *self.handles.get(&(game.clone(), handle)).ok_or(unknown)?;
                let former = || self.former_lobby(*client, game).filter(|_| other == link);
                let open_lobby =
                    self.lobby_of(other).or_else(former).ok_or("that player is in no lobby")?;
                open_lobby.admits(*client)?;
                answer.lobby = Some(open_lobby.lobby.clone());
            }
            lobby_request::Kind::Find(prefix) => {
                answer.listings = self.find(*client, game, &prefix)
            }
        }
        Ok(answer)
    }

    fn lobby_of(&self, link: LinkId) -> Option<&OpenLobby> {
        let user = self.users.get(&link)?;
        self.lobbies.get(&(user.game.clone(), user.lobby?))
    }

    /// The lobby of a running game that the client was a member of when it started.
    fn former_lobby(&self, client: ClientId, game: &str) -> Option<&OpenLobby> {
        let lobbies = self
            .lobbies
            .range((game.to_owned(), 0)..=(game.to_owned(), u64::MAX))
            .take(MAX_SEARCHED);
        lobbies
            .map(|(_, open_lobby)| open_lobby)
            .find(|open_lobby| open_lobby.lobby.admitted.contains(&client.number()))
    }

    fn find(&self, client: ClientId, game: &str, prefix: &str) -> Vec<Listing> {
        let named = self.handles.range((game.to_owned(), prefix.to_owned())..).take(MAX_SEARCHED);
        let named = named.take_while(|((of, handle), _)| of == game && handle.starts_with(prefix));
        let lobbies = named
            .filter_map(|(_, &link)| self.lobby_of(link))
            .filter(|open_lobby| open_lobby.admits(client).is_ok());
        let lobbies: BTreeMap<_, _> =
            lobbies.map(|open_lobby| (open_lobby.members[0], open_lobby)).collect();
        let listing = |open_lobby: &OpenLobby| {
            let mut members = open_lobby.members.clone();
            members.sort_by_key(|(member, _)| member.number() != open_lobby.lobby.host);
            let members =
                members.iter().map(|(_, link)| self.users[link].lobby_member.handle.clone());
            Listing { members: members.collect(), started: open_lobby.lobby.started }
        };
        lobbies.into_values().take(MAX_LISTINGS).map(listing).collect()
    }

    fn enter(&mut self, link: LinkId, lobby: Lobby) -> Result<(), String> {
        let id = check_lobby(&lobby)?.0.id;
        let user = &self.users[&link];
        let client = user.client;
        let key = (user.game.clone(), id);
        if user.lobby != Some(id) {
            self.lobbies.get(&key).map_or(Ok(()), |open_lobby| open_lobby.admits(client))?;
            self.leave(link);
            let fresh = || OpenLobby { lobby: lobby.clone(), members: Vec::new() };
            self.lobbies.entry(key.clone()).or_insert_with(fresh).members.push((client, link));
            self.users.entry(link).and_modify(|user| user.lobby = Some(id));
        }
        // Any member may report that the game has started, because it may have learned that from a
        // mirror.
        let open_lobby = self.lobbies.get_mut(&key).expect("the lobby was found or added above");
        if lobby.started && !open_lobby.lobby.started {
            open_lobby.lobby = lobby;
        }
        self.publish(&key);
        Ok(())
    }

    fn leave(&mut self, link: LinkId) {
        let Some(user) = self.users.get_mut(&link) else { return };
        let Some(key) = user.lobby.take().map(|id| (user.game.clone(), id)) else { return };
        let open_lobby = self.lobbies.get_mut(&key).expect("a member's lobby exists");
        open_lobby.members.retain(|&(_, member)| member != link);
        let Some(&(next_host, _)) = open_lobby.members.first() else {
            return drop(self.lobbies.remove(&key));
        };
        if open_lobby.lobby.host == user.client.number() {
            open_lobby.lobby.host = next_host.number();
        }
        self.publish(&key);
    }

    fn publish(&mut self, key: &PerGame<u64>) {
        let OpenLobby { lobby, members } = &self.lobbies[key];
        let profiles = members.iter().map(|(_, link)| self.users[link].lobby_member.clone());
        let lobby_members =
            LobbyMembers { lobby: Some(lobby.clone()), members: profiles.collect() };
        let update =
            |&(_, link): &_| NetAction::to_client(link, Kind::LobbyMembers(lobby_members.clone()));
        self.out.extend(members.iter().map(update));
    }

    fn forward_tunnel(&mut self, from: LinkId, tunnel: Tunnel) {
        let members = self.lobby_of(from).map_or(&[][..], |open_lobby| &open_lobby.members);
        if let Some(&(_, to)) = members.iter().find(|(member, _)| member.number() == tunnel.peer) {
            self.send(
                to,
                Kind::Tunnel(Tunnel { peer: self.users[&from].client.number(), ..tunnel }),
            );
        }
    }

    fn send(&mut self, link: LinkId, kind: Kind) {
        self.out.push(NetAction::to_client(link, kind));
    }

    fn close(&mut self, link: LinkId, close_reason: CloseReason) {
        self.forget(link);
        self.out.push(NetAction::Close(link, close_reason));
    }
}
