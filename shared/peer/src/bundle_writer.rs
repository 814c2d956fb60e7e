//! Saves the evidence of desyncs, but not too often.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use hushnet_client::{Frame, offer_bundle};
use hushnet_sim::Game;

const INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub(crate) struct BundleWriter {
    pub folder: Option<PathBuf>,
    saved_at: Option<Instant>,
}

impl BundleWriter {
    pub fn take<G: Game>(&mut self, mut frame: Frame<G>) -> Frame<G> {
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
