//! `simulate`: the protocol on a virtual network.

use std::time::Duration;

use hushnet_sim::Tools;
use hushnet_simnet::{Scenario, simulate};
use hushnet_sync::client::InputDelay;

use crate::{
    args::{Simulate, Topology},
    process::{Failure, Outcome, print_report},
};

pub(crate) fn run<G: Tools>(args: Simulate) -> Outcome {
    let base = match args.topology {
        Topology::Hosted => Scenario::new(args.seed),
        Topology::Full => Scenario::mesh(args.seed, hushnet_simnet::Topology::Full),
        Topology::Line => Scenario::mesh(args.seed, hushnet_simnet::Topology::Line),
        Topology::Ring => Scenario::mesh(args.seed, hushnet_simnet::Topology::Ring),
        Topology::Star => Scenario::mesh(args.seed, hushnet_simnet::Topology::Star),
    };
    let mut scenario = Scenario {
        players: args.players,
        watchers: args.watchers,
        relays: args.relays,
        pods: args.hosts,
        area: crate::serve::first_area::<G>(),
        length: Duration::from_secs(args.seconds),
        conditions: args.network.into(),
        faults: args.faults,
        input_delay: args.input_delay.map_or(base.input_delay, InputDelay::fixed),
        ..base
    };
    scenario.settings.seats = args.players.clamp(scenario.settings.seats, 1024);
    let report = simulate::<G>(scenario)?;
    print_report(&report, args.json);
    Failure::of_checks(&report.failures())
}
