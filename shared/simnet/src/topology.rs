//! The shapes that a simulated network can have.

/// How the nodes are linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// One host orders all facts.
    Hosted,
    /// A mesh in which each player has a link to every other.
    Full,
    /// A mesh in which each player has a link to the next.
    Line,
    /// A line whose ends are linked.
    Ring,
    /// A mesh in which each player has a link to the first.
    Star,
}

impl Topology {
    /// The number of hops between the two most distant peers, in a mesh of `peers` peers.
    pub fn diameter(self, peers: usize) -> usize {
        match self {
            Self::Hosted | Self::Full => 1,
            Self::Line => peers.saturating_sub(1),
            Self::Ring => peers / 2,
            Self::Star => 2,
        }
    }
}
