//! Identities that do not come from a TLS key: tickets, and the secrets of browsers.

use std::{fmt, str::FromStr};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hushnet_base::{ClientId, Error, ErrorKind, PlayerId, limits};
use sha2::{Digest, Sha256};

/// A signed JWT that lets its holder into an event. Its subject is then the holder's identity.
///
/// Parse one from the text that your backend has issued.
#[derive(Clone)]
pub struct Ticket {
    text: String,
    client: ClientId,
}

/// The client id of the holder of a ticket with this subject.
pub fn client_of_subject(subject: &str) -> ClientId {
    ClientId::from_key_hash(&Sha256::digest(format!("ticket:{subject}")).into())
}

/// The id of the first player of whoever holds a ticket with this subject.
pub fn player_of_subject(subject: &str) -> PlayerId {
    client_of_subject(subject).player(0)
}

/// Derives a substitute for a key hash from a secret. A browser cannot prove a key in the TLS
/// handshake, so it shows a secret instead.
pub fn key_of_secret(secret: &[u8; 32]) -> [u8; 32] {
    Sha256::new().chain_update("secret:").chain_update(secret).finalize().into()
}

/// The client id of a ticket's holder, and the ticket's text.
pub fn holder_of(ticket: &Ticket) -> (ClientId, String) {
    (ticket.client, ticket.text.clone())
}

impl FromStr for Ticket {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let invalid = |message: String| Error::new(ErrorKind::Invalid, message);
        if text.len() > limits::TICKET_BYTES {
            return Err(invalid(format!(
                "a ticket may have at most {} bytes",
                limits::TICKET_BYTES
            )));
        }
        let payload =
            text.split('.').nth(1).and_then(|payload| BASE64_URL_SAFE_NO_PAD.decode(payload).ok());
        let claims =
            payload.and_then(|payload| serde_json::from_slice::<serde_json::Value>(&payload).ok());
        let subject = claims.as_ref().and_then(|claims| claims["sub"].as_str());
        let subject =
            subject.ok_or_else(|| invalid("a ticket must be a JWT with a subject".to_owned()))?;
        Ok(Self { text: text.to_owned(), client: client_of_subject(subject) })
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ticket({})", self.client)
    }
}
