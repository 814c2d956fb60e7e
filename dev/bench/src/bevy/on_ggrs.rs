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
    baseline::Socket,
    loop_threads::{Counts, Frames, LoopThreads},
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
    number: usize,
    address: SocketAddr,
    /// Where the network leads to each player.
    aliases: Vec<SocketAddr>,
}

/// The other players have only the ships, because two cores cannot run the large game four times.
pub(super) fn play(entities: usize, time: Duration) -> Result<Outcome> {
    let network = Network::new(ROUND_TRIP);
    let reserved = (0..PLAYERS).map(|_| bind()).collect::<Result<Vec<_>, _>>()?;
    let addresses = reserved.iter().map(UdpSocket::local_addr).collect::<Result<Vec<_>, _>>()?;
    let aliases =
        addresses.iter().map(|&real| network.alias(real)).collect::<Result<Vec<_>, _>>()?;
    drop(reserved);
    let seat = |number| Seat { number, address: addresses[number], aliases: aliases.clone() };
    let mut others = LoopThreads::default();
    others.add((1..PLAYERS).map(seat).map(|seat| {
        move |mut frames: Frames, _: &Counts| {
            let mut app = app(seat, PLAYERS)?;
            while frames.wait() {
                app.update();
            }
            Ok(())
        }
    }));
    let outcome = outcome_of(Task { entities, time, seat: super::Seat::Ggrs(seat(0)) }.start()?)?;
    others.finish().map(|()| outcome)
}

pub(super) fn app(Seat { number, address, aliases }: Seat, entities: usize) -> Result<App> {
    let (mut app, inputs) = (game(entities), inputs()?);
    let mut builder =
        SessionBuilder::<Config>::new().with_num_players(PLAYERS)?.with_input_delay(0);
    for (seat, alias) in aliases.into_iter().enumerate() {
        let kind = if seat == number { PlayerType::Local } else { PlayerType::Remote(alias) };
        builder = builder.add_player(kind, seat)?;
    }
    let session = builder.start_p2p_session(Socket::new(UdpSocket::bind(address)?)?)?;
    let hold = move |frame: Res<RollbackFrameCount>, mut commands: Commands| {
        commands.insert_resource(LocalInputs::<Config>(
            [(number, inputs.pad(number, frame.0 as usize))].into(),
        ));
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
    // With no session it is zero, and no snapshot would be kept.
    world.remove_resource::<bevy_ggrs::MaxPredictionWindow>();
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
