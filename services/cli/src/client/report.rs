//! A client's statistics, as JSON, as a status line and as a terminal panel.

use std::collections::BTreeMap;

use hushnet_client::{Event, Frame, Seating, Show, Stats, Status};
use hushnet_sim::Tools;
use serde::Serialize;

use crate::screen::Panel;

/// How many checkpoints a report lists. This is enough to overlap with the report of a peer that
/// leaves a little later.
const CHECKPOINTS: usize = 8;

#[derive(Default, Serialize)]
pub(super) struct Report {
    player: String,
    status: String,
    /// What the status leaves out: that the picture is not live.
    #[serde(skip)]
    picture: Option<String>,
    #[serde(skip)]
    measures_round_trip: bool,
    /// The time from the start until the game first advanced.
    pub live_ms: Option<u64>,
    /// The tick that was shown at that time.
    pub live_tick: Option<u64>,
    /// The time from the start until the client first played.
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
    /// The most links that the peer had at once.
    mesh_links: usize,
    /// How many links were relayed when the peer last had that many.
    mesh_links_relayed: usize,
    recoveries: u64,
    non_deterministic: bool,
    /// The hashes of the peer's most recent checkpoints, by tick.
    checkpoints: BTreeMap<u64, String>,
    #[serde(skip)]
    current_links: usize,
    #[serde(skip)]
    current_links_relayed: usize,
}

impl MeshReport {
    fn note<G: Tools>(&mut self, frame: &Frame<G>, stats: &Stats) {
        self.current_links = stats.mesh_links;
        self.current_links_relayed = stats.mesh_links_relayed;
        if stats.mesh_links >= self.mesh_links {
            self.mesh_links = stats.mesh_links;
            self.mesh_links_relayed = stats.mesh_links_relayed;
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

    /// The names of the checks that failed. In a mesh, a hash mismatch is not a failure, because
    /// the protocol expects and repairs them.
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
            Status::WaitingForHost => "waiting for the host".to_owned(),
            other => format!("{other:?}").to_lowercase(),
        };
        let situation = frame.situation();
        self.picture = match situation.show {
            Show::Delayed => Some(format!("{} s behind", situation.delay.as_secs_f32())),
            Show::HeldBack { resumes_in, .. } => {
                Some(format!("delayed: on in {} s", resumes_in.as_secs() + 1))
            }
            Show::Replay => Some("a recording".to_owned()),
            _ => None,
        };
        self.measures_round_trip =
            self.mesh.is_some() || matches!(situation.seat, Seating::Seated { .. });
        if let Some(mesh) = &mut self.mesh {
            mesh.note(frame, stats);
        }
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
        let picture = self.picture.as_ref().map(|it| format!(", {it}")).unwrap_or_default();
        format!(
            "{status}{picture}  tick {final_tick}  hashes verified {checkpoints_verified}  \
             rollbacks {rollbacks} made, {} avoided",
            self.avoided()
        )
    }

    pub fn panel(&self) -> Panel {
        let mut panel = Panel::default().heading(&self.status);
        if let Some(picture) = &self.picture {
            panel = panel.row(picture, "");
        }
        panel = panel.row("tick", self.final_tick);
        if self.measures_round_trip {
            panel = panel.row("round trip ms", self.round_trip_ms);
        }
        let panel = panel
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
                .row("direct", mesh.current_links - mesh.current_links_relayed)
                .row("relayed", mesh.current_links_relayed),
            None => panel,
        }
    }
}
