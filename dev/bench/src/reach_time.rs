//! Times how long a turn or a jump takes to reach the other players, in the simulator.

use std::{collections::VecDeque, time::Duration};

use anyhow::{Result, ensure};
use hushnet_arcade::{Pad, Runner, Yard};
use hushnet_sim::Timeline;
use hushnet_simnet::{Conditions, Scenario, Simulation, Topology, Who};

use crate::loop_threads::p99;

const PLAYERS: usize = 4;
/// The virtual time that all players get to take their seats.
const WARM_UP: Duration = Duration::from_secs(3);
/// How often the players' timelines are looked at.
const STEP: Duration = Duration::from_millis(1);

/// What late inputs cost the players.
pub(crate) struct Reach {
    /// For each player and second.
    pub resimulated_ticks: f64,
    /// The time from when a move is in its author's game until it is in another player's.
    pub mean_ms: f64,
    pub p99_ms: f64,
}

/// A move that one other player's game does not have yet.
struct Move {
    sequence: u64,
    made_at: Duration,
}

/// What one player's game shows of one seat.
#[derive(Clone, Copy)]
struct Seen {
    sequence: u64,
    pad: Pad,
    /// The game asks nothing about a frozen runner's input.
    is_frozen: bool,
}

fn seats_of(timeline: Option<&Timeline<Yard>>) -> Vec<Seen> {
    let Some(world) = timeline.map(Timeline::present) else { return Vec::new() };
    let seats = world.roster().seats().iter();
    let seen = seats.map(|seat| Seen {
        sequence: seat.sequence,
        pad: seat.input,
        is_frozen: world.game().runners().get(&seat.player).is_none_or(Runner::is_frozen),
    });
    seen.collect()
}

/// Lets four bots play for `time` in each of `seeds` runs. Time is virtual, so the figures are the
/// same on every machine.
pub(crate) fn measure(
    topology: Topology,
    conditions: Conditions,
    (seeds, time): (u64, Duration),
) -> Result<Reach> {
    let (mut times, mut resimulated_ticks) = (Vec::new(), 0);
    for seed in 1..=seeds {
        let length = WARM_UP + time;
        let scenario = Scenario {
            topology,
            players: PLAYERS,
            watchers: 0,
            length,
            conditions,
            ..Scenario::new(seed)
        };
        let mut event = Simulation::<Yard>::new(scenario)?;
        event.run_until(WARM_UP)?;
        time_moves(&mut event, topology, length, &mut times)?;
        resimulated_ticks += event.finish(Pad::default())?.resimulated_ticks;
    }
    let player_seconds = (WARM_UP + time).as_secs_f64() * seeds as f64 * PLAYERS as f64;
    Ok(Reach {
        resimulated_ticks: resimulated_ticks as f64 / player_seconds,
        mean_ms: times.iter().sum::<Duration>().as_secs_f64() * 1e3 / times.len() as f64,
        p99_ms: p99(times)?,
    })
}

fn time_moves(
    event: &mut Simulation<Yard>,
    topology: Topology,
    until: Duration,
    times: &mut Vec<Duration>,
) -> Result<()> {
    let mut last_pads = [None::<Pad>; PLAYERS];
    // By author, and then by receiver.
    let mut under_way: [[VecDeque<Move>; PLAYERS]; PLAYERS] = Default::default();
    while event.now() < until {
        event.run_until(event.now() + STEP)?;
        // Each roster is in the order of the players' ids.
        let mut views: [_; PLAYERS] = std::array::from_fn(|index| match topology {
            Topology::Hosted => {
                let client = event.client(Who::Player(index));
                (client.players()[0], seats_of(client.session().timeline()))
            }
            _ => {
                let peer = event.peer(Who::Player(index));
                (peer.players()[0], seats_of(peer.session().timeline()))
            }
        });
        views.sort_by_key(|(player, _)| *player);
        ensure!(views.iter().all(|(_, seats)| seats.len() == PLAYERS), "a player has no seat");
        for (author, receivers) in under_way.iter_mut().enumerate() {
            let Seen { sequence, pad, is_frozen } = views[author].1[author];
            let has_moved = last_pads[author].replace(pad).is_some_and(|last| {
                !is_frozen && (last.heading() != pad.heading() || (pad.jump && !last.jump))
            });
            for (receiver, moves) in receivers.iter_mut().enumerate().filter(|it| it.0 != author) {
                moves.extend(has_moved.then_some(Move { sequence, made_at: event.now() }));
                let known = views[receiver].1[author].sequence;
                while let Some(arrived) = moves.pop_front_if(|it| it.sequence <= known) {
                    times.push(event.now() - arrived.made_at);
                }
            }
        }
    }
    Ok(())
}
