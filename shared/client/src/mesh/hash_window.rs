//! Lays this peer's last checkpoints beside a neighbour's claims.

use hushnet_proto::{CheckpointSummary, Claim, Claims};

/// One of this peer's final checkpoints.
pub(super) struct Page {
    pub checkpoint_summary: CheckpointSummary,
    /// Whether a peer with a seat has this state.
    pub backed: bool,
}

impl Page {
    fn claim(&self) -> Claim {
        let CheckpointSummary { tick, hash, digest, .. } = self.checkpoint_summary;
        Claim { tick, hash, digest, backed: self.backed }
    }
}

/// The checkpoints that both have, newest first.
pub(super) struct Overlap<'a> {
    pages: &'a [Page],
    pairs: Vec<(&'a Page, Claim)>,
}

impl<'a> Overlap<'a> {
    pub fn new(pages: &'a [Page], theirs: &Claims) -> Self {
        let claim = |page: &Page| {
            theirs.finals.iter().find(|c| c.tick == page.checkpoint_summary.tick).copied()
        };
        let pairs = pages.iter().rev().filter_map(|page| Some((page, claim(page)?)));
        Self { pages, pairs: pairs.collect() }
    }

    /// The last checkpoint with the same state.
    pub fn agreed(&self) -> Option<u64> {
        self.pairs
            .iter()
            .find(|(page, claim)| page.checkpoint_summary.hash == claim.hash)
            .map(|(_, c)| c.tick)
    }

    /// Whether the newest that both have has the same state.
    pub fn agrees(&self) -> bool {
        self.pairs.first().is_some_and(|(page, claim)| page.checkpoint_summary.hash == claim.hash)
    }

    /// Those since then, which differ.
    pub fn disputed(&self) -> impl Iterator<Item = (&'a Page, Claim)> + Clone {
        self.pairs
            .iter()
            .copied()
            .take_while(|(page, claim)| page.checkpoint_summary.hash != claim.hash)
    }

    /// The hash window for this neighbour. It leaves out what both are done with.
    pub fn finals(&self) -> Vec<Claim> {
        let done = self.pairs.iter().find(|(page, claim)| page.claim() == *claim);
        let from = done.map_or(0, |(_, claim)| claim.tick);
        self.pages.iter().map(Page::claim).filter(|claim| claim.tick >= from).collect()
    }

    /// The dossier that the neighbour needs: for a verdict at `settled` or later, or to count alike
    /// where both have come to one state by different facts.
    pub fn checkpoint_summary(&self, settled: u64) -> Option<&'a CheckpointSummary> {
        let &(newest, claim) = self.pairs.first()?;
        if self.agrees() {
            return (newest.checkpoint_summary.digest != claim.digest)
                .then_some(&newest.checkpoint_summary);
        }
        let mut ripe = self.disputed().filter(|(page, claim)| page.backed && claim.tick >= settled);
        let contested = ripe.clone().find(|(_, claim)| claim.backed);
        contested.or_else(|| ripe.next()).map(|(page, _)| &page.checkpoint_summary)
    }
}
