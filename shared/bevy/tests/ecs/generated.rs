//! A family of ECS games for property tests. The area's name seeds the choice of rules.
//!
//! Players spawn, despawn, reparent, tag and refer to entities. Each pick is by position in a query,
//! and several sorts of query are hashed in their order. So any difference in order stays in the state.

use bevy_ecs::{entity::MapEntities, prelude::*};
use bevy_hushnet::{Ecs, EcsGame, Inputs, Outputs, Rules, SimIds, SimRng};
use hushnet::{AreaId, Bot, Error, Game, PlayerId, Refusal, Rng, Setup, Tick, Tools};
use hushnet_simnet::{Fault, FaultKind, Report, Scenario, Simulation, Who};
use serde::{Deserialize, Serialize};

/// No more entities are spawned while there are this many.
const CROWDED: usize = 30;
const ACTIONS: u64 = 11;

#[derive(Clone, Serialize, Deserialize)]
pub struct Generated {
    seed: u64,
    ecs: Ecs<Generated>,
}

/// A number that no other entity has had.
#[derive(Component, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Serial(pub u64);

#[derive(Component, Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[component(immutable)]
pub struct Owner(pub PlayerId);

#[derive(Component, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heat(pub u8);

#[derive(Component, Clone, PartialEq, Serialize, Deserialize)]
#[require(Heat)]
struct Burning;

/// It exists only in the middle of a tick.
#[derive(Component, Clone, PartialEq, Serialize, Deserialize)]
struct Touched;

/// Another entity, and the number that it must have.
#[derive(Component, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aim(#[entities] pub Entity, pub u64);

#[derive(Component, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[relationship(relationship_target = Followers)]
struct Follows(Entity);

#[derive(Component)]
#[relationship_target(relationship = Follows)]
struct Followers(Vec<Entity>);

#[derive(Resource, MapEntities, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shared {
    hash: u64,
    serials: u64,
    /// The actions that the players can take.
    actions: Vec<u64>,
    #[entities]
    newest: Option<Entity>,
}

impl Shared {
    fn mix(&mut self, value: u64) {
        self.hash = (self.hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    }

    fn next_serial(&mut self) -> Serial {
        self.serials += 1;
        Serial(self.serials)
    }
}

/// A player, and the number of what it does.
#[derive(Message)]
struct Action(PlayerId, u64);

fn choose_rules(mut rng: ResMut<SimRng>, mut shared: ResMut<Shared>, mut commands: Commands) {
    shared.actions =
        [0, 1, 2, 3, 4].into_iter().chain([(); 9].map(|()| rng.below(ACTIONS))).collect();
    commands.spawn_empty();
}

fn decide(inputs: Inputs<Generated>, shared: Res<Shared>, mut actions: MessageWriter<Action>) {
    let pick = |number: u64| shared.actions[(number % shared.actions.len() as u64) as usize];
    for (turn, player) in (0..).zip(inputs.turn_order()) {
        let threshold = (shared.hash >> 8) as i8;
        if (shared.hash >> 16) % 6 == turn % 6
            && inputs.query(player, move |stick| *stick > threshold)
        {
            actions.write(Action(player, pick(shared.hash >> 24)));
        }
    }
    for issued in inputs.commands() {
        actions.write(Action(issued.player, pick(u64::from(issued.command + issued.late_by))));
    }
    actions.write_batch(inputs.joined().iter().map(|join| Action(join.player, 1)));
}

fn act(
    mut actions: MessageReader<Action>,
    things: Query<(Entity, &Serial)>,
    mut shared: ResMut<Shared>,
    mut rng: ResMut<SimRng>,
    mut outputs: Outputs<Generated>,
    mut commands: Commands,
) {
    let all: Vec<_> = things.iter().collect();
    for &Action(player, action) in actions.read() {
        outputs.emit(action);
        let picks = rng.pick(&all).zip(rng.pick(&all));
        let Some((&(a, older), &(b, newer))) = picks.filter(|_| action > 1 || all.len() >= CROWDED)
        else {
            let parent = commands.spawn((shared.next_serial(), Owner(player))).id();
            for _ in 0..action.min(1) * rng.below(3) {
                commands.spawn((shared.next_serial(), Heat(0), ChildOf(parent)));
            }
            shared.newest = Some(parent);
            continue;
        };
        let (is_older, serial) = (older.0 < newer.0, older.0);
        // An earlier action of this tick may have despawned either entity.
        commands.queue(move |world: &mut World| {
            let Ok([_, _]) = world.get_entity([a, b]) else { return };
            let mut entity = world.entity_mut(b);
            match action {
                0..=2 => entity.despawn(),
                // A parent is older than its child, so there is no cycle.
                3 if is_older => _ = entity.insert(ChildOf(a)),
                3 => _ = entity.remove::<ChildOf>(),
                4 => _ = entity.insert(Aim(a, serial)),
                5 => _ = entity.insert(Burning),
                6 => _ = entity.remove::<Heat>(),
                7 => _ = entity.remove::<(Burning, Aim)>(),
                8 if is_older => _ = entity.insert(Follows(a)),
                9 => _ = entity.insert(Touched),
                _ => {
                    if let Some(mut children) = entity.get_mut::<Children>() {
                        let last = children.len() - 1;
                        children.swap(0, last);
                    }
                }
            }
        });
    }
}

/// The `Single` is often missing, and the queries after it must be in order all the same.
fn burn(
    only: Single<&Serial, With<Burning>>,
    mut hot: Query<&mut Heat>,
    mut shared: ResMut<Shared>,
) {
    for mut heat in &mut hot {
        shared.mix(only.0 + u64::from(heat.0));
        heat.0 = shared.hash as u8;
    }
}

/// Hashes the order of several sorts of query, and checks that every reference is right.
fn observe(
    everything: Query<Entity>,
    serials: Query<&Serial>,
    mut links: ParamSet<(Query<&Aim>, Query<&Followers>)>,
    families: Query<(Entity, &Children)>,
    parents: Query<&ChildOf>,
    ids: Res<SimIds>,
    mut shared: ResMut<Shared>,
) {
    let serial_of = |entity| serials.get(entity).map_or(0, |serial| serial.0);
    for entity in &everything {
        shared.mix(serial_of(entity));
        assert!(ids.id(entity).is_none_or(|id| ids.entity(id) == Some(entity)));
    }
    serials.iter().for_each(|serial| shared.mix(serial.0));
    let mut last = None;
    for &Aim(entity, serial) in &links.p0() {
        assert!([0, serial].contains(&serial_of(entity)), "a reference has changed its meaning");
        shared.mix(serial_of(entity) * 2 + u64::from(last.replace(entity) == Some(entity)));
    }
    let mut listed = 0;
    for (parent, children) in &families {
        for child in children.iter() {
            assert_eq!(parents.get(child).ok(), Some(&ChildOf(parent)));
            shared.mix(serial_of(child));
            listed += 1;
        }
    }
    assert_eq!(listed, parents.count(), "a child is not listed");
    links.p1().iter().flat_map(Followers::iter).for_each(|it| shared.mix(serial_of(it)));
    let newest = shared.newest.map_or(0, serial_of);
    shared.mix(newest + 1);
}

fn untouch(touched: Query<Entity, With<Touched>>, mut commands: Commands) {
    for entity in &touched {
        commands.entity(entity).remove::<Touched>();
    }
}

impl EcsGame for Generated {
    fn build(rules: &mut Rules<Self>) {
        rules.component::<Serial>().component::<Heat>().component::<Burning>();
        rules.component::<Touched>().component::<Aim>().identity::<Owner>();
        rules.relationship::<Follows>().resource::<Shared>().message::<Action>();
        rules.add_startup_systems(choose_rules);
        rules.add_systems(untouch).after(observe);
        rules.add_systems((decide, act, burn, observe)).chain();
    }

