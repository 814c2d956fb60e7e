//! Counts the rollbacks that each `query` call site in a game causes and avoids.

use std::collections::{BTreeMap, BTreeSet};

use hushnet_base::PlayerId;

use crate::query_log::{QueryLog, Site};

/// The number of late inputs needed before a query can be reported as sensitive.
const MIN_LATE_INPUTS: u64 = 20;

/// Statistics for one call site of [`Tick::query`](crate::Tick::query) in a game's source.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct QueryProfile {
    /// The file, line and column of the call.
    pub site: String,
    /// How often the query ran, including in resimulated ticks.
    pub runs: u64,
    /// Input changes that arrived after the query had already read that input.
    pub late_inputs: u64,
    /// The late inputs that changed the query's answer.
    pub answers_changed: u64,
    /// Rollbacks that started because this query's answer changed.
    pub rollbacks_caused: u64,
    /// Corrections that changed an input which the query had read, but needed no rollback.
    pub rollbacks_avoided: u64,
}

impl QueryProfile {
    /// Whether at least nine in ten late inputs changed the answer, out of 20 or more.
    ///
    /// Such a query avoids almost no rollbacks. That is unavoidable for an input that consists only
    /// of buttons, but is a mistake for an analog input.
    pub fn is_sensitive(&self) -> bool {
        self.late_inputs >= MIN_LATE_INPUTS && self.answers_changed * 10 >= self.late_inputs * 9
    }
}

/// Collects a [`QueryProfile`] for each call site.
#[derive(Default)]
pub(crate) struct Profile {
    sites: BTreeMap<Site, QueryProfile>,
    /// Each call site and player whose input has changed in the current correction, and whether any
    /// answer changed as a result.
    touched: BTreeMap<(Site, PlayerId), bool>,
}

impl Profile {
    /// Counts the queries of a tick that has just run.
    pub fn record_tick<I: 'static>(&mut self, log: &QueryLog<I>) {
        log.sites()
            .for_each(|(site, count)| self.sites.entry(site).or_default().runs += count as u64);
    }

    /// Asks a tick's queries about `player` again, and records which answers the new input changes.
    pub fn record_late_input<I: 'static>(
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

    /// Ends a correction. `cause` is the call site that caused a rollback, if there was one.
    pub fn record_correction(&mut self, cause: Option<Site>) {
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
