//! The open tunnels to other peers, which go through a directory.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, SocketAddr},
};

use hushnet_base::ClientId;
use hushnet_client::mesh::PathKind;
use hushnet_transport::Link;
use parking_lot::Mutex;
use tokio_util::sync::DropGuard;

/// The local end of a tunnel: a socket that the QUIC endpoint treats as the remote peer.
pub(super) struct Proxy {
    pub socket: std::net::UdpSocket,
    pub address: SocketAddr,
    pub _stop: DropGuard,
}

/// The tunnels to other peers.
pub(super) struct Routes {
    /// The address at which the proxies reach this peer's QUIC socket.
    pub endpoint: SocketAddr,
    pub proxies: Mutex<BTreeMap<ClientId, Proxy>>,
}

impl Routes {
    pub fn new(mut endpoint: SocketAddr) -> Self {
        if endpoint.ip().is_unspecified() {
            endpoint.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        Self { endpoint, proxies: Mutex::default() }
    }

    /// Whether a link is direct or goes through a tunnel.
    pub fn path_of(&self, link: &Link) -> PathKind {
        let relayed = self.proxies.lock().values().any(|proxy| proxy.address == link.address());
        if relayed { PathKind::Relayed } else { PathKind::Direct }
    }

    /// Closes the tunnels to all other peers.
    pub fn keep_only(&self, peers: &BTreeSet<ClientId>) {
        self.proxies.lock().retain(|peer, _| peers.contains(peer));
    }
}
