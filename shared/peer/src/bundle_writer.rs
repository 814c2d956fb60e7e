//! Saves desync bundles to disk, at a limited rate.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use hushnet_client::{Frame, offer_bundle};
use hushnet_sim::Game;

/// The minimum time between two saved bundles.
const INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub(crate) struct BundleWriter {
    pub folder: Option<PathBuf>,
    saved_at: Option<Instant>,
}

impl BundleWriter {
    /// Saves the frame's bundle, if it has one and the rate limit allows, and adds the result to
    /// the frame's events.
    pub fn save_from<G: Game>(&mut self, mut frame: Frame<G>) -> Frame<G> {
        offer_bundle(&mut frame, |bundle| {
            let folder = self
                .folder
                .as_ref()
                .filter(|_| self.saved_at.is_none_or(|at| at.elapsed() >= INTERVAL))?;
            self.saved_at = Some(Instant::now());
            Some(hushnet_store::bundles::save(folder, bundle))
        });
        frame
    }
}
