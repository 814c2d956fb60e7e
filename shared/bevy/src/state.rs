//! The state between two ticks, and its encoding.

use std::{collections::BTreeMap, fmt, marker::PhantomData};

use bevy_ecs::entity::EntityHashSet;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeSeed, Error, MapAccess, Visitor},
};

use crate::{
    EcsGame, SimId,
    columns::{AnyValue, Column},
    registry::{ComponentType, Registry},
};

/// A set of components, as ascending indexes into the registry. Queries visit tables in the order of
/// their signatures.
pub(crate) type Signature = Vec<usize>;

/// The entities that have one set of components, in the order in which queries visit them.
pub(crate) struct Table {
    pub signature: Signature,
    pub ids: Vec<SimId>,
    /// One for each component of the signature. Their `Entity` fields hold ids.
    pub columns: Vec<Box<dyn Column>>,
}

impl Table {
    pub fn typed_columns(
        &self,
        registry: &'static Registry,
    ) -> impl Iterator<Item = (&'static ComponentType, &dyn Column)> {
        let types = self.signature.iter().map(|&index| &registry.components[index]);
        types.zip(self.columns.iter().map(|column| &**column))
    }
}

pub(crate) struct State {
    pub registry: &'static Registry,
    /// Whether the startup systems have run.
    pub has_started: bool,
    /// One for each resource of the registry.
    pub resources: Vec<Box<dyn AnyValue>>,
    /// Sorted by signature. None is empty.
    pub tables: Vec<Table>,
}

impl State {
    pub fn new(registry: &'static Registry) -> Self {
        let resources = registry.resources.iter().map(|resource| (resource.default)()).collect();
        Self { registry, has_started: false, resources, tables: Vec::new() }
    }

    pub fn table(&self, signature: &Signature) -> Option<(usize, &Table)> {
        let at = self.tables.binary_search_by(|table| table.signature.cmp(signature)).ok()?;
        Some((at, &self.tables[at]))
    }
}

/// The encoded form. Resources and components are maps by name, so a later version of the game can
/// register more of them and still read it.
#[derive(Serialize, Deserialize)]
struct Encoded<R, T> {
    has_started: bool,
    resources: R,
    tables: Vec<T>,
}

#[derive(Serialize, Deserialize)]
struct EncodedTable<I, C> {
    components: C,
    /// These come last, so that `check` names a component that differs before the ids that follow from it.
    ids: I,
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let names = self.registry.resources.iter().map(|resource| &resource.name);
        let resources: BTreeMap<_, _> = names.zip(&self.resources).collect();
        let tables = self.tables.iter().map(|table| {
            let named = table.typed_columns(self.registry).map(|(it, column)| (&it.name, column));
            EncodedTable { ids: &table.ids, components: named.collect::<BTreeMap<_, _>>() }
        });
        Encoded { has_started: self.has_started, resources, tables: tables.collect() }
            .serialize(serializer)
    }
}

/// Decodes a value of a registered type.
struct Decoder<T: ?Sized>(
    fn(&mut dyn erased_serde::Deserializer<'_>) -> erased_serde::Result<Box<T>>,
);

impl<'de, T: ?Sized> DeserializeSeed<'de> for Decoder<T> {
    type Value = Box<T>;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Box<T>, D::Error> {
        (self.0)(&mut <dyn erased_serde::Deserializer<'_>>::erase(from)).map_err(Error::custom)
    }
}

/// What a registry can decode by name.
trait Registered {
    fn find(registry: &Registry, name: &str) -> Option<(usize, Decoder<Self>)>;
}

impl Registered for dyn Column {
    fn find(registry: &Registry, name: &str) -> Option<(usize, Decoder<Self>)> {
        let index = registry.components.iter().position(|it| it.name == name)?;
        Some((index, Decoder(registry.components[index].decode)))
    }
}

impl Registered for dyn AnyValue {
    fn find(registry: &Registry, name: &str) -> Option<(usize, Decoder<Self>)> {
        let index = registry.resources.iter().position(|it| it.name == name)?;
        Some((index, Decoder(registry.resources[index].decode)))
    }
}

/// A decoded map of columns or of resources, by their indexes in the registry of `G`.
struct ByIndex<G, T: ?Sized>(BTreeMap<usize, Box<T>>, PhantomData<G>);

impl<'de, G: EcsGame, T: Registered + ?Sized> Deserialize<'de> for ByIndex<G, T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(BTreeMap::new(), PhantomData))
    }
}

impl<'de, G: EcsGame, T: Registered + ?Sized> Visitor<'de> for ByIndex<G, T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map by the names of registered types")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let registry = Registry::of::<G>().map_err(Error::custom)?;
        while let Some(name) = map.next_key::<String>()? {
            let unknown = || Error::custom(format_args!("{name:?} is not registered"));
            let (index, decoder) = T::find(registry, &name).ok_or_else(unknown)?;
            self.0.insert(index, map.next_value_seed(decoder)?);
        }
        Ok(self)
    }
}

type Decoded<G> =
    Encoded<ByIndex<G, dyn AnyValue>, EncodedTable<Vec<SimId>, ByIndex<G, dyn Column>>>;

/// Reads a state, and checks what the rest of this crate relies on.
pub(crate) fn decode<'de, G: EcsGame, D: Deserializer<'de>>(from: D) -> Result<State, D::Error> {
    let encoded: Decoded<G> = Encoded::deserialize(from)?;
    let mut state = State::new(Registry::of::<G>().map_err(Error::custom)?);
    state.has_started = encoded.has_started;
    for (index, resource) in encoded.resources.0 {
        state.resources[index] = resource;
    }
    let mut seen = EntityHashSet::new();
    for EncodedTable { ids, components } in encoded.tables {
        let (signature, columns): (Signature, Vec<_>) = components.0.into_iter().unzip();
        if ids.is_empty() || columns.iter().any(|column| column.count() != ids.len()) {
            return Err(Error::custom("a table is empty, or its columns differ in length"));
        } else if !ids.iter().all(|id| SimId::in_field(id.0).is_some() && seen.insert(id.0)) {
            return Err(Error::custom("an entity's id is invalid, or is used twice"));
        } else if state.tables.last().is_some_and(|last| last.signature >= signature) {
            return Err(Error::custom("the tables are out of order"));
        }
        state.tables.push(Table { signature, ids, columns });
    }
    Ok(state)
}
