//! Names entities in the same way on every peer.

use std::{fmt, sync::OnceLock};

use bevy_ecs::{
    entity::{EntityGeneration, EntityHashMap, EntityHashSet, EntityIndex},
    prelude::*,
};
use serde::{Deserialize, Serialize};

/// The id of an entity of the simulation. Unlike an `Entity`, it is the same on every peer and after
/// every rollback, so a command or an effect can carry it.
///
/// Each mirrored entity has it as a component. Older entities have smaller ids.
#[derive(Component, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[component(immutable)]
#[serde(transparent)]
// It has the form of an `Entity` so that it can stand in a component's own fields.
pub struct SimId(pub(crate) Entity);

impl SimId {
    /// The id in a field that is marked `#[entities]`, of a value that was read from an
    /// [`Ecs`](crate::Ecs). It is `None` if the entity is gone.
    pub fn in_field(field: Entity) -> Option<Self> {
        (field != Entity::PLACEHOLDER).then_some(Self(field))
    }
}

impl fmt::Display for SimId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_bits().fmt(f)
    }
}

impl fmt::Debug for SimId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SimId({self})")
    }
}

/// Translates between `Entity` and [`SimId`] in a system of the simulation: `Res<SimIds>`. An
/// entity gets its id at the end of the tick that spawns it.
#[derive(Resource, Default)]
pub struct SimIds {
    /// By the entity's index. An entry may be of an entity that is gone.
    by_index: Vec<Option<(Entity, SimId)>>,
    /// The entities that existed when this tick began.
    living: Vec<(Entity, SimId)>,
    /// The same by id. Many games never need this.
    by_id: OnceLock<EntityHashMap<Entity>>,
}

impl SimIds {
    /// The id of an entity that existed when this tick began.
    #[inline]
    pub fn id(&self, entity: Entity) -> Option<SimId> {
        let (known, id) = (*self.by_index.get(entity.index_u32() as usize)?)?;
        (known == entity).then_some(id)
    }

    /// The entity that had this id when this tick began.
    pub fn entity(&self, id: SimId) -> Option<Entity> {
        let by_id = || self.living.iter().map(|&(entity, id)| (id.0, entity)).collect();
        self.by_id.get_or_init(by_id).get(&id.0).copied()
    }

    pub(crate) fn set(&mut self, entity: Entity, id: SimId) {
        let index = entity.index_u32() as usize;
        if self.by_index.len() <= index {
            self.by_index.resize(index + 1, None);
        }
        self.by_index[index] = Some((entity, id));
    }

    pub(crate) fn set_living<'a>(
        &mut self,
        tables: impl Iterator<Item = (&'a [Entity], &'a [SimId])>,
    ) {
        self.living.clear();
        self.by_id.take();
        for (entities, ids) in tables {
            self.living.extend(entities.iter().copied().zip(ids.iter().copied()));
        }
    }
}

/// Makes the ids of the entities that one tick has spawned.
///
/// An id depends on the tick, on what is spawned, and on how many of the same came before it in that
/// tick. With a plain counter, a rollback that adds one spawn would give every later entity the id,
/// and so the sprite, of another.
pub(crate) struct NewIds {
    tick: u64,
    /// For the first id of each sort of entity, the last one that was given.
    last: EntityHashMap<Entity>,
    taken: EntityHashSet,
}

impl NewIds {
    pub fn new(tick: u64, known: &SimIds) -> Self {
        // There are ids of this tick already if a game runs its systems twice in it.
        let of_tick = |id: &Entity| id.generation().to_bits() == tick as u32;
        let taken = known.living.iter().map(|(_, id)| id.0).filter(of_tick).collect();
        Self { tick, last: EntityHashMap::new(), taken }
    }

    /// `description` holds the bytes that say what is spawned.
    pub fn next(&mut self, description: &[u8]) -> SimId {
        let id_at = |index: u32| {
            let index = EntityIndex::from_raw_u32(index % (1 << 31)).expect("31 bits fit");
            Entity::from_index_and_generation(index, EntityGeneration::from_bits(self.tick as u32))
        };
        let first = id_at(xxhash_rust::xxh3::xxh3_64_with_seed(description, self.tick) as u32);
        let id = self.last.entry(first).or_insert(first);
        while !self.taken.insert(*id) {
            *id = id_at(id.index_u32() + 1);
        }
        SimId(*id)
    }
}

/// Translates the `Entity` fields of a value. One that has no translation becomes `Entity::PLACEHOLDER`.
pub(crate) struct Translation<'a> {
    translate: &'a dyn Fn(Entity) -> Option<Entity>,
    /// Whether a field has become the placeholder.
    pub has_cleared: bool,
}

impl<'a> Translation<'a> {
    pub fn new(translate: &'a dyn Fn(Entity) -> Option<Entity>) -> Self {
        Self { translate, has_cleared: false }
    }
}

impl EntityMapper for Translation<'_> {
    fn get_mapped(&mut self, source: Entity) -> Entity {
        let target = (self.translate)(source);
        self.has_cleared |= target.is_none() && source != Entity::PLACEHOLDER;
        target.unwrap_or(Entity::PLACEHOLDER)
    }

    fn set_mapped(&mut self, _: Entity, _: Entity) {}
}
