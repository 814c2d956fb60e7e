//! The end of a run: a quiet period in which the nodes can converge, and then the final checks.

use std::time::Duration;

use hushnet_base::{AreaId, Error, PlayerId};
use hushnet_sim::{Admission, Applicant, Tools, World};

use super::Simulation;
use crate::{BotRates, Client, RecordedHistory, Report, Who, client::Controller};

/// How long a run continues after its faults have ended and its bots have stopped.
const QUIET_PERIOD: Duration = Duration::from_secs(10);
/// How long the operator's remaining orders may take, before the quiet period starts.
const ORDERS_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a player who was unseated may take to have a seat again.
const RETRY_TIME: Duration = Duration::from_secs(8);

/// How far the last common checkpoint may be behind the newest, on top of the network's delay.
pub(super) const MAX_LAG: Duration = Duration::from_secs(3);

impl<G: Tools> Simulation<G> {
    /// Runs to the scenario's end, has every player hold `final_intent` through a quiet period, and
    /// judges the run.
    pub fn finish(self, final_intent: G::Input) -> Result<Report, Error> {
        self.finish_with_recording(final_intent).map(|(report, _)| report)
    }

    /// Like [`finish`](Self::finish), but also returns the history if the scenario
    /// [`records`](crate::Scenario::records) it.
    pub fn finish_with_recording(
        mut self,
        final_intent: G::Input,
    ) -> Result<(Report, Option<RecordedHistory<G>>), Error> {
        self.run_until(self.scenario.length)?;
        self.note_bot_rates();
        for node in self.nodes.iter_mut().filter(|node| matches!(node.who, Who::Player(_))) {
            let controllers = node.client.iter_mut().flat_map(|client| &mut client.controllers);
            let controllers =
                controllers.chain(node.peer.iter_mut().flat_map(|peer| &mut peer.controllers));
            for controller in controllers {
                *controller = Controller::Held(Some(final_intent.clone()));
            }
        }
        self.final_intent = Some(final_intent);
        let deadline = self.now + ORDERS_TIMEOUT;
        while !self.operator.is_done() && self.now < deadline {
            self.run_until(self.now + Duration::from_millis(100))?;
        }
        self.run_until(self.now + QUIET_PERIOD / 2)?;
        for area in self.judges.areas.values_mut() {
            area.oracle.report_judge.due_before = area.oracle.world.tick();
        }
        self.run_until(self.now + QUIET_PERIOD / 2)?;
        // A cluster waits before it gives ticks up, so a revocation can come late in the quiet
        // period. The nodes then get a full quiet period after it, and time to wait for a segment.
        let revoked_at = self.judges.areas.values().map(|area| area.oracle.revoked_at).max();
        self.run_until(revoked_at.unwrap_or_default() + QUIET_PERIOD + self.segment_lag())?;
        // A command that a fault has held up can unseat a player just as late.
        if self.judges.areas.keys().any(|area| self.has_just_unseated(area)) {
            self.run_until(self.now + RETRY_TIME)?;
        }
        for index in 0..self.nodes.len() {
            self.add_node_stats(index);
            let node = &self.nodes[index];
            let of_client = node.client.as_ref().map(|client| &client.effects);
            if let Some(effects) = of_client.or(node.peer.as_ref().map(|peer| &peer.effects)) {
                effects.conclude(self.now, &mut self.judges.report);
            }
        }
        self.judges.report.objects_changed = self.network.cache.conflicts;
        if self.scenario.is_mesh() {
            self.judge_mesh();
        } else {
            self.judge_areas();
            self.judge_reports()?;
        }
        Ok((self.judges.conclude(), self.oracle().recording.take()))
    }

