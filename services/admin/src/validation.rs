//! Distinguishes an invalid request from one that a node has failed to carry out. Only the former
//! is `INVALID_ARGUMENT`, for which `hushnet admin` exits with 2.

use hushnet_base::{AreaId, ClientId};
use hushnet_proto::{AreaCall, ExpelRequest, OrderReply, order::Kind};
use tonic::Status;

/// Validates an order before it is sent to any node.
pub(crate) fn check(order: &Kind) -> Result<(), Status> {
    let checked = match order {
        Kind::Kick(target) | Kind::Ban(target) | Kind::Unban(target) => check_target(target),
        Kind::Events(order) => match &order.filter {
            Some(filter) if !filter.identity.is_empty() => check_identity(&filter.identity),
            _ => Ok(()),
        },
        Kind::AreaCall(call) => check_area_call(call),
        _ => Ok(()),
    };
    checked.map_err(Status::invalid_argument)
}

/// The status for a reply that has an error.
pub(crate) fn status_of(OrderReply { error, invalid, .. }: OrderReply) -> Status {
    if invalid { Status::invalid_argument(error) } else { Status::aborted(error) }
}

fn check_identity(identity: &str) -> Result<(), String> {
    let message =
        "an identity is 16 hexadecimal digits: look it up by name in the list of participants";
    ClientId::parse(identity).map(drop).ok_or_else(|| message.to_owned())
}

fn check_target(target: &ExpelRequest) -> Result<(), String> {
    match (target.identity.is_empty(), target.subject.is_empty()) {
        (false, true) => check_identity(&target.identity),
        (true, false) => Ok(()),
        _ => Err("name either an identity or a subject".to_owned()),
    }
}

/// The area's host checks the rest.
fn check_area_call(call: &AreaCall) -> Result<(), String> {
    call.area.parse::<AreaId>().map(drop).map_err(|cause| cause.to_string())
}
