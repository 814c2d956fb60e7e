//! The game that both libraries run. Each ship leaves a trail of particles, which last five seconds.

use bevy::ecs::prelude::*;
use hushnet_arcade::Pad;
use hushnet_base::Rng;
use serde::{Deserialize, Serialize};

use super::PLAYERS;

const LIFE_TICKS: u64 = 300;

#[derive(Component, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Position([f32; 3]);

#[derive(Component, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Velocity([f32; 3]);

#[derive(Component, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct TicksLeft(u32);

#[derive(Component, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Ship(usize);

#[derive(Resource, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Dice(Rng);

impl Default for Dice {
    fn default() -> Self {
        Self(Rng::new(1))
    }
}

/// What each player does in this tick. Each library has one system of its own, which sets it.
#[derive(Resource, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Moves(pub [(i8, bool); PLAYERS]);

pub(super) fn move_of(pad: &Pad) -> (i8, bool) {
    (pad.heading(), pad.jump)
}

/// What a library needs on each entity besides the game's components.
pub(super) trait Marker:
    Bundle<Effect: bevy::ecs::bundle::NoBundleEffect> + Default
{
}

impl<T: Bundle<Effect: bevy::ecs::bundle::NoBundleEffect> + Default> Marker for T {}

fn particle(dice: &mut Dice, at: Position, ticks: u64) -> (Position, Velocity, TicksLeft) {
    (at, Velocity([0; 3].map(|_| dice.0.range(-200..200) as f32)), TicksLeft(ticks as u32))
}

pub(super) fn populate<M: Marker>(entities: usize, commands: &mut Commands) {
    let (origin, dice) = (Position([0.0; 3]), &mut Dice::default());
    for seat in 0..PLAYERS {
        commands.spawn((Ship(seat), origin, M::default()));
    }
    for number in PLAYERS..entities {
        commands.spawn((particle(dice, origin, 1 + number as u64 % LIFE_TICKS), M::default()));
    }
}

pub(super) fn steer(moves: Res<Moves>, mut ships: Query<(&Ship, &mut Position)>) {
    for (ship, mut at) in &mut ships {
        let (heading, jump) = moves.0[ship.0];
        at.0[0] += f32::from(heading);
        at.0[1] = if jump { at.0[1] + 1.0 } else { 0.0 };
    }
}

pub(super) fn fly(mut particles: Query<(&mut Position, &mut Velocity)>) {
    for (mut at, mut velocity) in &mut particles {
        velocity.0[1] -= 200.0 / 60.0;
        at.0 = [0, 1, 2].map(|axis| at.0[axis] + velocity.0[axis] / 60.0);
    }
}

/// Replaces each particle that has expired with a new one at a ship.
pub(super) fn renew<M: Marker>(
    mut particles: Query<(Entity, &mut TicksLeft)>,
    ships: Query<(&Ship, &Position)>,
    mut dice: ResMut<Dice>,
    mut commands: Commands,
) {
    for (entity, mut left) in &mut particles {
        left.0 -= 1;
        if left.0 == 0 {
            let seat = dice.0.below(PLAYERS as u64) as usize;
            let (_, &at) =
                ships.iter().find(|(ship, _)| ship.0 == seat).expect("each seat has a ship");
            commands.entity(entity).despawn();
            commands.spawn((particle(&mut dice, at, LIFE_TICKS), M::default()));
        }
    }
}
