//! A simulated directory.

use std::time::Duration;

use hushnet_base::{LinkId, Moment};
use hushnet_host::directory::Registry;
use hushnet_proto::{Load, Register};

use crate::{
    network::{Arrival, Network},
    server_links::{LinkEvent, ServerLinks},
};

pub(crate) struct Directory {
    links: ServerLinks,
    registry: Registry,
}

impl Directory {
    pub fn new(node: usize) -> Self {
        Self { links: ServerLinks::new(node, Default::default()), registry: Registry::default() }
    }

    /// Registers a node, and records its load.
    pub fn handle_report(&mut self, now: Moment, node: usize, offer: Register, load: Load) {
        let link = LinkId(node as u64);
        self.registry.register(now, link, offer).expect("all nodes fit the cluster");
        self.registry.report(now, link, load);
    }

    /// Answers each hello by closing the link with a redirect or a refusal.
    pub fn handle_arrival(
        &mut self,
        (time, now): (Duration, Moment),
        arrival: Arrival,
        net: &mut Network,
    ) {
        let Some(LinkEvent::Request(link, request)) = self.links.handle_arrival(time, arrival, net)
        else {
            return;
        };
        self.links.close(
            time,
            link,
            self.registry.redirect(now, &request.area, &request.purpose),
            net,
        );
    }
}
