//! An area's setup: its configuration and level data, which never change.

use std::{
    any::Any,
    fmt,
    str::FromStr,
    sync::{Arc, Mutex, PoisonError},
};

use bytes::Bytes;
use hushnet_base::{AreaId, Error, ErrorKind, limits};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::hash_bytes;

/// The refusal of [`Setup::parse`] if there is no setup.
pub const NEEDS_SETUP: &str = "the game needs a setup to create an area";

/// A JSON document of up to 16 MiB that an area is created with. It is in no snapshot: each client
/// fetches it once. Every participant can read it, so it must hold no secret.
///
/// Parse one from its text. The default value means that there is no setup. Cloning is cheap.
#[derive(Clone, Default)]
pub struct Setup(Option<Arc<Document>>);

struct Document {
    json: Bytes,
    hash: u64,
    /// The result of [`Setup::parse`], for each type that it was called with.
    parsed: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl Setup {
    /// Whether there is no setup.
    pub fn is_missing(&self) -> bool {
        self.0.is_none()
    }

    /// Reads the setup as a `T`. Later calls with the same type share the first result.
    ///
    /// This fails if there is no setup. So a game that calls it with `?` in
    /// [`Game::create`](crate::Game::create) requires one, and clients cannot create its areas.
    pub fn parse<T>(&self) -> Result<Arc<T>, Refusal>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        let document = self.0.as_ref().ok_or_else(|| Refusal::new(NEEDS_SETUP))?;
        let mut parsed = document.parsed.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = parsed.iter().find_map(|value| value.clone().downcast().ok()) {
            return Ok(known);
        }
        // The stored text is reformatted, so a line and a column would not match the user's file.
        let json = &mut serde_json::Deserializer::from_slice(&document.json);
        let value: Arc<T> =
            serde_path_to_error::deserialize(json).map(Arc::new).map_err(|cause| {
                let position = format!(" at line 1 column {}", cause.inner().column());
                let cause = cause.to_string().replace(&position, "");
                Refusal::new(format!("the setup is not valid: {cause}"))
            })?;
        parsed.push(value.clone());
        Ok(value)
    }

    /// Wraps the text that [`json`](Self::json) returned. Empty text means no setup.
    #[doc(hidden)]
    pub fn from_stored(json: Bytes) -> Self {
        let hash = hash_bytes(&json).max(1);
        let document = || Document { json: json.clone(), hash, parsed: Mutex::default() }.into();
        Self((!json.is_empty()).then(document))
    }

    /// The canonical text, which is empty if there is no setup.
    #[doc(hidden)]
    pub fn json(&self) -> Bytes {
        self.0.as_ref().map(|document| document.json.clone()).unwrap_or_default()
    }

    /// The hash that names the setup, which is 0 only if there is none.
    #[doc(hidden)]
    pub fn hash(&self) -> u64 {
        self.0.as_ref().map_or(0, |document| document.hash)
    }
}

impl FromStr for Setup {
    type Err = Error;

    /// Whitespace and the order of an object's keys make no difference.
    fn from_str(text: &str) -> Result<Self, Error> {
        let check_size = |size: usize, limit: usize| {
            let cause = || format!("the setup takes {size} bytes, and the limit is {limit}");
            (size <= limit).then_some(()).ok_or_else(|| Error::new(ErrorKind::Invalid, cause()))
        };
        check_size(text.len(), limits::SETUP_BYTES)?;
        let mut value: Value = serde_json::from_str(text).map_err(|cause| {
            Error::new(ErrorKind::Invalid, format!("the setup is not JSON: {cause}"))
        })?;
        value.sort_all_objects();
        let json = value.to_string();
        // A number such as 1e9 grows when it is written out.
        check_size(json.len(), limits::SETUP_BYTES)?;
        Ok(Self::from_stored(json.into()))
    }
}

impl fmt::Debug for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Setup({:016x}, {} bytes)", self.hash(), self.json().len())
    }
}

/// Why [`Game::create`](crate::Game::create) creates no area. Whoever gave the setup is shown the
/// text. A client is told only that there is no such area.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

impl Refusal {
    /// A refusal for this reason.
    pub fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }

    /// The refusal of a name that the game has no area for.
    pub fn no_such_area(area: &AreaId) -> Self {
        Self(format!("the game has no area named {area}"))
    }

    /// The error for a refused area. Its message names the area.
    #[doc(hidden)]
    pub fn into_error(self, area: &AreaId) -> Error {
        let cause = if self == Self::no_such_area(area) {
            self.0
        } else {
            format!("cannot create the area {area}: {self}")
        };
        Error::new(ErrorKind::NoSuchArea, cause)
    }
}
