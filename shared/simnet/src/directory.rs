//! A simulated directory.

use std::time::Duration;

use hushnet_base::{LinkId, Moment};
use hushnet_host::directory::Registry;
use hushnet_proto::{Load, Register};
use hushnet_protocol::admission::LinkPurpose;

use crate::{
    network::{Arrival, Network},
    server_links::{Caller, ServerLinks},
};

pub(crate) struct Directory {
    door: ServerLinks,
    registry: Registry,
}

impl Directory {
    pub fn new(node: usize) -> Self {
        Self { door: ServerLinks::new(node, Default::default()), registry: Registry::default() }
    }

    pub fn hear(&mut self, now: Moment, node: usize, offer: Register, load: Load) {
        let link = LinkId(node as u64);
        self.registry.register(now, link, offer).expect("all nodes fit the cluster");
        self.registry.report(now, link, load);
    }

    pub fn arrive(&mut self, (time, now): (Duration, Moment), arrival: Arrival, net: &mut Network) {
        let Some(Caller::Visit(link, visit)) = self.door.arrive(time, arrival, net) else { return };
        let watches = matches!(visit.purpose, LinkPurpose::Watch(_));
        self.door.close(time, link, self.registry.direct(now, &visit.area, watches), net);
    }
}
