//! Signs tickets with an Ed25519 key.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::{Algorithm, EncodingKey, Header, encode, get_current_timestamp};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use crate::{Right, TicketPolicy};

/// Issues tickets, signed with an Ed25519 private key.
#[derive(Clone)]
pub struct Minter {
    key: EncodingKey,
    /// The public key, in base64url.
    public: String,
    seats: Option<u32>,
    data: Option<Value>,
    policy: TicketPolicy,
}

impl Minter {
    /// Reads an Ed25519 key in PKCS #8 DER.
    pub fn new(pkcs8: &[u8]) -> Result<Self, &'static str> {
        let pair = Ed25519KeyPair::from_pkcs8_maybe_unchecked(pkcs8)
            .map_err(|_| "it is not an Ed25519 key in PKCS #8, as `ticket keygen` writes")?;
        Ok(Self {
            key: EncodingKey::from_ed_der(pkcs8),
            public: BASE64_URL_SAFE_NO_PAD.encode(pair.public_key()),
            seats: None,
            data: None,
            policy: TicketPolicy::default(),
        })
    }

    /// Makes the tickets from [`mint`](Self::mint) grant `seats` seats instead of one.
    pub fn with_seats(self, seats: u32) -> Self {
        Self { seats: Some(seats), ..self }
    }

    /// Makes those tickets carry `data` for the game.
    pub fn with_data(self, data: Value) -> Self {
        Self { data: Some(data), ..self }
    }

    /// Gives those tickets the audience and the issuer that a policy asks for.
    pub fn with_policy(self, policy: TicketPolicy) -> Self {
        Self { policy, ..self }
    }

    /// The key id, which is the first eight characters of the encoded public key.
    pub fn id(&self) -> &str {
        &self.public[..8]
    }

    /// The public key, as a JWK.
    pub fn jwk(&self) -> Value {
        json!({ "kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig", "kid": self.id(), "x": self.public })
    }

    /// Issues a ticket that is valid immediately, and expires after `valid`.
    pub fn mint(
        &self,
        subject: &str,
        areas: &[String],
        rights: &[Right],
        valid: Duration,
    ) -> String {
        let can: Vec<_> = rights.iter().map(|right| right.name()).collect();
        let exp = get_current_timestamp().saturating_add(valid.as_secs());
        let mut claims = json!({ "sub": subject, "aud": self.policy.audience, "exp": exp, "areas": areas, "can": can });
        if let Some(issuer) = &self.policy.issuer {
            claims["iss"] = issuer.as_str().into();
        }
        if let Some(seats) = self.seats {
            claims["seats"] = seats.into();
        }
        if let Some(data) = &self.data {
            claims["data"] = data.clone();
        }
        self.sign(&claims)
    }

    /// Issues a ticket with all rights in all areas, valid for a week.
    pub fn mint_all(&self, subject: &str) -> String {
        self.mint(subject, &["*".to_owned()], &Right::ALL, Duration::from_secs(7 * 86_400))
    }

    /// Signs arbitrary claims as a JWT.
    pub fn sign(&self, claims: &Value) -> String {
        let mut header = Header::new(Algorithm::EdDSA);
        header.kid = Some(self.id().to_owned());
        encode(&header, claims, &self.key).expect("the key was checked, and the claims are JSON")
    }
}
