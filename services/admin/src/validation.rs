//! Tells a wrong request from one that a node has failed to carry out. Only the first is
//! `INVALID_ARGUMENT`, for which `hushnet admin` exits with 2.

use std::time::Duration;

use hushnet_proto::{ExpelRequest, Report, Steer, order::Kind, steer};
use hushnet_sim::AreaId;
use hushnet_sync::{InvalidSetting, admission::ClientId, limits};
use tonic::Status;

/// The longest idempotency key of a command.
const KEY_BYTES: usize = 128;
/// How far ahead a start can be set.
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 86_400);
/// Parts of a host's errors about what only the game can know to be wrong.
const REFUSED_BY_THE_GAME: [&str; 2] = ["that is no command of", "the game has no area named"];

/// Finds what is wrong with an order before any node is asked.
pub(crate) fn check(order: &Kind) -> Result<(), Status> {
    let checked = match order {
        Kind::Kick(target) | Kind::Ban(target) | Kind::Unban(target) => check_target(target),
        Kind::Events(order) => match &order.filter {
            Some(filter) if !filter.identity.is_empty() => check_identity(&filter.identity),
            _ => Ok(()),
        },
        Kind::Steer(steer) => check_steer(steer),
        _ => Ok(()),
    };
    checked.map_err(Status::invalid_argument)
}

/// The status for a report that has an error.
pub(crate) fn status_of(Report { error, invalid, .. }: Report) -> Status {
    if invalid || REFUSED_BY_THE_GAME.iter().any(|words| error.contains(words)) {
        Status::invalid_argument(error)
    } else {
        Status::aborted(error)
    }
}

fn check_identity(identity: &str) -> Result<(), String> {
    let message =
        "an identity is 16 hexadecimal digits: the list of participants has it for a name";
    ClientId::parse(identity).map(drop).ok_or_else(|| message.to_owned())
}

fn check_target(target: &ExpelRequest) -> Result<(), String> {
    match (target.identity.is_empty(), target.subject.is_empty()) {
        (false, true) => check_identity(&target.identity),
        (true, false) => Ok(()),
        _ => Err("name either an identity or a subject".to_owned()),
    }
}

fn check_steer(Steer { area, kind, key }: &Steer) -> Result<(), String> {
    area.parse::<AreaId>().map_err(|cause| cause.to_string())?;
    if key.len() > KEY_BYTES {
        return Err(format!("a command's key has at most {KEY_BYTES} bytes"));
    }
    let (name, millis, longest) = match *kind {
        Some(steer::Kind::StartInMs(wait)) => ("the wait before the start", wait, LONGEST_WAIT),
        Some(steer::Kind::BroadcastDelayMs(delay)) => {
            ("the broadcast delay", delay.into(), limits::LONGEST_DELAY)
        }
        _ => return Ok(()),
    };
    InvalidSetting::check(name, Duration::from_millis(millis), Duration::ZERO..=longest)
        .map_err(|cause| cause.0)
}
