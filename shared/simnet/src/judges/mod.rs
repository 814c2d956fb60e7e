//! The judges, which check the protocol's guarantees during a run. They observe what servers
//! release and send and what game loops receive, and they share no logic with either side.

mod area_messages;
mod commands;
mod delay;
mod effects;
mod mesh_history;
mod oracle;
mod orders;
mod reports;

use std::{collections::BTreeMap, time::Duration};

pub(crate) use commands::CommandJudge;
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

/// The judges of one area.
pub(crate) struct AreaJudges<G: Game> {
    pub oracle: Oracle<G>,
    pub delay: DelayJudge,
    pub orders: OrderJudge,
}

pub(crate) struct Judges<G: Game> {
    /// The judges of each area. The scenario's own area is always present. Any other is added when
    /// it first starts or gets an order.
    pub areas: BTreeMap<AreaId, AreaJudges<G>>,
    /// What has been counted so far.
    pub report: Report,
    /// Hashes that differed from a plain replay's with no corruption to explain it.
    pub deviations: u64,
    /// Whether any area can have a broadcast delay. Only then are messages to clients inspected.
    pub watches_messages: bool,
    placeholder: World<G>,
    rules: Rules,
    delay: Duration,
    records: bool,
    logs_messages: bool,
}

fn count_inputs(facts: &[Fact]) -> u64 {
    facts.iter().filter(|fact| matches!(fact.kind, Some(Kind::Input(_)))).count() as u64
}

impl<G: Game> Judges<G> {
    /// `placeholder` stands in for an area's state until the area has started.
    pub fn new(scenario: &Scenario, placeholder: World<G>) -> Self {
        let mut judges = Self {
            areas: BTreeMap::new(),
            report: Report::default(),
            deviations: 0,
            watches_messages: scenario.has_delay(),
            placeholder,
            rules: scenario.settings.rules,
            delay: scenario.relay_settings.broadcast_delay,
            records: scenario.records,
            // The message log only grows, so it is off in long runs without faults, whose memory
            // use must stay flat.
            logs_messages: !scenario.faults.is_empty() || scenario.length.as_secs() <= 120,
        };
        judges.of(&scenario.area);
        judges
    }

    /// The judges of an area, which are created on first use.
    pub fn of(&mut self, area: &AreaId) -> &mut AreaJudges<G> {
        if !self.areas.contains_key(area) {
            let oracle =
                Oracle::new(self.placeholder.clone(), self.rules, self.records, self.logs_messages);
            let delay = DelayJudge::new(self.rules, self.delay);
            let orders = OrderJudge::new(self.rules);
            self.areas.insert(area.clone(), AreaJudges { oracle, delay, orders });
        }
        self.areas.get_mut(area).expect("the area's judges were added above")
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

    /// How many commands the clients have accepted from their game loops so far.
    pub fn commands_issued(&self) -> u64 {
        self.areas.values().map(|judges| judges.oracle.command_judge.issued).sum()
    }

    /// Adds what each area's judges have found to the report.
    pub fn conclude(&mut self) -> Report {
        let mut report = self.report.clone();
        // A client that has left an area is not told of later revocations there. So revoked
        // commands count as lost only if there is just one area.
        let is_told_of_all = self.areas.len() == 1;
        for AreaJudges { oracle, delay, orders } in self.areas.values() {
            self.deviations += oracle.deviations;
            report.draws += oracle.draws;
            report.revisions += oracle.revisions;
            report.revivals += oracle.revocations.len() as u64;
            report.takeovers += oracle.starts.saturating_sub(1);
            report.commands_issued += oracle.command_judge.issued;
            report.commands_reported += oracle.command_judge.reported;
            report.commands_duplicated += oracle.command_judge.duplicated;
            report.commands_lost += oracle.command_judge.lost(is_told_of_all);
            report.delay_leaks += delay.leaks;
            orders.conclude(oracle, &mut report);
        }
        let messages = self
            .areas
            .iter()
            .filter_map(|(area, judges)| Some((area, judges.oracle.message_log.as_ref()?)));
        area_messages::conclude(&messages.collect(), &mut report);
        Report { replay_matches: self.deviations == 0, ..report }
    }
}
