//! The rules: shoot the comets that the audience calls down.

use bevy_ecs::prelude::*;
use bevy_hushnet::{Ecs, EcsGame, Inputs, Outputs, Rules, SimRng};
use hushnet::{AreaId, Game, PlayerId, Refusal, Setup, Tick};
use serde::{Deserialize, Serialize};

/// How far the field reaches from its centre, in pixels.
pub const EDGE: i32 = 280;

#[derive(Clone, Serialize, Deserialize)]
pub struct Comets(Ecs<Comets>);

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pad {
    pub stick: i8,
    pub fire: bool,
}

#[derive(Component, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Position(pub i32, pub i32);

#[derive(Component, Clone, PartialEq, Serialize, Deserialize)]
pub struct Speed(i32);

#[derive(Component, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ship(pub PlayerId);

#[derive(Component, Clone, PartialEq, Serialize, Deserialize)]
pub struct Score(pub u32);

#[derive(Component, Clone, PartialEq, Serialize, Deserialize)]
pub struct LoadedAt(u64);

/// A shot, and the ship that has fired it.
#[derive(Component, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shot(#[entities] pub Entity);

#[derive(Component, Clone, PartialEq, Serialize, Deserialize)]
pub struct Comet;

/// How many cheers have been answered with a comet.
#[derive(Resource, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cheers(u64);

fn seat(inputs: Inputs<Comets>, ships: Query<(Entity, &Ship)>, mut commands: Commands) {
    for (entity, _) in ships.iter().filter(|(_, ship)| inputs.left().contains(&ship.0)) {
        commands.entity(entity).despawn();
    }
    for join in inputs.joined() {
        commands.spawn((Ship(join.player), Position(0, 30 - EDGE), Score(0), LoadedAt(0)));
    }
}

fn steer(
    inputs: Inputs<Comets>,
    mut ships: Query<(Entity, &Ship, &mut Position, &mut LoadedAt)>,
    mut commands: Commands,
) {
    for (entity, &Ship(player), mut at, mut loaded_at) in &mut ships {
        // A stick trembles all the time, but this answer seldom changes.
        let lean = inputs.query(player, |pad| i32::from(pad.stick / 40).signum());
        at.0 = (at.0 + 4 * lean).clamp(-EDGE, EDGE);
        if inputs.number() >= loaded_at.0 && inputs.query(player, |pad| pad.fire) {
            loaded_at.0 = inputs.number() + 15;
            commands.spawn((Shot(entity), *at, Speed(9)));
        }
    }
}

fn rain(
    inputs: Inputs<Comets>,
    mut cheers: ResMut<Cheers>,
    mut rng: ResMut<SimRng>,
    mut commands: Commands,
) {
    let answered = cheers.0;
    let is_cheered = inputs.crowd(move |crowd| crowd.cheers(0) > answered);
    if is_cheered {
        cheers.0 = inputs.crowd(|crowd| crowd.cheers(0));
    }
    if is_cheered || rng.chance(1, 25) {
        let x = rng.range(-i64::from(EDGE)..i64::from(EDGE)) as i32;
        commands.spawn((Comet, Position(x, EDGE), Speed(rng.range(-3..0) as i32)));
    }
}

fn fly(mut flying: Query<(Entity, &mut Position, &Speed)>, mut commands: Commands) {
    for (entity, mut at, speed) in &mut flying {
        at.1 += speed.0;
        if at.1.abs() > EDGE {
            commands.entity(entity).despawn();
        }
    }
}

fn hit(
    shots: Query<(Entity, &Shot, &Position)>,
    comets: Query<(Entity, &Position), With<Comet>>,
    mut scores: Query<&mut Score>,
    mut outputs: Outputs<Comets>,
    mut commands: Commands,
) {
    for (comet, at) in &comets {
        let is_near = |other: &Position| (at.0 - other.0).abs().max((at.1 - other.1).abs()) < 16;
        if let Some((shot, &Shot(ship), _)) = shots.iter().find(|(.., other)| is_near(other)) {
            if let Ok(mut score) = scores.get_mut(ship) {
                score.0 += 1;
            }
            commands.entity(shot).try_despawn();
            commands.entity(comet).despawn();
            outputs.emit(*at);
        }
    }
}

impl EcsGame for Comets {
    fn build(rules: &mut Rules<Self>) {
        rules.identity::<Ship>().identity::<Shot>().resource::<Cheers>();
        rules.component::<Position>().component::<Speed>().component::<Comet>();
        rules.component::<Score>().component::<LoadedAt>();
        rules.add_systems((seat, steer, rain, fly, hit)).chain();
    }

    fn ecs(&self) -> &Ecs<Self> {
        &self.0
    }
}

impl Game for Comets {
    const ID: &'static str = "comets/1";
    type Input = Pad;
    type Command = ();
    type Message = ();
    /// Where a comet was hit.
    type Effect = Position;

    fn create(area: &AreaId, _: &Setup) -> Result<Self, Refusal> {
        if area.as_str() == "main" {
            Ecs::new().map(Self)
        } else {
            Err(Refusal::no_such_area(area))
        }
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        self.0.tick(cx);
    }
}
