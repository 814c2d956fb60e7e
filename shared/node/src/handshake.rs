//! The way from a handshake to a role, and what is noted when a link ends.

use std::sync::Arc;

use hushnet_base::{AreaId, ClientId, CloseReason, trace};
use hushnet_proto::{CloseCode, Register, Watch};
use hushnet_protocol::admission::{LinkPurpose, LinkRequest, admit};
use hushnet_transport::{Fingerprint, Link, NewLink, Reader};
use tracing::info_span;

use crate::{NodeState, admission_policy::AdmissionPolicy, throttle::Throttle};

/// Joins that one node traces per second.
const TRACED_JOINS: u32 = 10;

/// A link whose hello is in order.
pub struct IncomingLink {
    /// What it wants.
    pub visit: LinkRequest,
    /// The key that it has proved.
    pub key: Fingerprint,

    /// Its sending side.
    pub link: Link,
    /// Its receiving side.
    pub reader: Reader,
}

/// What is kept of a link while its role has it.
pub(crate) struct LinkRecord {
    link: Link,
    client: ClientId,
    area: Option<AreaId>,
    /// Its place in the roll.
    serial: Option<u64>,
}

pub(crate) struct Handshake {
    own_key: Fingerprint,
    node_state: Arc<NodeState>,
    admission_policy: Arc<AdmissionPolicy>,
    traces: Throttle<()>,
}

impl Handshake {
    pub fn new(
        own_key: Fingerprint,
        node_state: Arc<NodeState>,
        admission_policy: Arc<AdmissionPolicy>,
    ) -> Self {
        Self { own_key, node_state, admission_policy, traces: Throttle::new(TRACED_JOINS) }
    }

    /// There is no visitor for the role if the link brings orders.
    pub fn greet(
        &self,
        greeting: NewLink,
    ) -> (LinkRecord, Result<Option<IncomingLink>, CloseReason>) {
        let mut stay = LinkRecord {
            link: greeting.link.clone(),
            client: greeting.key.client(),
            area: None,
            serial: None,
        };
        let visitor = self.check(greeting, &mut stay);
        (stay, visitor)
    }

    fn check(
        &self,
        greeting: NewLink,
        stay: &mut LinkRecord,
    ) -> Result<Option<IncomingLink>, CloseReason> {
        let NewLink { link, reader, key, hello } = greeting;
        let mut visit = admit(hello, key.client(), key == self.own_key)?;
        let mut context = std::mem::take(&mut visit.trace);
        if !(trace::is_context(&context) && self.traces.pass(())) {
            context.clear();
        }
        let _span = trace::child(&context, || info_span!("admit", area = %visit.area)).entered();
        stay.area = Some(visit.area.clone());
        match visit.purpose {
            LinkPurpose::Relay(Watch { checks_tickets: false, .. })
            | LinkPurpose::Register(Register { checks_tickets: false, .. })
                if self.admission_policy.minter.is_some() =>
            {
                let reason = "this event has tickets, but one of its servers has no ticket keys";
                return Err(CloseReason::new(CloseCode::Denied, reason));
            }
            LinkPurpose::Orders => {
                self.admission_policy.trust(&link);
                tokio::spawn(self.node_state.clone().take_orders(link, reader));
                return Ok(None);
            }
            LinkPurpose::Relay(_)
            | LinkPurpose::Post
            | LinkPurpose::Register(_)
            | LinkPurpose::Standby(_) => self.admission_policy.trust(&link),
            _ => {
                let admitted = self.admission_policy.admit(&mut visit, &link, &self.node_state);
                stay.client = visit.client;
                stay.serial = Some(admitted?);
            }
        }
        Ok(Some(IncomingLink { visit, key, link, reader }))
    }

    pub fn see_off(&self, stay: LinkRecord, outcome: Result<(), CloseReason>) {
        stay.serial.into_iter().for_each(|serial| self.node_state.roll.leave(serial));
        let turned_away = outcome.err().inspect(|close_reason| stay.link.close(close_reason));
        let turned_away = turned_away
            .filter(|close_reason| close_reason.code != CloseCode::Moved)
            .map(|close_reason| close_reason.reason);
        if let Some(reason) = turned_away.as_deref().or(stay.link.refusal()) {
            let area = stay.area.as_ref().map_or("", AreaId::as_str);
            self.node_state.event_log.note_refusal(
                area,
                stay.client.to_string(),
                stay.link.address(),
                reason,
            );
        }
    }
}
