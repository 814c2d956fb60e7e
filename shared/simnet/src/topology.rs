//! Who has a link to whom.

use crate::{Scenario, Who};

/// Watchers that hang off one watcher.
const FAN_OUT: usize = 3;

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

impl Scenario {
    /// The links of a mesh. The players make up the topology. Watchers either stand between them,
    /// or hang off them in trees.
    pub(crate) fn mesh_links(&self) -> Vec<(Who, Who)> {
        let mut core: Vec<_> = (0..self.players).map(Who::Player).collect();
        let mut links = Vec::new();
        for (number, watcher) in (0..self.watchers).map(Who::Watcher).enumerate() {
            match number.checked_sub(self.players) {
                _ if self.mingle => core.insert((2 * number + 1).min(core.len()), watcher),
                None => links.push((Who::Player(number), watcher)),
                Some(below) => links.push((Who::Watcher(below / FAN_OUT), watcher)),
            }
        }
        for (b, &second) in core.iter().enumerate() {
            let linked = |&(a, _): &(usize, &Who)| match self.topology {
                Topology::Hosted => false,
                Topology::Full => true,
                Topology::Line => a + 1 == b,
                Topology::Ring => a + 1 == b || (a, b + 1) == (0, core.len()),
                Topology::Star => a == 0,
            };
            links.extend(
                core[..b].iter().enumerate().filter(linked).map(|(_, &first)| (first, second)),
            );
        }
        links
    }
}
