//! Reads one JSON Web Key (RFC 7517).

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::{DecodingKey, jwk::Jwk};
use serde::Deserialize;
use serde_json::Value;

/// The name prefixes of the encryption algorithms (RFC 7518, sections 4.1 and 5.1).
const ENCRYPTION_ALGORITHMS: [&str; 8] =
    ["RSA1_5", "RSA-OAEP", "ECDH-", "A128", "A192", "A256", "PBES2-", "dir"];
/// The minimum length of a shared secret. A shorter one could be guessed.
const MIN_SECRET_BYTES: usize = 32;

fn string_field<'a>(jwk: &'a Value, field: &str) -> Result<&'a str, String> {
    let value = jwk.get(field).ok_or_else(|| format!("it lacks the field `{field}`"))?;
    value.as_str().ok_or_else(|| format!("its field `{field}` is not a string"))
}

fn decoded_length(jwk: &Value, field: &str) -> Result<usize, String> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(string_field(jwk, field)?);
    let bytes =
        bytes.map_err(|_| format!("its field `{field}` is not base64url without padding"))?;
    Ok(bytes.len())
}

fn check_length(jwk: &Value, field: &str, expected: usize) -> Result<(), String> {
    match decoded_length(jwk, field)? {
        length if length == expected => Ok(()),
        length => Err(format!("its field `{field}` has {length} bytes, not {expected}")),
    }
}

/// Fails if the key says that it is for something other than verifying signatures.
fn check_purpose(jwk: &Value) -> Result<(), String> {
    if let Some(purpose) = jwk["use"].as_str().filter(|&purpose| purpose != "sig") {
        return Err(format!("its `use` is {purpose:?}, not \"sig\""));
    }
    if jwk["key_ops"].as_array().is_some_and(|all| !all.contains(&"verify".into())) {
        return Err("its `key_ops` lacks \"verify\"".to_owned());
    }
    let algorithm = jwk["alg"].as_str().unwrap_or_default();
    if ENCRYPTION_ALGORITHMS.iter().any(|start| algorithm.starts_with(start)) {
        return Err(format!("its `alg` {algorithm:?} is for encryption"));
    }
    Ok(())
}

/// Checks the key's type, curve and lengths. `jsonwebtoken`'s own errors do not name the faulty
/// field, and it would panic on a short Ed25519 key.
fn check_material(jwk: &Value) -> Result<(), String> {
    match string_field(jwk, "kty")? {
        kind @ ("OKP" | "EC") => match (kind, string_field(jwk, "crv")?) {
            ("OKP", "Ed25519") => check_length(jwk, "x", 32),
            ("EC", "P-256") => check_length(jwk, "x", 32).and(check_length(jwk, "y", 32)),
            ("EC", "P-384") => check_length(jwk, "x", 48).and(check_length(jwk, "y", 48)),
            (_, curve) => Err(format!("tickets cannot be signed with the {kind} curve {curve:?}")),
        },
        "RSA" => decoded_length(jwk, "n").and(decoded_length(jwk, "e")).map(drop),
        "oct" if decoded_length(jwk, "k")? >= MIN_SECRET_BYTES => Ok(()),
        "oct" => Err(format!("a shared secret must have at least {MIN_SECRET_BYTES} bytes")),
        kind => Err(format!("its `kty` {kind:?} is unknown")),
    }
}

/// Converts a JWK into a key that verifies tickets, or explains why the JWK cannot be used.
pub(crate) fn verifying_key(jwk: &Value) -> Result<DecodingKey, String> {
    check_purpose(jwk)?;
    check_material(jwk)?;
    let jwk = Jwk::deserialize(jwk).map_err(|cause| cause.to_string())?;
    DecodingKey::from_jwk(&jwk).map_err(|cause| cause.to_string())
}
