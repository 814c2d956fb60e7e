//! Who may call the admin API.

use std::net::SocketAddr;

use hushnet_base::{InvalidSetting, printable};
use subtle::ConstantTimeEq;
use tonic::{Request, Status};

/// A shorter token could be guessed.
const MIN_LENGTH: usize = 16;

/// The admin API's bearer tokens. If neither is set, anybody may call, which is allowed only on
/// loopback.
#[derive(Clone, Default)]
pub struct Tokens {
    /// The token that allows every call.
    pub full: Option<String>,
    /// The token that allows only the calls that change nothing and reveal no game state.
    pub read_only: Option<String>,
}

/// The permission that a call requires.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Permission {
    Read,
    Write,
}

impl Tokens {
    fn all(&self) -> impl Iterator<Item = &String> {
        self.full.iter().chain(&self.read_only)
    }

    /// Checks that a token is long enough, and can be sent in an HTTP header.
    pub fn validate_one(token: &str) -> Result<(), InvalidSetting> {
        let is_valid =
            token.len() >= MIN_LENGTH && token.bytes().all(|byte| byte.is_ascii_graphic());
        is_valid.then_some(()).ok_or_else(|| {
            InvalidSetting(format!(
                "an admin token must have at least {MIN_LENGTH} letters, digits or signs"
            ))
        })
    }

    /// Checks that the tokens are valid and distinct, and that there is one unless `address` is
    /// loopback.
    pub fn validate(&self, address: SocketAddr) -> Result<(), InvalidSetting> {
        self.all().try_for_each(|token| Self::validate_one(token))?;
        Err(InvalidSetting(match () {
            _ if self.full.is_some() && self.full == self.read_only => {
                "the two admin tokens are the same".to_owned()
            }
            _ if self.all().next().is_none() && !address.ip().is_loopback() => {
                format!("the admin API on {address} needs a token, since that is not loopback")
            }
            _ => return Ok(()),
        }))
    }

    /// Checks that a request's token has the permission. Returns a description of the caller, for
    /// the log.
    pub(crate) fn check<T>(
        &self,
        request: &Request<T>,
        permission: Permission,
    ) -> Result<String, Status> {
        let header = |name| request.metadata().get(name).and_then(|value| value.to_str().ok());
        let presented = header("authorization").and_then(|value| value.split_once(' '));
        let presented = presented
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim());
        let is_presented = |token: &Option<String>| {
            token
                .as_ref()
                .zip(presented)
                .is_some_and(|(a, b)| a.as_bytes().ct_eq(b.as_bytes()).into())
        };
        match () {
            _ if self.all().next().is_none() || is_presented(&self.full) => {}
            _ if is_presented(&self.read_only) && permission == Permission::Read => {}
            _ if is_presented(&self.read_only) => {
                return Err(Status::permission_denied("this token is read-only"));
            }
            _ if presented.is_some() => {
                return Err(Status::unauthenticated("this token is not the server's"));
            }
            _ => {
                return Err(Status::unauthenticated(
                    "this call needs a token: authorization: Bearer TOKEN",
                ));
            }
        }
        let name: String =
            printable(header("x-operator").unwrap_or("somebody")).chars().take(64).collect();
        Ok(request
            .remote_addr()
            .map_or_else(|| name.clone(), |address| format!("{name} at {}", address.ip())))
    }
}
