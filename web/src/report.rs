//! A frame as JavaScript gets it. `page/types.d.ts` describes each field.

use hushnet_client::{Event, Stats, Status};
use hushnet_sim::{Game, totals_of};
use serde::Serialize;
use serde_json::{Value, json};

use crate::Sight;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report<'a, S> {
    status: &'static str,
    queue_position: Option<u32>,
    starts_in: Option<f64>,
    area: &'a str,
    me: String,
    tick: u64,
    tick_rate: u32,
    audience: u32,
    cheers: Vec<u64>,
    polls: Vec<Tally>,
    events: Vec<Value>,
    stats: Figures,
    view: S,
}

#[derive(Serialize)]
struct Tally {
    id: String,
    votes: Vec<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Figures {
    rollbacks: u64,
    raw_rollbacks: u64,
    resimulated_ticks: u64,
    final_tick: u64,
    checkpoint_tick: Option<u64>,
    checkpoint_hash: Option<String>,
    checkpoints_verified: u64,
    hash_mismatches: u64,
    players: usize,
    input_delay: u32,
    round_trip: f64,
}

impl<'a, S> Report<'a, S> {
    pub fn new<G: Game>(sight: &Sight<'a, G>, stats: Stats, view: S) -> Self {
        let frame = sight.frame();
        let (status, queue_position, starts_in) = match frame.status() {
            Status::Paused => ("paused", None, None),
            Status::Starting { starts_in, .. } => {
                ("starting", None, Some(starts_in.as_secs_f64() * 1000.0))
            }
            Status::Joining => ("joining", None, None),
            Status::Queued { position, .. } => ("queued", Some(position), None),
            Status::Playing => ("playing", None, None),
            Status::Stalled => ("stalled", None, None),
            Status::Reconnecting => ("reconnecting", None, None),
            _ => ("watching", None, None),
        };
        let tally = |poll: hushnet_sim::Poll| {
            let mut votes = frame.crowd().votes(poll.id()).to_vec();
            votes.resize(poll.choices().into(), 0);
            Tally { id: poll.id().to_string(), votes }
        };
        Self {
            status,
            queue_position,
            starts_in,
            area: frame.area().as_str(),
            me: sight.me().to_string(),
            tick: frame.tick(),
            tick_rate: sight.rate,
            audience: frame.audience(),
            cheers: totals_of(frame.crowd()).0.into(),
            polls: frame.state().polls().into_iter().map(tally).collect(),
            events: frame.events().iter().filter_map(describe).collect(),
            stats: Figures {
                rollbacks: stats.rollbacks,
                raw_rollbacks: stats.raw_rollbacks,
                resimulated_ticks: stats.resimulated_ticks,
                final_tick: stats.final_tick,
                checkpoint_tick: stats.checkpoint.map(|(tick, _)| tick),
                checkpoint_hash: stats.checkpoint.map(|(_, hash)| format!("{hash:016x}")),
                checkpoints_verified: stats.checkpoints_verified,
                hash_mismatches: stats.hash_mismatches,
                players: stats.players,
                input_delay: stats.input_delay,
                round_trip: stats.round_trip.as_secs_f64() * 1000.0,
            },
            view,
        }
    }
}

/// Converts an event to JSON. Returns `None` for events that only a mesh has, among others.
fn describe<G: Game>(event: &Event<G>) -> Option<Value> {
    Some(match event {
        Event::Seated { .. } => json!({ "type": "seated" }),
        Event::Unseated { reason, .. } => {
            json!({ "type": "unseated", "reason": format!("{reason:?}") })
        }
        Event::Moved { area, .. } => json!({ "type": "moved", "area": area.as_str() }),
        Event::Voted { poll, choice, outcome, .. } => {
            json!({ "type": "voted", "poll": poll.to_string(), "choice": choice, "outcome": format!("{outcome:?}") })
        }
        Event::Late { ticks, .. } => json!({ "type": "late", "ticks": ticks }),
        Event::CommandFailed { command, failure, .. } => {
            let command = serde_json::to_value(command).unwrap_or_default();
            json!({ "type": "commandFailed", "command": command, "failure": format!("{failure:?}") })
        }
        Event::Disconnected { reason, .. } => json!({ "type": "disconnected", "reason": reason }),
        Event::Desynced { tick, .. } => json!({ "type": "desynced", "tick": tick }),
        Event::Repaired { tick, .. } => json!({ "type": "repaired", "tick": tick }),
        Event::Revoked { from, to, .. } => json!({ "type": "revoked", "from": from, "to": to }),
        Event::Skipped { from, to, .. } => json!({ "type": "skipped", "from": from, "to": to }),
        _ => return None,
    })
}
