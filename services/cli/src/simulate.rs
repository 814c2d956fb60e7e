//! `simulate`: the protocol on a virtual network.

use std::time::Duration;

use hushnet_client::InputDelay;
use hushnet_proto::Title;
use hushnet_sim::Tools;
use hushnet_simnet::{Scenario, Simulation};
use hushnet_store::Recorder;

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
        area: hushnet_tools::first_area::<G>(),
        length: Duration::from_secs(args.seconds),
        conditions: args.network.into(),
        faults: args.faults,
        records: args.record.is_some(),
        input_delay: args.input_delay.map_or(base.input_delay, InputDelay::fixed),
        setup: args.setup.unwrap_or_else(G::example_setup),
        settings: G::settings().into(),
        ..base
    };
    scenario.settings.seats = args.players.clamp(scenario.settings.seats, 1024);
    let hostless = !matches!(args.topology, Topology::Hosted);
    let title = Title {
        game: G::ID.to_owned(),
        area: scenario.area.to_string(),
        hostless,
        ..Title::default()
    };
    let rules = scenario.settings.rules;
    let simulation = Simulation::<G>::new(scenario)?;
    let recorder = args.record.as_deref().map(Recorder::create).transpose()?;
    let (report, history) = simulation.finish_with_recording(G::Input::default())?;
    print_report(&report, args.json);
    if let Some(recorder) = recorder.filter(|_| report.converged) {
        let history =
            history.ok_or_else(|| Failure::run("nobody is left whose game could be recorded"))?;
        let hash =
            u64::from_str_radix(&report.final_hash, 16).expect("the report's hash is hexadecimal");
        hushnet_tools::record(
            recorder,
            (title, rules),
            (history.origin.clone(), history.facts()),
            (report.final_tick, hash),
        )?;
    }
    Failure::of_checks(&report.failures())
}
