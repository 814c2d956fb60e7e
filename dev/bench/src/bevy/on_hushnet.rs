//! The swarm on `bevy_hushnet`, in a full mesh.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bevy::{MinimalPlugins, app::App, ecs::prelude::*, state::app::StatesPlugin};
use bevy_hushnet::{
    Ecs, EcsGame, HushnetPlugin, Inputs, Intent, Mirror, ReadInputs, Rules, Session,
};
use hushnet_arcade::Pad;
use hushnet_base::AreaId;
use hushnet_client::Status;
use hushnet_peer::MeshSettings;
use hushnet_sim::{Fact, FactKind, Game, Refusal, Setup, Tick, Timeline};
use serde::{Deserialize, Serialize};

use super::{DEPTH, Outcome, PLAYERS, Steps, Task, inputs, median, outcome_of, swarm::*, timed};
use crate::{
    loop_threads::until,
    matches::{Server, builder, start_players},
    network::Network,
    recorded_inputs::{RATE, player},
    suite::ROUND_TRIP,
};

#[derive(Clone, Serialize, Deserialize)]
struct Swarm(Ecs<Swarm>);

#[derive(Deserialize)]
struct SwarmSetup {
    entities: usize,
}

fn setup(entities: usize) -> Result<Setup> {
    Ok(format!(r#"{{"entities": {entities}}}"#).parse()?)
}

fn read_moves(inputs: Inputs<Swarm>, mut moves: ResMut<Moves>) {
    for (seat, player) in inputs.players().into_iter().enumerate() {
        moves.0[seat] = inputs.query(player, move_of);
    }
}

impl EcsGame for Swarm {
    fn build(rules: &mut Rules<Self>) {
        rules.component::<Position>().component::<Velocity>().component::<TicksLeft>();
        rules.component::<Ship>().resource::<Dice>().resource::<Moves>();
        rules.add_startup_systems(|inputs: Inputs<Swarm>, mut commands: Commands| {
            populate::<()>(inputs.setup::<SwarmSetup>().entities, &mut commands);
        });
        rules.add_systems((read_moves, steer, fly, renew::<()>)).chain();
    }

    fn ecs(&self) -> &Ecs<Self> {
        &self.0
    }
}

impl Game for Swarm {
    const ID: &'static str = "swarm/1";
    type Input = Pad;
    type Command = ();
    type Message = ();
    type Effect = ();

    fn create(_: &AreaId, _: &Setup) -> Result<Self, Refusal> {
        Ecs::new().map(Self)
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        self.0.tick(cx);
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Seat {
    url: String,
    handle: String,
}

pub(super) fn play(entities: usize, time: Duration) -> Result<Outcome> {
    let (server, network, inputs) = (Server::start("")?, Network::new(ROUND_TRIP), inputs()?);
    let (url, _) = network.reroute(&server.url)?;
    let lobbies = (1..PLAYERS).map(|_| builder::<Swarm>(&url).lobby());
    let mut lobbies = lobbies.collect::<Result<Vec<_>, _>>()?;
    let handle = lobbies[0].handle().to_owned();
    let settings = MeshSettings::default().seats(PLAYERS).setup(setup(entities)?);
    lobbies[0].host(&settings.start_in(Duration::from_secs(1)))?;
    lobbies[1..].iter_mut().try_for_each(|lobby| lobby.join(&handle))?;
    let seat = super::Seat::Hushnet(Seat { url: url.to_string(), handle });
    let measured = Task { entities, time, seat }.start()?;
    until("all are in the lobby", || lobbies[0].members().len() == PLAYERS)?;
    lobbies[0].start()?;
    until("all have started", || lobbies.iter().all(|lobby| lobby.has_started()))?;
    let others = (1..).zip(lobbies).map(|(seat, lobby)| Ok((lobby.play()?, seat, inputs.clone())));
    let others = start_players(others.collect::<Result<_>>()?, true).ready()?;
    let outcome = outcome_of(measured)?;
    others.finish().map(|()| outcome)
}

pub(super) fn app(Seat { url, handle }: Seat) -> Result<App> {
    let (mut lobby, inputs) = (builder::<Swarm>(&url.parse()?).lobby()?, inputs()?);
    lobby.join(&handle)?;
    until("the game has started", || lobby.has_started())?;
    let hold = move |session: Res<Session<Swarm>>,
                     mut intent: ResMut<Intent<Swarm>>,
                     mut played: Local<usize>| {
        *played += usize::from(session.frame().is_some_and(|it| it.status() == Status::Playing));
        intent.set(Some(inputs.pad(0, *played)));
    };
    let mut app = App::new();
    app.add_plugins((MinimalPlugins, StatesPlugin, HushnetPlugin::<Swarm>::default()));
    app.add_systems(ReadInputs, hold).insert_resource(Session::from(lobby.play()?)).update();
    Ok(app)
}

pub(super) fn progress(app: &App) -> Result<[u64; 2]> {
    let session = app.world().resource::<Session<Swarm>>();
    let (stats, frame) =
        session.stats().zip(session.frame()).with_context(|| format!("{:?}", session.error()))?;
    Ok([frame.tick(), stats.resimulated_ticks])
}

/// A predicted game and its mirror, with no network.
struct Predicted {
    timeline: Timeline<Swarm>,
    mirror: Mirror,
    world: World,
    turns: u64,
}

impl Predicted {
    fn new(entities: usize) -> Result<Self> {
        let first =
            hushnet_sim::World::create(&AreaId::default(), &setup(entities)?, (0, RATE), 1)?;
        let mut timeline = Timeline::new(first, u64::MAX, Vec::new());
        (0..PLAYERS).for_each(|seat| {
            timeline.insert(0, Fact { player: player(seat), kind: FactKind::join("bot") })
        });
        let mut this = Self { timeline, mirror: Mirror::default(), world: World::new(), turns: 0 };
        (0..2 * DEPTH).try_for_each(|_| this.tick())?;
        Ok(this)
    }

    fn show(&mut self) {
        self.mirror.update(&mut self.world, self.timeline.present().game().ecs());
        self.world.clear_trackers();
    }

    fn tick(&mut self) -> Result<()> {
        let head = self.timeline.head() + 1;
        self.timeline.seal(head.saturating_sub(DEPTH as u64 + 2));
        self.timeline.advance(head)?;
        self.show();
        Ok(())
    }

    fn roll_back(&mut self) -> Result<()> {
        self.turns += 1;
        let value = Pad { stick: 0, jump: self.turns % 2 == 1 };
        let kind = FactKind::Input { sequence: self.turns, value };
        self.timeline.insert(self.timeline.head() - DEPTH as u64, Fact { player: player(0), kind });
        ensure!(self.timeline.correct()?.is_some_and(|it| it.depth == DEPTH as u64), "no rollback");
        self.show();
        Ok(())
    }
}

pub(super) fn steps(entities: usize) -> Result<Steps> {
    let game = &mut Predicted::new(entities)?;
    let tick = median(|| timed(|| game.tick()))?;
    Ok([tick, median(|| game.tick().and_then(|()| timed(|| game.roll_back())))?])
}

/// The live heap of a game and its mirror after five minutes and after an hour, with four rollbacks
/// a second.
pub(super) fn heap_kibibytes(entities: usize) -> Result<[f64; 2]> {
    let (mut game, mut bytes) = (None, 0);
    let mut after = |seconds: u32| {
        let mut play = || {
            let game = match &mut game {
                Some(game) => game,
                None => game.insert(Predicted::new(entities)?),
            };
            (0..4 * seconds).try_for_each(|_| {
                (0..RATE / 4).try_for_each(|_| game.tick()).and_then(|()| game.roll_back())
            })
        };
        let mut outcome = Ok(());
        bytes += allocation_counter::measure(|| outcome = play()).bytes_current;
        outcome.map(|()| bytes as f64 / 1024.0)
    };
    Ok([after(300)?, after(3300)?])
}
