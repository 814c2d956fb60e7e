//! Lays this peer's last checkpoints beside a neighbour's claims.

use hushnet_proto::{Claim, Claims, Dossier};

/// One of this peer's final checkpoints.
pub(super) struct Page {
    pub dossier: Dossier,
    /// Whether a peer with a seat has this state.
    pub backed: bool,
}

impl Page {
    fn claim(&self) -> Claim {
        let Dossier { tick, hash, digest, .. } = self.dossier;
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
        let claim =
            |page: &Page| theirs.finals.iter().find(|c| c.tick == page.dossier.tick).copied();
        let pairs = pages.iter().rev().filter_map(|page| Some((page, claim(page)?)));
        Self { pages, pairs: pairs.collect() }
    }

    /// The last checkpoint with the same state.
    pub fn agreed(&self) -> Option<u64> {
        self.pairs.iter().find(|(page, claim)| page.dossier.hash == claim.hash).map(|(_, c)| c.tick)
    }

    /// Whether the newest that both have has the same state.
    pub fn agrees(&self) -> bool {
        self.pairs.first().is_some_and(|(page, claim)| page.dossier.hash == claim.hash)
    }

    /// Those since then, which differ.
    pub fn disputed(&self) -> impl Iterator<Item = (&'a Page, Claim)> + Clone {
        self.pairs.iter().copied().take_while(|(page, claim)| page.dossier.hash != claim.hash)
    }

    /// The hash window for this neighbour. It leaves out what both are done with.
    pub fn finals(&self) -> Vec<Claim> {
        let done = self.pairs.iter().find(|(page, claim)| page.claim() == *claim);
        let from = done.map_or(0, |(_, claim)| claim.tick);
        self.pages.iter().map(Page::claim).filter(|claim| claim.tick >= from).collect()
    }

    /// The dossier that the neighbour needs: for a verdict at `settled` or later, or to count alike
    /// where both have come to one state by different facts.
    pub fn dossier(&self, settled: u64) -> Option<&'a Dossier> {
        let &(newest, claim) = self.pairs.first()?;
        if self.agrees() {
            return (newest.dossier.digest != claim.digest).then_some(&newest.dossier);
        }
        let mut ripe = self.disputed().filter(|(page, claim)| page.backed && claim.tick >= settled);
        let contested = ripe.clone().find(|(_, claim)| claim.backed);
        contested.or_else(|| ripe.next()).map(|(page, _)| &page.dossier)
    }
}
