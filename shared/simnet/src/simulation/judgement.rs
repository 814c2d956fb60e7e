//! The end of a run: the calm, and the checks.

use std::time::Duration;

use hushnet_sim::{PlayerId, Tools, World};
use hushnet_sync::client::Error;

use super::Simulation;
use crate::{
    BotRates, Past, Report, Who, area::Area, client::Pilot, finality::Finality, network::HOST,
};

/// How long a run goes on after its faults have healed and its bots have let go.
const CALM: Duration = Duration::from_secs(10);
/// How far the last common checkpoint may be behind the host's, beside the network's own delay.
pub(super) const FRESH: Duration = Duration::from_secs(3);

impl<G: Tools> Simulation<G> {
    /// Runs to the scenario's end, has every player hold `rest` through the calm, and judges.
    pub fn finish(self, rest: G::Input) -> Result<Report, Error> {
        self.finish_with_past(rest).map(|(report, _)| report)
    }

    /// The same, with what has led to the final state if the scenario records.
    pub fn finish_with_past(mut self, rest: G::Input) -> Result<(Report, Option<Past<G>>), Error> {
        self.run_until(self.scenario.length)?;
        self.note_bot_rates();
        for node in self.nodes.iter_mut().filter(|node| matches!(node.who, Who::Player(_))) {
            let pilots = node.client.iter_mut().flat_map(|client| &mut client.pilots);
            let pilots = pilots.chain(node.peer.iter_mut().flat_map(|peer| &mut peer.pilots));
            pilots.for_each(|pilot| *pilot = Pilot::Held(Some(rest.clone())));
        }
        self.rest = Some(rest);
        self.run_until(self.now + CALM)?;
        // Nobody gives ticks up in a hurry, so a revival may come late in the calm.
        let revived_at = self.cluster.as_ref().map(|cluster| cluster.finality.revived_at);
        self.run_until(revived_at.unwrap_or_default() + CALM)?;

        (0..self.nodes.len()).for_each(|node| self.tally(node));
        if self.scenario.is_mesh() {
            self.judge_mesh();
        } else {
            self.judge_agreement();
            self.judge_inputs();
        }
        if let Some(Finality { revisions, revivals, starts, .. }) =
            self.cluster.as_ref().map(|c| &c.finality)
        {
            (self.report.revisions, self.report.revivals) = (*revisions, *revivals);
            self.report.takeovers = starts.saturating_sub(1);
        }
        let (ledger, whole) = (&self.oracle.ledger, self.report.revivals == 0);
        self.report.replay_matches = self.oracle.deviations == 0 || !whole;
        let report = Report {
            commands_issued: ledger.issued,
            commands_reported: ledger.reported,
            commands_duplicated: if whole { ledger.duplicated } else { 0 },
            commands_lost: if whole { ledger.lost() } else { 0 },
            ..self.report
        };
        Ok((report, self.oracle.past))
    }

    /// Adds a node's figures to the report, once in each of its lives.
    pub(super) fn tally(&mut self, index: usize) {
        let (node, report) = (&mut self.nodes[index], &mut self.report);
        let of_peer = node.peer.as_mut().map(|peer| peer.session().stats());
        if let Some(stats) = node.client.as_mut().map(|client| client.session().stats()).or(of_peer)
        {
            report.rollbacks += stats.rollbacks;
            report.raw_rollbacks += stats.raw_rollbacks;
            report.resimulated_ticks += stats.resimulated_ticks;
            report.recoveries += stats.recoveries;
            report.checkpoints_verified += stats.checkpoints_verified;
            report.late_facts += stats.late_facts;
            if let (Who::Watcher(_), Some(client)) = (node.who, &node.client) {
                report.watcher_messages_after_join += client.messages_after_hello;
            }
        } else if let Some(host) = self.host.as_ref().filter(|_| index == HOST) {
            report.input_changes += host.counts().input_changes;
            report.input_changes_fed += host.counts().input_changes_fed;
            report.feed_bytes += host.feed_bytes();
            self.oracle.deviations += u64::from(host.world().hash() != self.oracle.world.hash());
        }
    }

