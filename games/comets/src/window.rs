//! The window. Nothing in here is rolled back.

use bevy::prelude::*;
use bevy_hushnet::{
    EffectMessage, HushnetPlugin, Intent, Interpolation, PeerState, ReadInputs, Session,
};
use hushnet::{EffectStatus, Error, MeshSettings, Peer};

use crate::rules::{Comet, Comets, Pad, Position, Score, Ship, Shot};

/// With no URL the game is local. With `host` or a handle after the URL, it is a mesh.
fn connect(arguments: &[String]) -> Result<Peer<Comets>, Error> {
    let Some(url) = arguments.first() else { return Peer::local().start() };
    let Some(handle) = arguments.get(1) else { return Peer::connect(&url.parse()?) };
    let mut lobby = Peer::builder(&url.parse()?).name("pilot").lobby()?;
    let open = MeshSettings::default().stays_open(true);
    match handle.as_str() {
        "host" => lobby.host(&open).and_then(|()| lobby.start())?,
        _ => lobby.join(handle)?,
    }
    println!("Others can join {}", lobby.handle());
    lobby.play()
}

pub fn run(arguments: &[String]) -> Result<(), Error> {
    let follow = Interpolation::<Comets, Position, Transform, 2>::new(
        |at| [at.0 as f32, at.1 as f32],
        |transform, [x, y]| transform.translation = vec3(x, y, 0.0),
    );
    let window = Window { title: "Comets".into(), resolution: (640, 640).into(), ..default() };
    App::new()
        .insert_resource(Session::from(connect(arguments)?))
        .add_plugins(DefaultPlugins.set(WindowPlugin { primary_window: Some(window), ..default() }))
        .add_plugins((HushnetPlugin::<Comets>::default(), follow))
        .add_systems(Startup, set_up)
        .add_systems(ReadInputs, read_keys)
        .add_systems(Update, (add_sprites, show_scores, show_state, explode, fade).chain())
        .run();
    Ok(())
}

#[derive(Component)]
struct Headline;

#[derive(Component)]
struct Explosion;

fn set_up(mut commands: Commands) {
    commands.spawn(Camera2d);
    commands.spawn((Headline, Text2d::default(), Transform::from_xyz(0.0, 300.0, 1.0)));
}

fn read_keys(keys: Res<ButtonInput<KeyCode>>, mut intent: ResMut<Intent<Comets>>) {
    let [left, right, fire] =
        [KeyCode::ArrowLeft, KeyCode::ArrowRight, KeyCode::ArrowUp].map(|key| keys.pressed(key));
    let stick = 127 * (i8::from(right) - i8::from(left));
    intent.set((left || right || fire).then_some(Pad { stick, fire }));
}

fn add_sprites(
    ships: Query<(Entity, &Ship), Added<Ship>>,
    shots: Query<Entity, Added<Shot>>,
    comets: Query<Entity, Added<Comet>>,
    session: Res<Session<Comets>>,
    mut commands: Commands,
) {
    let square = |hue, size| Sprite::from_color(Color::hsl(hue, 0.9, 0.6), Vec2::splat(size));
    for (entity, ship) in &ships {
        let label = children![(Text2d::default(), Transform::from_xyz(0.0, -32.0, 0.0))];
        let hue = if session.is_local(ship.0) { 50.0 } else { 210.0 };
        commands.entity(entity).insert((square(hue, 30.0), label));
    }
    commands.insert_batch(Vec::from_iter(shots.iter().map(|it| (it, square(120.0, 6.0)))));
    commands.insert_batch(Vec::from_iter(comets.iter().map(|it| (it, square(15.0, 24.0)))));
}

fn show_scores(ships: Query<(&Score, &Children), Changed<Score>>, mut labels: Query<&mut Text2d>) {
    for (score, children) in &ships {
        if let Ok(mut label) = labels.get_mut(children[0]) {
            label.0 = score.0.to_string();
        }
    }
}

fn show_state(state: Res<State<PeerState>>, mut headline: Single<&mut Text2d, With<Headline>>) {
    if state.is_changed() {
        headline.0 = format!("{:?}. Left and right steer, and up fires.", state.get());
    }
}

fn explode(mut hits: MessageReader<EffectMessage<Comets>>, mut commands: Commands) {
    for EffectMessage(hit) in hits.read().filter(|hit| hit.0.status() == EffectStatus::Predicted) {
        let at = Transform::from_xyz(hit.effect().0 as f32, hit.effect().1 as f32, 1.0);
        commands.spawn((Explosion, Sprite::from_color(Color::WHITE, Vec2::splat(40.0)), at));
    }
}

fn fade(
    mut all: Query<(Entity, &mut Transform), With<Explosion>>,
    time: Res<Time>,
    mut commands: Commands,
) {
    for (entity, mut transform) in &mut all {
        transform.scale -= 3.0 * time.delta_secs();
        if transform.scale.x <= 0.0 {
            commands.entity(entity).despawn();
        }
    }
}
