//! A game's entities and resources, as a value that hushnet can clone and serialize.

use std::{
    any::{Any, TypeId},
    fmt,
    sync::Arc,
};

use bevy_ecs::prelude::*;
use hushnet::{Refusal, Tick};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    EcsGame, SimId,
    columns::downcast,
    mistake::{Mistake, short_name},
    registry::Registry,
    sim_world::{Layout, SimWorld},
    state::{self, State, Table},
};

/// The registered components and resources of a game, between two ticks.
///
/// Cloning is cheap. The clones share one Bevy world, which is reloaded only when a tick does not
/// continue from the one before it.
pub struct Ecs<G: EcsGame> {
    pub(crate) state: Arc<State>,
    /// It is missing after decoding and after a system has panicked, until the next tick makes it.
    world: Arc<Mutex<Option<SimWorld<G>>>>,
}

impl<G: EcsGame> Ecs<G> {
    /// The state before the first tick. It is refused, with the name of the type or the system, if
    /// the rules have a mistake.
    pub fn new() -> Result<Self, Refusal> {
        let build = || {
            let registry = Registry::of::<G>()?;
            let world = SimWorld::build(registry, Layout::default())?;
            Ok(Self { state: State::new(registry).into(), world: Arc::new(Some(world).into()) })
        };
        build().map_err(|mistake: Mistake| Refusal::new(mistake.to_string()))
    }

    /// Runs the game's systems for one tick.
    ///
    /// # Panics
    ///
    /// If a system spawns or inserts a type that is not registered. As with any panic of a game,
    /// hushnet stops the area and reports the message.
    pub fn tick(&mut self, cx: &mut Tick<'_, G>) {
        self.try_tick(cx).unwrap_or_else(|mistake| panic!("{mistake}"));
    }

    fn try_tick(&mut self, cx: &mut Tick<'_, G>) -> Result<(), Mistake> {
        let (registry, kept) = (self.state.registry, self.world.lock().take());
        let mut world = match kept {
            Some(world) if world.can_hold(&self.state) => world,
            other => {
                let layout = other.map(|world| world.layout()).transpose()?.unwrap_or_default();
                SimWorld::build(registry, layout.with_tables_of(&self.state))?
            }
        };
        loop {
            world.load(&self.state);
            let finished = world.run(cx.detach(), self.state.has_started)?;
            // A table that a tick has added comes last in every query, but a peer that has it already
            // has it in its sorted place. So the tick runs again, in a world that has it there too.
            if !world.has_new_tables() {
                self.state = world.save(cx.number())?;
                cx.adopt(finished);
                *self.world.lock() = Some(world);
                return Ok(());
            }
            world = SimWorld::build(registry, world.layout()?)?;
        }
    }

    /// All entities, in the order in which a query visits them.
    pub fn entities(&self) -> impl Iterator<Item = SimEntity<'_>> {
        self.state.tables.iter().flat_map(|table| self.rows(table))
    }

    fn rows<'a>(&self, table: &'a Table) -> impl Iterator<Item = SimEntity<'a>> + use<'a, G> {
        let registry = self.state.registry;
        (0..table.ids.len()).map(move |row| SimEntity { registry, table, row })
    }

    /// The entities that have a `T`, each with its value.
    pub fn with<T: Component>(&self) -> impl Iterator<Item = (SimEntity<'_>, &T)> {
        let rows = |table| Some(self.rows(table).zip(values_in(self.state.registry, table)?));
        self.state.tables.iter().filter_map(rows).flatten()
    }

    /// The entity with this id. The search takes a step for each entity.
    pub fn entity(&self, id: SimId) -> Option<SimEntity<'_>> {
        self.entities().find(|entity| entity.id() == id)
    }

    /// A resource.
    ///
    /// # Panics
    ///
    /// If it is not registered.
    pub fn resource<T: Resource>(&self) -> &T {
        let mut types = self.state.registry.resources.iter();
        let index = types.position(|resource| resource.type_id == TypeId::of::<T>());
        let index = index.unwrap_or_else(|| panic!("`{}` is not registered", short_name::<T>()));
        downcast(&*self.state.resources[index])
    }
}

/// A table's column of `T`.
pub(crate) fn values_in<'a, T: Component>(
    registry: &'static Registry,
    table: &'a Table,
) -> Option<&'a Vec<T>> {
    let (_, column) =
        table.typed_columns(registry).find(|(it, _)| it.type_id == TypeId::of::<T>())?;
    (column as &dyn Any).downcast_ref()
}

/// One entity of an [`Ecs`].
#[derive(Clone, Copy)]
pub struct SimEntity<'a> {
    registry: &'static Registry,
    table: &'a Table,
    row: usize,
}

impl<'a> SimEntity<'a> {
    /// The entity's id.
    pub fn id(&self) -> SimId {
        self.table.ids[self.row]
    }

    /// One of its components. Read an `Entity` in it with [`SimId::in_field`]. Of a relationship,
    /// only the source can be read: `ChildOf`, and not `Children`.
    pub fn get<T: Component>(&self) -> Option<&'a T> {
        Some(&values_in(self.registry, self.table)?[self.row])
    }
}

impl<G: EcsGame> Clone for Ecs<G> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), world: self.world.clone() }
    }
}

impl<G: EcsGame> fmt::Debug for Ecs<G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).unwrap_or_else(|error| error.to_string()))
    }
}

impl<G: EcsGame> Serialize for Ecs<G> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.state.serialize(serializer)
    }
}

impl<'de, G: EcsGame> Deserialize<'de> for Ecs<G> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Self { state: state::decode::<G, D>(from)?.into(), world: Arc::default() })
    }
}
