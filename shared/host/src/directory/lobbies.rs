//! A directory's lobbies: names, who is with whom, and tunnels between those behind hard NATs.

use std::{collections::BTreeMap, net::SocketAddr};

use bytes::Bytes;
use hushnet_base::{ClientId, CloseReason, LinkId, Moment, NetAction, TokenBucket, limits};
use hushnet_proto::{
    ClientMessage, CloseCode, Enrol, Enrolled, Listing, Lobby, LobbyAnswer, LobbyMember,
    LobbyMembers, Pong, Tunnel, client_message, lobby_request, server_message::Kind,
};
use hushnet_protocol::check_lobby;
use prost::Message;

/// Requests and pings of one client per second, and in a burst.
const REQUESTS: (u32, u32) = (5, 20);
/// Packets that one client may send through its tunnels per second, and in a burst: 2.4 MB/s at
/// the most. More are lost.
const PACKETS: (u32, u32) = (2000, 1000);
/// Lobbies in one answer, and the handles or lobbies that are looked at for it.
const LISTINGS: usize = 32;
const SEARCHED: usize = 4096;
/// The tags of one name.
const TAGS: u64 = 10_000;

/// A game, and something within it. Games share a directory, and see nothing of each other.
type Within<T> = (String, T);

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
    /// In the order in which they came.
    members: Vec<(ClientId, LinkId)>,
}

impl OpenLobby {
    fn admits(&self, client: ClientId) -> Result<(), String> {
        let Lobby { started, stays_open, admitted, .. } = &self.lobby;
        match () {
            _ if self.members.iter().any(|&(member, _)| member == client) => Ok(()),
            _ if *started && !stays_open && !admitted.contains(&client.number()) => {
                Err("that lobby has closed, because its game has started".to_owned())
            }
            _ if self.members.len() >= limits::NEIGHBOURS => Err("that lobby is full".to_owned()),
            _ => Ok(()),
        }
    }
}

/// Everything in it lasts only as long as somebody's link.
#[derive(Default)]
pub struct Lobbies {
    guests: BTreeMap<LinkId, LobbyUser>,
    clients: BTreeMap<ClientId, LinkId>,
    handles: BTreeMap<Within<String>, LinkId>,
    rooms: BTreeMap<Within<u64>, OpenLobby>,
    out: Vec<NetAction>,
}

impl Lobbies {
    /// What is to be done with links since the last call.
    pub fn actions(&mut self) -> Vec<NetAction> {
        std::mem::take(&mut self.out)
    }

    /// Registers the holder of a key, which was seen at an address.
    pub fn enrol(
        &mut self,
        link: LinkId,
        (key, seen): ([u8; 32], SocketAddr),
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
        // The tag follows from the key, so that all mirrors give the same one unless it is taken.
        let tags = (0..TAGS).map(|step| ((client.number() >> 3) + step) % TAGS);
        let mut handles = tags.map(|tag| (game.clone(), format!("{}#{tag:04}", enrol.name)));
        let Some(handle) = handles.find(|handle| !self.handles.contains_key(handle)) else {
            return self.close(link, CloseReason::refused("too many have this name"));
        };
        let own =
            enrol.addresses.iter().take(limits::OWN_ADDRESSES).filter_map(|own| own.parse().ok());
        let addresses = [seen].into_iter().chain(own.filter(|&own| own != seen));
        let lobby_member = LobbyMember {
            key: key.to_vec().into(),
            handle: handle.1.clone(),
            addresses: addresses.map(|address| address.to_string()).collect(),
        };
        self.send(link, Kind::Enrolled(Enrolled { handle: handle.1.clone() }));
        let (requests, packets) =
            (TokenBucket::new(REQUESTS.0, REQUESTS.1), TokenBucket::new(PACKETS.0, PACKETS.1));
        self.guests
            .insert(link, LobbyUser { client, game, lobby_member, lobby: None, requests, packets });
        self.clients.insert(client, link);
        self.handles.insert(handle, link);
    }

    /// Forgets a link that has ended.
    pub fn forget(&mut self, link: LinkId) {
        self.leave(link);
        if let Some(guest) = self.guests.remove(&link) {
            self.clients.remove(&guest.client);
            self.handles.remove(&(guest.game, guest.lobby_member.handle));
        }
    }

