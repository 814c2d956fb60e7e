//! Compares this peer's hash window with a neighbour's.

use hushnet_proto::{CheckpointSummary, Claim, Claims};

/// One of this peer's final checkpoints.
pub(super) struct WindowEntry {
    pub summary: CheckpointSummary,
    /// Whether a peer with a seat has this state.
    pub backed: bool,
}

impl WindowEntry {
    fn claim(&self) -> Claim {
        let CheckpointSummary { tick, hash, digest, .. } = self.summary;
        Claim { tick, hash, digest, backed: self.backed }
    }
}

/// The checkpoints that are in both this peer's window and a neighbour's.
pub(super) struct Overlap<'a> {
    window: &'a [WindowEntry],
    /// This peer's entry and the neighbour's claim for each shared tick, newest first.
    pairs: Vec<(&'a WindowEntry, Claim)>,
}

impl<'a> Overlap<'a> {
    pub fn new(window: &'a [WindowEntry], theirs: &Claims) -> Self {
        let claim = |entry: &WindowEntry| {
            theirs.finals.iter().find(|c| c.tick == entry.summary.tick).copied()
        };
        let pairs = window.iter().rev().filter_map(|entry| Some((entry, claim(entry)?)));
        Self { window, pairs: pairs.collect() }
    }

    /// The newest checkpoint at which both have the same state.
    pub fn agreed(&self) -> Option<u64> {
        self.pairs
            .iter()
            .find(|(entry, claim)| entry.summary.hash == claim.hash)
            .map(|(_, c)| c.tick)
    }

    /// Whether the states are the same at the newest shared checkpoint.
    pub fn agrees(&self) -> bool {
        self.pairs.first().is_some_and(|(entry, claim)| entry.summary.hash == claim.hash)
    }

    /// The shared checkpoints after the last agreed one, newest first.
    pub fn disputed(&self) -> impl Iterator<Item = (&'a WindowEntry, Claim)> + Clone {
        self.pairs.iter().copied().take_while(|(entry, claim)| entry.summary.hash != claim.hash)
    }

    /// The hash window to send to this neighbour. It starts at the newest checkpoint for which both
    /// make identical claims.
    pub fn finals(&self) -> Vec<Claim> {
        let done = self.pairs.iter().find(|(entry, claim)| entry.claim() == *claim);
        let from = done.map_or(0, |(_, claim)| claim.tick);
        self.window.iter().map(WindowEntry::claim).filter(|claim| claim.tick >= from).collect()
    }

    /// The summary that the neighbour needs, if any.
    ///
    /// If the states differ, this is the summary for a verdict, at the tick `settled` or later. If
    /// the states are the same but the facts differ, the summary lets both sides settle on the same
    /// counts.
    pub fn summary_to_send(&self, settled: u64) -> Option<&'a CheckpointSummary> {
        let &(newest, claim) = self.pairs.first()?;
        if self.agrees() {
            return (newest.summary.digest != claim.digest).then_some(&newest.summary);
        }
        let mut eligible =
            self.disputed().filter(|(entry, claim)| entry.backed && claim.tick >= settled);
        let contested = eligible.clone().find(|(_, claim)| claim.backed);
        contested.or_else(|| eligible.next()).map(|(entry, _)| &entry.summary)
    }
}
