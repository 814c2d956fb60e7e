//! `loadtest`: thousands of real connections from one process.

use std::{
    io::{self, Write},
    thread,
    time::Duration,
};

use hushnet_loadtest::{LoadSettings, LoadTest, Transport, html_report};
use hushnet_sim::Tools;
use indicatif::{ProgressBar, ProgressStyle};

use crate::{
    admin,
    args::Loadtest,
    files,
    process::{Failure, Outcome, interrupt, print_report},
};

const STEP: Duration = Duration::from_millis(50);
/// How much longer a test may run, so that the last watchers can join and verify a checkpoint.
const GRACE: Duration = Duration::from_secs(5);
/// How long the process waits before it exits, so that its clients' closes reach the server.
const LINGER: Duration = Duration::from_millis(300);

fn settings_from<G: Tools>(args: &Loadtest) -> Outcome<LoadSettings> {
    let mut areas = vec![args.url.area().clone()];
    if let Some(count) = args.areas.map(|count| count as usize) {
        areas.extend(G::areas().into_iter().filter(|area| area != args.url.area()));
        if areas.len() < count {
            return Err(Failure::usage(format!(
                "--areas is {count}, but the game lists {}",
                areas.len()
            )));
        }
        areas.truncate(count);
    }
    let [watchers, slow_readers, voters] =
        [args.watchers, args.slow_readers, args.voters].map(|n| n as usize);
    let attentive = watchers.checked_sub(slow_readers);
    let attentive =
        attentive.ok_or_else(|| Failure::usage("--slow-readers is more than --watchers"))?;
    let simulating = attentive.min(args.simulating as usize);
    if voters > attentive / areas.len() || (voters > 0 && simulating == 0) {
        return Err(Failure::usage(
            "--voters needs as many watchers in the first area, and one that is simulating",
        ));
    }
    if args.pointers > args.watchers {
        return Err(Failure::usage("--pointers is more than --watchers"));
    }
    if args.churn > 0 && (simulating + slow_readers).max(voters * areas.len()) >= watchers {
        return Err(Failure::usage(
            "--churn needs watchers that neither simulate, vote nor read slowly: lower --simulating",
        ));
    }
    if args.cdn.is_some() && !args.transport.contains(&Transport::Http) {
        return Err(Failure::usage("--cdn needs --transport http"));
    }
    if simulating > 0 && simulating < args.transport.len().min(attentive) {
        return Err(Failure::usage("--simulating must be 0, or at least one for each transport"));
    }
    let minter = args.signing_key.as_deref().map(files::minter).transpose()?;
    Ok(LoadSettings {
        url: args.url.clone(),
        minter: minter.map(|minter| minter.with_policy(args.claims.policy())),
        transports: args.transport.clone(),
        web_address: args.web_address.clone(),
        cdn: args.cdn.clone(),
        areas,
        players: args.players as usize,
        step_in: args.step_in as usize,
        conditions: args.network.into(),
        watchers,
        ramp: args.ramp.unwrap_or_default().min(Duration::from_secs(86_400)),
        simulating,
        slow_readers,
        voters,
        poll: args.poll,
        pointers: args.pointers as usize,
        churn: args.churn as usize,
    })
}

/// Whether the test can end, after holding the load for `held` of the requested `length`. Also
/// stops the churn once `length` has passed.
pub(crate) fn is_done<G: Tools>(
    test: &mut LoadTest<G>,
    settings: &LoadSettings,
    held: Duration,
    length: Duration,
) -> Outcome<bool> {
    if held >= length {
        test.stop_churn();
    }
    if held < length || test.is_voting() {
        return Ok(false);
    }
    Ok(held >= length + GRACE || settings.failures(&test.figures()?, true).is_empty())
}

pub(crate) fn run<G: Tools>(args: &Loadtest) -> Outcome {
    let settings = settings_from::<G>(args)?;
    let length = Duration::from_secs(args.seconds);
    // A path that cannot be written should fail now, not after the run.
    args.report.as_deref().map(files::check_writable).transpose()?;
    if let Some(setup) = &args.setup {
        admin::create_areas(args, &settings.areas, setup)?;
    }
    let mut test = LoadTest::<G>::start(settings.clone())?;
    let interrupted = interrupt()?;
    let style = ProgressStyle::with_template("{prefix:8} {wide_bar} {pos}/{len} {msg}");
    let bar =
        ProgressBar::new(args.watchers.into()).with_style(style.expect("the template is valid"));
    bar.set_prefix("joining");
    let mut holding = false;
    let mut complete = false;
    while !interrupted.is_cancelled() && !complete {
        thread::sleep(STEP);
        let Some(held) = test.step()? else {
            bar.set_position(test.online() as u64);
            continue;
        };
        if !std::mem::replace(&mut holding, true) {
            let line = format!(
                "holding {} watchers and {} bots for {} s",
                test.online(),
                args.players,
                args.seconds
            );
            bar.suspend(|| drop(writeln!(io::stderr(), "{line}")));
            bar.set_length(args.seconds);
            bar.set_prefix("holding");
        }
        if let Some(last) = test.seconds().last() {
            bar.set_message(format!(
                "s, {} watchers, delay {:.0} ms",
                last.watchers, last.delay_ms.p50
            ));
        }
        bar.set_position(held.as_secs().min(args.seconds));
        complete = is_done(&mut test, &settings, held, length)?;
    }
    bar.finish_and_clear();
    let figures = test.figures()?;
    let seconds = test.seconds().to_vec();
    drop(test);
    thread::sleep(LINGER + settings.conditions.longest_delay());

    let failures = settings.failures(&figures, complete);
    print_report(&figures, args.json);
    if settings.watchers > 0 && figures.final_tick == 0 && figures.last_failure.is_none() {
        let hint = "no tick has reached a watcher: the area has not started, or its broadcast delay is not over";
        drop(writeln!(io::stderr(), "warning: {hint}"));
    }
    if complete && figures.players_playing < settings.players {
        let hint = "some bots are not playing: check that the server's --seats is enough for them, and that the area is running";
        drop(writeln!(io::stderr(), "warning: {hint}"));
    }
    if complete && figures.step_in_ms.as_ref().is_some_and(|times| times.samples == 0) {
        let hint = "no client has stepped in: check that the server's --seats leaves room for them, and that the run is longer than 5 s";
        drop(writeln!(io::stderr(), "warning: {hint}"));
    }
    if figures.tester_saturated {
        drop(writeln!(
            io::stderr(),
            "warning: the tester was itself saturated, so the times are too high"
        ));
    }
    if let Some(path) = &args.report {
        let LoadSettings { players, watchers, url, areas, .. } = &settings;
        let spread =
            if areas.len() > 1 { format!(" in {} areas", areas.len()) } else { String::new() };
        let description =
            format!("{}: {players} players and {watchers} watchers{spread}, at {url}", G::ID);
        files::write(
            path,
            html_report(&description, &figures, &seconds, &failures).as_bytes(),
            0o644,
        )?;
    }
    Failure::of_checks(&failures)
}
