//! The end of a run: the calm, and the checks.

use std::time::Duration;

use hushnet_base::{AreaId, Error, PlayerId};
use hushnet_sim::{Tools, World};

use super::Simulation;
use crate::{BotRates, Client, RecordedHistory, Report, Who, client::Pilot};

/// How long a run goes on after its faults have healed and its bots have let go.
const CALM: Duration = Duration::from_secs(10);
/// How long after that an operator's last orders may take.
const ORDERS: Duration = Duration::from_secs(30);

/// How far the last common checkpoint may be behind the host's, beside the network's own delay.
pub(super) const FRESH: Duration = Duration::from_secs(3);

impl<G: Tools> Simulation<G> {
    /// Runs to the scenario's end, has every player hold `rest` through the calm, and judges.
    pub fn finish(self, rest: G::Input) -> Result<Report, Error> {
        self.finish_with_past(rest).map(|(report, _)| report)
    }

    /// The same, with what has led to the final state if the scenario records.
    pub fn finish_with_past(
        mut self,
        rest: G::Input,
    ) -> Result<(Report, Option<RecordedHistory<G>>), Error> {
        self.run_until(self.scenario.length)?;
        self.note_bot_rates();
        for node in self.nodes.iter_mut().filter(|node| matches!(node.who, Who::Player(_))) {
            let pilots = node.client.iter_mut().flat_map(|client| &mut client.pilots);
            let pilots = pilots.chain(node.peer.iter_mut().flat_map(|peer| &mut peer.pilots));
            pilots.for_each(|pilot| *pilot = Pilot::Held(Some(rest.clone())));
        }
        self.rest = Some(rest);
        let deadline = self.now + ORDERS;
        while !self.operator.is_done() && self.now < deadline {
            self.run_until(self.now + Duration::from_millis(100))?;
        }
        self.run_until(self.now + CALM)?;
        // Nobody gives ticks up in a hurry, so a revival may come late in the calm.
        let revoked_at = self.judges.areas.values().map(|area| area.oracle.revoked_at).max();
        self.run_until(revoked_at.unwrap_or_default() + CALM)?;
        for index in 0..self.nodes.len() {
            self.tally(index);
            let node = &self.nodes[index];
            let of_client = node.client.as_ref().map(|client| &client.effects);
            if let Some(effects) = of_client.or(node.peer.as_ref().map(|peer| &peer.effects)) {
                effects.conclude(self.now, &mut self.judges.report);
            }
        }
        if self.scenario.is_mesh() {
            self.judge_mesh();
        } else {
            self.judge_areas();
        }
        Ok((self.judges.conclude(), self.oracle().past.take()))
    }

    /// Adds a node's figures to the report, once in each of its lives.
    pub(super) fn tally(&mut self, index: usize) {
        let (node, report) = (&mut self.nodes[index], &mut self.judges.report);
        let of_peer = node.peer.as_mut().map(|peer| peer.session().stats());
        if let Some(stats) = node.client.as_ref().map(Client::stats).or(of_peer) {
            report.rollbacks += stats.rollbacks;
            report.raw_rollbacks += stats.raw_rollbacks;
            report.resimulated_ticks += stats.resimulated_ticks;
            report.recoveries += stats.recoveries;
            report.checkpoints_verified += stats.checkpoints_verified;
            report.late_facts += stats.late_facts;
            if let (Who::Watcher(_), Some(client)) = (node.who, &node.client) {
                report.watcher_messages_after_join += client.messages_after_hello;
            }
        } else if let Some(server) = &node.server {
            report.feed_bytes += server.door.feed_bytes;
        }
    }

    fn note_bot_rates(&mut self) {
        let bots = self.scenario.players * self.scenario.local_players;
        let bot_seconds = (bots as f64 * self.now.as_secs_f64()).max(1.0);
        let rate = |count: u64| (count as f64 / bot_seconds * 100.0).round() / 100.0;
        let commands = rate(self.judges.commands_issued());
        let report = &mut self.judges.report;
        report.bot_rates = BotRates {
            input_changes: rate(report.input_changes),
            input_changes_fed: rate(report.input_changes_fed),
            commands,
        };
    }

