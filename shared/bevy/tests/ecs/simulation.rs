//! Every peer reaches the state of a plain replay.

use bevy_ecs::prelude::*;
use bevy_hushnet::{EcsGame, Inputs};
use hushnet::{Check, Setup, TestArea};
use hushnet_sim::{Record, World};

use crate::generated::{Generated, simulate};

#[test]
fn a_generated_game_equals_its_replay_under_faults_and_late_joins() {
    for seed in [0, 3] {
        let report = simulate(seed).unwrap();
        assert!(report.failures().is_empty() && report.rollbacks > 0, "seed {seed}: {report:?}");
    }
}

#[test]
fn a_world_that_is_restored_at_every_tick_has_the_same_order() {
    let checked = Check::<Generated>::new().ticks(200).run().unwrap();
    assert!(checked.rollbacks > 0 && checked.rollbacks < checked.raw_rollbacks, "{checked:?}");
    assert!(checked.queries[0].site.contains("generated.rs"), "{checked:?}");
}

components! {
    struct Number(u8);
    struct A;
    struct B;
    struct C;
}

#[derive(Resource, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
struct Seen(Vec<u8>);

#[test]
fn tables_are_visited_in_the_order_of_their_names_even_in_the_tick_that_makes_them() {
    fn spawn(inputs: Inputs<Sorted>, mut commands: Commands) {
        if inputs.number() == 0 {
            commands.spawn(Number(7));
            commands.spawn((Number(6), C));
            commands.spawn((Number(2), A, C));
            commands.spawn((Number(4), B, C));
        } else {
            commands.spawn((Number(5), B));
            commands.spawn((Number(3), A));
            commands.spawn((Number(1), A, B));
            commands.spawn((Number(0), A, B, C));
        }
        // This makes a table, and no entity.
        commands.spawn_batch(Vec::<ChildOf>::new());
    }
    fn look(numbers: Query<&Number>, mut seen: ResMut<Seen>) {
        seen.0 = numbers.iter().map(|number| number.0).collect();
    }
    game!(Sorted, |rules| {
        rules.component::<Number>().component::<C>().component::<B>().component::<A>();
        rules.resource::<Seen>().add_systems((spawn, look)).chain();
    });
    let mut area = TestArea::<Sorted>::new().unwrap();
    area.run(2);
    let ecs = area.game().ecs();
    assert_eq!(ecs.resource::<Seen>().0, [0, 1, 2, 3, 4, 5, 6, 7]);
    assert!(ecs.with::<Number>().map(|(_, number)| number.0).eq(0..8));
}

#[test]
fn a_tick_that_runs_twice_gives_no_id_twice() {
    game!(Spawner, |rules| _ =
        rules.add_systems(|mut commands: Commands| _ = commands.spawn_empty()));
    let mut world =
        World::<Spawner>::create(&Default::default(), &Setup::default(), (0, 60), 1).unwrap();
    world.corrupt().unwrap();
    world.step(&[], &mut Record::default()).unwrap();
    let ids: Vec<_> = world.game().ecs().entities().map(|entity| entity.id()).collect();
    assert!(ids.len() == 2 && ids[0] != ids[1], "{ids:?}");
}
