//! Which nodes of a scenario have links to each other.

use crate::{Scenario, Who, topology::Topology};

/// How many children a watcher has in a tree of watchers.
const FAN_OUT: usize = 3;

impl Scenario {
    /// The links of a mesh. The players form the topology. Watchers are either placed between the
    /// players, or attached to them in trees.
    pub(crate) fn mesh_links(&self) -> Vec<(Who, Who)> {
        let mut core: Vec<_> = (0..self.players).map(Who::Player).collect();
        let mut links = Vec::new();
        for (number, watcher) in (0..self.watchers).map(Who::Watcher).enumerate() {
            match number.checked_sub(self.players) {
                _ if self.watchers_between_players => {
                    core.insert((2 * number + 1).min(core.len()), watcher)
                }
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