    fn clients_in<'a>(&'a self, area: &'a AreaId) -> impl Iterator<Item = (Who, &'a Client<G>)> {
        let clients = self.nodes.iter().filter_map(|node| Some((node.who, node.client.as_ref()?)));
        clients.filter(move |(_, client)| client.area() == area)
    }

    fn judge_areas(&mut self) {
        let (mut converged, mut stuck) = (self.operator.is_done(), 0);
        for area in self.judges.areas.keys().cloned().collect::<Vec<_>>() {
            stuck += self.count_stuck(&area);
            if area != self.scenario.area && self.clients_in(&area).next().is_none() {
                continue;
            }
            let (tick, agree) = self.agreement(&area);
            converged &= agree && self.is_running(&area);
            if area == self.scenario.area {
                let hash = self.oracle().hash_at(tick).unwrap_or(0);
                (self.judges.report.final_tick, self.judges.report.final_hash) =
                    (tick, format!("{hash:016x}"));
            }
        }
        (self.judges.report.converged, self.judges.report.stuck_inputs) = (converged, stuck as u64);
    }

    /// The last checkpoint that all in an area have, and whether it is recent and they agree on it.
    fn agreement(&self, area: &AreaId) -> (u64, bool) {
        let oracle = &self.judges.areas[area].oracle;
        let (clients, newest) =
            (|| self.clients_in(area).map(|(_, client)| client), oracle.last_checkpoint());
        let lasts =
            clients().map(|client| client.verdicts().next_back().map(|verdict| verdict.tick));
        let tick = lasts.chain([newest]).min().flatten().unwrap_or(0);
        let agree = clients().all(|client| {
            client
                .verdicts()
                .any(|verdict| verdict.tick == tick && Some(verdict.ours) == oracle.hash_at(tick))
        });
        let lag = FRESH + self.scenario.conditions.rtt + self.scenario.serving.broadcast_delay;
        let fresh = newest
            .is_some_and(|newest| newest <= tick + self.scenario.settings.rules.ticks_in(lag));
        (tick, agree && fresh)
    }

    /// The clients of a cluster whose hosts have all stopped agree too.
    fn is_running(&self, area: &AreaId) -> bool {
        let Some(node) = self.node_with(area).filter(|_| self.cluster.is_some()) else {
            return self.cluster.is_none();
        };
        self.host_of(area).is_some_and(|host| {
            let lag = host
                .area
                .sequencer
                .part
                .describe(self.nodes[node].clock.read(self.now))
                .seal_lag_ms;
            u128::from(lag) < FRESH.as_millis()
        })
    }

    /// A player must hold the resting intent in the area that it is in, and nothing in any other or
    /// if it has crashed. It may lack a seat only if none is free.
    fn count_stuck(&self, area: &AreaId) -> usize {
        let (Some(host), Some(rest)) = (self.host_of(area), &self.rest) else { return 0 };
        let players = self.clients_in(area).filter(|(who, _)| matches!(who, Who::Player(_)));
        let alive: Vec<_> = players.flat_map(|(_, client)| client.players()).copied().collect();
        let (roster, stuck) =
            (host.world().roster(), |world: &World<G>| stuck_seats(world, &alive, rest));
        let free = self.scenario.settings.seats.saturating_sub(roster.seats().len());
        let unseated = alive.iter().filter(|&&player| roster.seat(player).is_none()).count();
        let of_clients = self.clients_in(area).map(|(_, client)| {
            client.session().timeline().map_or(0, |timeline| stuck(timeline.final_state()))
        });
        stuck(host.world()) + unseated.min(free) + of_clients.sum::<usize>()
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
