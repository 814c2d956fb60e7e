//! Single parts, ready to be run again and again. Criterion times them, and so does the suite.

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

/// The queries in one run of [`queries`].
pub const QUERIES: usize = 1024;
/// The ticks that a correction reaches back: 100 ms.
const DEPTH: u64 = 6;
const PLAYERS: u64 = 8;
const DEAD_ZONE: i8 = 40;

/// A game of any size: each entity drifts with the stick of one of the players.
#[derive(Clone, Serialize, Deserialize)]
struct Swarm {
    /// Position and speed, in two dimensions.
    entities: Vec<[i32; 4]>,
    /// How often each player is asked in a tick.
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
    let join = |player| Fact { player, kind: FactKind::Join { name: String::new() } };
    world.step(&players().map(join).collect::<Vec<_>>(), &mut Record::default())?;
    Ok(world)
}

/// A tick that does nothing but ask and record [`QUERIES`] queries, about eight players.
pub fn queries() -> Result<impl FnMut() -> Result<()>> {
    let (mut world, mut record) = (swarm(0, QUERIES / PLAYERS as usize)?, Record::default());
    Ok(move || Ok(world.step(&[], &mut record)?))
}

/// A late input for a tick 100 ms ago. It returns whether there was a rollback, as there is if
/// the input `matters`.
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

/// Encodes and hashes a state. It returns the snapshot's size.
pub fn snapshot(entities: usize) -> Result<impl FnMut() -> Result<usize>> {
    let world = swarm(entities, 1)?;
    Ok(move || Ok(encode_snapshot(&world)?.message.len()))
}

/// One flush: a relay takes 100 ms of four players' facts, encodes the feed, and gives every
/// watcher its turn. It returns the number of writes, of which none goes to a socket.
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

    let tape = RecordedInputs::record(4, Stick::Noisy)?;
    let change = |seat: usize| {
        let kind = FactKind::Input { sequence: 1000, value: tape.pad(seat, 0) };
        encode_fact::<Yard>(seat as u64, &Fact { player: recorded_inputs::player(seat), kind })
    };
    let facts = (0..tape.players()).map(change).collect::<Result<Vec<_>, _>>()?;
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
        let mail = std::iter::from_fn(|| relay.poll_output());
        Ok(mail.filter(|mail| matches!(mail, RelayOutput::Net(NetAction::Send(..)))).count())
    })
}

/// The mean time of a part that is warm, in nanoseconds, and its allocations in all those runs.
pub(crate) fn time<T>(mut part: impl FnMut() -> Result<T>, time: Duration) -> Result<(f64, u64)> {
    part()?;
    let (since, mut runs, mut outcome) = (Instant::now(), 0.0, Ok(()));
    let heap = allocation_counter::measure(|| {
        while outcome.is_ok() && (runs == 0.0 || since.elapsed() < time) {
            (outcome, runs) = (part().map(|result| drop(black_box(result))), runs + 1.0);
        }
    });
    outcome.map(|()| (since.elapsed().as_secs_f64() * 1e9 / runs, heap.count_total))
}
