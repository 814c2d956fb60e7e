//! `check` names each mistake.

use bevy_ecs::{lifecycle::HookContext, prelude::*, world::DeferredWorld};
use bevy_hushnet::{Inputs, Outputs, SimId};
use hushnet::Check;

components! {
    #[derive(Default)]
    struct Health(u8);
    struct Armour;
    #[require(Health)]
    struct Monster;
    #[component(storage = "SparseSet")]
    struct Stunned;
    #[component(on_add = do_nothing)]
    struct Hooked;
    struct Unmarked(Entity);
}

mod other {
    components! { pub struct Health; }
}

#[derive(Resource, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
struct Gold(u32);

#[derive(Message, Event)]
struct Shout;

fn do_nothing(_: DeferredWorld, _: HookContext) {}
fn heal(_: Query<&mut Health>) {}
fn poison(_: Query<&mut Health>) {}
fn earn(_: ResMut<Gold>) {}
fn equip(mut commands: Commands) {
    commands.spawn(Armour);
}

/// Asserts that the check of a game with these rules fails with a message that has each of the parts.
macro_rules! assert_named {
    ($build:expr, $($part:literal),*) => {{
        game!(Faulty, $build);
        let error = Check::<Faulty>::without_tools().ticks(20).run().unwrap_err().to_string();
        $(assert!(error.contains($part), "{error}");)*
    }};
}

#[test]
fn a_type_that_is_not_registered() {
    fn disable(mut commands: Commands) {
        commands.spawn(bevy_ecs::entity_disabling::Disabled);
    }
    assert_named!(
        |rules| _ = rules.add_systems(heal),
        "`heal` uses `Health`, which is not registered"
    );
    assert_named!(
        |rules| _ = rules.add_systems(earn),
        "`earn` uses `Gold`, which is not registered"
    );
    assert_named!(
        |rules| _ = rules.add_systems(equip),
        "at tick 0",
        "`Armour`, which is not registered"
    );
    assert_named!(|rules| _ = rules.add_systems(disable), "`Disabled`, which is not registered");
    assert_named!(|rules| _ = rules.component::<Monster>(), "`#[require]`", "`Health`");
    assert_named!(
        |rules| _ = rules.add_systems(|| {}).run_if(resource_exists::<Gold>),
        "condition",
        "`Gold`"
    );
}

#[test]
fn state_that_is_kept_in_a_system() {
    fn count(_: Inputs<Quiet>, _: Local<u32>) {}
    fn react(_: Query<(), (With<Armour>, Changed<Health>)>) {}
    fn greet(_: Query<&Health, Added<Health>>) {}
    game!(Quiet, |_| {});
    assert_named!(|rules| _ = rules.add_systems(count), "`count` uses `Local`");
    assert_named!(|rules| _ = rules.add_systems(react), "`react` uses `Changed`");
    assert_named!(|rules| _ = rules.add_systems(greet), "`greet` uses `Added`");
    assert_named!(|rules| _ = rules.add_systems(|| {}).run_if(run_once), "`run_once` uses `Local`");
}

#[test]
fn a_type_that_cannot_be_registered_has_advice_of_its_own() {
    assert_named!(|rules| _ = rules.add_systems(|_: Query<&SimId>| {}), "`Res<SimIds>`");
    assert_named!(
        |rules| _ = rules.add_systems(|_: MessageReader<Shout>| {}),
        "`Messages<Shout>`",
        "`rules.message`"
    );
    assert_named!(
        |rules| _ = rules.add_systems(|mut commands: Commands| commands.trigger(Shout)),
        "no observers"
    );
    assert_named!(
        |rules| _ = rules.resource::<Gold>().add_systems(|| {}).run_if(resource_changed::<Gold>),
        "uses `resource_changed`"
    );
}

#[test]
fn an_ambiguous_order() {
    assert_named!(
        |rules| _ = rules.component::<Health>().add_systems((heal, poison)),
        "`heal`",
        "`poison`",
        "both use `Health`"
    );
    assert_named!(
        |rules| _ = rules.component::<Health>().component::<Armour>().add_systems((heal, equip)),
        "`heal`",
        "`equip`",
        "has `Commands`"
    );
    assert_named!(
        |rules| _ = rules.add_systems((|_: Outputs<Faulty>| {}, |_: Outputs<Faulty>| {})),
        "both have `Outputs`"
    );
    assert_named!(
        |rules| {
            rules.component::<Health>().add_systems(heal).after(poison);
            rules.add_systems(poison).after(heal);
        },
        "cannot be ordered",
        "`heal`",
        "`poison`"
    );
}

#[test]
fn systems_that_are_ordered_or_share_nothing_pass() {
    #[derive(SystemSet, Clone, Debug, PartialEq, Eq, Hash)]
    enum Phase {
        Early,
        Late,
    }
    fn ask(_: Inputs<Fine>) {}
    game!(Fine, |rules| {
        rules
            .component::<Health>()
            .resource::<Gold>()
            .configure_sets((Phase::Early, Phase::Late).chain());
        rules.add_systems((heal, earn, ask, ask)).in_set(Phase::Early);
        rules.add_systems(poison).in_set(Phase::Late);
        rules
            .add_systems(|| -> () { panic!("its condition is false") })
            .run_if(|gold: Res<Gold>| gold.0 > 0);
    });
    Check::<Fine>::without_tools().ticks(5).run().unwrap();
}

#[test]
fn a_type_that_cannot_be_restored() {
    fn remove(mut commands: Commands) {
        commands.remove_resource::<Gold>();
    }
    assert_named!(|rules| _ = rules.component::<Stunned>(), "`Stunned` has sparse set storage");
    assert_named!(|rules| _ = rules.component::<Hooked>(), "`Hooked` has hooks");
    assert_named!(
        |rules| _ = rules.component::<Health>().component::<other::Health>(),
        "named `Health`"
    );
    assert_named!(
        |rules| _ = rules.resource::<Gold>().add_systems(remove),
        "removed the resource `Gold`"
    );
}

#[test]
fn an_entity_field_that_is_not_marked() {
    fn link(mut commands: Commands) {
        let target = commands.spawn(Armour).id();
        commands.spawn(Unmarked(target));
    }
    assert_named!(
        |rules| _ = rules.component::<Armour>().component::<Unmarked>().add_systems(link),
        "components.Unmarked[0] is",
        "`#[entities]`"
    );
}
