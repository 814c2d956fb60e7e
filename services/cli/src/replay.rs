//! `replay`: plays a recording, looks into it, or serves it.

use std::{
    thread,
    time::{Duration, Instant},
};

use hushnet_base::{AreaId, Error};
use hushnet_host::{
    area::RecordingFeed,
    game::{HostedGame, hosted},
    relay::RelaySettings,
};
use hushnet_node::Node;
use hushnet_relay::Broadcast;
use hushnet_sim::{Key, Setup, Tools};
use hushnet_store::Recording;
use hushnet_tools::{Replay, profile};
use hushnet_transport::random_number;
use serde_json::json;

use crate::{
    args,
    check::{rows, show_profile},
    keyboard::Keyboard,
    process::{Failure, Outcome, has_terminal, interrupt, print_report, say},
    screen::{Panel, Screen},
    serve::{PORT, ServerProcess},
};

const FRAME: Duration = Duration::from_millis(16);
/// How far the arrow keys seek.
const SEEK_STEP: Duration = Duration::from_secs(10);
/// How long the server keeps running after the last tick, for watchers that are behind.
const LINGER: Duration = Duration::from_secs(5);

pub(crate) fn run<G: Tools>(args: &args::Replay) -> Outcome {
    let recording = Recording::open(&args.file, G::ID)?;
    let area: AreaId = recording.title.area.parse().map_err(Failure::run)?;
    let mut replay =
        Replay::<G>::at(&recording, args.state.or(args.from).unwrap_or(recording.start()))?;
    if args.state.is_some() {
        let state = hushnet_protocol::state_json(&replay.world).map_err(Error::from)?;
        say(if args.json { format!("{state}") } else { format!("{state:#}") });
    } else if args.profile {
        let queries = profile(replay)?;
        if args.json { say(json!({ "queries": rows(&queries) })) } else { show_profile(&queries) }
    } else if args.serve {
        if recording.title.hostless && size_of::<G::Message>() > 0 {
            return Err(Failure::run(
                "a mesh's recording of a game with messages cannot be served",
            ));
        }
        serve(&*hosted::<G>(), args, &recording, &area, replay.world.tick())?;
    } else if args.verify || args.json || !has_terminal() {
        let first_tick = replay.world.tick();
        while replay.step()? {}
        let report = json!({
            "game": G::ID,
            "area": area.as_str(),
            "first_tick": first_tick,
            "final_tick": replay.checkpoint.0,
            "final_hash": format!("{:016x}", replay.checkpoint.1),
            "checkpoints_verified": replay.verified,
            "truncated": recording.truncated,
        });
        print_report(&report, args.json);
    } else {
        play(&recording, &area, replay)?;
    }
    Ok(())
}

fn play<'a, G: Tools>(
    recording: &'a Recording,
    area: &AreaId,
    mut replay: Replay<'a, G>,
) -> Outcome {
    let interrupted = interrupt()?;
    let mut screen = Screen::open()?;
    let mut keyboard = Keyboard::new(false);
    let rules = recording.rules;
    let ticks = recording.start()..=recording.end;
    let mut due = Instant::now();
    let mut paused = false;
    while !interrupted.is_cancelled() {
        let typed = keyboard.read()?;
        if typed.quit {
            break;
        }
        for key in typed.presses {
            paused = if key == Key::Char(' ') {
                !paused
            } else {
                paused || matches!(key, Key::Char(',' | '.'))
            };
            let tick = match (key, replay.world.tick()) {
                (Key::Left, tick) => tick.saturating_sub(rules.ticks_in(SEEK_STEP)),
                (Key::Right, tick) => tick + rules.ticks_in(SEEK_STEP),
                (Key::Char(','), tick) => tick.saturating_sub(1),
                (Key::Char('.'), tick) => tick + 1,
                _ => continue,
            };
            replay = Replay::at(recording, tick.clamp(*ticks.start(), *ticks.end()))?;
        }
        let now = Instant::now();
        while due <= now {
            due = if !paused && replay.step()? { due + rules.period() } else { now + FRAME };
        }
        let tick = replay.world.tick();
        let end = if recording.truncated { "cut off at" } else { "ends at" };
        let state = if tick == recording.end {
            "over"
        } else if paused {
            "paused"
        } else {
            "playing"
        };
        let panel = Panel::default().heading(state).row("tick", tick).row(end, recording.end);
        let keys = "space pause  ← → 10 s  , . one tick  q quit";
        screen.draw_state((&**replay.world.game(), area, &[]), None, &panel, keys)?;
        thread::sleep(FRAME);
    }
    Ok(())
}

/// Serves a recording to watchers in real time, starting from the last snapshot before `tick`.
fn serve(
    game: &dyn HostedGame,
    args: &args::Replay,
    recording: &Recording,
    area: &AreaId,
    tick: u64,
) -> Outcome {
    let run = ServerProcess::prepare(&args.listen, PORT, RelaySettings::default().watchers, None)?;
    let node = Node::bind(&run.node, area)?;
    let rules = recording.rules;
    let (snapshot, runs) = recording.read_from(tick);
    let broadcast = Broadcast::open(&node, game.id());
    let started = broadcast.now();
    let (mut rerun, opening) = RecordingFeed::new(
        game,
        (snapshot, &Setup::from_stored(recording.title.setup.clone())),
        (rules, recording.end),
        random_number(),
        started,
    )
    .map_err(Error::from)?;
    let first = rules.time_of(rerun.tick());
    for input in opening {
        broadcast.send(input);
    }
    let over = run.interrupted.clone();
    let sleep_until = |at: Duration| {
        while !over.is_cancelled() && broadcast.now() < at {
            thread::sleep(at.saturating_sub(broadcast.now()).min(FRAME));
        }
    };
    let feed = || {
        let _ends_the_server = over.drop_guard_ref();
        for next in runs.take_while(|_| !over.is_cancelled()) {
            sleep_until(started + Duration::from_micros(rules.time_of(next.end).abs_diff(first)));
            for input in rerun.run(&next)? {
                broadcast.send(input);
            }
        }
        sleep_until(broadcast.now() + LINGER);
        Ok::<_, Error>(())
    };
    let outcome = thread::scope(|scope| {
        let feeding = scope.spawn(feed);
        let held = run.serve_until_stopped(game.id(), &node, None, &|| None);
        over.cancel();
        held.and(feeding.join().expect("a game's panic is caught").map_err(Failure::from))
    });
    node.shutdown();
    outcome
}
