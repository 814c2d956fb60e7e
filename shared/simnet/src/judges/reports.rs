//! Checks that every report of a final tick reaches the outbox under one id, and that no other does.

use std::collections::{BTreeMap, BTreeSet};

use crate::Report;

/// Compares an area's outbox with the reports of the plain replay.
#[derive(Default)]
pub(crate) struct ReportJudge {
    /// The tick and the JSON of each report in the history that stands.
    expected: Vec<(u64, String)>,
    /// The reports of the ticks before this one have had time to arrive.
    pub due_before: u64,
    /// If a fault has destroyed stored data, the incarnations that have started since, as they
    /// appear in a report's id. No promise holds for the reports of earlier ones.
    since_damage: Option<BTreeSet<String>>,
}

impl ReportJudge {
    pub fn note_tick(&mut self, tick: u64, reports: &[String]) {
        self.expected.extend(reports.iter().map(|json| (tick, json.clone())));
    }

    /// Notes that the ticks from `tick` on are lost.
    pub fn revoke(&mut self, tick: u64) {
        self.expected.retain(|(at, _)| *at < tick);
    }

    /// Notes the start of an incarnation, once its journal has been replayed.
    pub fn note_start(&mut self, incarnation: u64, is_after_damage: bool) {
        if is_after_damage {
            self.expected.clear();
            self.since_damage = Some(BTreeSet::new());
        }
        if let Some(incarnations) = &mut self.since_damage {
            incarnations.insert(format!("{incarnation:016x}"));
        }
    }

    /// `outbox` is every report that the area has ever put there.
    pub fn conclude<'a>(
        &self,
        outbox: impl Iterator<Item = &'a hushnet_proto::Report>,
        report: &mut Report,
    ) {
        // For each tick and text: how many the replay has made, and how many have arrived.
        let mut counts = BTreeMap::<(u64, &str), (u64, u64)>::new();
        for (tick, json) in &self.expected {
            counts.entry((*tick, json)).or_default().0 += 1;
        }
        let is_judged = |id: &str| {
            self.since_damage.as_ref().is_none_or(|all| all.iter().any(|it| id.contains(it)))
        };
        for arrived in outbox.filter(|arrived| is_judged(&arrived.id)) {
            counts.entry((arrived.tick, &arrived.json)).or_default().1 += 1;
        }
        for ((tick, _), (made, arrived)) in counts {
            report.reports_arrived += arrived.min(made);
            report.reports_wrong += arrived.saturating_sub(made);
            report.reports_lost +=
                if tick < self.due_before { made.saturating_sub(arrived) } else { 0 };
        }
    }
}
