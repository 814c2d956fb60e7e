//! What a simulation found.

use serde::Serialize;

/// The figures of one run. Those of clients are sums over all clients.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Report {
    /// All who are alive agree on the last checkpoint that is final for all, and it is recent.
    pub converged: bool,
    /// Every checkpoint on every node equalled the plain replay's, unless it was corrupted.
    pub replay_matches: bool,
    /// In a cluster: times that a host changed or lacked ticks that had been released, or that they
    /// were given up though a host had them.
    pub revisions: u64,
    /// Times that a host took the area up after the first.
    pub takeovers: u64,
    /// Those that began from storage, after its host and its standby were lost. Hashes and commands
    /// are not judged in such a run.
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
    /// The names of the checks that failed.
    pub fn failures(&self) -> Vec<&'static str> {
        let checks = [
            ("converged", self.converged),
            ("replay_matches", self.replay_matches),
            ("revisions", self.revisions == 0),
            ("stuck_inputs", self.stuck_inputs == 0),
            ("commands_duplicated", self.commands_duplicated == 0),
            ("commands_lost", self.commands_lost == 0),
        ];
        checks.into_iter().filter(|(_, passed)| !passed).map(|(name, _)| name).collect()
    }
}
