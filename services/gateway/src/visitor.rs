//! Who has made a request, once the proxies that are trusted are looked through.

use std::net::{IpAddr, SocketAddr};

use axum::http::HeaderMap;
use hushnet_base::CloseReason;
use hushnet_node::Access;
use hushnet_proto::CloseCode;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Visitor {
    pub address: SocketAddr,
    /// Whether the request has crossed no network in the clear on its way to the first trusted
    /// proxy, or to this node if there is none.
    pub is_private: bool,
    /// Whether the request has come by way of a trusted proxy, or from this machine.
    pub is_proxied: bool,
}

/// Parses an entry of `X-Forwarded-For`. Some proxies add the port.
fn address_in(entry: &str) -> Option<IpAddr> {
    let with_port = |_| entry.parse().map(|address: SocketAddr| address.ip());
    entry.parse().or_else(with_port).ok().map(|address: IpAddr| address.to_canonical())
}

impl Visitor {
    pub fn of(access: &Access, peer: SocketAddr, is_tls: bool, headers: &HeaderMap) -> Self {
        let entries = |name| {
            let lines = headers.get_all(name).iter().map(|line| line.to_str().unwrap_or_default());
            lines.flat_map(|line| line.split(',')).map(str::trim)
        };
        let direct = peer.ip().to_canonical();
        let mut client = direct;
        // Each proxy appends the address that it saw, so only the last entries can be believed.
        for address in entries("x-forwarded-for").rev().map_while(address_in) {
            if !access.is_trusted_proxy(client) {
                break;
            }
            client = address;
        }
        let is_proxied = access.is_trusted_proxy(direct);
        let is_encrypted = match entries("x-forwarded-proto").next().filter(|_| is_proxied) {
            Some(scheme) => matches!(scheme, "https" | "wss"),
            None => is_tls,
        };
        let address = SocketAddr::new(client, if client == direct { peer.port() } else { 0 });
        Self { address, is_private: is_encrypted || client.is_loopback(), is_proxied }
    }

    /// Refuses a visitor whom a proxy has brought to a server that is meant for its own machine.
    pub fn check_welcome(&self, access: &Access) -> Result<(), CloseReason> {
        let cause =
            "this server is not open to the public: it needs --ticket-keys or --open-to-all";
        access
            .is_open_to(self.address.ip())
            .then_some(())
            .ok_or_else(|| CloseReason::new(CloseCode::Denied, cause))
    }

    /// Also refuses a visitor who would send a ticket in the clear.
    pub fn check_sender(&self, access: &Access) -> Result<(), CloseReason> {
        if access.ticket_keys.is_some() && !self.is_private {
            let cause = "a ticket needs HTTPS: the server needs --certificate, or a --trusted-proxy that sets X-Forwarded-Proto";
            return Err(CloseReason::new(CloseCode::Denied, cause));
        }
        self.check_welcome(access)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_trusted_proxies_are_believed() {
        let trusted_proxies = vec!["10.0.0.0/8".parse().unwrap()];
        let access = Access { trusted_proxies, ..Access::default() };
        for (peer, forwarded_for, scheme, client, is_private) in [
            ("192.0.2.1", "198.51.100.7", "https", "192.0.2.1", false),
            ("10.0.0.1", "198.51.100.7", "https", "198.51.100.7", true),
            ("10.0.0.1", "127.0.0.1, 198.51.100.7, 10.0.0.2", "http", "198.51.100.7", false),
            ("127.0.0.1", "[2001:db8::1]:4711", "wss", "2001:db8::1", true),
            ("127.0.0.1", "::ffff:198.51.100.7", "", "198.51.100.7", false),
            ("10.0.0.1", "198.51.100.7, unknown", "", "10.0.0.1", false),
            ("127.0.0.1", "", "", "127.0.0.1", true),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert("x-forwarded-for", forwarded_for.parse().unwrap());
            headers.insert("x-forwarded-proto", scheme.parse().unwrap());
            let visitor =
                Visitor::of(&access, (peer.parse::<IpAddr>().unwrap(), 1).into(), false, &headers);
            assert_eq!(
                (visitor.address.ip().to_string(), visitor.is_private),
                (client.to_owned(), is_private)
            );
        }
    }
}