    fn note_bot_rates(&mut self) {
        let bots = self.scenario.players * self.scenario.local_players;
        let bot_seconds = (bots as f64 * self.now.as_secs_f64()).max(1.0);
        let rate = |count: u64| (count as f64 / bot_seconds * 100.0).round() / 100.0;
        let counts = self.host.as_ref().map(|host| host.counts()).unwrap_or_default();
        self.report.bot_rates = BotRates {
            input_changes: rate(self.report.input_changes + counts.input_changes),
            input_changes_fed: rate(self.report.input_changes_fed + counts.input_changes_fed),
            commands: rate(self.oracle.ledger.issued),
        };
    }

    fn judge_agreement(&mut self) {
        let clients = || self.nodes.iter().filter_map(|node| node.client.as_ref());
        let newest = self.oracle.last_checkpoint();
        let lasts = clients().map(|client| client.verdicts.back().map(|verdict| verdict.tick));
        let tick = lasts.chain([newest]).min().flatten().unwrap_or(0);
        let hash = self.oracle.hash_at(tick);
        let agree = clients().all(|client| {
            client.verdicts.iter().any(|verdict| verdict.tick == tick && Some(verdict.ours) == hash)
        });
        let rules = self.scenario.settings.rules;
        let slack = rules
            .ticks_in(FRESH + self.scenario.conditions.rtt + self.scenario.serving.broadcast_delay);
        let fresh = newest.is_some_and(|newest| newest <= tick + slack);
        // A cluster whose hosts have all stopped agrees too.
        let lag = |area: &Area<G>| area.sequencer.part.describe(self.host_time()).seal_lag_ms;
        let alive = self.cluster.is_none()
            || self.area().is_some_and(|area| {
                self.resolve(Who::Host).is_some() && u128::from(lag(area)) < FRESH.as_millis()
            });
        self.report.converged = agree && fresh && alive;
        self.report.final_tick = tick;
        self.report.final_hash = format!("{:016x}", hash.unwrap_or(0));
    }

    fn host_time(&self) -> Duration {
        self.resolve(Who::Host).map_or(Duration::ZERO, |node| self.nodes[node].clock.read(self.now))
    }

    /// A player must hold the resting intent if it is alive, and nothing if it has crashed. It may
    /// lack a seat only if none is free.
    fn judge_inputs(&mut self) {
        let (Some(area), Some(rest)) = (self.area(), &self.rest) else { return };
        let world = area.authority.part.world();
        let players = self.nodes.iter().filter(|node| matches!(node.who, Who::Player(_)));
        let alive = players.filter_map(|node| node.client.as_ref()).flat_map(|c| c.players());
        let alive: Vec<_> = alive.copied().collect();
        let stuck = |world: &World<G>| stuck_seats(world, &alive, rest);
        let roster = world.roster();
        let free = self.scenario.settings.seats.saturating_sub(roster.seats().len());
        let unseated = alive.iter().filter(|&&player| roster.seat(player).is_none()).count();
        let mut count = stuck(world) + unseated.min(free);
        for client in self.nodes.iter_mut().filter_map(|node| node.client.as_mut()) {
            count += client.session().timeline().map_or(0, |t| stuck(t.final_state()));
        }
        self.report.stuck_inputs = count as u64;
    }
}

/// The seats that do not hold `rest` though their player is alive, or hold anything though not.
pub(super) fn stuck_seats<G: Tools>(
    world: &World<G>,
    alive: &[PlayerId],
    rest: &G::Input,
) -> usize {
    let (seats, hands_off) = (world.roster().seats().iter(), &G::Input::default());
    seats.filter(|s| &s.input != if alive.contains(&s.player) { rest } else { hands_off }).count()
}
