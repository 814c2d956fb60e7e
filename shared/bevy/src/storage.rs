//! Copies each sort of component between a world and a column.

use std::{
    any::{Any, TypeId},
    collections::BTreeMap,
    marker::PhantomData,
};

use bevy_ecs::{
    component::Mutable,
    entity::{EntityHashSet, MapEntities},
    prelude::*,
    query::QueryData,
    relationship::{Relationship, RelationshipHookMode, RelationshipSourceCollection},
};

use crate::{Value, ids::Translation};

/// One world's query states, by their type. Making one costs more than a small table does.
#[derive(Default)]
pub(crate) struct Queries(BTreeMap<TypeId, Box<dyn Any + Send + Sync>>);

impl Queries {
    pub fn get<D: QueryData + 'static>(&mut self, world: &World) -> &mut QueryState<D> {
        let new = || Box::new(world.try_query::<D>().expect("the component is registered")) as _;
        let state = self.0.entry(TypeId::of::<D>()).or_insert_with(new);
        state.downcast_mut().expect("a state is kept by its type")
    }
}

/// Writes one column to the entities of its rows.
pub(crate) struct Writer<'a, 'b> {
    pub world: &'a mut World,
    pub queries: &'a mut Queries,
    pub entities: &'a [Entity],
    /// From ids to the entities of `world`.
    pub translation: Translation<'b>,
}

