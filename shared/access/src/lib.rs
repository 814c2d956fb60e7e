//! Tickets: standard JWTs that name an identity, its areas and its rights.
#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "tickets expire by the clock"
)]

mod claims;
mod jwk;
mod keys;
mod minter;

pub use claims::{Claims, Right, TicketPolicy};
pub use keys::{Keys, LEEWAY_SECONDS, Rejection};
pub use minter::Minter;
