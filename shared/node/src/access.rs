//! A node's settings for who gets in.

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use hushnet_access::TicketPolicy;
use hushnet_base::InvalidSetting;
use ipnet::IpNet;

/// A node's access control settings.
#[derive(Clone, Debug)]
pub struct Access {
    /// The path or the URL of a JWK set. If it is given, every client needs a ticket.
    pub ticket_keys: Option<PathBuf>,
    /// Which tokens are tickets.
    pub ticket_policy: TicketPolicy,
    /// How often the part of the feed's URLs that a ticket buys changes. Each watcher that reads
    /// segments makes a POST this often, and a ban takes up to twice as long to reach it.
    pub pass_rotation: Duration,
    /// The proxies whose `X-Forwarded-For` and `X-Forwarded-Proto` are believed, beside loopback.
    pub trusted_proxies: Vec<IpNet>,
    /// Whether the node may listen on a non-loopback address without ticket keys.
    pub open_to_all: bool,
    /// The most connections from one IPv4 address, or from one IPv6 /64.
    pub connections_per_address: usize,
    /// The most handshakes per second from one IPv4 address, or from one IPv6 /64.
    pub handshakes_per_address: u32,
    /// Whether the per-address limits also apply to loopback.
    pub limit_loopback: bool,
}

impl Default for Access {
    fn default() -> Self {
        Self {
            ticket_keys: None,
            ticket_policy: TicketPolicy::default(),
            pass_rotation: Duration::from_secs(120),
            trusted_proxies: Vec::new(),
            open_to_all: false,
            connections_per_address: 1024,
            handshakes_per_address: 64,
            limit_loopback: false,
        }
    }
}

impl Access {
    /// Checks that the limits are in range, and that a public address is not left open by accident.
    pub fn validate(&self, listen: SocketAddr) -> Result<(), InvalidSetting> {
        InvalidSetting::check(
            "the connections per address",
            self.connections_per_address,
            1..=1 << 21,
        )?;
        InvalidSetting::check(
            "the handshakes per address",
            self.handshakes_per_address,
            1..=100_000,
        )?;
        let rotations = Duration::from_secs(1)..=Duration::from_secs(3600);
        InvalidSetting::check("the rotation of passes", self.pass_rotation, rotations)?;
        if let Some(all) = self.trusted_proxies.iter().find(|network| network.prefix_len() == 0) {
            return Err(InvalidSetting(format!(
                "with {all} as a trusted proxy, any client could claim any address: name the proxy's own network"
            )));
        }
        if self.is_open_to(listen.ip()) {
            return Ok(());
        }
        Err(InvalidSetting(format!(
            "anybody who reaches {listen} could get in: give it ticket keys, or open it to all"
        )))
    }

    /// Whether clients at this address may get in at all.
    pub fn is_open_to(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.ticket_keys.is_some() || self.open_to_all
    }

    /// Whether a request from this address may name another as its client's. Loopback always may,
    /// because it has no limits to escape.
    pub fn is_trusted_proxy(&self, address: IpAddr) -> bool {
        address.is_loopback()
            || self.trusted_proxies.iter().any(|network| network.contains(&address))
    }

    /// The key under which an address is counted, or `None` if the address is exempt. IPv6
    /// addresses are counted per /64, because one customer has a whole /64.
    pub fn network_of(&self, address: IpAddr) -> Option<IpAddr> {
        match address {
            _ if address.is_loopback() && !self.limit_loopback => None,
            IpAddr::V6(address) => Some(Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into()),
            IpAddr::V4(_) => Some(address),
        }
    }
}

/// Parses a network such as `10.0.0.0/8`, or a single address.
pub fn parse_network(text: &str) -> Result<IpNet, InvalidSetting> {
    let (text, single) = (text.trim(), |address: IpAddr| address.into());
    let network = text.parse().or_else(|_| text.parse().map(single));
    network.map_err(|_| {
        InvalidSetting(format!("{text:?} is neither an IP address nor a network like 10.0.0.0/8"))
    })
}
