//! What the app's world sees of rollbacks.

use std::collections::{BTreeMap, BTreeSet};

use bevy_ecs::prelude::*;
use bevy_hushnet::{EcsGame, Inputs, Mirror, SimId};
use hushnet::{Game, PlayerId, Rng, Setup};
use hushnet_base::player_id;
use hushnet_sim::{Fact, FactKind, Timeline};

use crate::generated::{Aim, Generated, Heat, Owner, Serial, Shared};

components! {
    struct Sprite(u64);
    struct Shot(PlayerId);
    struct Height(u8);
}

/// A predicted game of two players, and the world that shows it.
struct Shown<G: Game> {
    timeline: Timeline<G>,
    mirror: Mirror,
    world: World,
}

#[derive(Resource, Default)]
struct Despawned(Vec<Entity>);

impl<G: EcsGame<Input = i8>> Shown<G> {
    fn new(area: &str) -> Self {
        let first =
            hushnet_sim::World::create(&area.parse().unwrap(), &Setup::default(), (0, 60), 1);
        let mut timeline = Timeline::new(first.unwrap(), u64::MAX, Vec::new());
        for player in [1, 2].map(player_id) {
            timeline.insert(0, Fact { player, kind: FactKind::join("bot") });
        }
        let mut world = World::new();
        world.init_resource::<Despawned>();
        world.add_observer(|it: On<Despawn, SimId>, mut all: ResMut<Despawned>| {
            all.0.push(it.entity)
        });
        Self { timeline, mirror: Mirror::default(), world }
    }

    fn hold(&mut self, player: u64, tick: u64, value: i8) {
        let kind = FactKind::Input { sequence: tick + 1, value };
        self.timeline.insert(tick, Fact { player: player_id(player), kind });
    }

    fn frame(&mut self, head: u64) {
        self.world.clear_trackers();
        self.timeline.advance(head).unwrap();
        self.mirror.update(&mut self.world, self.timeline.present().game().ecs());
    }

    fn changed<T: Component>(&mut self) -> BTreeSet<SimId> {
        self.world.query_filtered::<&SimId, Changed<T>>().iter(&self.world).copied().collect()
    }
}

#[test]
fn a_late_spawn_takes_nobody_s_entity_and_an_undone_one_goes_away_once() {
    fn fire(inputs: Inputs<Duel>, mut commands: Commands) {
        for player in inputs.players() {
            if inputs.number() == 3 && inputs.query(player, |stick| *stick > 0) {
                commands.spawn((Shot(player), Height(0)));
            }
        }
    }
    game!(Duel, |rules| _ = rules.identity::<Shot>().component::<Height>().add_systems(fire));
    let mut shown = Shown::<Duel>::new("main");
    let shots = |world: &mut World| -> BTreeMap<_, _> {
        world
            .query::<(Entity, &Shot)>()
            .iter(world)
            .map(|(entity, shot)| (shot.0, entity))
            .collect()
    };
    shown.hold(2, 1, 100);
    shown.frame(6);
    let second = shots(&mut shown.world)[&player_id(2)];
    shown.world.entity_mut(second).insert(Sprite(2));

    // The first player's shot is spawned before the second's.
    shown.hold(1, 1, 100);
    shown.frame(7);
    let first = shots(&mut shown.world)[&player_id(1)];
    assert_eq!(shots(&mut shown.world)[&player_id(2)], second);
    assert_eq!([first, second].map(|it| shown.world.get::<Sprite>(it)), [None, Some(&Sprite(2))]);
    assert_eq!(shown.changed::<Height>().len(), 1);

    shown.hold(2, 2, 0);
    (8..12).for_each(|head| shown.frame(head));
    assert_eq!(shown.timeline.counts().rollbacks, 2);
    assert_eq!(shown.world.resource::<Despawned>().0, [second]);
    assert_eq!(shots(&mut shown.world), [(player_id(1), first)].into());
}

/// What the app can see of one entity, with ids for its references.
#[derive(Debug, PartialEq)]
struct Seen {
    serial: Option<Serial>,
    heat: Option<Heat>,
    owner: Option<Owner>,
    aim: Option<Option<SimId>>,
    parent: Option<SimId>,
}

fn seen_in_state(game: &Generated) -> BTreeMap<SimId, Seen> {
    let seen = game.ecs().entities().map(|it| {
        let (serial, heat, owner) = (it.get().cloned(), it.get().cloned(), it.get().cloned());
        let aim = it.get().map(|aim: &Aim| SimId::in_field(aim.0));
        let parent = it.get().and_then(|parent: &ChildOf| SimId::in_field(parent.0));
        (it.id(), Seen { serial, heat, owner, aim, parent })
    });
    seen.collect()
}

