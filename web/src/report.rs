//! A frame as JavaScript gets it. `page/types.d.ts` describes each field.

use std::time::Duration;

use hushnet_base::Error;
use hushnet_client::{Event, Seating, Show, Situation, Stats, Status};
use hushnet_sim::{CHEER_KINDS, Crowd, Game, Pointers, Poll, totals_of};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Sight, call::Failure};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report<'a, S> {
    status: &'static str,
    situation: SituationReport,
    queue_position: Option<u32>,
    starts_in: Option<f64>,
    area: &'a str,
    me: String,
    tick: u64,
    tick_rate: u32,
    audience: u32,
    cheers: Vec<u64>,
    side_cheers: Vec<[u64; CHEER_KINDS]>,
    polls: Vec<OpenPoll>,
    closed_polls: Vec<Tally>,
    pointers: Grid,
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
struct OpenPoll {
    id: String,
    votes: Vec<u64>,
    sealed: bool,
    revocable: bool,
    picks_side: bool,
    closes_in: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SituationReport {
    show: &'static str,
    resumes_in: Option<f64>,
    seat: &'static str,
    queue_position: Option<u32>,
    idle_limit: Option<f64>,
    delay: f64,
    rewind: f64,
    error: (),
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

impl From<Situation> for SituationReport {
    fn from(situation: Situation) -> Self {
        let (show, resumes_in) = match situation.show {
            Show::Delayed => ("delayed", None),
            Show::Replay => ("replay", None),
            Show::HeldBack { resumes_in, .. } => ("heldBack", Some(millis(resumes_in))),
            Show::WaitingForHost => ("waitingForHost", None),
            Show::Paused => ("paused", None),
            Show::Starting { starts_in, .. } => ("starting", Some(millis(starts_in))),
            Show::Ended => ("ended", None),
            Show::Reconnecting => ("reconnecting", None),
            _ => ("live", None),
        };
        let (seat, queue_position, idle_limit) = match situation.seat {
            Seating::Unavailable => ("unavailable", None, None),
            Seating::Joining => ("joining", None, None),
            Seating::Queued { position, .. } => ("queued", Some(position), None),
            Seating::Seated { idle_limit, .. } => ("seated", None, idle_limit.map(millis)),
            _ => ("watching", None, None),
        };
        let (delay, rewind) = (millis(situation.delay), millis(situation.rewind));
        Self { show, resumes_in, seat, queue_position, idle_limit, delay, rewind, error: () }
    }
}

#[derive(Serialize)]
struct Grid {
    count: u32,
    mean: Option<[f32; 2]>,
    columns: usize,
    rows: usize,
    heat: Vec<u8>,
}

impl OpenPoll {
    fn new(poll: &Poll, time_left: Option<Duration>, crowd: &Crowd) -> Self {
        let mut votes = crowd.votes(poll.id()).to_vec();
        votes.resize(poll.choices().into(), 0);
        let (sealed, revocable) = (poll.is_sealed(), poll.is_revocable());
        Self {
            id: poll.id().to_string(),
            votes,
            sealed,
            revocable,
            picks_side: poll.is_for_sides(),
            closes_in: time_left.map(millis),
        }
    }
}

impl Grid {
    fn new(pointers: &Pointers) -> Self {
        let (count, columns, rows) = (pointers.count(), Pointers::COLUMNS, Pointers::ROWS);
        let cells = 0..if count > 0 { columns * rows } else { 0 };
        let heat = cells.map(|cell| pointers.heat(cell % columns, cell / columns)).collect();
        let mean = pointers.mean().map(|mean| mean.map(|part| part.to_num()));
        Self { count, mean, columns, rows, heat }
    }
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
    pub fn new<G: Game>(
        sight: &Sight<'a, G>,
        stats: Stats,
        view: S,
        move_error: Option<Error>,
    ) -> Self {
        let frame = sight.frame();
        let (status, queue_position, starts_in) = match frame.status() {
            Status::Paused => ("paused", None, None),
            Status::Starting { starts_in, .. } => ("starting", None, Some(millis(starts_in))),
            Status::Joining => ("joining", None, None),
            Status::Queued { position, .. } => ("queued", Some(position), None),
            Status::Playing => ("playing", None, None),
            Status::Stalled => ("stalled", None, None),
            Status::Reconnecting => ("reconnecting", None, None),
            Status::WaitingForHost => ("waitingForHost", None, None),
            Status::Ended => ("ended", None, None),
            _ => ("watching", None, None),
        };
        let reachable = frame.polls();
        let time_left = |poll| {
            reachable.iter().find(|(it, _)| it == poll).map_or(Some(Duration::ZERO), |it| it.1)
        };
        let move_failed =
            move_error.map(|error| json!({ "type": "moveFailed", "error": Failure::from(&error) }));
        let (crowd, open) = (frame.crowd(), frame.state().polls());
        let (cheers, tallies) = totals_of(crowd);
        let closed = tallies.iter().filter(|(id, _)| open.iter().all(|poll| poll.id() != *id));
        let sides = open.iter().filter(|poll| poll.is_for_sides()).map(Poll::choices).max();
        let cheers_of = |side| std::array::from_fn(|kind| crowd.side_cheers(side, kind as u8));
        Self {
            status,
            situation: frame.situation().into(),
            queue_position,
            starts_in,
            area: frame.area().as_str(),
            me: sight.me().to_string(),
            tick: frame.tick(),
            tick_rate: sight.rate,
            audience: frame.audience(),
            cheers: cheers.into(),
            side_cheers: (0..sides.unwrap_or(0)).map(cheers_of).collect(),
            polls: open.iter().map(|poll| OpenPoll::new(poll, time_left(poll), crowd)).collect(),
            closed_polls: closed
                .map(|(id, votes)| Tally { id: id.to_string(), votes: votes.clone() })
                .collect(),
            pointers: Grid::new(crowd.pointers()),
            events: frame.events().iter().filter_map(describe).chain(move_failed).collect(),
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
                round_trip: millis(stats.round_trip),
            },
            view,
        }
    }
}

/// Converts an event to JSON. Returns `None` for events that only a mesh has, among others.
fn describe<G: Game>(event: &Event<G>) -> Option<Value> {
    Some(match event {
        Event::Seated { .. } => json!({ "type": "seated" }),
        Event::Unseated { reason, detail, .. } => {
            json!({ "type": "unseated", "reason": format!("{reason:?}"), "detail": detail })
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
