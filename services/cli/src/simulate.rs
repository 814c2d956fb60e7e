//! `simulate`: the protocol on a virtual network.

use std::time::Duration;

use hushnet_sim::Tools;
use hushnet_simnet::{Scenario, simulate};

use crate::{
    args::{Simulate, Topology, input_delay},
    process::{Failure, Outcome, print_report},
};

pub(crate) fn run<G: Tools>(args: Simulate) -> Outcome {
    let Topology::Hosted = args.topology;
    let mut scenario = Scenario {
        players: args.players,
        watchers: args.watchers,
        relays: args.relays,
        area: crate::serve::first_area::<G>(),
        length: Duration::from_secs(args.seconds),
        conditions: args.network.into(),
        faults: args.faults,
        input_delay: input_delay(args.input_delay),
        ..Scenario::new(args.seed)
    };
    scenario.settings.seats = args.players.clamp(scenario.settings.seats, 1024);
    let report = simulate::<G>(scenario)?;
    print_report(&report, args.json);
    Failure::of_checks(&report.failures())
}
