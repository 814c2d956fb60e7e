//! `desync`: explains a desync from the bundle that a client saved.

use hushnet_sim::Tools;
use hushnet_store::bundles;
use hushnet_tools::{Finding, Whose, explain};
use serde_json::json;

use crate::{
    args::Desync,
    process::{Failure, Outcome, say},
    table,
};

pub(crate) fn run<G: Tools>(args: &Desync) -> Outcome {
    let finding = explain::<G>(bundles::read(&args.file, G::ID)?).map_err(Failure::run)?;
    if args.json {
        say(json!(finding));
        return Ok(());
    }
    let Finding { area, agreed_tick, first_bad_tick, replay_gives, compared_tick, differences } =
        finding;
    say(format_args!(
        "In {area}, both sides agreed at tick {agreed_tick}. The first bad checkpoint is {first_bad_tick}."
    ));
    say(match replay_gives {
        Whose::Theirs => {
            "A replay here gives the other side's state, so the client that saved this went wrong."
        }
        Whose::Ours => {
            "A replay here gives the client's state, so the other side went wrong, or its build or machine differs."
        }
        Whose::Neither => {
            "A replay here gives a third state, so the game is not deterministic. Run check."
        }
        Whose::NotOurs => "A replay here does not give the client's state.",
    });
    let Some(tick) = compared_tick else {
        say("The other side's state did not arrive in time to be compared.");
        return Ok(());
    };
    say(format_args!("\nAt tick {tick}:"));
    let rows: Vec<_> = differences
        .iter()
        .map(|it| json!({ "field": it.field, "theirs": it.expected, "ours": it.found }))
        .collect();
    for line in table::lines(&rows, "field theirs ours") {
        say(line);
    }
    Ok(())
}
