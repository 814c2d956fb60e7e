//! The swarm on bevy_ggrs, in its favour: components are saved by `Copy`, and none has a checksum.

use std::{
    net::{SocketAddr, UdpSocket},
    time::Duration,
};

use anyhow::Result;
use bevy::{MinimalPlugins, app::App, ecs::prelude::*};
use bevy_ggrs::{
    AdvanceWorld, ConfirmedFrameCount, LoadWorld, LocalInputs, RollbackFrameCount, SaveWorld,
    prelude::*,
};
use hushnet_arcade::Pad;
use serde::{Deserialize, Serialize};

use super::{DEPTH, Outcome, PLAYERS, Steps, Task, inputs, median, outcome_of, swarm::*, timed};
use crate::{
    baseline::{Socket, session_builder, start_players},
    network::{Network, bind},
    suite::ROUND_TRIP,
};

type Config = GgrsConfig<Pad>;

/// How often the game's systems have run. It is not rolled back.
#[derive(Resource, Default)]
struct Runs(u64);

fn read_moves(
    inputs: Option<Res<PlayerInputs<Config>>>,
    mut moves: ResMut<Moves>,
    mut runs: ResMut<Runs>,
) {
    runs.0 += 1;
    for (seat, (pad, _)) in inputs.iter().flat_map(|inputs| inputs.iter()).enumerate() {
        moves.0[seat] = move_of(pad);
    }
}

fn game(entities: usize) -> App {
    let mut app = App::new();
    app.add_plugins((MinimalPlugins, GgrsPlugin::<Config>::default()))
        .init_resource::<Dice>()
        .init_resource::<Moves>()
        .init_resource::<Runs>()
        .rollback_component_with_copy::<Position>()
        .rollback_component_with_copy::<Velocity>()
        .rollback_component_with_copy::<TicksLeft>()
        .rollback_component_with_copy::<Ship>()
        .rollback_resource_with_clone::<Dice>()
        .add_systems(GgrsSchedule, (read_moves, steer, fly, renew::<Rollback>).chain())
        .update();
    populate::<Rollback>(entities, &mut app.world_mut().commands());
    app.world_mut().flush();
    app
}

#[derive(Serialize, Deserialize)]
pub(super) struct Seat {
    address: SocketAddr,
    /// Where the network leads to each player.
    aliases: Vec<SocketAddr>,
}

pub(super) fn play(entities: usize, time: Duration) -> Result<Outcome> {
    let (network, address) = (Network::new(ROUND_TRIP), bind()?.local_addr()?);
    let (sockets, others): (Vec<_>, Vec<_>) =
        (1..PLAYERS).map(|_| Socket::bind()).collect::<Result<_>>()?;
    let aliases = [address].into_iter().chain(others).map(|real| network.alias(real));
    let aliases = aliases.collect::<Result<Vec<_>, _>>()?;
    let others = start_players((1..PLAYERS).zip(sockets), &aliases, &inputs()?);
    let seat = super::Seat::Ggrs(Seat { address, aliases });
    let outcome = outcome_of(Task { entities, time, seat }.start()?)?;
    others.finish().map(|()| outcome)
}

pub(super) fn app(Seat { address, aliases }: Seat, entities: usize) -> Result<App> {
    let (mut app, inputs) = (game(entities), inputs()?);
    let session = session_builder::<Config>(0, &aliases)?
        .start_p2p_session(Socket::new(UdpSocket::bind(address)?)?)?;
    let hold = move |frame: Res<RollbackFrameCount>, mut commands: Commands| {
        commands
            .insert_resource(LocalInputs::<Config>([(0, inputs.pad(0, frame.0 as usize))].into()));
    };
    app.add_systems(ReadInputs, hold).insert_resource(Session::P2P(session));
    Ok(app)
}

pub(super) fn progress(app: &App) -> Result<[u64; 2]> {
    let ticks = u64::try_from(app.world().resource::<RollbackFrameCount>().0)?;
    Ok([ticks, app.world().resource::<Runs>().0 - ticks])
}

/// Runs the schedules in the order in which a session asks for them.
pub(super) fn steps(entities: usize) -> Result<Steps> {
    let mut app = game(entities);
    let world = app.world_mut();
    let tick = |world: &mut World, saves: bool| {
        if saves {
            world.run_schedule(SaveWorld);
        }
        world.resource_mut::<RollbackFrameCount>().0 += 1;
        world.run_schedule(AdvanceWorld);
    };
    let next = |world: &mut World| {
        let frame = world.resource::<RollbackFrameCount>().0;
        world.insert_resource(ConfirmedFrameCount(frame - DEPTH as i32));
        world.clear_trackers();
        timed(|| {
            tick(world, true);
            Ok(())
        })
    };
    let plain = median(|| next(world))?;
    let rollback = median(|| {
        next(world)?;
        world.resource_mut::<RollbackFrameCount>().0 -= DEPTH as i32;
        timed(|| {
            world.run_schedule(LoadWorld);
            // The state that was loaded is not saved again.
            (0..DEPTH).for_each(|step| tick(world, step > 0));
            Ok(())
        })
    })?;
    Ok([plain, rollback])
}