pub(crate) trait Storage: 'static {
    type Component: Component;
    type Stored: Value;

    fn store(component: &Self::Component) -> Self::Stored;

    fn restore(stored: Self::Stored) -> Self::Component;

    fn translate(stored: &mut Self::Stored, translation: &mut Translation<'_>);

    fn translated(stored: &Self::Stored, translation: &mut Translation<'_>) -> Self::Stored {
        let mut stored = stored.clone();
        Self::translate(&mut stored, translation);
        stored
    }

    /// Overwrites a component that all the entities have, and changes nothing else.
    fn load(writer: Writer<'_, '_>, values: &[Self::Stored]) {
        replace_differing::<Self>(writer, values, RelationshipHookMode::Skip);
    }

    /// Inserts or changes the component wherever it differs, as the app's own code would.
    fn mirror(writer: Writer<'_, '_>, values: &[Self::Stored]) {
        replace_differing::<Self>(writer, values, RelationshipHookMode::Run);
    }

    /// Whether Bevy's hooks accept this value in this world.
    fn can_insert(_: &Self::Stored, _: &World) -> bool {
        true
    }

    /// Clears the component, so that despawning its entity changes no other.
    fn unlink(_: &mut EntityWorldMut<'_>) {}
}

fn replace_differing<S: Storage + ?Sized>(
    Writer { world, queries, entities, mut translation }: Writer<'_, '_>,
    values: &[S::Stored],
    hooks: RelationshipHookMode,
) {
    let query = queries.get::<&S::Component>(world);
    for (&entity, value) in entities.iter().zip(values) {
        let value = S::translated(value, &mut translation);
        if query.get(world, entity).ok().is_none_or(|old| S::store(old) != value)
            && S::can_insert(&value, world)
            && let Ok(mut entity) = world.get_entity_mut(entity)
        {
            entity.insert_with_relationship_hook_mode(S::restore(value), hooks);
        }
    }
}

/// Implements the part of [`Storage`] that holds for any component that is stored as it is.
macro_rules! stored_as_it_is {
    () => {
        type Component = T;
        type Stored = T;

        fn store(component: &T) -> T {
            component.clone()
        }

        fn restore(stored: T) -> T {
            stored
        }

        fn translate(stored: &mut T, translation: &mut Translation<'_>) {
            <T as Component>::map_entities(stored, translation);
        }
    };
}

/// A component that can be written in place.
pub(crate) struct Plain<T>(PhantomData<T>);

impl<T: Component<Mutability = Mutable> + Value> Storage for Plain<T> {
    stored_as_it_is!();

    fn load(Writer { world, queries, entities, mut translation }: Writer<'_, '_>, values: &[T]) {
        let mut query = queries.get::<&mut T>(world).query_mut(world);
        for (&entity, value) in entities.iter().zip(values) {
            let mut old = query.get_mut(entity).expect("the entity is in the column's table");
            *old = Self::translated(value, &mut translation);
        }
    }

    fn mirror(Writer { world, queries, entities, mut translation }: Writer<'_, '_>, values: &[T]) {
        let mut query = queries.get::<&mut T>(world).query_mut(world);
        let mut missing = Vec::new();
        for (&entity, value) in entities.iter().zip(values) {
            match query.get_mut(entity) {
                Ok(old) if *old == *value => {}
                Ok(mut old) => _ = old.set_if_neq(Self::translated(value, &mut translation)),
                Err(_) => missing.push((entity, Self::translated(value, &mut translation))),
            }
        }
        for (entity, value) in missing {
            if let Ok(mut entity) = world.get_entity_mut(entity) {
                entity.insert(value);
            }
        }
    }
}

/// A component that may be immutable, and so is replaced.
pub(crate) struct Replaced<T>(PhantomData<T>);

impl<T: Component + Value + Eq> Storage for Replaced<T> {
    stored_as_it_is!();
}

/// The side of a relationship that names one entity, such as `ChildOf`.
pub(crate) struct Source<T>(PhantomData<T>);

impl<T: Relationship + Value + Eq> Storage for Source<T> {
    stored_as_it_is!();

    /// The target can be missing if the app has despawned it, or if a snapshot is damaged.
    fn can_insert(source: &T, world: &World) -> bool {
        world.get_entity(source.get()).is_ok()
    }

    fn unlink(entity: &mut EntityWorldMut<'_>) {
        let nobody = <T as Relationship>::from(Entity::PLACEHOLDER);
        entity.insert_with_relationship_hook_mode(nobody, RelationshipHookMode::Skip);
    }
}

/// The side of a relationship that lists the sources, such as `Children`. It is stored for its order.
pub(crate) struct Target<T>(PhantomData<T>);

fn relist<T: RelationshipTarget>(target: &mut T, sources: impl IntoIterator<Item = Entity>) {
    target.collection_mut_risky().clear();
    target.collection_mut_risky().extend_from_iter(sources);
}

impl<T: RelationshipTarget> Storage for Target<T> {
    type Component = T;
    type Stored = Vec<Entity>;

    fn store(target: &T) -> Vec<Entity> {
        target.iter().collect()
    }

    fn restore(sources: Vec<Entity>) -> T {
        let mut target = T::with_capacity(sources.len());
        relist(&mut target, sources);
        target
    }

    fn translate(sources: &mut Vec<Entity>, translation: &mut Translation<'_>) {
        sources.map_entities(translation);
    }

    /// Bevy has listed the sources already, so this only sorts them. Those that the app has added
    /// keep their places.
    fn mirror(mut writer: Writer<'_, '_>, values: &[Vec<Entity>]) {
        let mut query = writer.queries.get::<&mut T>(writer.world).query_mut(writer.world);
        for (&entity, sources) in writer.entities.iter().zip(values) {
            let Ok(mut target) = query.get_mut(entity) else { continue };
            let mut sources = Self::translated(sources, &mut writer.translation);
            if target.iter().eq(sources.as_slice().iter().copied()) {
                continue;
            }
            let listed: EntityHashSet = target.iter().collect();
            sources.retain(|source| listed.contains(source));
            let mirrored: EntityHashSet = sources.as_slice().iter().copied().collect();
            let mut sources = sources.into_iter();
            let in_order =
                |old| mirrored.contains(&old).then(|| sources.next()).flatten().unwrap_or(old);
            let sorted: Vec<_> = target.iter().map(in_order).collect();
            if !target.iter().eq(sorted.as_slice().iter().copied()) {
                relist(&mut *target, sorted);
            }
        }
    }

    fn unlink(entity: &mut EntityWorldMut<'_>) {
        if let Some(mut target) = entity.get_mut::<T>() {
            relist(&mut *target, []);
        }
    }
}
