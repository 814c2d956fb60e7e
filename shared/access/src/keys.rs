//! The keys whose tickets are taken.

use jsonwebtoken::{
    AlgorithmFamily, DecodingKey, Validation, decode, decode_header, errors::ErrorKind, jwk::JwkSet,
};

use crate::{Claims, claims::AUDIENCE};

/// Keys in a set. A ticket that names none is tried against each.
const KEYS: usize = 16;
/// Seconds by which the issuer's clock may differ from this one.
const LEEWAY: u64 = 5;

/// Each with its id, if it has one.
#[derive(Clone, Default)]
pub struct Keys(Vec<(Option<String>, DecodingKey)>);

impl Keys {
    /// Reads a JWK set.
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let set: JwkSet = serde_json::from_slice(json)
            .map_err(|cause| format!("it is not a JWK set: {cause}"))?;
        if !(1..=KEYS).contains(&set.keys.len()) {
            return Err(format!("it has {} keys, but must have from 1 to {KEYS}", set.keys.len()));
        }
        let keys = (1..).zip(&set.keys).map(|(number, jwk)| {
            let key = DecodingKey::from_jwk(jwk)
                .map_err(|cause| format!("key {number} cannot be used: {cause}"))?;
            let length = key.try_get_as_bytes().map_or(0, <[u8]>::len);
            let flaw = match key.family() {
                // The library would panic on a short one, at the first ticket.
                AlgorithmFamily::Ed if length != 32 => Some("an Ed25519 key has 32 bytes"),
                AlgorithmFamily::Hmac if length < 32 => {
                    Some("a shared secret has at least 32 bytes")
                }
                _ => None,
            };
            flaw.map_or(Ok(()), |flaw| Err(format!("key {number} cannot be used: {flaw}")))?;
            Ok((jwk.common.key_id.clone(), key))
        });
        keys.collect::<Result<_, _>>().map(Self)
    }

    /// These and some more.
    pub fn with(mut self, more: &Self) -> Self {
        self.0.extend(more.0.iter().cloned());
        self
    }

    /// What a ticket says, or why it is not in order.
    pub fn verify(&self, ticket: &str) -> Result<Claims, String> {
        let header = decode_header(ticket).map_err(|_| "the ticket is not a signed JWT")?;
        let named = self
            .0
            .iter()
            .filter(|(id, _)| header.kid.is_none() || id.is_none() || *id == header.kid);
        let mut objection =
            "the ticket is signed by a key that this event does not have".to_owned();
        for (_, key) in named {
            // The key decides the kind of signature. The ticket only picks within that.
            let mut validation = Validation::new_for_family(key.family());
            validation.algorithms.retain(|&algorithm| algorithm == header.alg);
            (validation.leeway, validation.validate_nbf) = (LEEWAY, true);
            validation.set_audience(&[AUDIENCE]);
            validation.set_required_spec_claims(&["exp", "aud", "sub"]);
            let error = match decode::<Claims>(ticket, key, &validation) {
                Ok(token) if token.claims.sub.is_empty() => {
                    return Err("the ticket's subject is empty".to_owned());
                }
                Ok(token) => return Ok(token.claims),
                Err(error) => error,
            };
            return Err(match error.kind() {
                ErrorKind::ExpiredSignature => "the ticket has expired".to_owned(),
                ErrorKind::ImmatureSignature => "the ticket is not valid yet".to_owned(),
                ErrorKind::InvalidAudience => format!("the ticket's audience is not {AUDIENCE}"),
                ErrorKind::MissingRequiredClaim(_)
                | ErrorKind::InvalidClaimFormat(_)
                | ErrorKind::Json(_) => {
                    format!("the ticket's claims are not in order: {error}")
                }
                _ => {
                    "the ticket's signature does not match: it was altered, or signed by another key".clone_into(&mut objection);
                    continue;
                }
            });
        }
        Err(objection)
    }
}
