//! NAT traversal: hole punching, with a tunnel through a directory as the fallback.
//!
//! Both peers dial each other from the socket that the directory has seen, so each one's first
//! packets open its own NAT to the other's. If that fails, the same kind of QUIC connection is made
//! through a tunnel. A proxy socket on loopback represents the remote peer, and a directory carries
//! that socket's packets.

use std::{collections::BTreeSet, io, net::SocketAddr, sync::Arc, time::Duration};

use futures_util::future::select_ok;
use hushnet_base::{AreaId, ClientId, Conditions};
use hushnet_client::mesh::PathKind;
use hushnet_proto::{Tunnel, client_message::Kind};
use hushnet_runtime::runtime;
use hushnet_transport::{DialError, Dialer, Link, Reader, receive_from, url_of};
use tokio::{net::UdpSocket, time::sleep};

use super::{
    lobby_client::{LobbyClient, key_of},
    routes::Proxy,
};

/// How long a direct dial may take before the tunnel is tried too: two attempts at a handshake, and
/// a slow round trip.
const HEAD_START: Duration = Duration::from_millis(800);
/// The most addresses of one peer that are tried.
const ADDRESSES: usize = 8;
/// The size of the receive buffer, which is larger than any packet that the transport sends.
const PACKET_BYTES: usize = 2048;

impl LobbyClient {
    /// Calls `call` with the proxy for `peer`, and creates that proxy first if there is none.
    fn with_proxy<T>(
        self: &Arc<Self>,
        peer: ClientId,
        call: impl FnOnce(&Proxy) -> T,
    ) -> io::Result<T> {
        let mut proxies = self.routes.proxies.lock();
        if let Some(proxy) = proxies.get(&peer) {
            return Ok(call(proxy));
        }
        let socket = std::net::UdpSocket::bind((self.routes.endpoint.ip(), 0))?;
        socket.connect(self.routes.endpoint)?;
        socket.set_nonblocking(true)?;
        let (stop, reader) = (self.stop.child_token(), UdpSocket::from_std(socket.try_clone()?)?);
        runtime().spawn(
            stop.clone().run_until_cancelled_owned(self.clone().forward_to_directory(peer, reader)),
        );
        let proxy = Proxy { address: socket.local_addr()?, socket, _stop: stop.drop_guard() };
        Ok(call(proxies.entry(peer).or_insert(proxy)))
    }

    /// Forwards the packets that a proxy receives to a directory that lists `peer`.
    async fn forward_to_directory(self: Arc<Self>, peer: ClientId, socket: UdpSocket) {
        let mut buffer = [0; PACKET_BYTES];
        loop {
            let (length, _) = receive_from(&socket, &mut buffer).await;
            let tunnel = Tunnel { peer: peer.number(), packet: buffer[..length].to_vec().into() };
            if let Some(directory) =
                self.state.borrow().directories.iter().find(|directory| directory.lists(peer))
            {
                directory.send(Kind::Tunnel(tunnel));
            }
        }
    }

    /// Passes a packet from a directory's tunnel to the QUIC socket. Errors are ignored, since QUIC
    /// treats them as packet loss.
    pub fn deliver_tunnelled(self: &Arc<Self>, peer: ClientId, packet: &[u8]) {
        let expected = self.state.borrow().members.contains_key(&peer);
        if expected {
            drop(self.with_proxy(peer, |proxy| proxy.socket.send(packet)));
        }
    }

    /// Opens a link to a member, which must prove its key. The tunnel is tried only if `worst`
    /// allows a relayed path.
    pub async fn dial(
        self: Arc<Self>,
        peer: ClientId,
        worst: PathKind,
    ) -> Result<(Link, Reader), DialError> {
        let member = self.state.borrow().members.get(&peer).cloned().unwrap_or_default();
        let key = key_of(&member).ok_or_else(|| io::Error::other("the peer has left"))?;
        // Ignore a member's loopback addresses, which would lead to this machine, unless the whole
        // mesh is on loopback.
        let local = self.listener.address()?.ip().is_loopback();
        let direct =
            member.addresses.iter().filter_map(|address| address.parse::<SocketAddr>().ok());
        let direct: BTreeSet<_> =
            direct.filter(|address| address.ip().is_loopback() == local).take(ADDRESSES).collect();
        let client = &self;
        let attempt = |address: Option<SocketAddr>| {
            Box::pin(async move {
                if address.is_none() {
                    sleep(HEAD_START).await;
                }
                let address =
                    address.map_or_else(|| client.with_proxy(peer, |proxy| proxy.address), Ok)?;
                let url = url_of(key, &address.to_string(), AreaId::default())
                    .map_err(io::Error::other)?;
                let (identity, socket) = (client.identity.clone(), Some(client.listener.socket()));
                Dialer { url, identity, socket, conditions: Conditions::default() }.dial(None).await
            })
        };
        let targets =
            direct.into_iter().map(Some).chain((worst == PathKind::Relayed).then_some(None));
        let attempts: Vec<_> = targets.map(attempt).collect();
        if attempts.is_empty() {
            return Err(io::Error::other("the peer has no address").into());
        }
        select_ok(attempts).await.map(|(opened, _)| opened)
    }
}
