//! Verifies tickets against a set of trusted keys.

use jsonwebtoken::{DecodingKey, Validation, decode, decode_header, errors::ErrorKind};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Claims, TicketPolicy, jwk::verifying_key};

/// The maximum number of usable keys in a set. A ticket with no key id is tried against every key,
/// so this bounds the cost of verifying one.
const MAX_KEYS: usize = 16;
/// Seconds by which the issuer's clock may differ from this one.
pub const LEEWAY_SECONDS: u64 = 5;

#[derive(Deserialize)]
#[serde(expecting = "an object with the field `keys`")]
struct JwkSet {
    keys: Vec<Value>,
}

/// The keys of a JWK set that can verify tickets.
#[derive(Clone, Default)]
pub struct Keys {
    /// Each usable key, with its key id if it has one.
    usable: Vec<(Option<String>, DecodingKey)>,
    skipped: Vec<String>,
}

/// Why a ticket is not accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// It was valid once.
    Expired,
    /// Any other cause.
    Invalid(String),
}

impl From<String> for Rejection {
    fn from(cause: String) -> Self {
        Self::Invalid(cause)
    }
}

impl std::fmt::Display for Rejection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Expired => "the ticket has expired",
            Self::Invalid(cause) => cause,
        })
    }
}

impl Keys {
    /// Parses a JWK set. A key that cannot be used is skipped, as RFC 7517 recommends in section 5,
    /// and a warning is logged. Fails unless 1 to 16 usable keys remain.
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let json = str::from_utf8(json).map_err(|_| "it is not in UTF-8")?;
        let set: JwkSet = serde_json::from_str(json.trim_start_matches('\u{feff}'))
            .map_err(|cause| format!("it is not a JWK set: {cause}"))?;
        let mut keys = Self::default();
        for (number, jwk) in (1..).zip(&set.keys) {
            match verifying_key(jwk) {
                Ok(key) => keys.usable.push((jwk["kid"].as_str().map(str::to_owned), key)),
                Err(cause) => keys.skipped.push(format!("key {number} is skipped: {cause}")),
            }
        }
        let count = keys.usable.len();
        if !(1..=MAX_KEYS).contains(&count) {
            let problem = format!("it has {count} usable keys, but must have from 1 to {MAX_KEYS}");
            return Err([vec![problem], keys.skipped].concat().join("; "));
        }
        for skipped in &keys.skipped {
            tracing::warn!("in the ticket keys, {skipped}");
        }
        Ok(keys)
    }

    /// One sentence for each key of the set that was skipped, with the cause.
    pub fn skipped(&self) -> &[String] {
        &self.skipped
    }

    /// Adds the usable keys of another set.
    pub fn with(mut self, more: &Self) -> Self {
        self.usable.extend(more.usable.iter().cloned());
        self
    }

    /// Verifies a ticket, and returns its claims or the reason why it is invalid.
    pub fn verify(&self, ticket: &str, policy: &TicketPolicy) -> Result<Claims, Rejection> {
        let header =
            decode_header(ticket).map_err(|_| "the ticket is not a signed JWT".to_owned())?;
        let candidates = self
            .usable
            .iter()
            .filter(|(id, _)| header.kid.is_none() || id.is_none() || *id == header.kid);
        let mut rejection =
            "the ticket is signed by a key that this event does not have".to_owned();
        for (_, key) in candidates {
            // The key determines the algorithm family. The ticket's header may only choose an
            // algorithm within that family.
            let mut validation = Validation::new_for_family(key.family());
            validation.algorithms.retain(|&algorithm| algorithm == header.alg);
            (validation.leeway, validation.validate_nbf) = (LEEWAY_SECONDS, true);
            validation.set_audience(&[&policy.audience]);
            validation.set_required_spec_claims(&["exp", "aud", "sub"]);
            if let Some(issuer) = &policy.issuer {
                validation.set_issuer(&[issuer]);
                validation.required_spec_claims.insert("iss".to_owned());
            }
            let error = match decode::<Map<String, Value>>(ticket, key, &validation) {
                Ok(token) => {
                    let claims = policy.complete(token.claims)?;
                    if claims.sub.is_empty() {
                        return Err("the ticket's subject is empty".to_owned().into());
                    }
                    return Ok(claims.data_json().map(|_| claims)?);
                }
                Err(error) => error,
            };
            return Err(Rejection::Invalid(match error.kind() {
                ErrorKind::ExpiredSignature => return Err(Rejection::Expired),
                ErrorKind::ImmatureSignature => "the ticket is not valid yet".to_owned(),
                ErrorKind::InvalidAudience => {
                    format!("the ticket's audience is not {}", policy.audience)
                }
                ErrorKind::InvalidIssuer => {
                    format!(
                        "the ticket's issuer is not {}",
                        policy.issuer.as_deref().unwrap_or_default()
                    )
                }
                ErrorKind::MissingRequiredClaim(_)
                | ErrorKind::InvalidClaimFormat(_)
                | ErrorKind::Json(_) => {
                    format!("the ticket's claims are not valid: {error}")
                }
                _ => {
                    "the ticket's signature does not match: it was altered, or signed by another key".clone_into(&mut rejection);
                    continue;
                }
            }));
        }
        Err(rejection.into())
    }
}
