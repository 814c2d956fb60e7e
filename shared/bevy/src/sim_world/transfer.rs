//! Loads a state into a [`SimWorld`], and saves the world as a state.

use std::sync::Arc;

use bevy_ecs::{archetype::ArchetypeId, prelude::*};

use super::SimWorld;
use crate::{
    EcsGame, SimId, SimIds,
    ids::{NewIds, Translation},
    mistake::Mistake,
    registry::Role,
    state::{Signature, State, Table},
    storage::Writer,
};

/// A table's entities, in the order in which queries visit them.
fn rows(world: &World, archetype: ArchetypeId) -> &[Entity] {
    world.storages().tables[world.archetypes()[archetype].table_id()].entities()
}

impl<G: EcsGame> SimWorld<G> {
    /// Gives each table as many rows as the state has, and then overwrites them all. So an `Entity`
    /// may stand for another of the game's entities afterwards, and few rows have to move.
    pub fn load(&mut self, state: &Arc<State>) {
        if self.is_holding(state) {
            return;
        }
        let mut loaded = Vec::new();
        for (signature, archetype) in self.tables.clone() {
            let table = state.table(&signature).map(|(_, table)| table);
            let wanted = table.map_or(0, |table| table.ids.len());
            while let Some(&last) = rows(&self.world, archetype).iter().skip(wanted).next_back() {
                self.despawn(&signature, last);
            }
            let Some(table) = table else { continue };
            let columns: Vec<_> = table.columns.iter().map(|column| &**column).collect();
            for _ in rows(&self.world, archetype).len()..wanted {
                self.spawn(&signature, &columns);
            }
            loaded.push((rows(&self.world, archetype).to_vec(), table));
        }

        let mut ids = std::mem::take(&mut *self.world.resource_mut::<SimIds>());
        for (entities, table) in &loaded {
            entities.iter().zip(&table.ids).for_each(|(&entity, &id)| ids.set(entity, id));
        }
        ids.set_living(loaded.iter().map(|(entities, table)| (&entities[..], &table.ids[..])));
        let (world, queries) = (&mut self.world, &mut self.queries);
        let to_entity = |id| ids.entity(SimId(id));
        for (entities, table) in &loaded {
            for (component, column) in table.typed_columns(self.registry) {
                let translation = Translation::new(&to_entity);
                (component.load)(Writer { world, queries, entities, translation }, column);
            }
        }
        for (resource, value) in self.registry.resources.iter().zip(&state.resources) {
            (resource.load)(world, &**value, &mut Translation::new(&to_entity));
        }
        *world.resource_mut() = ids;
    }

    /// The state after the tick with this number.
    pub fn save(&mut self, tick: u64) -> Result<Arc<State>, Mistake> {
        let mut ids = std::mem::take(&mut *self.world.resource_mut::<SimIds>());
        let (world, mut new_ids) = (&self.world, None);
        let (mut archetypes, mut tables) = (Vec::new(), Vec::new());
        for (signature, archetype) in
            self.tables.iter().filter(|(_, it)| !rows(world, *it).is_empty())
        {
            let id_of = |&entity: &Entity| {
                ids.id(entity).unwrap_or_else(|| {
                    let new_ids = new_ids.get_or_insert_with(|| NewIds::new(tick, &ids));
                    let id = new_ids.next(&self.describe(entity, signature, &ids));
                    ids.set(entity, id);
                    id
                })
            };
            let ids = rows(world, *archetype).iter().map(id_of).collect();
            tables.push(Table { signature: signature.clone(), ids, columns: Vec::new() });
            archetypes.push(*archetype);
        }
        ids.set_living(
            archetypes.iter().zip(&tables).map(|(&it, table)| (rows(world, it), &table.ids[..])),
        );

        let to_id = |entity| Some(ids.id(entity).filter(|_| world.get_entity(entity).is_ok())?.0);
        let mut translation = Translation::new(&to_id);
        for component in &self.registry.components {
            for (first, column) in (component.save)(world, &mut self.queries, &mut translation) {
                let at = archetypes.binary_search(&world.entity(first).archetype().id());
                tables[at.expect("every entity is in a known table")].columns.push(column);
            }
        }
        let resources = self.registry.resources.iter().map(|resource| {
            let removed = || Mistake::RemovedResource(resource.name.clone());
            (resource.save)(world, &mut translation).ok_or_else(removed)
        });
        let resources = resources.collect::<Result<_, _>>()?;
        let state =
            Arc::new(State { registry: self.registry, has_started: true, resources, tables });
        // Otherwise a field still names an entity that is gone, where the state has the placeholder.
        if !translation.has_cleared {
            self.holds = Arc::downgrade(&state);
        }
        *self.world.resource_mut() = ids;
        Ok(state)
    }

    /// The bytes from which a new entity's id is made.
    fn describe(&self, entity: Entity, signature: &Signature, ids: &SimIds) -> Vec<u8> {
        let to_id = |entity| Some(ids.id(entity)?.0);
        let mut bytes = Vec::new();
        for component in signature.iter().map(|&index| &self.registry.components[index]) {
            bytes.extend(component.name.as_bytes());
            if component.role == Role::Identity {
                let value =
                    (component.save_one)(self.world.entity(entity), &mut Translation::new(&to_id));
                // A value that cannot be encoded is reported when the state is.
                bytes.extend(postcard::to_stdvec(&value).unwrap_or_default());
            }
        }
        bytes
    }
}
