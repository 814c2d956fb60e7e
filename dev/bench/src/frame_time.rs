//! Times one client's frames in a simulated game with many players.

use std::{
    cell::RefCell,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use hushnet_arcade::Yard;
use hushnet_simnet::{Conditions, Scenario, Simulation, Who, Work};

use crate::loop_threads::p99;

/// How many players share one client. Each client runs the whole game, so sharing keeps the run
/// short.
const PER_CLIENT: usize = 8;
/// The virtual time that all players get to take their seats.
const WARM_UP: Duration = Duration::from_secs(3);

/// The 99th percentile, in milliseconds, of all the work that one client does from one frame to the
/// next: links, corrections and ticks. Every player is a bot whose input changes at each tick.
pub(crate) fn frame_ms(others: usize, round_trip: Duration, time: Duration) -> Result<f64> {
    let clients = 1 + others.div_ceil(PER_CLIENT);
    let mut scenario = Scenario {
        players: clients,
        local_players: PER_CLIENT,
        watchers: 0,
        length: WARM_UP + time,
        conditions: Conditions { rtt: round_trip, ..Conditions::default() },
        ..Scenario::new(1)
    };
    scenario.settings.seats = others + 1;
    let mut event = Simulation::<Yard>::new(scenario)?;
    for place in (1..PER_CLIENT).chain(PER_CLIENT + others..PER_CLIENT * clients) {
        event.client(Who::Player(place / PER_CLIENT)).hold(place % PER_CLIENT, None);
    }
    event.run_until(WARM_UP)?;
    let seated = event.final_state().roster().seats().len();
    ensure!(seated == others + 1, "only {seated} are seated");

    let frames = Rc::new(RefCell::new(Vec::new()));
    let (timed, mut since, mut spent) = (frames.clone(), Instant::now(), Duration::ZERO);
    event.observe(Who::Player(0), move |work| match work {
        Work::Starts => since = Instant::now(),
        Work::Ends => spent += since.elapsed(),
        Work::FrameEnds => timed.borrow_mut().push(std::mem::take(&mut spent) + since.elapsed()),
    });
    event.run_until(WARM_UP + time)?;
    p99(frames.take())
}