    /// Adds a node's figures to the report. Call this once per process, when it crashes or the run
    /// ends.
    pub(super) fn add_node_stats(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let report = &mut self.judges.report;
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
            report.feed_bytes += server.links.feed_bytes;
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

    /// No simulated backend acknowledges reports, so the outbox has all that ever reached it.
    fn judge_reports(&mut self) -> Result<(), Error> {
        let stores = self.cluster.iter().flat_map(|cluster| cluster.storage.values());
        let mut outbox: Vec<_> = stores.flat_map(|it| it.reports.values().cloned()).collect();
        for id in self.disk.folder.report_ids()? {
            outbox.extend(self.disk.folder.read_report(&id)?);
        }
        for (area, judges) in self.judges.areas.iter().filter(|(_, it)| !it.oracle.is_damaged) {
            let own = outbox.iter().filter(|report| report.area == area.as_str());
            judges.oracle.report_judge.conclude(own, &mut self.judges.report);
        }
        Ok(())
    }

    fn judge_areas(&mut self) {
        let mut converged = self.operator.is_done();
        let mut stuck = 0;
        for area in self.judges.areas.keys().cloned().collect::<Vec<_>>() {
            stuck += self.count_stuck(&area);
            if area != self.scenario.area && self.clients_in(&area).next().is_none() {
                continue;
            }
            let (tick, agree) = self.agreement(&area);
            converged &= agree && self.is_running(&area);
            if area == self.scenario.area {
                let hash = self.oracle().hash_at(tick).unwrap_or(0);
                self.judges.report.final_tick = tick;
                self.judges.report.final_hash = format!("{hash:016x}");
            }
        }
        self.judges.report.converged = converged;
        self.judges.report.stuck_inputs = stuck as u64;
    }

    /// Returns the last checkpoint that all clients in an area have, and whether it is recent and
    /// all their hashes match the replay.
    fn agreement(&self, area: &AreaId) -> (u64, bool) {
        let oracle = &self.judges.areas[area].oracle;
        let clients = || self.clients_in(area).map(|(_, client)| client);
        let newest = oracle.last_checkpoint();
        let lasts = clients()
            .map(|client| client.comparisons().next_back().map(|comparison| comparison.tick));
        let tick = lasts.chain([newest]).min().flatten().unwrap_or(0);
        let agree = clients().all(|client| {
            client.comparisons().any(|comparison| {
                comparison.tick == tick && Some(comparison.ours) == oracle.hash_at(tick)
            })
        });
        let (rtt, relays) = (self.scenario.conditions.rtt, &self.scenario.relay_settings);
        let lag = MAX_LAG + rtt + relays.broadcast_delay + self.segment_lag();
        let fresh = newest
            .is_some_and(|newest| newest <= tick + self.scenario.settings.rules.ticks_in(lag));
        (tick, agree && fresh)
    }

    /// How much longer a watcher waits if it reads segments. A cache may hold a segment back until it
    /// is whole, and a redirect takes a round trip.
    fn segment_lag(&self) -> Duration {
        let lag = self.scenario.relay_settings.segment_length + self.scenario.conditions.rtt;
        lag * u32::from(self.scenario.reads_segments)
    }

    /// Whether a cluster is still sealing the area's ticks. Agreement alone is not enough, because
    /// clients also agree when every host has stopped. This is always true for a standalone host.
    fn is_running(&self, area: &AreaId) -> bool {
        let Some(node) = self.node_with(area).filter(|_| self.cluster.is_some()) else {
            return self.cluster.is_none();
        };
        self.host_of(area).is_some_and(|host| {
            let lag = host
                .area
                .sequencer
                .machine
                .describe(self.nodes[node].clock.read(self.now))
                .seal_lag_ms;
            u128::from(lag) < MAX_LAG.as_millis()
        })
    }

    /// Counts stuck inputs. A player must hold the final intent in its current area, and the
    /// default input in any other area or after a crash. It may lack a seat only if the game's
    /// rules give it none.
    fn count_stuck(&self, area: &AreaId) -> usize {
        let (Some(host), Some(final_intent)) = (self.host_of(area), &self.final_intent) else {
            return 0;
        };
        let players = self.clients_in(area).filter(|(who, _)| matches!(who, Who::Player(_)));
        let alive: Vec<_> = players.flat_map(|(_, client)| client.players()).copied().collect();
        let stuck = |world: &World<G>| stuck_seats(world, &alive, final_intent);
        // A command that a fault has held up can hand a player over near the end. A watcher may then
        // be at a tick before that player's first input. `agreement` limits how far behind it is.
        let fed_at = self.judges.areas[area].oracle.inputs_fed_at;
        let of_clients = self.clients_in(area).map(|(_, client)| {
            let session = client.session();
            let state = session.timeline().map(|timeline| timeline.final_state());
            state.filter(|state| state.tick() >= fed_at).map_or(0, stuck)
        });
        stuck(host.world())
            + self.count_unseated(area, host.world(), &alive)
            + of_clients.sum::<usize>()
    }

    /// Whether a player whom the game has unseated may still be waiting to ask again.
    fn has_just_unseated(&self, area: &AreaId) -> bool {
        let (oracle, rules) = (&self.judges.areas[area].oracle, &self.scenario.settings.rules);
        let recently = oracle.world.tick().saturating_sub(rules.ticks_in(RETRY_TIME));
        oracle.unseating_at.is_some_and(|tick| tick >= recently)
    }

    /// Counts the players who lack a seat that the game's rules give them.
    fn count_unseated(&self, area: &AreaId, world: &World<G>, alive: &[PlayerId]) -> usize {
        if self.has_just_unseated(area) {
            return 0;
        }
        let (game, roster, seats) = (world.game(), world.roster(), self.scenario.settings.seats);
        let admit = |player| game.admit(&Applicant::new(player, String::new(), String::new()));
        let waiting = |admission| {
            let unseated = alive.iter().filter(|&&player| roster.seat(player).is_none());
            unseated.filter(|&&player| admit(player) == admission).count()
        };
        let guests =
            roster.seats().iter().filter(|it| admit(it.player) != Admission::Reserved).count();
        let free = seats.saturating_sub(roster.seats().len());
        let for_guests = seats.saturating_sub(game.reserved_seats() + guests).min(free);
        waiting(Admission::Reserved).min(free + guests) + waiting(Admission::Seat).min(for_guests)
    }
}

/// Counts the seats with a wrong input. A player in `alive` must hold `final_intent`, and any other
/// must hold the default input.
pub(super) fn stuck_seats<G: Tools>(
    world: &World<G>,
    alive: &[PlayerId],
    final_intent: &G::Input,
) -> usize {
    let seats = world.roster().seats().iter();
    let default_input = &G::Input::default();
    seats
        .filter(|s| {
            &s.input != if alive.contains(&s.player) { final_intent } else { default_input }
        })
        .count()
}
