//! Who has a link to whom.

/// How the nodes are linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// One host orders all facts.
    Hosted,
    /// A mesh in which each player has a link to every other.
    Full,
    /// A mesh in which each has one to the next.
    Line,
    /// A line whose ends are linked.
    Ring,
    /// A mesh in which each has one to the first.
    Star,
}

impl Topology {
    /// The most links on the shortest way between two of so many peers.
    pub fn diameter(self, peers: usize) -> usize {
        match self {
            Self::Hosted | Self::Full => 1,
            Self::Line => peers.saturating_sub(1),
            Self::Ring => peers / 2,
            Self::Star => 2,
        }
    }
}
