//! Who may call the admin API.

use std::net::SocketAddr;

use hushnet_base::{InvalidSetting, printable};
use subtle::ConstantTimeEq;
use tonic::{Request, Status};

/// A shorter token could be guessed.
const SHORTEST: usize = 16;

/// With neither, anybody may call, which is allowed only on loopback.
#[derive(Clone, Default)]
pub struct Tokens {
    /// It allows every call.
    pub full: Option<String>,
    /// It allows the calls that change nothing and give no state away.
    pub read_only: Option<String>,
}

/// What a call needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Read,
    Act,
}

impl Tokens {
    fn all(&self) -> impl Iterator<Item = &String> {
        self.full.iter().chain(&self.read_only)
    }

    /// Checks that a token is long enough, and fits a header.
    pub fn validate_one(token: &str) -> Result<(), InvalidSetting> {
        let fit = token.len() >= SHORTEST && token.bytes().all(|byte| byte.is_ascii_graphic());
        fit.then_some(()).ok_or_else(|| {
            InvalidSetting(format!(
                "an admin token has at least {SHORTEST} letters, digits or signs"
            ))
        })
    }

    /// Checks that they can guard an address.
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

    /// Returns who is calling, for the log.
    pub(crate) fn check<T>(&self, request: &Request<T>, need: Need) -> Result<String, Status> {
        let header = |name| request.metadata().get(name).and_then(|value| value.to_str().ok());
        let shown = header("authorization").and_then(|value| value.split_once(' '));
        let shown = shown
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim());
        let is = |token: &Option<String>| {
            token.as_ref().zip(shown).is_some_and(|(a, b)| a.as_bytes().ct_eq(b.as_bytes()).into())
        };
        match () {
            _ if self.all().next().is_none() || is(&self.full) => {}
            _ if is(&self.read_only) && need == Need::Read => {}
            _ if is(&self.read_only) => {
                return Err(Status::permission_denied("this token is read-only"));
            }
            _ if shown.is_some() => {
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
