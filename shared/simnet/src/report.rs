//! What a simulation found.

use hushnet_proto::{Event, EventKind};
use serde::Serialize;

/// The figures of one run. Those of clients are sums over all clients.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Report {
    /// All who are alive agree on the last checkpoint that is final for all, and it is recent.
    pub converged: bool,
    /// Every checkpoint on every node equalled the plain replay's, unless it was corrupted.
    pub replay_matches: bool,
    /// Times that a host changed or lacked ticks that had been released, with no fault that had
    /// destroyed them, or that a cluster gave them up though a host had them.
    pub revisions: u64,
    /// Times that a host took an area up after the first.
    pub takeovers: u64,
    /// Those that began without all released ticks. All other ticks are still judged.
    pub revivals: u64,
    /// That last checkpoint.
    pub final_tick: u64,
    /// Its hash, in hexadecimal.
    pub final_hash: String,
    /// Corrections that changed the answer to a query.
    pub rollbacks: u64,
    /// Frames in which classic netcode would have rolled back.
    pub raw_rollbacks: u64,
    /// Ticks run again.
    pub resimulated_ticks: u64,
    /// Snapshots that replaced a state that differed.
    pub recoveries: u64,
    /// In a mesh, times that a peer was told of final states that differ.
    pub desyncs: u64,
    /// In a mesh, times that one was told of other states from the same facts.
    pub non_determinism: u64,
    /// In a mesh with open hashes, times that one was told of other predictions from other facts.
    pub knowledge_gaps: u64,
    /// Checkpoints at which a client's hash equalled the host's, or a neighbour's.
    pub checkpoints_verified: u64,
    /// Input changes that the host accepted, or in a mesh that were final for their author.
    pub input_changes: u64,
    /// Those of them that the feed carried.
    pub input_changes_fed: u64,
    /// Facts that missed their tick.
    pub late_facts: u64,
    /// Seats, in the host's or a client's final state, that do not hold their player's last intent.
    pub stuck_inputs: u64,
    /// Commands that the library took.
    pub commands_issued: u64,
    /// Those whose author was told that they failed.
    pub commands_reported: u64,
    /// Commands that applied twice, or although their author was told that they had not.
    pub commands_duplicated: u64,
    /// Commands that neither applied nor were reported to a living author.
    pub commands_lost: u64,
    /// Operators' orders that were acknowledged.
    pub orders_acknowledged: u64,
    /// Those whose command is not at its tick, and pauses that did not hold.
    pub orders_lost: u64,
    /// Operators' commands that applied more than once.
    pub orders_doubled: u64,
    /// Messages that told a client without a seat of a tick within the broadcast delay.
    pub delay_leaks: u64,
    /// Effects that were confirmed or cancelled.
    pub effects_settled: u64,
    /// Effects that were settled twice or never, had another's id, or differed from the replay's.
    pub effects_missettled: u64,
    /// Times that a client skipped ticks which the servers still had.
    pub needless_skips: u64,
    /// Players who went to another area, and those who came back at once.
    pub hand_overs: u64,
    /// See [`hand_overs`](Self::hand_overs).
    pub hand_overs_bounced: u64,
    /// Messages between areas that vanished, arrived twice, or both arrived and bounced.
    pub messages_misdelivered: u64,
    /// Mismatches that servers have reported to operators.
    pub desyncs_reported: u64,
    /// Ticks in which a client that no fault names was stalled or reconnecting, outside faults of
    /// a server.
    pub bystander_stalled_ticks: u64,
    /// What watchers sent after the hello of a link.
    pub watcher_messages_after_join: u64,
    /// Message bytes that the host sent on feed links, snapshots included.
    pub feed_bytes: u64,
    /// The highest input delay that any player had, in ticks.
    pub input_delay_max: u32,
    /// How busy the bots were.
    pub bot_rates: BotRates,
}

/// What one bot did in a second, on average, before the bots let go.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct BotRates {
    /// Changes of its input.
    pub input_changes: f64,
    /// Those that changed the answer to a query, or brought watchers up to date for a checkpoint.
    pub input_changes_fed: f64,
    /// Commands.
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
            ("delay_leaks", self.delay_leaks == 0),
            ("effects_missettled", self.effects_missettled == 0),
            ("needless_skips", self.needless_skips == 0),
            ("messages_misdelivered", self.messages_misdelivered == 0),
        ];
        checks.into_iter().filter(|(_, passed)| !passed).map(|(name, _)| name).collect()
    }
}
