//! Draws entities between two ticks.

use std::{cell::LazyCell, marker::PhantomData};

use bevy_app::{App, Plugin, RunFixedMainLoop, RunFixedMainLoopSystems};
use bevy_ecs::{component::Mutable, entity::EntityHashMap, prelude::*};
use hushnet::{Curve, Motion};

use super::{HushnetSystems, Session};
use crate::{EcsGame, Mirror, ecs::values_in};

/// A plugin that moves a component of the app, such as `Transform`, smoothly along a registered
/// component `T`, and spreads each correction over several frames.
///
/// An entity that has a `T` gets the default `Target` if it has none.
pub struct Interpolation<G, T, Target, const N: usize> {
    read: fn(&T) -> [f32; N],
    write: fn(&mut Target, [f32; N]),
    motion: Motion<N>,
    game: PhantomData<fn() -> G>,
}

/// One entity's motion along `T`, for `Target`.
#[derive(Component)]
struct Smoothing<T: 'static, Target: 'static, const N: usize>(
    Motion<N>,
    PhantomData<fn(T, Target)>,
);

type Drawn<T, Target, const N: usize> =
    (Option<&'static mut Smoothing<T, Target, N>>, Option<&'static mut Target>);

impl<G, T, Target, const N: usize> Interpolation<G, T, Target, N> {
    /// `read` gives the numbers to interpolate, and `write` stores the result.
    pub fn new(read: fn(&T) -> [f32; N], write: fn(&mut Target, [f32; N])) -> Self {
        Self { read, write, motion: Motion::new(Curve::Linear), game: PhantomData }
    }

    /// Sets the curve, the angles, and the distance that counts as a teleport. The default is a
    /// straight line with no teleports.
    pub fn motion(self, motion: Motion<N>) -> Self {
        Self { motion, ..self }
    }
}

impl<G, T, Target, const N: usize> Plugin for Interpolation<G, T, Target, N>
where
    G: EcsGame,
    T: Component,
    Target: Component<Mutability = Mutable> + Default + Clone + PartialEq,
{
    fn build(&self, app: &mut App) {
        let Self { read, write, motion, .. } = *self;
        let interpolate = move |session: If<Res<Session<G>>>,
                                mirror: Res<Mirror>,
                                mut drawn: Query<Drawn<T, Target, N>>,
                                mut commands: Commands| {
            let Some(frame) = session.frame() else { return };
            let (previous, state) = (frame.previous().ecs(), &frame.state().ecs().state);
            let by_id =
                || previous.with::<T>().map(|(entity, value)| (entity.id().0, value)).collect();
            let previous_by_id: LazyCell<EntityHashMap<&T>, _> = LazyCell::new(by_id);
            for (table, entities) in state.tables.iter().zip(&mirror.tables) {
                let Some(values) = values_in::<T>(state.registry, table) else { continue };
                let before = previous.state.table(&table.signature);
                let before =
                    before.and_then(|(_, it)| Some((&it.ids, values_in::<T>(state.registry, it)?)));
                for (row, ((id, to), &entity)) in
                    table.ids.iter().zip(values).zip(entities).enumerate()
                {
                    let Ok((smoothing, target)) = drawn.get_mut(entity) else { continue };
                    let from = match before {
                        Some((ids, values)) if ids.get(row) == Some(id) => &values[row],
                        _ => (*previous_by_id).get(&id.0).copied().unwrap_or(to),
                    };
                    let mut own = smoothing.as_ref().map_or(motion, |it| it.0);
                    let mut moved = target.as_deref().cloned().unwrap_or_default();
                    write(&mut moved, own.follow(frame, read(from), read(to)));
                    if let (Some(mut smoothing), Some(mut target)) = (smoothing, target) {
                        smoothing.0 = own;
                        target.set_if_neq(moved);
                    } else {
                        let smoothing = Smoothing::<T, Target, N>(own, PhantomData);
                        commands.entity(entity).try_insert((smoothing, moved));
                    }
                }
            }
        };
        let interpolate = interpolate.after(HushnetSystems);
        app.add_systems(
            RunFixedMainLoop,
            interpolate.in_set(RunFixedMainLoopSystems::BeforeFixedMainLoop),
        );
    }
}
