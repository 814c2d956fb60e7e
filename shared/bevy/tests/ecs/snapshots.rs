//! What is stored, and what a damaged or older snapshot gives.

use bevy_ecs::prelude::*;
use bevy_hushnet::{EcsGame, Mirror, SimId};
use hushnet::{Rng, Setup, TestArea};
use hushnet_sim::{Record, World as SimWorld};

use crate::generated::Generated;

components! {
    struct Mass(u8);
    struct Colour(String);
}

#[derive(Resource, Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
struct Round(u8);

fn spawn_family(mut commands: Commands) {
    commands.spawn((Mass(9), children![Mass(1), Mass(2)]));
}

game!(Old, |rules| _ = rules.component::<Mass>().add_startup_systems(spawn_family));
game!(New, |rules| _ = rules.resource::<Round>().component::<Colour>().component::<Mass>());

/// `Old` after one tick, in format 1 of this crate. Stored areas and recordings hold such bytes.
const FORMAT_1: &str = "01000202074368696c644f6602d9d4b78c08d9d4b78c08044d61737302010202aef2e1920dadf2e1920d\
                        02084368696c6472656e0102aef2e1920dadf2e1920d044d617373010901d9d4b78c08";

#[test]
fn the_stored_form_stays_the_same_and_opens_with_more_types_registered() {
    let mut area = TestArea::<Old>::new().unwrap();
    area.run(1);
    let bytes = postcard::to_stdvec(area.game()).unwrap();
    assert_eq!(hex::encode(&bytes), FORMAT_1);

    let New(ecs) = postcard::from_bytes(&bytes).unwrap();
    let (child, parent) = ecs.with::<ChildOf>().next().unwrap();
    let parent = ecs.entity(SimId::in_field(parent.0).unwrap()).unwrap();
    assert_eq!((child.get(), parent.get()), (Some(&Mass(1)), Some(&Mass(9))));
    assert_eq!(ecs.resource::<Round>(), &Round(0));
}

#[test]
fn a_damaged_snapshot_is_refused_or_can_be_mirrored() {
    let mut area = TestArea::<Generated>::new().unwrap();
    for name in ["a", "b", "c"] {
        let player = area.join(name);
        area.hold(player, 100);
    }
    area.run(100);
    let (whole, rng) = (postcard::to_stdvec(area.game()).unwrap(), &mut Rng::new(1));
    let (mut world, mut mirror, mut refused) = (World::new(), Mirror::default(), 0);
    for round in 0..600 {
        let mut bytes = whole.clone();
        let (from, to) = [(); 2].map(|()| rng.below(bytes.len() as u64 - 5) as usize).into();
        match round % 2 {
            0 => bytes[to] = rng.bits() as u8,
            _ => bytes.copy_within(from..from + 5, to),
        }
        match postcard::from_bytes::<Generated>(&bytes) {
            Ok(game) => {
                mirror.update(&mut world, game.ecs());
                assert!(
                    world.query::<&SimId>().iter(&world).count() <= game.ecs().entities().count()
                );
            }
            Err(_) => refused += 1,
        }
    }
    assert!((100..550).contains(&refused), "{refused}");
}

#[test]
fn a_clone_is_not_changed_by_the_ticks_of_another() {
    let new = || {
        SimWorld::<Generated>::create(&Default::default(), &Setup::default(), (0, 60), 1).unwrap()
    };
    let (mut first, record) = (new(), &mut Record::default());
    let mut second = first.clone();
    (0..9).for_each(|_| first.step(&[], record).unwrap());
    assert_eq!(second.hash(), new().hash());
    (0..9).for_each(|_| second.step(&[], record).unwrap());
    assert_eq!(second.hash(), first.hash());
}
