//! Moves the ball and the players by one tick, with rapier.
//!
//! The game's state holds only each disc's position and velocity. Each tick builds a rapier world
//! from those and from the nearby parts of the arena. So a snapshot stays small, however large the
//! arena is.

use std::collections::BTreeMap;

use rapier2d::prelude::{ColliderBuilder, PhysicsWorld, RigidBodyBuilder, Vector};
use serde::{Deserialize, Serialize};

use crate::setup::Arena;

pub const BALL_RADIUS: f32 = 0.4;
pub const PLAYER_RADIUS: f32 = 0.6;
/// How far a goal extends behind its line.
pub const GOAL_DEPTH: f32 = 1.4;
/// At this speed, in metres a second, no disc passes through anything within one tick.
const TOP_SPEED: f32 = 22.0;
/// Half the thickness of a wall.
const WALL: f32 = 2.0;

/// The ball or a player.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Disc {
    pub at: [f32; 2],
    pub velocity: [f32; 2],
}

impl Disc {
    pub fn resting(at: [f32; 2]) -> Self {
        Self { at, velocity: [0.0; 2] }
    }

    pub fn accelerate(&mut self, direction: [f32; 2], by: f32) {
        self.velocity = [0, 1].map(|axis| self.velocity[axis] + direction[axis] * by);
    }
}

/// The vector from one point to another.
pub fn between(from: [f32; 2], to: [f32; 2]) -> [f32; 2] {
    [to[0] - from[0], to[1] - from[1]]
}

/// A square root is the same on every machine, unlike `hypot`.
pub fn length([x, y]: [f32; 2]) -> f32 {
    (x * x + y * y).sqrt()
}

/// The vector, scaled down if it is longer than `most`.
pub fn capped(vector: [f32; 2], most: f32) -> [f32; 2] {
    let scale = most / length(vector).max(most);
    vector.map(|part| part * scale)
}

/// Runs one tick of `seconds`.
pub fn step(arena: &Arena, seconds: f32, ball: &mut Disc, players: Vec<&mut Disc>) {
    let mut world = PhysicsWorld::new();
    world.gravity = Vector::ZERO;
    world.integration_parameters.dt = seconds;
    add_walls(&mut world, arena);
    let mut discs = players;
    discs.insert(0, ball);
    let near = discs.iter().flat_map(|disc| arena.bumpers_near(disc.at, 2.0 * PLAYER_RADIUS));
    for [x, y, radius] in near.collect::<BTreeMap<_, _>>().into_values() {
        let bumper = ColliderBuilder::ball(radius).translation(Vector::new(x, y));
        world.insert_collider(bumper.restitution(1.0).friction(0.0), None);
    }
    let add = |(index, disc): (usize, &&mut Disc)| {
        let (radius, mass, damping, bounce) =
            if index == 0 { (BALL_RADIUS, 0.4, 0.7, 0.8) } else { (PLAYER_RADIUS, 2.0, 4.0, 0.2) };
        let body = RigidBodyBuilder::dynamic()
            .translation(disc.at.into())
            .linvel(capped(disc.velocity, TOP_SPEED).into())
            .linear_damping(damping)
            .lock_rotations();
        let shape = ColliderBuilder::ball(radius).mass(mass).restitution(bounce).friction(0.0);
        world.insert(body, shape).0
    };
    let handles: Vec<_> = discs.iter().enumerate().map(add).collect();
    world.step();
    for (disc, handle) in discs.into_iter().zip(handles) {
        let body = &world.bodies[handle];
        *disc = Disc { at: body.translation().into(), velocity: body.linvel().into() };
    }
}

fn add_walls(world: &mut PhysicsWorld, arena: &Arena) {
    let (right, bottom, post) = (arena.width / 2.0, arena.height / 2.0, arena.goal / 2.0);
    let mut add = |[x, y]: [f32; 2], [half_width, half_height]: [f32; 2]| {
        let wall = ColliderBuilder::cuboid(half_width, half_height).translation(Vector::new(x, y));
        world.insert_collider(wall.restitution(0.8).friction(0.0), None);
    };
    for side in [-1.0, 1.0] {
        add([0.0, side * (bottom + WALL)], [right + 2.0 * WALL, WALL]);
        add([side * (right + GOAL_DEPTH + WALL), 0.0], [WALL, bottom]);
        for end in [-1.0, 1.0] {
            add([side * (right + WALL), end * (post + bottom)], [WALL, bottom]);
        }
    }
}
