//! Decides which clients are admitted: tickets, bans, and the limits per identity and per address.

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use hushnet_access::{Keys, Minter, Right};
use hushnet_base::{CloseReason, Error, InvalidSetting, limits};
use hushnet_proto::{CloseCode, Role};
use hushnet_protocol::{
    admission::{LinkPurpose, LinkRequest, Rights},
    client_of_subject,
};
use hushnet_transport::{Identity, Link};
use moka::sync::Cache;
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

use crate::{NodeState, connection_table::ConnectionEntry, reload, throttle::Throttle};

/// How many links one identity may open per second. This is twice a stock client's own limit.
const LINKS_PER_SECOND: u32 = 8;
/// How many links one identity may have open. This is twice what a stock client needs when it
/// watches as many areas as it can.
const LINKS_PER_IDENTITY: usize = 4 * limits::INTEREST + 4;
/// How long an address is exempt from the handshake limit after one of the event's servers has
/// connected from it.
const SERVICE_EXEMPTION: Duration = Duration::from_secs(600);

/// A node's access control settings.
#[derive(Clone, Debug)]
pub struct Access {
    /// The path of a JWK set. If it is given, every client needs a ticket.
    pub ticket_keys: Option<PathBuf>,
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
        if listen.ip().is_loopback() || self.ticket_keys.is_some() || self.open_to_all {
            return Ok(());
        }
        Err(InvalidSetting(format!(
            "anybody who reaches {listen} could get in: give it ticket keys, or open it to all"
        )))
    }
}

pub(crate) struct AdmissionPolicy {
    access: Access,
    keys: Arc<RwLock<Keys>>,
    /// Signs tickets for clients in this process. It is set exactly if the node requires tickets.
    pub minter: Option<Minter>,
    /// Keyed by client id.
    links: Throttle<u64>,
    /// Keyed by origin, and by whether the address is validated.
    handshakes: Throttle<(IpAddr, bool)>,
    /// The addresses from which the event's servers have recently connected.
    services: Cache<IpAddr, ()>,
}

fn denied(reason: impl ToString) -> CloseReason {
    CloseReason::new(CloseCode::Denied, reason)
}

impl AdmissionPolicy {
    pub fn new(access: Access, stop: CancellationToken) -> Result<Self, Error> {
        let keys = Arc::<RwLock<Keys>>::default();
        let mut minter = None;
        if let Some(path) = access.ticket_keys.clone() {
            let own = Minter::new(&Identity::generate().to_bytes())
                .expect("a new identity is an Ed25519 key");
            let set = serde_json::json!({ "keys": [minter.insert(own).jwk()] }).to_string();
            let own = Keys::parse(set.as_bytes()).expect("it is a JWK set");
            let keys = keys.clone();
            reload::load_and_watch([path], stop, move |files| {
                Keys::parse(&files[0]).map(|new| *keys.write() = new.with(&own))
            })?;
        }
        let services = Cache::builder().max_capacity(4096).time_to_live(SERVICE_EXEMPTION).build();
        let links = Throttle::new(LINKS_PER_SECOND);
        let handshakes = Throttle::new(access.handshakes_per_address);
        Ok(Self { access, keys, minter, links, handshakes, services })
    }

    /// The key under which an address is counted, or `None` if the address is exempt. IPv6
    /// addresses are counted per /64, because one customer has a whole /64.
    fn origin(&self, address: IpAddr) -> Option<IpAddr> {
        match address {
            _ if address.is_loopback() && !self.access.limit_loopback => None,
            IpAddr::V6(address) => Some(Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into()),
            IpAddr::V4(_) => Some(address),
        }
    }

    pub fn allows_handshake(&self, address: IpAddr, is_validated: bool) -> bool {
        let origin = self.origin(address).filter(|_| !self.services.contains_key(&address));
        origin.is_none_or(|origin| self.handshakes.try_acquire((origin, is_validated)))
    }

    /// Marks a link as one of the event's servers, and exempts its address from the handshake
    /// limit, because a relay opens a link for each area.
    pub fn trust(&self, link: &Link) {
        link.mark_as_service();
        let address = link.address().ip();
        if !address.is_loopback() {
            self.services.insert(address, ());
        }
    }

    /// Verifies the request's ticket, and sets the request's identity and rights from it. Returns
    /// the ticket's subject, which is empty if the node takes no tickets.
    fn check_ticket(&self, request: &mut LinkRequest) -> Result<String, CloseReason> {
        let ticket = std::mem::take(&mut request.ticket);
        let claims = match (self.minter.is_some(), ticket.is_empty()) {
            (false, true) => return Ok(String::new()),
            (false, false) => return Err(denied("this server takes no tickets")),
            (true, true) => return Err(denied("this event needs a ticket")),
            (true, false) => self.keys.read().verify(&ticket).map_err(denied)?,
        };
        request.client = client_of_subject(&claims.sub);
        request.rights = Rights {
            vote: claims.allows(Right::Vote),
            seats: claims.seats.map_or(1, |seats| seats as usize),
            areas: Some(claims.areas.as_slice().into()),
            data: claims.data_json().map_err(denied)?,
        };
        if !request.rights.covers(&request.area) {
            return Err(denied(format!("the ticket is not for the area {}", request.area)));
        }
        let needed = if matches!(request.purpose, LinkPurpose::Watch(_)) {
            Right::Watch
        } else {
            Right::Play
        };
        if !claims.allows(needed) {
            // `Forbidden` lets a client that may not play go on watching. `Denied` is final.
            let code = if matches!(request.purpose, LinkPurpose::Play(_)) {
                CloseCode::Forbidden
            } else {
                CloseCode::Denied
            };
            return Err(CloseReason::new(
                code,
                format!("the ticket does not allow its holder to {}", needed.name()),
            ));
        }
        Ok(hushnet_base::printable(&claims.sub))
    }

    /// Checks a client's ticket, limits and ban, and adds its link to the connection table. Returns
    /// the link's serial number in that table.
    pub fn admit(
        &self,
        request: &mut LinkRequest,
        link: &Link,
        node_state: &NodeState,
    ) -> Result<u64, CloseReason> {
        let (role, name) = match &request.purpose {
            LinkPurpose::Watch(_) => (Role::Watcher, "".into()),
            LinkPurpose::Play(play) => (Role::Player, play.name.as_str().into()),
            LinkPurpose::Enrol(enrol) => (Role::Guest, enrol.name.as_str().into()),
            _ => return Err(CloseReason::refused("this is a server, not a peer of a mesh")),
        };
        let subject = self.check_ticket(request)?;
        let client = request.client;
        if !self.links.try_acquire(client.number()) {
            return Err(CloseReason::full(
                "this client opens links too fast",
                Duration::from_secs(1),
            ));
        }
        let area = request.area.clone();
        let origin = self.origin(link.address().ip());
        let entry = ConnectionEntry {
            client,
            role,
            area,
            subject: subject.into(),
            name,
            origin,
            link: link.clone(),
            since: Instant::now(),
        };
        let inserted = node_state.connections.insert(
            entry,
            LINKS_PER_IDENTITY,
            self.access.connections_per_address,
        );
        let serial = inserted.map_err(|cause| CloseReason::full(&cause, Duration::from_secs(5)))?;
        // Check the ban after the insertion, so that a concurrent ban finds the link in the table.
        if node_state.bans.contains(client) {
            node_state.connections.remove(serial);
            return Err(denied("this client is banned"));
        }
        Ok(serial)
    }
}
