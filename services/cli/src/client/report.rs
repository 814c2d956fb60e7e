//! What a client has seen, as JSON, as a line and as a panel.

use std::collections::BTreeMap;

use hushnet_client::{Event, Frame, Stats, Status};
use hushnet_sim::Tools;
use serde::Serialize;

use crate::screen::Panel;

/// Checkpoints in a report: enough to overlap with that of a peer who leaves a little later.
const CHECKPOINTS: usize = 8;

#[derive(Default, Serialize)]
pub(super) struct Report {
    player: String,
    status: String,
    /// From the start until the picture moved, and the tick that it showed then.
    pub live_ms: Option<u64>,
    pub live_tick: Option<u64>,
    /// From the start until it first played.
    pub playing_ms: Option<u64>,
    final_tick: u64,
    /// The most players that had a seat at once.
    players_seen: usize,
    frames_played: u64,
    checkpoints_verified: u64,
    hash_mismatches: u64,
    feed_gaps: u64,
    rollbacks: u64,
    raw_rollbacks: u64,
    late_facts: u64,
    input_delay: u32,
    round_trip_ms: u64,
    #[serde(flatten)]
    mesh: Option<MeshReport>,
}

#[derive(Default, Serialize)]
struct MeshReport {
    /// The most links that it had at once, and how many of them were relayed when it last had.
    mesh_links: usize,
    mesh_links_relayed: usize,
    recoveries: u64,
    non_deterministic: bool,
    /// The hashes of its last checkpoints, by tick.
    checkpoints: BTreeMap<u64, String>,
    #[serde(skip)]
    now: (usize, usize),
}

impl MeshReport {
    fn note<G: Tools>(&mut self, frame: &Frame<G>, stats: &Stats) {
        self.now = (stats.mesh_links, stats.mesh_links_relayed);
        if stats.mesh_links >= self.mesh_links {
            (self.mesh_links, self.mesh_links_relayed) = self.now;
        }
        self.recoveries = stats.recoveries;
        self.non_deterministic |=
            frame.events().iter().any(|event| matches!(event, Event::NonDeterministic { .. }));
        self.checkpoints
            .extend(stats.checkpoint.map(|(tick, hash)| (tick, format!("{hash:016x}"))));
        if self.checkpoints.len() > CHECKPOINTS {
            self.checkpoints.pop_first();
        }
    }
}

impl Report {
    pub fn new(player: String, mesh: bool) -> Self {
        Self { player, mesh: mesh.then(MeshReport::default), ..Self::default() }
    }

    /// The checks that have failed. In a mesh, hashes that differ are part of the protocol.
    pub fn failures(&self) -> &'static [&'static str] {
        match self.mesh {
            Some(MeshReport { non_deterministic: true, .. }) => &["non_deterministic"],
            None if self.hash_mismatches > 0 => &["hash_mismatches"],
            _ => &[],
        }
    }

    pub fn note<G: Tools>(&mut self, frame: &Frame<G>, stats: &Stats) {
        self.status = match frame.status() {
            Status::Starting { starts_in, .. } => {
                format!("starts in {} s", starts_in.as_secs() + 1)
            }
            Status::Queued { position, .. } => format!("queued at {position}"),
            Status::Paused => "paused by an operator".to_owned(),
            other => format!("{other:?}").to_lowercase(),
        };
        self.mesh.iter_mut().for_each(|mesh| mesh.note(frame, stats));
        self.frames_played += u64::from(frame.status() == Status::Playing);
        self.players_seen = self.players_seen.max(stats.players);
        self.final_tick = stats.final_tick;
        self.checkpoints_verified = stats.checkpoints_verified;
        self.hash_mismatches = stats.hash_mismatches;
        self.feed_gaps = stats.feed_gaps;
        self.rollbacks = stats.rollbacks;
        self.raw_rollbacks = stats.raw_rollbacks;
        self.late_facts = stats.late_facts;
        self.input_delay = stats.input_delay;
        self.round_trip_ms = stats.round_trip.as_millis() as u64;
    }

    fn avoided(&self) -> u64 {
        self.raw_rollbacks.saturating_sub(self.rollbacks)
    }

    pub fn line(&self) -> String {
        let Self { status, final_tick, checkpoints_verified, rollbacks, .. } = self;
        format!(
            "{status}  tick {final_tick}  hashes verified {checkpoints_verified}  \
             rollbacks {rollbacks} made, {} avoided",
            self.avoided()
        )
    }

    pub fn panel(&self) -> Panel {
        let panel = Panel::default()
            .heading(&self.status)
            .row("tick", self.final_tick)
            .row("round trip ms", self.round_trip_ms)
            .row("input delay", self.input_delay)
            .row("late inputs", self.late_facts)
            .heading("Rollbacks")
            .row("made", self.rollbacks)
            .row("avoided", self.avoided())
            .heading("Hashes")
            .row("verified", self.checkpoints_verified)
            .row("mismatches", self.hash_mismatches);
        match &self.mesh {
            Some(mesh) => panel
                .row("recoveries", mesh.recoveries)
                .heading("Links")
                .row("direct", mesh.now.0 - mesh.now.1)
                .row("relayed", mesh.now.1),
            None => panel,
        }
    }
}
