//! The plugin in an app with no window.

use std::time::{Duration, Instant};

use bevy_app::App;
use bevy_ecs::prelude::*;
use bevy_hushnet::{
    EffectMessage, ErrorMessage, HushnetPlugin, Inputs, Intent, Interpolation, Outputs,
    PeerMessage, PeerState, Session, SimId,
};
use bevy_state::{app::StatesPlugin, prelude::*};
use hushnet::{EffectStatus, Event, MeshSettings, Peer, PlayerId, Server};

components! {
    struct Runner(PlayerId);
    struct Distance(u32);
}

#[derive(Component, Clone, Default, PartialEq)]
struct Drawn(f32);

fn seat(inputs: Inputs<Race>, mut outputs: Outputs<Race>, mut commands: Commands) {
    for join in inputs.joined() {
        commands.spawn((Runner(join.player), Distance(0)));
        outputs.emit(7);
    }
}

fn run(inputs: Inputs<Race>, mut runners: Query<(&Runner, &mut Distance)>) {
    for (runner, mut distance) in &mut runners {
        assert!(inputs.query(runner.0, |stick| *stick >= 0), "nobody runs backwards");
        distance.0 += 10 * u32::from(inputs.query(runner.0, |stick| *stick > 40));
    }
}

game!(Race, |rules| _ =
    rules.identity::<Runner>().component::<Distance>().add_systems((seat, run)).chain());

fn app(session: impl Into<Session<Race>>) -> App {
    let follow =
        Interpolation::<Race, Distance, Drawn, 1>::new(|it| [it.0 as f32], |it, [x]| it.0 = x);
    let mut app = App::new();
    app.add_plugins((StatesPlugin, HushnetPlugin::<Race>::default(), follow));
    app.insert_resource(session.into());
    app
}

fn hold(app: &mut App, stick: i8) {
    app.world_mut().resource_mut::<Intent<Race>>().set(Some(stick));
}

fn state(world: &World) -> PeerState {
    **world.resource::<State<PeerState>>()
}

fn count<T: Component>(world: &mut World) -> usize {
    world.query::<&T>().iter(world).count()
}

fn drain<M: Message>(world: &mut World) -> Vec<M> {
    world.resource_mut::<Messages<M>>().drain().collect()
}

/// Runs all apps until the condition holds for the last one.
#[track_caller]
fn until(apps: &mut [&mut App], mut condition: impl FnMut(&mut World) -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition(apps.last_mut().unwrap().world_mut()) {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(3));
        apps.iter_mut().for_each(|app| app.update());
    }
}

#[test]
fn a_local_game_gives_states_messages_and_smooth_positions() {
    let local = || Peer::<Race>::local().start().unwrap();
    let app = &mut app(local());
    until(&mut [app], |world| state(world) == PeerState::Watching);
    hold(app, 100);
    let (mut effects, mut is_seated) = (Vec::new(), false);
    until(&mut [app], |world| {
        effects.extend(
            drain::<EffectMessage<Race>>(world).iter().map(|it| (it.0.status(), *it.0.effect())),
        );
        is_seated |=
            drain::<PeerMessage<Race>>(world).iter().any(|it| matches!(it.0, Event::Seated { .. }));
        effects.len() > 1 && state(world) == PeerState::Playing
    });
    assert!(is_seated);
    assert_eq!(effects, [(EffectStatus::Predicted, 7), (EffectStatus::Confirmed, 7)]);
    until(&mut [app], |world| {
        let blend = world.resource::<Session<Race>>().frame().unwrap().blend();
        let (distance, drawn) = world.query::<(&Distance, &Drawn)>().single(world).unwrap();
        let expected = distance.0 as f32 - 10.0 * (1.0 - blend);
        assert!(distance.0 < 30 || (drawn.0 - expected).abs() < 0.1, "{} for {expected}", drawn.0);
        distance.0 > 100 && (0.1..0.9).contains(&blend)
    });

    app.insert_resource(Session::from(local())).insert_resource(Intent::<Race>::default()).update();
    assert_eq!(count::<SimId>(app.world_mut()), 0);
    hold(app, 100);
    until(&mut [app], |world| count::<Runner>(world) == 1);
    app.world_mut().remove_resource::<Session<Race>>();
    until(&mut [app], |world| state(world) == PeerState::Offline);
    assert_eq!(count::<SimId>(app.world_mut()), 0);
}

#[test]
fn a_panic_in_a_system_fails_the_session_and_not_the_app() {
    let app = &mut app(Peer::<Race>::local().start().unwrap());
    hold(app, -1);
    let mut errors = Vec::new();
    until(&mut [app], |world| {
        errors.extend(drain::<ErrorMessage>(world).iter().map(|it| it.0.to_string()));
        state(world) == PeerState::Failed
    });
    assert!(errors.len() == 1 && errors[0].contains("nobody runs backwards"), "{errors:?}");
    assert!(app.world().resource::<Session<Race>>().error().is_some());
}

/// The second app joins once the first has played for a while, and then both see both.
fn join_late(first: impl Into<Session<Race>>, second: impl FnOnce() -> Session<Race>) {
    let runners =
        |world: &mut World| world.query::<&Distance>().iter(world).filter(|it| it.0 > 300).count();
    let first = &mut app(first);
    hold(first, 100);
    until(&mut [first], |world| runners(world) == 1);
    let second = &mut app(second());
    until(&mut [first, second], |world| runners(world) == 1 && state(world) == PeerState::Watching);
    let old =
        second.world_mut().query_filtered::<Entity, With<Runner>>().single(second.world()).unwrap();
    hold(second, 100);
    until(&mut [second, first], |world| runners(world) == 2);
    until(&mut [first, second], |world| {
        let stats = world.resource::<Session<Race>>().stats().unwrap();
        runners(world) == 2 && stats.checkpoints_verified > 1
    });
    assert!(second.world().get::<Drawn>(old).is_some());
}

#[test]
fn an_app_joins_late_on_a_server_and_in_a_mesh() {
    let server = Server::<Race>::builder().start().unwrap();
    let builder = || Peer::<Race>::builder(server.url()).name("runner");
    join_late(builder().start_connecting(), || builder().start_connecting().into());

    let mut lobby = builder().lobby().unwrap();
    let handle = lobby.handle().to_owned();
    lobby.host(&MeshSettings::default().stays_open(true).start_in(Duration::ZERO)).unwrap();
    lobby.start().unwrap();
    join_late(lobby.play().unwrap(), || {
        let mut lobby = builder().lobby().unwrap();
        lobby.join(&handle).unwrap();
        lobby.play().unwrap().into()
    });
}
