//! Decides which clients are admitted: tickets, bans, and the limits per identity and per address.

use std::{
    net::IpAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use hushnet_access::{Keys, LEEWAY_SECONDS, Minter, Rejection, Right};
use hushnet_base::{CloseReason, Denial, Error, limits};
use hushnet_proto::{ClientMessage, CloseCode, Role, client_message};
use hushnet_protocol::{
    admission::{LinkPurpose, LinkRequest, Rights},
    client_of_subject,
};
use hushnet_sim::hash_bytes;
use hushnet_transport::{Identity, Link, Reader};
use moka::sync::Cache;
use parking_lot::RwLock;
use prost::Message;
use tokio_util::sync::CancellationToken;

use crate::{Access, NodeState, connection_table::ConnectionEntry, key_set, throttle::Throttle};

/// How many links one identity may open per second. This is twice a stock client's own limit.
const LINKS_PER_SECOND: u32 = 8;
/// How many links one identity may have open. This is twice what a stock client needs when it
/// watches as many areas as it can.
const LINKS_PER_IDENTITY: usize = 4 * limits::INTEREST + 4;
/// How long an address is exempt from the handshake limit after one of the event's servers has
/// connected from it.
const SERVICE_EXEMPTION: Duration = Duration::from_secs(600);

/// How often the links are checked for tickets that have expired.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

/// Who holds a ticket, and until when.
struct Holder {
    subject: String,
    /// In seconds since 1970.
    expires_at: u64,
}

pub(crate) struct AdmissionPolicy {
    pub access: Access,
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

fn rejected(rejection: impl Into<Rejection>) -> CloseReason {
    match rejection.into() {
        expired @ Rejection::Expired => CloseReason::denied(Denial::ExpiredTicket, expired),
        invalid => CloseReason::denied(Denial::InvalidTicket, invalid),
    }
}

/// The refusal of a client that has shown no ticket.
pub fn needs_ticket() -> CloseReason {
    CloseReason::denied(Denial::NoTicket, "this event needs a ticket")
}

impl AdmissionPolicy {
    pub fn new(access: Access, stop: CancellationToken) -> Result<Self, Error> {
        let keys = Arc::<RwLock<Keys>>::default();
        let mut minter = None;
        if let Some(path) = access.ticket_keys.clone() {
            let own = Minter::new(&Identity::generate().to_bytes())
                .expect("a new identity is an Ed25519 key")
                .with_policy(access.ticket_policy.clone());
            let set = serde_json::json!({ "keys": [minter.insert(own).jwk()] }).to_string();
            let own = Keys::parse(set.as_bytes()).expect("it is a JWK set");
            let keys = keys.clone();
            key_set::load_and_watch(&path, stop, move |set| {
                Keys::parse(set).map(|new| *keys.write() = new.with(&own))
            })?;
        }
        let services = Cache::builder().max_capacity(4096).time_to_live(SERVICE_EXEMPTION).build();
        let links = Throttle::new(LINKS_PER_SECOND);
        let handshakes = Throttle::new(access.handshakes_per_address);
        Ok(Self { access, keys, minter, links, handshakes, services })
    }

    pub fn allows_handshake(&self, address: IpAddr, is_validated: bool) -> bool {
        let origin =
            self.access.network_of(address).filter(|_| !self.services.contains_key(&address));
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
    /// `None` if the node takes no tickets.
    fn check_ticket(&self, request: &mut LinkRequest) -> Result<Option<Holder>, CloseReason> {
        let ticket = std::mem::take(&mut request.ticket);
        let claims = match (self.minter.is_some(), ticket.is_empty()) {
            (false, true) => return Ok(None),
            (false, false) => return Err(rejected("this server takes no tickets".to_owned())),
            (true, true) => return Err(needs_ticket()),
            (true, false) => {
                self.keys.read().verify(&ticket, &self.access.ticket_policy).map_err(rejected)?
            }
        };
        request.client = client_of_subject(&claims.sub);
        request.rights = Rights {
            vote: claims.allows(Right::Vote),
            seats: claims.seats.map_or(1, |seats| seats as usize),
            areas: Some(claims.areas.as_slice().into()),
            data: claims.data_json().map_err(rejected)?,
            network: 0,
        };
        if !request.rights.covers(&request.area) {
            let cause = format!("the ticket is not for the area {}", request.area);
            return Err(CloseReason::denied(Denial::NotAllowed, cause));
        }
        let needed = if request.purpose.is_of_audience() { Right::Watch } else { Right::Play };
        if !claims.allows(needed) {
            // `Forbidden` lets a client that may not play go on watching. `Denied` is final.
            let cause = format!("the ticket does not allow its holder to {}", needed.name());
            return Err(match request.purpose {
                LinkPurpose::Play(_) => CloseReason::new(CloseCode::Forbidden, cause),
                _ => CloseReason::denied(Denial::NotAllowed, cause),
            });
        }
        let expires_at = (claims.exp.as_f64().unwrap_or(0.0) as u64).saturating_add(LEEWAY_SECONDS);
        Ok(Some(Holder { subject: hushnet_base::printable(&claims.sub), expires_at }))
    }

    /// Checks that the sender of a POST may have a pass for the area's feed.
    pub fn check_watcher(
        &self,
        mut request: LinkRequest,
        node_state: &NodeState,
    ) -> Result<(), CloseReason> {
        self.check_ticket(&mut request)?;
        node_state.bans.check(request.client)
    }

    /// Returns a function that takes the renewals out of a link's messages. `request` is the link's.
    fn renewals(
        self: Arc<Self>,
        request: LinkRequest,
        entry: Arc<ConnectionEntry>,
    ) -> impl Fn(&Bytes) -> bool {
        move |message| {
            let kind = ClientMessage::decode(message.clone()).ok().and_then(|message| message.kind);
            let Some(client_message::Kind::Renewal(renewal)) = kind else { return false };
            let mut renewed = LinkRequest { ticket: renewal.ticket, ..request.clone() };
            let outcome = if self.links.try_acquire(request.client.number()) {
                self.check_ticket(&mut renewed)
            } else {
                Err(CloseReason::refused("the ticket is renewed too often"))
            };
            match outcome {
                Ok(Some(holder))
                    if renewed.client == request.client && renewed.rights == request.rights =>
                {
                    entry.expires_at.store(holder.expires_at, Relaxed);
                }
                // The client dials again, and its new link has the new rights.
                Ok(_) => entry
                    .link
                    .fail(CloseReason::new(CloseCode::Stale, "the ticket's rights have changed")),
                Err(close_reason) => entry.link.fail(close_reason),
            }
            true
        }
    }

    /// Runs forever, and closes each link whose ticket has expired.
    pub async fn enforce_expiry(node_state: Arc<NodeState>) {
        loop {
            tokio::time::sleep(EXPIRY_INTERVAL).await;
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            for (_, entry) in node_state.connections.after(0) {
                if entry.expires_at.load(Relaxed) < now {
                    entry.link.fail(rejected(Rejection::Expired));
                }
            }
        }
    }

    /// Checks a client's ticket, limits and ban, and adds its link to the connection table. Returns
    /// the link's serial number in that table.
    pub fn admit(
        self: &Arc<Self>,
        request: &mut LinkRequest,
        (link, reader): (&Link, &mut Reader),
        node_state: &NodeState,
    ) -> Result<u64, CloseReason> {
        let (role, name) = match &request.purpose {
            LinkPurpose::Watch(_) | LinkPurpose::Voices(_) => (Role::Watcher, "".into()),
            LinkPurpose::Play(play) => (Role::Player, play.name.as_str().into()),
            LinkPurpose::Enrol(enrol) => (Role::Guest, enrol.name.as_str().into()),
            _ => return Err(CloseReason::refused("this is a server, not a peer of a mesh")),
        };
        let holder = self.check_ticket(request)?;
        let client = request.client;
        if !self.links.try_acquire(client.number()) {
            return Err(CloseReason::full(
                "this client opens links too fast",
                Duration::from_secs(1),
            ));
        }
        let area = request.area.clone();
        let origin = self.access.network_of(link.address().ip());
        if let Some(origin) = origin.filter(|_| holder.is_none()) {
            request.rights.network = hash_bytes(origin.to_string().as_bytes());
        }
        // A lobby's link may carry a whole game of a mesh, whose peers renew no tickets.
        let expiring = holder.as_ref().filter(|_| role != Role::Guest);
        let entry = Arc::new(ConnectionEntry {
            client,
            role,
            area,
            subject: holder.as_ref().map_or("", |holder| &holder.subject).into(),
            name,
            origin,
            link: link.clone(),
            since: Instant::now(),
            expires_at: expiring.map_or(u64::MAX, |holder| holder.expires_at).into(),
        });
        if expiring.is_some() {
            reader.intercept(self.clone().renewals(request.clone(), entry.clone()));
        }
        let inserted = node_state.connections.insert(
            entry,
            LINKS_PER_IDENTITY,
            self.access.connections_per_address,
        );
        let serial = inserted.map_err(|cause| CloseReason::full(&cause, Duration::from_secs(5)))?;
        // Check the ban after the insertion, so that a concurrent ban finds the link in the table.
        node_state.bans.check(client).inspect_err(|_| node_state.connections.remove(serial))?;
        Ok(serial)
    }
}
