//! The registered types of a game, each with the functions that need to know the type.

use std::{any::TypeId, collections::BTreeMap, sync::Arc};

use bevy_ecs::{
    component::{ComponentId, Mutable},
    lifecycle::HookContext,
    prelude::*,
    relationship::RelationshipHookMode,
    world::DeferredWorld,
};
use erased_serde::{Deserializer, deserialize};
use parking_lot::Mutex;

use crate::{
    EcsGame, Rules, Value,
    columns::{AnyValue, Column, downcast},
    ids::Translation,
    mistake::{Mistake, short_name},
    storage::{Queries, Storage, Writer},
};

/// Both lists are sorted by name, so the order of registration does not matter.
#[derive(Default)]
pub(crate) struct Registry {
    pub components: Vec<ComponentType>,
    pub resources: Vec<ResourceType>,
}

impl Registry {
    /// The types of a game. They are collected once, and kept for the life of the process.
    pub fn of<G: EcsGame>() -> Result<&'static Self, Mistake> {
        static KNOWN: Mutex<BTreeMap<TypeId, &'static Registry>> = Mutex::new(BTreeMap::new());
        if let Some(known) = KNOWN.lock().get(&TypeId::of::<G>()) {
            return Ok(known);
        }
        let new = Rules::<G>::collect().into_registry()?;
        Ok(KNOWN.lock().entry(TypeId::of::<G>()).or_insert_with(|| Box::leak(Box::new(new))))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Ordinary,
    /// The value that an entity is spawned with is part of its id.
    Identity,
    /// A list that Bevy keeps in step with the other side of a relationship.
    RelationshipTarget,
}

/// One value of each component that has been seen. Bevy cannot make a table without values.
#[derive(Resource, Default, Clone)]
pub(crate) struct Samples(pub BTreeMap<TypeId, Arc<dyn Column>>);

/// Each table's first entity, and the table's values.
type SavedColumns = Vec<(Entity, Box<dyn Column>)>;

pub(crate) struct ComponentType {
    pub name: String,
    pub type_id: TypeId,
    pub role: Role,
    pub register: fn(&mut World) -> ComponentId,
    /// Registers a hook that adds to the world's [`Samples`].
    pub collect_samples: fn(&mut World),
    /// Gives an entity the first value of a column.
    pub insert: fn(&mut EntityWorldMut<'_>, &dyn Column),
    pub unlink: fn(&mut EntityWorldMut<'_>),
    pub save_one: fn(EntityRef<'_>, &mut Translation<'_>) -> Box<dyn AnyValue>,
    pub save: fn(&World, &mut Queries, &mut Translation<'_>) -> SavedColumns,
    pub load: fn(Writer<'_, '_>, &dyn Column),
    pub mirror: fn(Writer<'_, '_>, &dyn Column),
    pub decode: fn(&mut dyn Deserializer<'_>) -> erased_serde::Result<Box<dyn Column>>,
}

impl ComponentType {
    pub fn new<S: Storage>(role: Role) -> Self {
        Self {
            name: short_name::<S::Component>(),
            type_id: TypeId::of::<S::Component>(),
            role,
            register: World::register_component::<S::Component>,
            collect_samples: |world| {
                world.register_component_hooks::<S::Component>().on_add(keep_sample::<S>);
            },
            insert: |entity, column| {
                let value = S::restore(downcast::<S::Stored>(column.row(0)).clone());
                entity.insert_with_relationship_hook_mode(value, RelationshipHookMode::Skip);
            },
            unlink: S::unlink,
            save_one: |entity, translation| {
                Box::new(saved::<S>(entity.get().expect("the entity has it"), translation))
            },
            save: save_columns::<S>,
            load: |writer, column| S::load(writer, downcast::<Vec<_>>(column)),
            mirror: |writer, column| S::mirror(writer, downcast::<Vec<_>>(column)),
            decode: |from| Ok(Box::new(deserialize::<Vec<S::Stored>>(from)?)),
        }
    }
}

fn keep_sample<S: Storage>(mut world: DeferredWorld<'_>, added: HookContext) {
    let type_id = TypeId::of::<S::Component>();
    if !world.resource::<Samples>().0.contains_key(&type_id) {
        let sample = S::store(world.get(added.entity).expect("it has just been added"));
        world.resource_mut::<Samples>().0.insert(type_id, Arc::new(vec![sample]));
    }
}

fn saved<S: Storage>(component: &S::Component, translation: &mut Translation<'_>) -> S::Stored {
    let mut stored = S::store(component);
    S::translate(&mut stored, translation);
    stored
}

fn save_columns<S: Storage>(
    world: &World,
    queries: &mut Queries,
    translation: &mut Translation<'_>,
) -> SavedColumns {
    let tables = queries.get::<(Entity, &S::Component)>(world).contiguous_iter(world);
    let columns = tables.expect("sparse sets are refused").filter_map(|(entities, components)| {
        let first = *entities.first()?;
        let values: Vec<_> = components.iter().map(|it| saved::<S>(it, translation)).collect();
        Some((first, Box::new(values) as _))
    });
    columns.collect()
}

pub(crate) struct ResourceType {
    pub name: String,
    pub type_id: TypeId,
    pub default: fn() -> Box<dyn AnyValue>,
    pub register: fn(&mut World) -> ComponentId,
    pub save: fn(&World, &mut Translation<'_>) -> Option<Box<dyn AnyValue>>,
    pub load: fn(&mut World, &dyn AnyValue, &mut Translation<'_>),
    pub mirror: fn(&mut World, &dyn AnyValue, &mut Translation<'_>),
    pub decode: fn(&mut dyn Deserializer<'_>) -> erased_serde::Result<Box<dyn AnyValue>>,
}

impl ResourceType {
    pub fn new<T: Resource<Mutability = Mutable> + Value + Default>() -> Self {
        fn translated<T: Component + Clone>(value: &T, translation: &mut Translation<'_>) -> T {
            let mut value = value.clone();
            T::map_entities(&mut value, translation);
            value
        }
        Self {
            name: short_name::<T>(),
            type_id: TypeId::of::<T>(),
            default: || Box::new(T::default()),
            register: World::init_resource::<T>,
            save: |world, translation| {
                Some(Box::new(translated::<T>(world.get_resource()?, translation)))
            },
            load: |world, value, translation| {
                *world.resource_mut() = translated::<T>(downcast(value), translation);
            },
            mirror: |world, value, translation| {
                let value = translated::<T>(downcast(value), translation);
                world.get_resource_or_init::<T>().set_if_neq(value);
            },
            decode: |from| Ok(Box::new(deserialize::<T>(from)?)),
        }
    }
}
