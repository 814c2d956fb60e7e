//! Single operations that can be run repeatedly. Both Criterion and the suite time them.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use anyhow::Result;
use hushnet_arcade::Yard;
use hushnet_base::{
    AreaId, ClientId, LinkId, Moment, NetAction, PlayerId, StateMachine, player_id,
};
use hushnet_host::{
    area::{AreaMachines, AreaSettings},
    game::hosted,
    relay::{Audience, Fanout, FanoutInput, RelayOutput, RelaySettings},
};
use hushnet_proto::{Batch, Watch};
use hushnet_protocol::{
    AreaJournal,
    codec::{encode_fact, encode_snapshot},
};
use hushnet_sim::{Fact, FactKind, Game, Record, Tick, Timeline, World};
use serde::{Deserialize, Serialize};

use crate::recorded_inputs::{self, RATE, RecordedInputs, Stick};

/// The number of queries in one run of [`queries`].
pub const QUERIES: usize = 1024;
/// How many ticks back a correction lies. This is 100 ms.
const DEPTH: u64 = 6;
const PLAYERS: u64 = 8;
const DEAD_ZONE: i8 = 40;

/// A game of any size: each entity drifts with the stick of one of the players.
#[derive(Clone, Serialize, Deserialize)]
struct Swarm {
    /// Position and speed, in two dimensions.
    entities: Vec<[i32; 4]>,
    /// How many times each player's input is queried in one tick.
    rounds: usize,
}

impl Game for Swarm {
    const ID: &'static str = "swarm/1";
    type Input = i8;
    type Command = ();
    type Message = ();
    type Effect = ();

    fn new(_: &AreaId) -> Option<Self> {
        None
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        let mut winds = [0; PLAYERS as usize];
        for round in 0..self.rounds {
            for (wind, player) in winds.iter_mut().zip(players()) {
                let threshold = DEAD_ZONE + (round % 8) as i8;
                *wind += i32::from(cx.query(player, move |stick| *stick > threshold));
            }
        }
        for ([x, y, dx, dy], wind) in self.entities.iter_mut().zip(black_box(winds).iter().cycle())
        {
            (*x, *y) = ((*x + *dx + wind) & 0xffff, (*y + *dy) & 0xffff);
        }
    }
}

fn players() -> impl Iterator<Item = PlayerId> {
    (1..=PLAYERS).map(player_id)
}

fn swarm(entities: usize, rounds: usize) -> Result<World<Swarm>> {
    let entities = (0..entities as i32).map(|at| [at, at * 7, at % 5, at % 3]).collect();
    let mut world = World::new(Swarm { entities, rounds }, 0, RATE, 1);
    let join = |player| Fact { player, kind: FactKind::join(String::new()) };
    world.step(&players().map(join).collect::<Vec<_>>(), &mut Record::default())?;
    Ok(world)
}

/// Runs a tick that only makes and records [`QUERIES`] queries, spread over eight players.
pub fn queries() -> Result<impl FnMut() -> Result<()>> {
    let (mut world, mut record) = (swarm(0, QUERIES / PLAYERS as usize)?, Record::default());
    Ok(move || Ok(world.step(&[], &mut record)?))
}

/// Inserts a late input for the tick 100 ms ago. The operation returns whether that caused a
/// rollback, which it does if `matters` is set.
pub fn correction(entities: usize, matters: bool) -> Result<impl FnMut() -> Result<bool>> {
    let world = swarm(entities, 1)?;
    let (tick, mut value) = (world.tick(), 0);
    let mut timeline = Timeline::new(world, 120, Vec::new());
    timeline.advance(tick + DEPTH)?;
    Ok(move || {
        value = if matters { 2 * DEAD_ZONE } else { DEAD_ZONE / 2 } - value;
        let kind = FactKind::Input { sequence: 1, value };
        timeline.insert(tick, Fact { player: player_id(1), kind });
        Ok(timeline.correct()?.is_some())
    })
}

/// Encodes and hashes a state. The operation returns the snapshot's size.
pub fn snapshot(entities: usize) -> Result<impl FnMut() -> Result<usize>> {
    let world = swarm(entities, 1)?;
    Ok(move || Ok(encode_snapshot(&world)?.message.len()))
}

/// Runs one flush: a relay takes 100 ms of four players' facts, encodes the feed, and writes it to
/// every watcher. The operation returns the number of writes. No socket is involved.
pub fn flush(watchers: usize) -> Result<impl FnMut() -> Result<usize>> {
    let (settings, area) = (AreaSettings::default(), AreaId::default());
    let (rules, world) = (settings.rules, World::new(Yard::default(), 0, RATE, 1));
    let serving = RelaySettings { writes_per_second: 1 << 24, ..Default::default() };
    let relay = Fanout::new(Audience::new(serving).into(), None);
    let resume = AreaJournal::new(rules, &world)?.into();
    let mut relay =
        AreaMachines::new(&hosted::<Yard>(), || Moment::ZERO, &area, &settings, &resume, relay)?
            .relay;
    for link in 0..watchers as u64 {
        let client = Some(ClientId::from_key_hash(&[1; 32]));
        relay.handle(Moment::ZERO, FanoutInput::Opened(LinkId(link), client, Watch::default()));
    }
    while relay.poll_output().is_some() {}

    let inputs = RecordedInputs::record(4, Stick::Noisy)?;
    let change = |seat: usize| {
        let kind = FactKind::Input { sequence: 1000, value: inputs.pad(seat, 0) };
        encode_fact::<Yard>(seat as u64, &Fact { player: recorded_inputs::player(seat), kind })
    };
    let facts = (0..inputs.players()).map(change).collect::<Result<Vec<_>, _>>()?;
    let (ticks, mut first_tick, mut now) = (rules.ticks_in(rules.flush), 0, Moment::ZERO);
    Ok(move || {
        let batch =
            Batch { first_tick, ticks: ticks as u32, facts: facts.clone(), ..Batch::default() };
        first_tick += ticks;
        relay.handle(now, FanoutInput::Batch(batch));
        for _ in 0..4 {
            now += rules.flush / 4;
            relay.handle_timeout(now);
        }
        let outputs = std::iter::from_fn(|| relay.poll_output());
        Ok(outputs.filter(|output| matches!(output, RelayOutput::Net(NetAction::Send(..)))).count())
    })
}

/// Runs an operation repeatedly for `time`, after one warm-up run. Returns its mean time in
/// nanoseconds, and the number of allocations in all timed runs.
pub(crate) fn time<T>(
    mut operation: impl FnMut() -> Result<T>,
    time: Duration,
) -> Result<(f64, u64)> {
    operation()?;
    let (since, mut runs, mut outcome) = (Instant::now(), 0.0, Ok(()));
    let heap = allocation_counter::measure(|| {
        while outcome.is_ok() && (runs == 0.0 || since.elapsed() < time) {
            (outcome, runs) = (operation().map(|result| drop(black_box(result))), runs + 1.0);
        }
    });
    outcome.map(|()| (since.elapsed().as_secs_f64() * 1e9 / runs, heap.count_total))
}
