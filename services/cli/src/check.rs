//! `check`, and the profile of a game's queries.

use hushnet_sim::{QueryProfile, Tools};
use hushnet_tools::{Check, Inputs};
use serde_json::{Value, json};

use crate::{
    args,
    process::{Failure, Outcome, say},
    table,
};

pub(crate) fn run<G: Tools>(args: args::Check) -> Outcome {
    let inputs = match args.inputs {
        args::Inputs::Bots => Inputs::Bots,
        args::Inputs::Generated => Inputs::Generated,
        args::Inputs::Both => Inputs::Both,
    };
    let check = Check::<G>::new()
        .area(args.area.unwrap_or_else(hushnet_tools::first_area::<G>))
        .setup(args.setup.unwrap_or_else(G::example_setup))
        .inputs(inputs);
    match check.ticks(args.ticks).players(args.players).seed(args.seed).run() {
        Ok(checked) if args.json => {
            let mut report = json!(checked);
            report["passed"] = true.into();
            report["queries"] = rows(&checked.queries).into();
            say(report);
        }
        Ok(checked) => {
            say(format_args!(
                "{} is deterministic over {} ticks. Its snapshot has up to {} bytes.",
                G::ID,
                checked.ticks,
                checked.largest_snapshot
            ));
            say(format_args!(
                "Late facts forced {} rollbacks, of the {} that classic netcode makes.\n",
                checked.rollbacks, checked.raw_rollbacks
            ));
            show_profile(&checked.queries);
        }
        Err(error) => {
            let (tick, differences) = (error.tick(), error.differences());
            if args.json {
                say(
                    json!({ "passed": false, "tick": tick, "cause": error.to_string(), "differences": differences }),
                );
            } else {
                for difference in differences.iter() {
                    say(difference);
                }
            }
            return Err(Failure::run(error));
        }
    }
    Ok(())
}

pub(crate) fn rows(queries: &[QueryProfile]) -> Vec<Value> {
    let row = |query: &QueryProfile| {
        let mut row = json!(query);
        row["sensitive"] = query.is_sensitive().into();
        row
    };
    queries.iter().map(row).collect()
}

pub(crate) fn show_profile(queries: &[QueryProfile]) {
    if queries.is_empty() {
        return say("No query has run.");
    }
    let columns = "site runs late_inputs answers_changed rollbacks_caused rollbacks_avoided";
    for line in table::lines(&rows(queries), columns) {
        say(line);
    }
    for query in queries.iter().filter(|query| query.is_sensitive()) {
        say(format_args!(
            "\n{}: its answer changes with {}% of the input's changes, so it saves next to nothing.\n\
             If the input is analog, decide inside the closure, or ask only when the answer matters.",
            query.site,
            query.answers_changed * 100 / query.late_inputs,
        ));
    }
}
