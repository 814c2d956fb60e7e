//! The ways to a peer behind a NAT.
//!
//! Both peers dial each other from the socket that the directory has seen, so each one's first
//! packets open its own NAT to the other's. If that fails, the same QUIC connection is made through
//! a tunnel: a socket on loopback that stands in for the peer, and whose packets a directory carries.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures_util::future::select_ok;
use hushnet_base::{AreaId, ClientId, Conditions};
use hushnet_client::mesh::PathKind;
use hushnet_proto::{Tunnel, client_message::Kind};
use hushnet_runtime::runtime;
use hushnet_transport::{DialError, Dialer, Link, Reader, receive_from, url_of};
use parking_lot::Mutex;
use tokio::{net::UdpSocket, time::sleep};
use tokio_util::sync::DropGuard;

use super::lobby_client::{LobbyClient, key_of};

/// The head start of a direct link: two tries of a handshake, and a slow round trip.
const HEAD_START: Duration = Duration::from_millis(800);
/// Addresses of one peer that are tried.
const ADDRESSES: usize = 8;
/// Above any packet that the transport sends.
const PACKET_BYTES: usize = 2048;

struct StandIn {
    socket: std::net::UdpSocket,
    address: SocketAddr,
    _stop: DropGuard,
}

pub(super) struct Routes {
    /// The guest's own socket, as its stand-ins reach it.
    home: SocketAddr,
    stand_ins: Mutex<BTreeMap<ClientId, StandIn>>,
}

impl Routes {
    pub fn new(mut home: SocketAddr) -> Self {
        if home.ip().is_unspecified() {
            home.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        Self { home, stand_ins: Mutex::default() }
    }

    pub fn way_of(&self, link: &Link) -> PathKind {
        let relayed =
            self.stand_ins.lock().values().any(|stand_in| stand_in.address == link.address());
        if relayed { PathKind::Relayed } else { PathKind::Direct }
    }

    pub fn keep_only(&self, peers: &BTreeSet<ClientId>) {
        self.stand_ins.lock().retain(|peer, _| peers.contains(peer));
    }
}

impl LobbyClient {
    fn with_stand_in<T>(
        self: &Arc<Self>,
        peer: ClientId,
        call: impl FnOnce(&StandIn) -> T,
    ) -> io::Result<T> {
        let mut stand_ins = self.routes.stand_ins.lock();
        if let Some(stand_in) = stand_ins.get(&peer) {
            return Ok(call(stand_in));
        }
        let socket = std::net::UdpSocket::bind((self.routes.home.ip(), 0))?;
        socket.connect(self.routes.home)?;
        socket.set_nonblocking(true)?;
        let (stop, reader) = (self.stop.child_token(), UdpSocket::from_std(socket.try_clone()?)?);
        runtime().spawn(stop.clone().run_until_cancelled_owned(self.clone().carry(peer, reader)));
        let stand_in = StandIn { address: socket.local_addr()?, socket, _stop: stop.drop_guard() };
        Ok(call(stand_ins.entry(peer).or_insert(stand_in)))
    }

    async fn carry(self: Arc<Self>, peer: ClientId, socket: UdpSocket) {
        let mut buffer = [0; PACKET_BYTES];
        loop {
            let (length, _) = receive_from(&socket, &mut buffer).await;
            let tunnel = Tunnel { peer: peer.number(), packet: buffer[..length].to_vec().into() };
            if let Some(mirror) =
                self.state.borrow().mirrors.iter().find(|mirror| mirror.lists(peer))
            {
                mirror.send(Kind::Tunnel(tunnel));
            }
        }
    }

    /// Hands over a packet that a directory has carried. One that cannot be is one more that is lost.
    pub fn deliver(self: &Arc<Self>, peer: ClientId, packet: &[u8]) {
        let expected = self.state.borrow().members.contains_key(&peer);
        drop(expected.then(|| self.with_stand_in(peer, |stand_in| stand_in.socket.send(packet))));
    }

    /// Opens a link to a member, which must prove its key, by this way or a better one.
    pub async fn dial(
        self: Arc<Self>,
        peer: ClientId,
        worst: PathKind,
    ) -> Result<(Link, Reader), DialError> {
        let member = self.state.borrow().members.get(&peer).cloned().unwrap_or_default();
        let key = key_of(&member).ok_or_else(|| io::Error::other("the peer has left"))?;
        // A member cannot send this peer to its own loopback, unless the whole mesh is there.
        let local = self.listener.address()?.ip().is_loopback();
        let direct =
            member.addresses.iter().filter_map(|address| address.parse::<SocketAddr>().ok());
        let direct: BTreeSet<_> =
            direct.filter(|address| address.ip().is_loopback() == local).take(ADDRESSES).collect();
        let guest = &self;
        let attempt = |address: Option<SocketAddr>| {
            Box::pin(async move {
                if address.is_none() {
                    sleep(HEAD_START).await;
                }
                let address = address
                    .map_or_else(|| guest.with_stand_in(peer, |stand_in| stand_in.address), Ok)?;
                let url = url_of(key, &address.to_string(), AreaId::default())
                    .map_err(io::Error::other)?;
                let (identity, socket) = (guest.identity.clone(), Some(guest.listener.socket()));
                Dialer { url, identity, socket, conditions: Conditions::default() }.dial(None).await
            })
        };
        let ways = direct.into_iter().map(Some).chain((worst == PathKind::Relayed).then_some(None));
        let attempts: Vec<_> = ways.map(attempt).collect();
        if attempts.is_empty() {
            return Err(io::Error::other("the peer has no address").into());
        }
        select_ok(attempts).await.map(|(opened, _)| opened)
    }
}
