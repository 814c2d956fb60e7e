//! Converts the changes of the crowd's totals to and from protobuf.

use hushnet_proto::{self as proto, crowd_change::Kind};
use hushnet_sim::{Attendance, CHEER_KINDS, CrowdChange, POLL_CHOICES, Pointers};

pub(crate) fn encode(order: u32, change: &CrowdChange) -> proto::CrowdChange {
    let kind = match change {
        CrowdChange::Cheers(side, totals) => {
            let length = totals.iter().rposition(|&total| total > 0).map_or(0, |last| last + 1);
            let totals = totals[..length].to_vec();
            Kind::Cheers(proto::CheerTally { side: side.map(u32::from), totals })
        }
        CrowdChange::Votes(poll, votes) => {
            Kind::Votes(proto::PollTally { poll: *poll, votes: votes.clone() })
        }
        CrowdChange::Pointers(pointers) => {
            let (count, [x, y], heat) = pointers.parts();
            Kind::Pointers(proto::PointerSummary { count, x, y, heat: heat.to_vec().into() })
        }
        &CrowdChange::Attendance(Attendance { audience, waiting }) => {
            Kind::Attendance(proto::Attendance { audience, waiting })
        }
    };
    proto::CrowdChange { order, kind: Some(kind) }
}

/// Returns `None` if the change has no kind, or is out of range.
pub(crate) fn decode(change: &proto::CrowdChange) -> Option<CrowdChange> {
    match change.kind.as_ref()? {
        Kind::Cheers(proto::CheerTally { side, totals }) => {
            let is_valid = side.is_none_or(|side| side < u32::from(POLL_CHOICES));
            let side = side.map(|side| side as u8);
            is_valid.then(|| CrowdChange::Cheers(side, cheer_totals(totals)))
        }
        Kind::Votes(proto::PollTally { poll, votes }) => (votes.len() <= usize::from(POLL_CHOICES))
            .then(|| CrowdChange::Votes(*poll, votes.clone())),
        Kind::Pointers(proto::PointerSummary { count, x, y, heat }) => {
            Some(CrowdChange::Pointers(Pointers::from_parts(*count, [*x, *y], heat)))
        }
        &Kind::Attendance(proto::Attendance { audience, waiting }) => {
            Some(CrowdChange::Attendance(Attendance { audience, waiting }))
        }
    }
}

pub(crate) fn cheer_totals(totals: &[u64]) -> [u64; CHEER_KINDS] {
    std::array::from_fn(|kind| totals.get(kind).copied().unwrap_or(0))
}