    fn ecs(&self) -> &Ecs<Self> {
        &self.ecs
    }
}

impl Game for Generated {
    const ID: &'static str = "generated-ecs/1";
    type Input = i8;
    type Command = u32;
    type Message = ();
    type Effect = u64;

    fn create(area: &AreaId, _: &Setup) -> Result<Self, Refusal> {
        let seed = area
            .as_str()
            .bytes()
            .fold(0, |seed: u64, byte| seed.wrapping_mul(31) ^ u64::from(byte));
        Ok(Self { seed, ecs: Ecs::new()? })
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        if self.ecs.resource::<Shared>().actions.is_empty() {
            *cx.rng() = Rng::new(self.seed);
        }
        self.ecs.tick(cx);
    }
}

impl Tools for Generated {
    fn bot(seed: u64) -> Box<dyn Bot<Self>> {
        Box::new(RandomBot(Rng::new(seed), 0))
    }
}

struct RandomBot(Rng, i8);

impl Bot<Generated> for RandomBot {
    fn intent(&mut self, _: &Generated, _: PlayerId) -> Option<i8> {
        self.1 = self.1.wrapping_add(self.0.range(-9..10) as i8);
        Some(self.1)
    }

    fn command(&mut self, _: &Generated, _: PlayerId) -> Option<u32> {
        self.0.chance(1, 25).then(|| self.0.below(100) as u32)
    }
}

/// Every fourth seed is a random mesh. The others are random hosted events, each with one more player
/// and one more watcher who join late.
pub fn scenario(seed: u64) -> Scenario {
    if seed % 4 == 3 {
        return Scenario::random_mesh(seed / 4);
    }
    let mut scenario = Scenario::random(seed);
    let who = vec![Who::Player(scenario.players), Who::Watcher(scenario.watchers)];
    let start = scenario.length * (1 + seed % 7) as u32 / 8;
    scenario.faults.push(Fault { kind: FaultKind::Join, who, start, length: None });
    Scenario { players: scenario.players + 1, watchers: scenario.watchers + 1, ..scenario }
}

pub fn simulate(seed: u64) -> Result<Report, Error> {
    Simulation::<Generated>::new(scenario(seed))?.finish(100)
}
