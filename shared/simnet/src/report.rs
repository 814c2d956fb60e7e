//! What a simulation found.

use hushnet_proto::{Event, EventKind};
use serde::Serialize;

/// The results of one run. Figures about clients are summed over all clients.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Report {
    /// Whether all live nodes agree on their last common checkpoint, and that checkpoint is recent.
    pub converged: bool,
    /// Whether every checkpoint on every node matched the plain replay, apart from injected
    /// corruptions.
    pub replay_matches: bool,
    /// How many times released ticks were changed or lost with no fault to explain it. This
    /// includes a cluster giving ticks up while a host still had them.
    pub revisions: u64,
    /// How many times an area started again after its first start.
    pub takeovers: u64,
    /// The takeovers that lacked some released ticks. All other ticks are still judged.
    pub revivals: u64,
    /// The tick of the last checkpoint that all live nodes have.
    pub final_tick: u64,
    /// The hash of that checkpoint, in hexadecimal.
    pub final_hash: String,
    /// Corrections that changed the answer to a query.
    pub rollbacks: u64,
    /// Frames in which classic netcode would have rolled back.
    pub raw_rollbacks: u64,
    /// Ticks that were run again in rollbacks.
    pub resimulated_ticks: u64,
    /// Snapshots that repaired a desynced state.
    pub recoveries: u64,
    /// In a mesh, how many times a peer reported that final states differ.
    pub desyncs: u64,
    /// In a mesh, how many times a peer reported different states from the same facts.
    pub non_determinism: u64,
    /// In a mesh with open hashes, how many times a peer reported that predictions differ because
    /// the known facts differ.
    pub knowledge_gaps: u64,
    /// Checkpoints at which a client's hash equalled the host's, or a neighbour's.
    pub checkpoints_verified: u64,
    /// Input changes that the host accepted, or in a mesh that were final for their author.
    pub input_changes: u64,
    /// The accepted input changes that the feed carried.
    pub input_changes_fed: u64,
    /// Facts that missed their tick.
    pub late_facts: u64,
    /// Seats, in the host's or a client's final state, that do not hold their player's last intent.
    pub stuck_inputs: u64,
    /// Commands that clients accepted from their game loops.
    pub commands_issued: u64,
    /// Commands whose author was told that they failed.
    pub commands_reported: u64,
    /// Commands that applied twice, or although their author was told that they had not.
    pub commands_duplicated: u64,
    /// Commands that never applied, although their author is alive and was not told.
    pub commands_lost: u64,
    /// Operators' orders that were acknowledged.
    pub orders_acknowledged: u64,
    /// Acknowledged commands that are not at their tick, and acknowledged pauses that did not hold.
    pub orders_lost: u64,
    /// Operators' commands that applied more than once.
    pub orders_doubled: u64,
    /// The game's reports that have reached the outbox.
    pub reports_arrived: u64,
    /// Reports of final ticks that have not. This must be 0.
    pub reports_lost: u64,
    /// Reports in the outbox that come from no final tick, or have a second id. This must be 0.
    pub reports_wrong: u64,
    /// Draws that a host has answered.
    pub draws: u64,
    /// Messages that told a client without a seat of a tick within the broadcast delay.
    pub delay_leaks: u64,
    /// Times that a URL which caches keep for good gave other bytes than before.
    pub objects_changed: u64,
    /// Effects that were confirmed or cancelled.
    pub effects_settled: u64,
    /// Effects that were settled twice or never, reused an id, or differed from the replay's.
    pub effects_missettled: u64,
    /// Times that a client skipped ticks which the servers still had.
    pub needless_skips: u64,
    /// Hand-overs that moved a player to another area.
    pub hand_overs: u64,
    /// Hand-overs that the destination bounced.
    pub hand_overs_bounced: u64,
    /// Messages between areas that vanished, arrived twice, or both arrived and bounced.
    pub messages_misdelivered: u64,
    /// Mismatches that servers have reported to operators.
    pub desyncs_reported: u64,
    /// Ticks in which a client that no fault names was stalled or reconnecting. The time during and
    /// shortly after a server's fault is not counted.
    pub bystander_stalled_ticks: u64,
    /// Messages that watchers sent, not counting each link's hello.
    pub watcher_messages_after_join: u64,
    /// Message bytes that the host sent on feed links, snapshots included.
    pub feed_bytes: u64,
    /// The highest input delay that any player had, in ticks.
    pub input_delay_max: u32,
    /// How busy the bots were.
    pub bot_rates: BotRates,
}

/// What one bot did per second, on average, until the bots stopped.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct BotRates {
    /// Input changes.
    pub input_changes: f64,
    /// Input changes that the feed carried, because they changed the answer to a query or brought
    /// watchers up to date for a checkpoint.
    pub input_changes_fed: f64,
    /// Commands issued.
    pub commands: f64,
}

impl Report {
    pub(crate) fn note_event(&mut self, event: &Event) {
        self.desyncs_reported += u64::from(event.kind() == EventKind::Desync);
    }

    /// The names of the checks that failed.
    pub fn failures(&self) -> Vec<&'static str> {
        let checks = [
            ("converged", self.converged),
            ("replay_matches", self.replay_matches),
            ("revisions", self.revisions == 0),
            ("stuck_inputs", self.stuck_inputs == 0),
            ("commands_duplicated", self.commands_duplicated == 0),
            ("commands_lost", self.commands_lost == 0),
            ("orders_lost", self.orders_lost == 0),
            ("orders_doubled", self.orders_doubled == 0),
            ("reports_lost", self.reports_lost == 0),
            ("reports_wrong", self.reports_wrong == 0),
            ("delay_leaks", self.delay_leaks == 0),
            ("objects_changed", self.objects_changed == 0),
            ("effects_missettled", self.effects_missettled == 0),
            ("needless_skips", self.needless_skips == 0),
            ("messages_misdelivered", self.messages_misdelivered == 0),
        ];
        checks.into_iter().filter(|(_, passed)| !passed).map(|(name, _)| name).collect()
    }
}
