//! The Bevy world in which a game's systems run.
//!
//! Its tables are made before any tick, in the order of their signatures. The order of the rows is
//! part of the state. So a query visits entities in the same order in every such world.

mod transfer;

use std::{
    collections::BTreeSet,
    marker::PhantomData,
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use bevy_ecs::{
    archetype::{Archetype, ArchetypeGeneration, ArchetypeId},
    component::ComponentId,
    prelude::*,
    resource::{IS_RESOURCE, IsResource},
};
use hushnet::{DetachedTick, Rng};

use crate::{
    EcsGame, Rules, SimIds, SimRng,
    columns::Column,
    mistake::{Mistake, component_name},
    params::{OutputOrder, RunningTick},
    registry::{Registry, Samples},
    rules::MessageType,
    schedule::{find_tables, order, single_threaded},
    state::{Signature, State},
    storage::Queries,
    systems::{CommandOrder, DryRun},
};

/// Marks an entity while it gets its components one by one, so that it passes through none of the
/// game's tables.
#[derive(Component)]
struct Incomplete;

/// The tables that a world is built with.
#[derive(Default)]
pub(crate) struct Layout {
    signatures: BTreeSet<Signature>,
    samples: Samples,
}

impl Layout {
    pub fn with_tables_of(mut self, state: &State) -> Self {
        for table in &state.tables {
            self.signatures.insert(table.signature.clone());
            for (component, column) in table.typed_columns(state.registry) {
                self.samples.0.entry(component.type_id).or_insert_with(|| column.sample());
            }
        }
        self
    }
}

pub(crate) struct SimWorld<G> {
    registry: &'static Registry,
    world: World,
    startup: Schedule,
    tick: Schedule,
    messages: Vec<MessageType>,
    /// The id of each component of the registry.
    component_ids: Vec<ComponentId>,
    /// The types that are registered, and those of Bevy and of this crate.
    known_types: BTreeSet<ComponentId>,
    /// Sorted by signature.
    tables: Vec<(Signature, ArchetypeId)>,
    /// Archetypes from this one on were added after the world was built.
    built_until: ArchetypeGeneration,
    queries: Queries,
    /// The state that the world is known to hold.
    holds: Weak<State>,
    game: PhantomData<fn() -> G>,
}

/// A world with only the types of Bevy and of this crate.
fn empty_world<G: EcsGame>(samples: Samples) -> World {
    let mut world = World::new();
    // Each world has other `Entity` values, so that `check` finds a game that depends on them.
    static WORLDS: AtomicU32 = AtomicU32::new(0);
    world.entity_allocator().alloc_many(WORLDS.fetch_add(1, Relaxed) % 61).for_each(drop);
    // Resources are entities too, and a query for all entities must not find them.
    world.register_disabling_component::<IsResource>();
    world.register_component::<Incomplete>();
    world.insert_resource(samples);
    world.insert_resource(RunningTick::<G>(None.into()));
    world.insert_resource(SimRng(Rng::new(0)));
    world.init_resource::<SimIds>();
    world.init_resource::<DryRun>();
    world.init_resource::<CommandOrder>();
    world.init_resource::<OutputOrder>();
    // A schedule registers some types when it first runs.
    let mut schedule = single_threaded();
    schedule.add_systems(|| {}).run(&mut world);
    world
}

/// Fails if the world has met a type that is not in `known`. Bevy notes each type at its first use.
fn refuse_unknown(world: &World, known: &BTreeSet<ComponentId>, user: &str) -> Result<(), Mistake> {
    if world.components().num_registered() == known.len() {
        return Ok(());
    }
    let unknown = world.components().iter_registered().find(|info| !known.contains(&info.id()));
    unknown.map_or(Ok(()), |info| {
        Err(Mistake::Unregistered { user: user.to_owned(), name: component_name(world, info.id()) })
    })
}

impl<G: EcsGame> SimWorld<G> {
    pub fn build(registry: &'static Registry, layout: Layout) -> Result<Self, Mistake> {
        let Rules::<G> { messages, startup, tick, .. } = Rules::collect();
        let mut world = empty_world::<G>(layout.samples.clone());
        let mut known: BTreeSet<_> =
            world.components().iter_registered().map(|it| it.id()).collect();
        let component_ids: Vec<_> =
            registry.components.iter().map(|it| (it.register)(&mut world)).collect();
        registry.components.iter().for_each(|it| (it.collect_samples)(&mut world));
        known.extend(&component_ids);
        known.extend(registry.resources.iter().map(|it| (it.register)(&mut world)));
        known.extend(messages.iter().map(|it| (it.register)(&mut world)));
        refuse_unknown(&world, &known, "a `#[require]` of a registered component")?;

        let [startup, tick] = [startup, tick].map(|plan| {
            plan.into_schedule(&mut |system| {
                system.initialize(&mut world);
                refuse_unknown(&world, &known, &format!("the system `{}`", system.name()))
            })
        });
        let mut this = Self {
            registry,
            startup: startup?,
            tick: tick?,
            messages,
            component_ids,
            known_types: known,
            tables: Vec::new(),
            built_until: world.archetypes().generation(),
            world,
            queries: Queries::default(),
            holds: Weak::new(),
            game: PhantomData,
        };
        this.add_tables(layout);
        order(&mut this.startup, &mut this.world)?;
        order(&mut this.tick, &mut this.world)?;
        refuse_unknown(&this.world, &this.known_types, "a run condition")?;
        Ok(this)
    }

    fn add_tables(&mut self, Layout { mut signatures, samples }: Layout) {
        // Every world has the table of the entities with no components.
        signatures.insert(Signature::new());
        for signature in signatures {
            let sample = |&index: &usize| &*samples.0[&self.registry.components[index].type_id];
            let values: Vec<_> = signature.iter().map(sample).collect();
            let entity = self.spawn(&signature, &values);
            let archetype = self.world.entity(entity).archetype().id();
            self.despawn(&signature, entity);
            find_tables(&mut self.startup, &mut self.world);
            find_tables(&mut self.tick, &mut self.world);
            self.tables.push((signature, archetype));
        }
        self.built_until = self.world.archetypes().generation();
    }

    /// Adds a row to a table, with the first value of each column.
    fn spawn(&mut self, signature: &Signature, columns: &[&dyn Column]) -> Entity {
        let mut entity = self.world.spawn(Incomplete);
        for (&index, &column) in signature.iter().zip(columns) {
            (self.registry.components[index].insert)(&mut entity, column);
        }
        // Besides the marker, there may be components that a `#[require]` has added.
        let is_wanted = |id| signature.iter().any(|&index| self.component_ids[index] == id);
        let unwanted: Vec<_> =
            entity.archetype().iter_components().filter(|&id| !is_wanted(id)).collect();
        entity.remove_by_ids(&unwanted).id()
    }

    fn despawn(&mut self, signature: &Signature, entity: Entity) {
        let mut entity = self.world.entity_mut(entity);
        for &index in signature {
            (self.registry.components[index].unlink)(&mut entity);
        }
        entity.despawn();
    }

    pub fn can_hold(&self, state: &State) -> bool {
        let has = |wanted| self.tables.binary_search_by(|(it, _)| it.cmp(wanted)).is_ok();
        state.tables.iter().all(|table| has(&table.signature))
    }

    /// The archetypes that the game's systems have added. `Err` holds a component that is not registered.
    fn new_tables(&self) -> impl Iterator<Item = Result<Signature, ComponentId>> {
        let samples = &self.world.resource::<Samples>().0;
        let incomplete = self.world.component_id::<Incomplete>();
        let is_internal = move |id| id == IS_RESOURCE || Some(id) == incomplete;
        let signature_of = |archetype: &Archetype| {
            let index_of = |id| self.component_ids.iter().position(|&it| it == id).ok_or(id);
            let indexes: BTreeSet<_> =
                archetype.iter_components().map(index_of).collect::<Result<_, _>>()?;
            Ok(Signature::from_iter(indexes))
        };
        // A batch of no entities makes a table without values. That table cannot matter yet.
        let has_sample =
            |&index: &usize| samples.contains_key(&self.registry.components[index].type_id);
        self.world.archetypes()[self.built_until..]
            .iter()
            .filter(move |archetype| !archetype.iter_components().any(is_internal))
            .map(signature_of)
            .filter(move |table| table.iter().flatten().all(has_sample))
    }

    pub fn has_new_tables(&self) -> bool {
        self.new_tables().next().is_some()
    }

    /// All tables that this world has by now.
    pub fn layout(&self) -> Result<Layout, Mistake> {
        let old = self.tables.iter().map(|(signature, _)| Ok(signature.clone()));
        let signatures = old.chain(self.new_tables()).collect::<Result<_, _>>().map_err(|id| {
            Mistake::Unregistered {
                user: "an entity".to_owned(),
                name: component_name(&self.world, id),
            }
        })?;
        Ok(Layout { signatures, samples: self.world.resource::<Samples>().clone() })
    }

    /// Runs the systems once.
    pub fn run(
        &mut self,
        mut tick: DetachedTick<G>,
        has_started: bool,
    ) -> Result<DetachedTick<G>, Mistake> {
        self.holds = Weak::new();
        self.world.resource_mut::<SimRng>().0 = tick.cx().rng().clone();
        *self.world.resource::<RunningTick<G>>().0.lock() = Some(tick);
        if !has_started {
            self.startup.run(&mut self.world);
        }
        self.tick.run(&mut self.world);
        self.messages.iter().for_each(|message| (message.clear)(&mut self.world));
        self.world.clear_trackers();
        refuse_unknown(&self.world, &self.known_types, "a system's `Commands`")?;
        let tick = self.world.resource::<RunningTick<G>>().0.lock().take();
        let mut tick = tick.expect("no system can take the tick");
        *tick.cx().rng() = self.world.resource::<SimRng>().0.clone();
        Ok(tick)
    }

    fn is_holding(&self, state: &Arc<State>) -> bool {
        std::ptr::eq(self.holds.as_ptr(), Arc::as_ptr(state))
    }
}
