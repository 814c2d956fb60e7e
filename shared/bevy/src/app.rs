//! The plugin that runs a peer in a Bevy app.

mod interpolation;
mod session;

use std::marker::PhantomData;

use bevy_app::{App, Plugin, RunFixedMainLoop, RunFixedMainLoopSystems};
use bevy_ecs::{prelude::*, schedule::ScheduleLabel};
use bevy_state::prelude::*;
use hushnet::{EffectEvent, Error, Event, Game};
pub use interpolation::Interpolation;
pub use session::{Intent, PeerState, Session};

use crate::{Ecs, EcsGame, Mirror};

/// Runs the app's [`Session`] once in each frame, before `Update`, and mirrors its game.
///
/// Add it after `DefaultPlugins`, or after `StatesPlugin`. An app can have it for one game.
pub struct HushnetPlugin<G>(PhantomData<fn() -> G>);

impl<G> Default for HushnetPlugin<G> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

/// The schedule for the systems that set the [`Intent`]. It runs just before the game does.
#[derive(ScheduleLabel, Clone, Debug, PartialEq, Eq, Hash)]
pub struct ReadInputs;

/// The system that runs and mirrors the game, in `RunFixedMainLoop`.
#[derive(SystemSet, Clone, Debug, PartialEq, Eq, Hash)]
pub struct HushnetSystems;

/// An effect that the game has emitted. It arrives once as predicted, and once as confirmed or
/// cancelled.
#[derive(Message)]
pub struct EffectMessage<G: Game>(pub EffectEvent<G::Effect>);

/// Something that has happened to the peer, such as the loss of its seat.
#[derive(Message)]
pub struct PeerMessage<G: Game>(pub Event<G>);

/// An error of the peer, which is also logged. If it is permanent, the state becomes
/// [`PeerState::Failed`].
#[derive(Message)]
pub struct ErrorMessage(pub Error);

impl<G: EcsGame> Plugin for HushnetPlugin<G> {
    fn build(&self, app: &mut App) {
        let run = run_frame::<G>.in_set(HushnetSystems);
        app.init_state::<PeerState>()
            .init_resource::<Intent<G>>()
            .init_schedule(ReadInputs)
            .add_message::<EffectMessage<G>>()
            .add_message::<PeerMessage<G>>()
            .add_message::<ErrorMessage>()
            .add_systems(
                RunFixedMainLoop,
                run.in_set(RunFixedMainLoopSystems::BeforeFixedMainLoop),
            );
        // The app's systems can then read the game's resources before there is a session.
        let (first, mut mirror) = (Ecs::<G>::new(), Mirror::default());
        mirror.update(app.world_mut(), &first.unwrap_or_else(|refusal| panic!("{refusal}")));
        app.insert_resource(mirror);
    }
}

fn run_frame<G: EcsGame>(world: &mut World) {
    world.run_schedule(ReadInputs);
    let mut mirror = std::mem::take(&mut *world.resource_mut::<Mirror>());
    let state = advance::<G>(world, &mut mirror);
    *world.resource_mut() = mirror;
    if *world.resource::<State<PeerState>>() != state {
        world.resource_mut::<NextState<PeerState>>().set(state);
    }
}

fn advance<G: EcsGame>(world: &mut World, mirror: &mut Mirror) -> PeerState {
    let intent = world.resource::<Intent<G>>().clone();
    let Some(mut session) = world.get_resource_mut::<Session<G>>() else {
        mirror.clear(world);
        return PeerState::Offline;
    };
    let old_area = session.frame().map(|frame| frame.area().clone());
    let (outcome, state) = (session.advance(&intent), session.state());
    match outcome {
        Ok(Some(frame)) => {
            if old_area.as_ref() != Some(frame.area()) {
                mirror.clear(world);
            }
            mirror.update(world, frame.state().ecs());
            world.write_message_batch(frame.effects().iter().cloned().map(EffectMessage::<G>));
            world.write_message_batch(frame.events().iter().cloned().map(PeerMessage));
        }
        Ok(None) if old_area.is_none() => mirror.clear(world),
        Ok(None) => {}
        Err(error) => {
            tracing::error!("hushnet: {error}");
            world.write_message(ErrorMessage(error));
        }
    }
    state
}
