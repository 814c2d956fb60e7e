//! `serve`: hosts areas until it is told to stop.

use std::{fs, thread, time::Duration};

use hushnet_area::Server;
use hushnet_sim::Tools;
use hushnet_sync::{Conditions, host::AreaSettings};
use hushnet_transport::server_identity;

use crate::{
    args::Serve,
    bots::Bots,
    files,
    process::{Failure, Outcome, interrupt, say, start_log},
};

/// How often the areas are checked for failure, and a signal is looked for.
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) fn run<G: Tools>(mut args: Serve) -> Outcome {
    start_log("hushnet=info");
    let interrupted = interrupt()?;
    let mut seen = std::collections::BTreeSet::new();
    args.areas.retain(|area| seen.insert(area.clone()));
    let seats = args.seats.unwrap_or(AreaSettings::default().seats + usize::from(args.bots));
    let mut builder =
        Server::<G>::builder().listen(args.listen).seats(seats).start_in(args.start_in);
    builder = args.areas.iter().cloned().fold(builder, |builder, area| builder.area(area));
    if let Some(address) = &args.advertise {
        builder = builder.advertise(address);
    }
    if let Some(data) = &args.data {
        fs::create_dir_all(data).map_err(|cause| files::failure("make", data, cause))?;
        builder = builder.identity(files::identity(&data.join("key"), server_identity)?);
    }
    let server = builder.start()?;

    let mut bots = Vec::new();
    for area in &args.areas {
        let url = hushnet_area::local_url(&server).with_area(area.clone());
        bots.push(Bots::<G>::join(&url, args.bots, Conditions::default())?);
    }
    let url_file = args.data.map(|data| data.join("url"));
    if let Some(path) = &url_file {
        files::write(path, format!("{}\n", server.url()).as_bytes(), 0o644)?;
    }
    args.areas.iter().for_each(|area| say(server.url().with_area(area.clone())));

    let mut outcome = Ok(());
    while !interrupted.is_cancelled() && outcome.is_ok() {
        thread::sleep(WATCH_INTERVAL);
        let failures = args.areas.iter().map(|area| hushnet_area::failure_of(&server, area));
        if let Some(failures) = failures.collect::<Option<Vec<_>>>() {
            outcome = Err(Failure::run(format!("no area is left: {}", failures[0])));
        }
    }
    url_file.into_iter().for_each(|path| drop(fs::remove_file(path)));
    drop(bots);
    server.shutdown();
    outcome
}
