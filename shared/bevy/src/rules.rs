//! What a game registers.

use std::{any::TypeId, marker::PhantomData};

use bevy_ecs::{
    component::{ComponentId, Mutable, StorageType},
    prelude::*,
    relationship::Relationship,
    schedule::InternedSystemSet,
};
use hushnet::Game;

use crate::{
    Ecs, IntoSimSystems, Systems, Value,
    mistake::{Mistake, short_name},
    registry::{ComponentType, Registry, ResourceType, Role},
    schedule::SchedulePlan,
    storage::{Plain, Replaced, Source, Storage, Target},
};

/// A [`Game`] whose state is an [`Ecs`].
pub trait EcsGame: Game {
    /// Registers the game's types and systems. It is called many times, and must always do the same.
    fn build(rules: &mut Rules<Self>);

    /// The game's entities and resources.
    fn ecs(&self) -> &Ecs<Self>;
}

/// A type of message between the systems of one tick.
pub(crate) struct MessageType {
    pub register: fn(&mut World) -> ComponentId,
    pub clear: fn(&mut World),
}

/// The components, resources and systems of a game.
///
/// `ChildOf` and `Children` are registered already. A snapshot names each type without its module.
pub struct Rules<G> {
    registry: Registry,
    mistake: Option<Mistake>,
    pub(crate) messages: Vec<MessageType>,
    pub(crate) startup: SchedulePlan,
    pub(crate) tick: SchedulePlan,
    game: PhantomData<G>,
}

impl<G: EcsGame> Rules<G> {
    pub(crate) fn collect() -> Self {
        let mut rules = Self {
            registry: Registry::default(),
            mistake: None,
            messages: Vec::new(),
            startup: SchedulePlan::default(),
            tick: SchedulePlan::default(),
            game: PhantomData,
        };
        G::build(rules.relationship::<ChildOf>());
        rules
    }

    pub(crate) fn into_registry(self) -> Result<Registry, Mistake> {
        let Registry { mut components, mut resources } = self.registry;
        components.sort_by(|a, b| a.name.cmp(&b.name));
        resources.sort_by(|a, b| a.name.cmp(&b.name));
        let twins = components.windows(2).map(|pair| [&pair[0].name, &pair[1].name]);
        let mut twins =
            twins.chain(resources.windows(2).map(|pair| [&pair[0].name, &pair[1].name]));
        let same_name =
            twins.find(|[a, b]| a == b).map(|[name, _]| Mistake::SameName(name.clone()));
        drop(twins);
        self.mistake.or(same_name).map_or(Ok(Registry { components, resources }), Err)
    }

    /// Makes a component part of the state. Mark each field that holds an `Entity` with `#[entities]`.
    pub fn component<T: Component<Mutability = Mutable> + Value>(&mut self) -> &mut Self {
        self.refuse_hooks::<T>().add_component::<Plain<T>>(Role::Ordinary)
    }

    /// Like [`component`](Self::component), for one that says which thing an entity is, such as its
    /// owner or its model. It may be immutable.
    ///
    /// If a rollback spawns an entity with another value of this component, that is a new entity in
    /// the app's world. So what the app has chosen by this value, such as a sprite, stays right.
    pub fn identity<T: Component + Value + Eq>(&mut self) -> &mut Self {
        self.refuse_hooks::<T>().add_component::<Replaced<T>>(Role::Identity)
    }

    /// Makes both sides of a relationship part of the state, with the order of its sources.
    pub fn relationship<T: Relationship + Value + Eq>(&mut self) -> &mut Self {
        self.add_component::<Source<T>>(Role::Ordinary)
            .add_component::<Target<T::RelationshipTarget>>(Role::RelationshipTarget)
    }

    fn refuse_hooks<T: Component>(&mut self) -> &mut Self {
        let hooks = [T::on_add(), T::on_insert(), T::on_discard(), T::on_remove(), T::on_despawn()];
        if hooks.iter().any(Option::is_some) {
            self.mistake.get_or_insert(Mistake::Hooks(short_name::<T>()));
        }
        self
    }

    fn add_component<S: Storage>(&mut self, role: Role) -> &mut Self {
        let new = ComponentType::new::<S>(role);
        if S::Component::STORAGE_TYPE == StorageType::SparseSet {
            self.mistake.get_or_insert(Mistake::SparseSet(new.name.clone()));
        }
        self.registry.components.retain(|old| old.type_id != new.type_id);
        self.registry.components.push(new);
        self
    }

    /// Makes a resource part of the state. It starts as its default, and cannot be removed.
    ///
    /// To mark a field of it with `#[entities]`, derive `MapEntities` too.
    pub fn resource<T: Resource<Mutability = Mutable> + Value + Default>(&mut self) -> &mut Self {
        self.registry.resources.retain(|old| old.type_id != TypeId::of::<T>());
        self.registry.resources.push(ResourceType::new::<T>());
        self
    }

    /// Lets a system write this message for later systems of the same tick. It is dropped when the
    /// tick ends. To tell the app something, use [`Outputs::emit`](crate::Outputs::emit).
    pub fn message<T: Message>(&mut self) -> &mut Self {
        self.messages.push(MessageType {
            register: World::init_resource::<Messages<T>>,
            clear: |world| world.resource_mut::<Messages<T>>().clear(),
        });
        self
    }

    /// Adds a system, or a tuple of systems, that runs in every tick. Order them through the result:
    /// `rules.add_systems((steer, fly)).chain()`.
    pub fn add_systems<M>(&mut self, systems: impl IntoSimSystems<M>) -> &mut Systems {
        self.tick.add(systems)
    }

    /// Adds systems that run once, at the start of an area's first tick.
    pub fn add_startup_systems<M>(&mut self, systems: impl IntoSimSystems<M>) -> &mut Systems {
        self.startup.add(systems)
    }

    /// Orders sets of the systems that run in every tick, as Bevy's `configure_sets` does.
    pub fn configure_sets<M>(
        &mut self,
        sets: impl IntoScheduleConfigs<InternedSystemSet, M>,
    ) -> &mut Self {
        self.tick.sets.push(sets.into_configs());
        self
    }
}
