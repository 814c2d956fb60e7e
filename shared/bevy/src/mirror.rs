//! Copies a game's state into the world that is drawn.

use std::sync::Arc;

use bevy_ecs::{component::ComponentId, entity::EntityHashMap, prelude::*};

use crate::{
    Ecs, EcsGame, SimId,
    ids::Translation,
    registry::Role,
    state::State,
    storage::{Queries, Writer},
};

/// Keeps one entity in a Bevy world for each entity of a game. `HushnetPlugin` has one as a resource.
///
/// An entity keeps its `Entity`, and whatever the app has added to it, until it is gone from the
/// state. A registered component or resource is written only if it differs, so `Changed<T>` means
/// that the value has changed. Each entity gets its [`SimId`] after its other components, so an
/// observer of `On<Add, SimId>` sees them all.
///
/// Use one mirror with only one world.
#[derive(Resource, Default)]
pub struct Mirror {
    shown: Option<Arc<State>>,
    /// The entities of each table of that state, by row.
    pub(crate) tables: Vec<Vec<Entity>>,
    by_id: EntityHashMap<Entity>,
    /// The world's id for each component of the registry.
    component_ids: Vec<ComponentId>,
    queries: Queries,
}

impl Mirror {
    /// The mirrored entity with this id.
    pub fn entity(&self, id: SimId) -> Option<Entity> {
        self.by_id.get(&id.0).copied()
    }

    /// Makes the world show this state.
    pub fn update<G: EcsGame>(&mut self, world: &mut World, ecs: &Ecs<G>) {
        self.show(world, &ecs.state);
    }

    /// Despawns all mirrored entities, and sets the resources to their defaults. Call this before the
    /// first state of another area or match, because ids are unique only within one.
    pub fn clear(&mut self, world: &mut World) {
        if let Some(shown) = self.shown.as_ref().filter(|shown| shown.has_started) {
            self.show(world, &State::new(shown.registry).into());
        }
    }

    fn show(&mut self, world: &mut World, state: &Arc<State>) {
        let registry = state.registry;
        let old = match self.shown.replace(state.clone()) {
            Some(old) if Arc::ptr_eq(&old, state) => return,
            Some(old) => old,
            None => {
                self.component_ids =
                    registry.components.iter().map(|it| (it.register)(world)).collect();
                State::new(registry).into()
            }
        };
        let (spawned, gone) = self.match_rows(world, &old, state);
        let to_entity = |id| self.by_id.get(&id).copied();
        // A relationship's target is sorted once all its sources are there.
        for is_target in [false, true] {
            for (table, entities) in state.tables.iter().zip(&self.tables) {
                let columns = table.typed_columns(registry);
                for (component, column) in
                    columns.filter(|(it, _)| (it.role == Role::RelationshipTarget) == is_target)
                {
                    let (queries, translation) = (&mut self.queries, Translation::new(&to_entity));
                    (component.mirror)(Writer { world, queries, entities, translation }, column);
                }
            }
        }
        for (resource, value) in registry.resources.iter().zip(&state.resources) {
            (resource.mirror)(world, &**value, &mut Translation::new(&to_entity));
        }
        // This comes after the other changes, because it also despawns an entity's children.
        for entity in gone {
            _ = world.try_despawn(entity);
        }
        drop(world.try_insert_batch(spawned));
    }

    /// Finds or spawns the entity of each row, and removes the components that it has lost. Returns the
    /// new entities, and those that are gone.
    fn match_rows(
        &mut self,
        world: &mut World,
        old: &State,
        new: &State,
    ) -> (Vec<(Entity, SimId)>, Vec<Entity>) {
        // Most entities stay in their row. The others are found by id.
        let (mut moved, mut old_table_of) = (Vec::new(), EntityHashMap::new());
        for table in &old.tables {
            let now = new.table(&table.signature).map_or(&[][..], |(_, table)| &table.ids);
            for (_, &id) in
                table.ids.iter().enumerate().filter(|&(row, id)| now.get(row) != Some(id))
            {
                moved.push(id);
                old_table_of.insert(id.0, table);
            }
        }
        let (mut old_tables, mut spawned) = (std::mem::take(&mut self.tables), Vec::new());
        for table in &new.tables {
            let (before, mut entities) = match old.table(&table.signature) {
                Some((at, before)) => (&before.ids[..], std::mem::take(&mut old_tables[at])),
                None => (&[][..], Vec::new()),
            };
            entities.resize(table.ids.len(), Entity::PLACEHOLDER);
            for (row, &id) in
                table.ids.iter().enumerate().filter(|&(row, id)| before.get(row) != Some(id))
            {
                entities[row] = *self.by_id.entry(id.0).or_insert_with(|| world.spawn_empty().id());
                let Some(came_from) = old_table_of.remove(&id.0) else {
                    spawned.push((entities[row], id));
                    continue;
                };
                for &lost in came_from.signature.iter().filter(|it| !table.signature.contains(it)) {
                    if new.registry.components[lost].role != Role::RelationshipTarget
                        && let Ok(mut entity) = world.get_entity_mut(entities[row])
                    {
                        entity.remove_by_id(self.component_ids[lost]);
                    }
                }
            }
            self.tables.push(entities);
        }
        let gone = moved.iter().filter(|id| old_table_of.contains_key(&id.0));
        (spawned, gone.filter_map(|id| self.by_id.remove(&id.0)).collect())
    }
}
