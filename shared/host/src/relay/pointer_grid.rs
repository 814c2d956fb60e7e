//! Sums the pointers of a node's watchers and relays into one grid.

use std::collections::BTreeMap;

use hushnet_base::{ClientId, LinkId, Moment, limits};
use hushnet_proto::PointerGrid;
use hushnet_sim::Pointers;

/// The pointers that count now, each with the time at which it expires.
#[derive(Default)]
pub(super) struct PointerSum {
    /// Each client's cell. An identity has one pointer, however many links it opens.
    clients: BTreeMap<ClientId, (u32, Moment)>,
    relays: BTreeMap<LinkId, (Vec<u32>, Moment)>,
    /// When the grid is next sent. This is `None` once an empty grid has been sent.
    pub send_at: Option<Moment>,
}

impl PointerSum {
    pub fn set_client(&mut self, now: Moment, client: ClientId, cell: u32) {
        if (cell as usize) < Pointers::CELLS {
            self.clients.insert(client, (cell, now + limits::POINTER_LIFETIME));
            self.send_at.get_or_insert(now);
        }
    }

    pub fn set_relay(&mut self, now: Moment, link: LinkId, grid: PointerGrid) {
        self.relays.insert(link, (grid.cells, now + 3 * limits::POINTER_INTERVAL));
        self.send_at.get_or_insert(now);
    }

    /// The grid for the host, if it is due.
    pub fn poll(&mut self, now: Moment) -> Option<PointerGrid> {
        self.send_at.take_if(|at| *at <= now)?;
        self.clients.retain(|_, (_, until)| now < *until);
        self.relays.retain(|_, (_, until)| now < *until);
        let mut cells = vec![0_u32; Pointers::CELLS];
        for (cell, _) in self.clients.values() {
            cells[*cell as usize] += 1;
        }
        for (grid, _) in self.relays.values() {
            for (sum, count) in cells.iter_mut().zip(grid) {
                *sum = sum.saturating_add(*count);
            }
        }
        self.send_at = (self.footprint() > 0).then_some(now + limits::POINTER_INTERVAL);
        Some(PointerGrid { cells })
    }

    pub fn footprint(&self) -> usize {
        self.clients.len() + self.relays.len()
    }
}