fn seen_in_world(world: &mut World) -> BTreeMap<SimId, Seen> {
    let mut mirrored = world.query::<(EntityRef, &SimId)>();
    let id_of = |entity| world.get::<SimId>(entity).copied();
    let seen = mirrored.iter(world).map(|(it, &id)| {
        let (serial, heat, owner) = (it.get().cloned(), it.get().cloned(), it.get().cloned());
        let aim = it.get().map(|aim: &Aim| id_of(aim.0));
        let parent = it.get().and_then(|parent: &ChildOf| id_of(parent.0));
        (id, Seen { serial, heat, owner, aim, parent })
    });
    seen.collect()
}

/// Each parent's children in order, from the state's JSON, which is the only way to read them.
fn children_in_state(game: &Generated) -> BTreeMap<SimId, Vec<SimId>> {
    let json = serde_json::to_value(game.ecs()).unwrap();
    let tables = json["tables"].as_array().unwrap().iter().filter_map(|table| {
        let children: Vec<_> =
            serde_json::from_value(table["components"].get("Children")?.clone()).unwrap();
        Some(
            serde_json::from_value::<Vec<_>>(table["ids"].clone())
                .unwrap()
                .into_iter()
                .zip(children),
        )
    });
    tables.flatten().collect()
}

#[test]
fn the_world_shows_the_state_and_changes_no_more_than_it_must() {
    for seed in 0..4 {
        let (mut shown, rng) =
            (Shown::<Generated>::new(&format!("room-{seed}")), &mut Rng::new(seed));
        let (mut before, mut entities) = (BTreeMap::<_, Seen>::new(), BTreeMap::new());
        let mut despawns = 0;
        for head in 10..400 {
            shown.hold(1 + head % 2, head - 1 - rng.below(8), rng.bits() as i8);
            shown.timeline.seal(head - 9);
            let shared_before = shown.world.get_resource::<Shared>().cloned();
            // Some frames have only a correction.
            shown.frame(head - rng.below(2));
            let game = shown.timeline.present().game().clone();
            let now = seen_in_state(&game);
            assert_eq!(seen_in_world(&mut shown.world), now, "seed {seed}");

            let is_new_heat = |(id, it): &(&SimId, &Seen)| {
                it.heat.is_some() && before.get(*id).is_none_or(|old| old.heat != it.heat)
            };
            assert_eq!(
                shown.changed::<Heat>(),
                now.iter().filter(is_new_heat).map(|it| *it.0).collect()
            );
            let is_new_parent = |(id, it): &(&SimId, &Seen)| {
                it.parent.is_some() && before.get(*id).is_none_or(|old| old.parent != it.parent)
            };
            assert_eq!(
                shown.changed::<ChildOf>(),
                now.iter().filter(is_new_parent).map(|it| *it.0).collect()
            );
            let world = &mut shown.world;
            assert_eq!(
                world.is_resource_changed::<Shared>(),
                shared_before.as_ref() != world.get_resource()
            );

            let mut gone: Vec<_> =
                entities.extract_if(.., |id, _| !now.contains_key(id)).map(|it| it.1).collect();
            let mut despawned = std::mem::take(&mut world.resource_mut::<Despawned>().0);
            gone.sort();
            despawned.sort();
            assert_eq!(despawned, gone);
            despawns += gone.len();
            for &id in now.keys() {
                let entity = shown.mirror.entity(id).unwrap();
                let add_sprites = || {
                    world
                        .entity_mut(entity)
                        .insert(Sprite(entity.to_bits()))
                        .with_child(Sprite(0))
                        .id()
                };
                assert_eq!(*entities.entry(id).or_insert_with(add_sprites), entity);
                assert_eq!(world.get(entity), Some(&Sprite(entity.to_bits())));
            }
            assert_eq!(world.query::<&Sprite>().iter(world).count(), 2 * now.len());
            for (parent, children) in children_in_state(&game) {
                let listed = world.get::<Children>(entities[&parent]).unwrap().iter();
                assert!(listed.filter_map(|it| world.get::<SimId>(it)).eq(&children));
            }
            before = now;
        }
        assert!(shown.timeline.counts().rollbacks > 30 && despawns > 10, "seed {seed}: {despawns}");
        shown.mirror.clear(&mut shown.world);
        assert_eq!(shown.world.query::<&Sprite>().iter(&shown.world).count(), 0);
    }
}
