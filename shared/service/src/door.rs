//! The way from a handshake to a role, and what is noted when a link ends.

use std::sync::Arc;

use hushnet_proto::{CloseCode, Register, Watch};
use hushnet_sim::AreaId;
use hushnet_sync::{
    Closure,
    admission::{Admitted, ClientId, Visit, admit},
    trace,
};
use hushnet_transport::{Fingerprint, Greeting, Link, Reader};
use tracing::info_span;

use crate::{Bureau, porter::Porter, throttle::Throttle};

/// Joins that one node traces per second.
const TRACED_JOINS: u32 = 10;

/// A link whose hello is in order.
pub struct Visitor {
    /// What it wants.
    pub visit: Visit,
    /// The key that it has proved.
    pub key: Fingerprint,

    /// Its sending side.
    pub link: Link,
    /// Its receiving side.
    pub reader: Reader,
}

/// What is kept of a link while its role has it.
pub(crate) struct Stay {
    link: Link,
    client: ClientId,
    area: Option<AreaId>,
    /// Its place in the roll.
    serial: Option<u64>,
}

pub(crate) struct Door {
    own_key: Fingerprint,
    bureau: Arc<Bureau>,
    porter: Arc<Porter>,
    traces: Throttle<()>,
}

impl Door {
    pub fn new(own_key: Fingerprint, bureau: Arc<Bureau>, porter: Arc<Porter>) -> Self {
        Self { own_key, bureau, porter, traces: Throttle::new(TRACED_JOINS) }
    }

    /// There is no visitor for the role if the link brings orders.
    pub fn greet(&self, greeting: Greeting) -> (Stay, Result<Option<Visitor>, Closure>) {
        let mut stay = Stay {
            link: greeting.link.clone(),
            client: greeting.key.client(),
            area: None,
            serial: None,
        };
        let visitor = self.check(greeting, &mut stay);
        (stay, visitor)
    }

    fn check(&self, greeting: Greeting, stay: &mut Stay) -> Result<Option<Visitor>, Closure> {
        let Greeting { link, reader, key, hello } = greeting;
        let mut visit = admit(hello, key.client(), key == self.own_key)?;
        let mut context = std::mem::take(&mut visit.trace);
        if !(trace::is_context(&context) && self.traces.pass(())) {
            context.clear();
        }
        let _span = trace::child(&context, || info_span!("admit", area = %visit.area)).entered();
        stay.area = Some(visit.area.clone());
        match visit.purpose {
            Admitted::Relay(Watch { checks_tickets: false, .. })
            | Admitted::Register(Register { checks_tickets: false, .. })
                if self.porter.minter.is_some() =>
            {
                let reason = "this event has tickets, but one of its servers has no ticket keys";
                return Err(Closure::new(CloseCode::Denied, reason));
            }
            Admitted::Orders => {
                self.porter.trust(&link);
                tokio::spawn(self.bureau.clone().take_orders(link, reader));
                return Ok(None);
            }
            Admitted::Relay(_) | Admitted::Post | Admitted::Register(_) | Admitted::Standby(_) => {
                self.porter.trust(&link)
            }
            _ => {
                let admitted = self.porter.admit(&mut visit, &link, &self.bureau);
                stay.client = visit.client;
                stay.serial = Some(admitted?);
            }
        }
        Ok(Some(Visitor { visit, key, link, reader }))
    }

    pub fn see_off(&self, stay: Stay, outcome: Result<(), Closure>) {
        stay.serial.into_iter().for_each(|serial| self.bureau.roll.leave(serial));
        let turned_away = outcome.err().inspect(|closure| stay.link.close(closure));
        let turned_away = turned_away
            .filter(|closure| closure.code != CloseCode::Moved)
            .map(|closure| closure.reason);
        if let Some(reason) = turned_away.as_deref().or(stay.link.refusal()) {
            let area = stay.area.as_ref().map_or("", AreaId::as_str);
            self.bureau.diary.note_refusal(
                area,
                stay.client.to_string(),
                stay.link.address(),
                reason,
            );
        }
    }
}
