//! Values and columns of values, with their types erased.

use std::{any::Any, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};

/// What a registered component or resource must be. Derive `Clone`, `PartialEq`, `Serialize` and
/// `Deserialize` to get it.
pub trait Value: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static> Value for T {}

pub(crate) trait AnyValue: Any + Send + Sync + erased_serde::Serialize {}

impl<T: Value> AnyValue for T {}

/// The values of one component in one table. It is never empty.
pub(crate) trait Column: AnyValue {
    fn count(&self) -> usize;
    fn row(&self, row: usize) -> &dyn AnyValue;
    /// A column that holds only the first value.
    fn sample(&self) -> Arc<dyn Column>;
}

impl<T: Value> Column for Vec<T> {
    fn count(&self) -> usize {
        self.len()
    }

    fn row(&self, row: usize) -> &dyn AnyValue {
        &self[row]
    }

    fn sample(&self) -> Arc<dyn Column> {
        Arc::new(self[..1].to_vec())
    }
}

erased_serde::serialize_trait_object!(AnyValue);
erased_serde::serialize_trait_object!(Column);

/// The value as the type that it was made from.
pub(crate) fn downcast<T: 'static>(value: &dyn AnyValue) -> &T {
    (value as &dyn Any).downcast_ref().expect("a value is kept with its type")
}
