//! What each call of `query` in a game's source costs and saves.

use std::collections::{BTreeMap, BTreeSet};

use hushnet_base::PlayerId;

use crate::query_log::{QueryLog, Site};

/// Fewer late inputs than this say nothing about a query.
const ENOUGH: u64 = 20;

/// What one call of [`Tick::query`](crate::Tick::query) in a game's source has done.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct QueryProfile {
    /// Its file, line and column.
    pub site: String,
    /// How often it ran, in ticks that were run again too.
    pub runs: u64,
    /// Changes of an input that came after it had asked about that input.
    pub late_inputs: u64,
    /// Those that changed its answer.
    pub answers_changed: u64,
    /// Rollbacks that began at its answer.
    pub rollbacks_caused: u64,
    /// Corrections that touched an input which it had asked about, and needed no rollback.
    pub rollbacks_avoided: u64,
}

impl QueryProfile {
    /// Whether nine in ten late inputs changed its answer. It then saves next to nothing. That is
    /// as it must be for an input that is only buttons, and a mistake for an analog one.
    pub fn is_sensitive(&self) -> bool {
        self.late_inputs >= ENOUGH && self.answers_changed * 10 >= self.late_inputs * 9
    }
}

#[derive(Default)]
pub(crate) struct Profile {
    sites: BTreeMap<Site, QueryProfile>,
    /// In the present correction: who was asked about where, and whether an answer has changed.
    touched: BTreeMap<(Site, PlayerId), bool>,
}

impl Profile {
    pub fn note_tick<I: 'static>(&mut self, log: &QueryLog<I>) {
        log.sites()
            .for_each(|(site, count)| self.sites.entry(site).or_default().runs += count as u64);
    }

    pub fn note_input<I: 'static>(
        &mut self,
        log: &mut QueryLog<I>,
        player: PlayerId,
        old: &I,
        new: &I,
    ) {
        for (site, differs) in log.ask_again(player, old, new) {
            *self.touched.entry((site, player)).or_default() |= differs;
        }
    }

    /// Ends a correction, with the site of its rollback.
    pub fn note_correction(&mut self, cause: Option<Site>) {
        let mut seen = BTreeSet::new();
        for ((site, _), differs) in std::mem::take(&mut self.touched) {
            let (query, is_first) = (self.sites.entry(site).or_default(), seen.insert(site));
            query.late_inputs += 1;
            query.answers_changed += u64::from(differs);
            query.rollbacks_caused += u64::from(is_first && cause == Some(site));
            query.rollbacks_avoided += u64::from(is_first && cause.is_none());
        }
    }

    pub fn queries(&self) -> Vec<QueryProfile> {
        let named = |(site, query): (&Site, &QueryProfile)| QueryProfile {
            site: site.to_string(),
            ..query.clone()
        };
        self.sites.iter().map(named).collect()
    }
}
