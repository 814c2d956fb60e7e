//! The judges of a hosted event. They are shown what servers release and send, and what clients are
//! handed, and they share no logic with either.

mod area_messages;
mod commands;
mod delay;
mod effects;
mod mesh_history;
mod oracle;
mod orders;

use std::{collections::BTreeMap, time::Duration};

pub(crate) use commands::Ledger;
pub(crate) use delay::{DelayJudge, Recipient};
pub(crate) use effects::EffectJudge;
use hushnet_base::AreaId;
use hushnet_host::area::{ExecutedRun, ResumeState};
use hushnet_proto::{Fact, fact::Kind};
use hushnet_protocol::Rules;
use hushnet_sim::{Game, GameError, World};
pub(crate) use mesh_history::{Archive, MeshHistoryJudge};
pub(crate) use oracle::{Author, Oracle};
pub(crate) use orders::OrderJudge;

use crate::{Report, Scenario};

/// All that is known of one area.
pub(crate) struct AreaJudges<G: Game> {
    pub oracle: Oracle<G>,
    pub delay: DelayJudge,
    pub orders: OrderJudge,
}

pub(crate) struct Judges<G: Game> {
    /// The scenario's own area is always there, and any other once it has started or had an order.
    pub areas: BTreeMap<AreaId, AreaJudges<G>>,
    /// What has been counted so far.
    pub report: Report,
    /// Hashes that differed from a plain replay's with no corruption to explain it.
    pub deviations: u64,
    /// Whether any area can have a broadcast delay, so that messages must be looked at.
    pub watches_messages: bool,
    placeholder: World<G>,
    rules: Rules,
    delay: Duration,
    records: bool,
    follows_envelopes: bool,
}

fn count_inputs(facts: &[Fact]) -> u64 {
    facts.iter().filter(|fact| matches!(fact.kind, Some(Kind::Input(_)))).count() as u64
}

impl<G: Game> Judges<G> {
    /// `placeholder` stands for an area's state until it has started.
    pub fn new(scenario: &Scenario, placeholder: World<G>) -> Self {
        let mut judges = Self {
            areas: BTreeMap::new(),
            report: Report::default(),
            deviations: 0,
            watches_messages: scenario.has_delay(),
            placeholder,
            rules: scenario.settings.rules,
            delay: scenario.serving.broadcast_delay,
            records: scenario.records,
            // A calm run of hours must take no more memory than a short one.
            follows_envelopes: !scenario.faults.is_empty() || scenario.length.as_secs() <= 120,
        };
        judges.of(&scenario.area);
        judges
    }

    pub fn of(&mut self, area: &AreaId) -> &mut AreaJudges<G> {
        if !self.areas.contains_key(area) {
            let oracle = Oracle::new(
                self.placeholder.clone(),
                self.rules,
                self.records,
                self.follows_envelopes,
            );
            let (delay, orders) =
                (DelayJudge::new(self.rules, self.delay), OrderJudge::new(self.rules));
            self.areas.insert(area.clone(), AreaJudges { oracle, delay, orders });
        }
        self.areas.get_mut(area).expect("it is there now")
    }

    pub fn note_start(
        &mut self,
        time: Duration,
        area: &AreaId,
        (incarnation, resume): (u64, &ResumeState),
    ) -> Result<Author, GameError> {
        self.of(area).oracle.note_start(time, incarnation, resume)
    }

    pub fn note_ran(&mut self, time: Duration, area: &AreaId, author: Author, ran: &ExecutedRun) {
        let judges = self.of(area);
        judges.oracle.note_ran(author, &ran.run);
        judges.delay.note_ran(time, ran.run.end);
        judges.orders.note_ran(ran.run.end);
    }

    pub fn note_release(
        &mut self,
        area: &AreaId,
        author: Author,
        ran: &ExecutedRun,
    ) -> Result<(), GameError> {
        self.report.input_changes += count_inputs(&ran.run.facts);
        self.report.input_changes_fed += count_inputs(&ran.batch.facts);
        let judges = self.of(area);
        judges.orders.note_release(ran.run.end);
        judges.oracle.note_release(author, &ran.run)
    }

    /// The commands that the library has taken so far.
    pub fn commands_issued(&self) -> u64 {
        self.areas.values().map(|judges| judges.oracle.ledger.issued).sum()
    }

    /// Adds what each area's judges have found to the report.
    pub fn conclude(&mut self) -> Report {
        let mut report = self.report.clone();
        // A client that has left an area cannot be told of ticks that are revoked there later.
        let is_told_of_all = self.areas.len() == 1;
        for AreaJudges { oracle, delay, orders } in self.areas.values() {
            self.deviations += oracle.deviations;
            report.revisions += oracle.revisions;
            report.revivals += oracle.revocations.len() as u64;
            report.takeovers += oracle.starts.saturating_sub(1);
            report.commands_issued += oracle.ledger.issued;
            report.commands_reported += oracle.ledger.reported;
            report.commands_duplicated += oracle.ledger.duplicated;
            report.commands_lost += oracle.ledger.lost(is_told_of_all);
            report.delay_leaks += delay.leaks;
            orders.conclude(oracle, &mut report);
        }
        let messages = self
            .areas
            .iter()
            .filter_map(|(area, judges)| Some((area, judges.oracle.envelopes.as_ref()?)));
        area_messages::conclude(&messages.collect(), &mut report);
        Report { replay_matches: self.deviations == 0, ..report }
    }
}
