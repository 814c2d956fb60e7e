//! Tries a game's input, command and message types on random values.
//!
//! Playing the game would miss two problems: a type that never decodes, because no generated player
//! can send a value of it, and a message whose `SendError` the game ignores.

use hushnet_base::Rng;
use hushnet_sim::{EncodingError, Game, encode_message, encode_verified, find_unsupported};
use serde::de::DeserializeOwned;

use crate::random_facts::random_bytes;

/// The number of random byte strings tried for each type.
const SAMPLES: usize = 4096;

/// Fails with a message if one of the types has a value that does not survive encoding.
pub(crate) fn check_types<G: Game>(seed: u64) -> Result<(), String> {
    let rng = &mut Rng::new(seed);
    let error_for = |name| move |cause| format!("`Game::{name}` cannot be sent: {cause}");
    check_type::<G::Input>(rng, encode_verified).map_err(error_for("Input"))?;
    check_type::<G::Command>(rng, encode_verified).map_err(error_for("Command"))?;
    check_type::<G::Message>(rng, encode_message).map_err(error_for("Message"))
}

fn check_type<T: DeserializeOwned>(
    rng: &mut Rng,
    encode: fn(&T) -> Result<Vec<u8>, EncodingError>,
) -> Result<(), EncodingError> {
    for _ in 0..SAMPLES {
        let bytes = random_bytes(rng);
        if let Ok(value) = postcard::from_bytes(&bytes) {
            encode(&value)?;
        } else if let Some(error) = find_unsupported::<T>(&bytes) {
            return Err(error);
        }
    }
    Ok(())
}