    /// Takes a client's message.
    pub fn receive(&mut self, now: Moment, link: LinkId, bytes: Bytes) {
        let Some(guest) = self.guests.get_mut(&link) else { return };
        match ClientMessage::decode(bytes).ok().and_then(|message| message.kind) {
            Some(client_message::Kind::Tunnel(tunnel)) => {
                if guest.packets.take(now) {
                    self.carry(link, tunnel);
                }
            }
            _ if !guest.requests.take(now) => {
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
            _ => self.close(link, CloseReason::refused("a message does not belong on its link")),
        }
    }

    fn answer(
        &mut self,
        link: LinkId,
        request: Option<lobby_request::Kind>,
    ) -> Result<LobbyAnswer, String> {
        let (LobbyUser { client, game, .. }, mut answer) =
            (&self.guests[&link], LobbyAnswer::default());
        match request.ok_or("this directory does not know that request")? {
            lobby_request::Kind::Enter(lobby) => self.enter(link, lobby)?,
            lobby_request::Kind::Leave(_) => self.leave(link),
            lobby_request::Kind::Seek(handle) => {
                let unknown = "nobody with this game has that handle, which looks like ada#1234";
                let other = *self.handles.get(&(game.clone(), handle)).ok_or(unknown)?;
                let former = || self.former_room(*client, game).filter(|_| other == link);
                let room =
                    self.room_of(other).or_else(former).ok_or("that player is in no lobby")?;
                room.admits(*client)?;
                answer.lobby = Some(room.lobby.clone());
            }
            lobby_request::Kind::Find(start) => answer.listings = self.find(*client, game, &start),
        }
        Ok(answer)
    }

    fn room_of(&self, link: LinkId) -> Option<&OpenLobby> {
        let guest = self.guests.get(&link)?;
        self.rooms.get(&(guest.game.clone(), guest.lobby?))
    }

    /// A running game that a client was in at its start.
    fn former_room(&self, client: ClientId, game: &str) -> Option<&OpenLobby> {
        let rooms =
            self.rooms.range((game.to_owned(), 0)..=(game.to_owned(), u64::MAX)).take(SEARCHED);
        rooms.map(|(_, room)| room).find(|room| room.lobby.admitted.contains(&client.number()))
    }

    fn find(&self, client: ClientId, game: &str, start: &str) -> Vec<Listing> {
        let named = self.handles.range((game.to_owned(), start.to_owned())..).take(SEARCHED);
        let named = named.take_while(|((of, handle), _)| of == game && handle.starts_with(start));
        let rooms = named
            .filter_map(|(_, &link)| self.room_of(link))
            .filter(|room| room.admits(client).is_ok());
        let rooms: BTreeMap<_, _> = rooms.map(|room| (room.members[0], room)).collect();
        let listing = |room: &OpenLobby| {
            let mut members = room.members.clone();
            members.sort_by_key(|(member, _)| member.number() != room.lobby.host);
            let members =
                members.iter().map(|(_, link)| self.guests[link].lobby_member.handle.clone());
            Listing { members: members.collect(), started: room.lobby.started }
        };
        rooms.into_values().take(LISTINGS).map(listing).collect()
    }

    fn enter(&mut self, link: LinkId, lobby: Lobby) -> Result<(), String> {
        let (id, guest) = (check_lobby(&lobby)?.0.id, &self.guests[&link]);
        let (client, key) = (guest.client, (guest.game.clone(), id));
        if guest.lobby != Some(id) {
            self.rooms.get(&key).map_or(Ok(()), |room| room.admits(client))?;
            self.leave(link);
            let fresh = || OpenLobby { lobby: lobby.clone(), members: Vec::new() };
            self.rooms.entry(key.clone()).or_insert_with(fresh).members.push((client, link));
            self.guests.entry(link).and_modify(|guest| guest.lobby = Some(id));
        }
        // Any member may bring the news of the start, which it may have from a mirror.
        let room = self.rooms.get_mut(&key).expect("it has just been entered");
        if lobby.started && !room.lobby.started {
            room.lobby = lobby;
        }
        self.publish(&key);
        Ok(())
    }

    fn leave(&mut self, link: LinkId) {
        let Some(guest) = self.guests.get_mut(&link) else { return };
        let Some(key) = guest.lobby.take().map(|id| (guest.game.clone(), id)) else { return };
        let room = self.rooms.get_mut(&key).expect("a member has its room");
        room.members.retain(|&(_, member)| member != link);
        let Some(&(heir, _)) = room.members.first() else { return drop(self.rooms.remove(&key)) };
        if room.lobby.host == guest.client.number() {
            room.lobby.host = heir.number();
        }
        self.publish(&key);
    }

    fn publish(&mut self, key: &Within<u64>) {
        let OpenLobby { lobby, members } = &self.rooms[key];
        let companions = members.iter().map(|(_, link)| self.guests[link].lobby_member.clone());
        let lobby_members =
            LobbyMembers { lobby: Some(lobby.clone()), members: companions.collect() };
        let news =
            |&(_, link): &_| NetAction::to_client(link, Kind::LobbyMembers(lobby_members.clone()));
        self.out.extend(members.iter().map(news));
    }

    fn carry(&mut self, from: LinkId, tunnel: Tunnel) {
        let members = self.room_of(from).map_or(&[][..], |room| &room.members);
        if let Some(&(_, to)) = members.iter().find(|(member, _)| member.number() == tunnel.peer) {
            self.send(
                to,
                Kind::Tunnel(Tunnel { peer: self.guests[&from].client.number(), ..tunnel }),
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
