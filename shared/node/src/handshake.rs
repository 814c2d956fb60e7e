//! Checks a new link's hello before the node's role gets the link, and cleans up when the link
//! ends.

use std::sync::Arc;

use hushnet_base::{AreaId, ClientId, CloseReason, trace};
use hushnet_proto::{ClientMessage, CloseCode, Register, Watch, client_message};
use hushnet_protocol::admission::{LinkPurpose, LinkRequest, admit};
use hushnet_transport::{Fingerprint, Link, NewLink, Pipe, Reader};
use prost::Message;
use tracing::info_span;

use crate::{NodeState, admission_policy::AdmissionPolicy, throttle::Throttle};

/// The most joins that one node traces per second.
const TRACED_JOINS: u32 = 10;

/// A link that has passed admission.
pub struct IncomingLink {
    /// What the hello asks for.
    pub request: LinkRequest,
    /// The key that the other side has proved.
    pub key: Fingerprint,
    /// The link's sending side.
    pub link: Link,
    /// The link's receiving side.
    pub reader: Reader,
}

/// What [`Handshake::finish`] needs to know of a link.
pub(crate) struct LinkRecord {
    link: Link,
    client: ClientId,
    area: Option<AreaId>,
    /// The link's serial number in the connection table. Only admitted clients have one.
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

    /// Checks a link's hello, and returns the link for the node's role. A link for operators'
    /// orders is served by the node itself, and gives `Ok(None)`. In every case, pass the record to
    /// [`finish`](Self::finish) afterwards.
    pub fn begin(
        &self,
        new_link: NewLink,
    ) -> (LinkRecord, Result<Option<IncomingLink>, CloseReason>) {
        let mut record = LinkRecord {
            link: new_link.link.clone(),
            client: new_link.key.client(),
            area: None,
            serial: None,
        };
        let incoming = self.check(new_link, &mut record);
        (record, incoming)
    }

    /// If another node forwards this link for a browser, returns it as that browser's.
    fn unwrap_forwarded(&self, new_link: NewLink) -> Result<NewLink, CloseReason> {
        let first =
            (new_link.key == self.own_key).then(|| ClientMessage::decode(new_link.hello.clone()));
        let Some(Ok(ClientMessage { kind: Some(client_message::Kind::Forwarded(forwarded)) })) =
            first
        else {
            return Ok(new_link);
        };
        let (Ok(key), Ok(address)) = (forwarded.key[..].try_into(), forwarded.address.parse())
        else {
            return Err(CloseReason::refused("a forwarded link names no key or no address"));
        };
        self.admission_policy.trust(&new_link.link);
        new_link.link.forward_for(address);
        Ok(NewLink { key: Fingerprint(key), hello: forwarded.hello, ..new_link })
    }

    fn check(
        &self,
        new_link: NewLink,
        record: &mut LinkRecord,
    ) -> Result<Option<IncomingLink>, CloseReason> {
        let NewLink { link, mut reader, key, hello } = self.unwrap_forwarded(new_link)?;
        record.client = key.client();
        let mut request = admit(hello, key.client(), key == self.own_key)?;
        let mut context = std::mem::take(&mut request.trace);
        if !(trace::is_context(&context) && self.traces.try_acquire(())) {
            context.clear();
        }
        let _span = trace::child(&context, || info_span!("admit", area = %request.area)).entered();
        record.area = Some(request.area.clone());
        match request.purpose {
            LinkPurpose::Relay(Watch { checks_tickets: false, .. })
            | LinkPurpose::Register(Register { checks_tickets: false, .. })
                if self.admission_policy.minter.is_some() =>
            {
                let reason = "this event has tickets, but one of its servers has no ticket keys";
                return Err(CloseReason::new(CloseCode::Denied, reason));
            }
            LinkPurpose::Orders => {
                self.admission_policy.trust(&link);
                tokio::spawn(self.node_state.clone().serve_orders(link, reader));
                return Ok(None);
            }
            LinkPurpose::Relay(_)
            | LinkPurpose::Deliver
            | LinkPurpose::Register(_)
            | LinkPurpose::Standby(_) => self.admission_policy.trust(&link),
            // The gateway has checked the request's pass.
            LinkPurpose::Fetch(_) => {}
            _ => {
                let admitted = self.admission_policy.admit(
                    &mut request,
                    (&link, &mut reader),
                    &self.node_state,
                );
                record.client = request.client;
                record.serial = Some(admitted?);
            }
        }
        Ok(Some(IncomingLink { request, key, link, reader }))
    }

    /// Removes a link from the connection table.
    pub fn release(&self, record: &mut LinkRecord) {
        if let Some(serial) = record.serial.take() {
            self.node_state.connections.remove(serial);
        }
    }

    /// Releases a link, and closes it if `outcome` is an error. A refusal is logged as an event, but
    /// a redirect is not.
    pub fn finish(&self, mut record: LinkRecord, outcome: Result<(), CloseReason>) {
        self.release(&mut record);
        let rejection = outcome.err().inspect(|close_reason| record.link.close(close_reason));
        // Nothing else tells a link over TCP that nobody reads it any more.
        if record.link.new_reader().is_some() {
            record.link.close(&Pipe::lost());
        }
        let rejection = rejection
            .filter(|close_reason| close_reason.code != CloseCode::Moved)
            .map(|close_reason| close_reason.reason);
        if let Some(reason) = rejection.as_deref().or(record.link.refusal()) {
            let area = record.area.as_ref().map_or("", AreaId::as_str);
            self.node_state.event_log.record_refusal(
                area,
                record.client.to_string(),
                record.link.address(),
                reason,
            );
        }
    }
}
