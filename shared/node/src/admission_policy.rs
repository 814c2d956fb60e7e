//! Who gets in: tickets, bans, and the limits for each identity and address.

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

/// Links that one identity may open per second: twice what a peer allows itself.
const LINK_RATE: u32 = 8;
/// Links that one identity may have: twice those of a peer that watches as much as it can.
const LINKS: usize = 4 * limits::INTEREST + 4;
/// How long an address is free of limits after a service has come from it.
const TRUST: Duration = Duration::from_secs(600);

/// Who may come, and how many from one place.
#[derive(Clone, Debug)]
pub struct Access {
    /// A JWK set. With it, every client needs a ticket.
    pub ticket_keys: Option<PathBuf>,
    /// Whether a public address may do without.
    pub open_to_all: bool,
    /// Of one IPv4 address, or one IPv6 /64.
    pub connections_per_address: usize,
    /// The same, per second.
    pub handshakes_per_address: u32,
    /// Whether those two hold for loopback too.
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
    /// Checks every range, and that a public address is not open by accident.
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
    /// Signs for the clients in this process, if tickets are needed.
    pub minter: Option<Minter>,
    links: Throttle<u64>,
    handshakes: Throttle<(IpAddr, bool)>,
    services: Cache<IpAddr, ()>,
}

fn denied(reason: impl ToString) -> CloseReason {
    CloseReason::new(CloseCode::Denied, reason)
}

impl AdmissionPolicy {
    pub fn new(access: Access, stop: CancellationToken) -> Result<Self, Error> {
        let (keys, mut minter) = (Arc::<RwLock<Keys>>::default(), None);
        if let Some(path) = access.ticket_keys.clone() {
            let own = Minter::new(&Identity::generate().to_bytes())
                .expect("a new identity is an Ed25519 key");
            let set = serde_json::json!({ "keys": [minter.insert(own).jwk()] }).to_string();
            let (own, keys) = (Keys::parse(set.as_bytes()).expect("it is a JWK set"), keys.clone());
            reload::follow([path], stop, move |files| {
                Keys::parse(&files[0]).map(|new| *keys.write() = new.with(&own))
            })?;
        }
        let services = Cache::builder().max_capacity(4096).time_to_live(TRUST).build();
        let (links, handshakes) =
            (Throttle::new(LINK_RATE), Throttle::new(access.handshakes_per_address));
        Ok(Self { access, keys, minter, links, handshakes, services })
    }

    /// What an address counts against, unless it is exempt. One IPv6 customer has a whole /64.
    fn origin(&self, address: IpAddr) -> Option<IpAddr> {
        match address {
            _ if address.is_loopback() && !self.access.limit_loopback => None,
            IpAddr::V6(address) => Some(Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into()),
            IpAddr::V4(_) => Some(address),
        }
    }

    pub fn allows_handshake(&self, address: IpAddr, proved: bool) -> bool {
        let origin = self.origin(address).filter(|_| !self.services.contains_key(&address));
        origin.is_none_or(|origin| self.handshakes.pass((origin, proved)))
    }

    /// A relay opens a link for each area, so a service's address has no limit on handshakes.
    pub fn trust(&self, link: &Link) {
        link.note_service();
        let address = link.address().ip();
        if !address.is_loopback() {
            self.services.insert(address, ());
        }
    }

    /// Gives a visit its ticket's identity and rights. Returns the subject.
    fn check_ticket(&self, visit: &mut LinkRequest) -> Result<String, CloseReason> {
        let ticket = std::mem::take(&mut visit.ticket);
        let claims = match (self.minter.is_some(), ticket.is_empty()) {
            (false, true) => return Ok(String::new()),
            (false, false) => return Err(denied("this server takes no tickets")),
            (true, true) => return Err(denied("this event needs a ticket")),
            (true, false) => self.keys.read().verify(&ticket).map_err(denied)?,
        };
        visit.client = client_of_subject(&claims.sub);
        visit.rights = Rights {
            vote: claims.allows(Right::Vote),
            seats: claims.seats.map_or(1, |seats| seats as usize),
            areas: Some(claims.areas.as_slice().into()),
        };
        if !visit.rights.covers(&visit.area) {
            return Err(denied(format!("the ticket is not for the area {}", visit.area)));
        }
        let needed =
            if matches!(visit.purpose, LinkPurpose::Watch(_)) { Right::Watch } else { Right::Play };
        if !claims.allows(needed) {
            // One who may not play goes on watching.
            let code = if matches!(visit.purpose, LinkPurpose::Play(_)) {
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

    /// Enters a client in the roll. Returns its serial number there.
    pub fn admit(
        &self,
        visit: &mut LinkRequest,
        link: &Link,
        node_state: &NodeState,
    ) -> Result<u64, CloseReason> {
        let (role, name) = match &visit.purpose {
            LinkPurpose::Watch(_) => (Role::Watcher, "".into()),
            LinkPurpose::Play(play) => (Role::Player, play.name.as_str().into()),
            LinkPurpose::Enrol(enrol) => (Role::Guest, enrol.name.as_str().into()),
            _ => return Err(CloseReason::refused("this is a server, and no peer of a mesh")),
        };
        let subject = self.check_ticket(visit)?;
        let client = visit.client;
        if !self.links.pass(client.number()) {
            return Err(CloseReason::full(
                "this client opens links too fast",
                Duration::from_secs(1),
            ));
        }
        let (area, origin) = (visit.area.clone(), self.origin(link.address().ip()));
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
        let entered = node_state.roll.enter(entry, (LINKS, self.access.connections_per_address));
        let serial = entered.map_err(|cause| CloseReason::full(&cause, Duration::from_secs(5)))?;
        // It is in the roll first, so that a ban that comes meanwhile finds it there.
        if node_state.bans.contains(client) {
            node_state.roll.leave(serial);
            return Err(denied("this client is banned"));
        }
        Ok(serial)
    }
}
