//! The reference history of one area: a plain replay of every released fact, with no prediction,
//! rollback or feed filter. Every node must reach its hashes.
//!
//! The oracle also checks finality. A tick that any host has released must never change, and every
//! later host must have it, unless a fault has destroyed it. In that case the replay continues from
//! the ticks that are left.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    time::Duration,
};

use bytes::Bytes;
use hushnet_base::{PlayerId, player_number};
use hushnet_client::CommandId;
use hushnet_host::area::ResumeState;
use hushnet_proto::{Base, Incarnation, Run, fact::Kind};
use hushnet_protocol::{
    Rules,
    codec::{decode_fact, decode_snapshot},
};
use hushnet_sim::{FactKind, FactOf, Game, GameError, Record, World, hash_bytes};
use prost::Message;

use super::{CommandJudge, area_messages::MessageLog, reports::ReportJudge};
use crate::RecordedHistory;

/// How long runs, hashes, commands and effects are remembered. No link or journal lags by more.
const RETENTION: Duration = Duration::from_secs(180);

/// Identifies the incarnation of an area that produced a run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Author {
    incarnation: u64,
    /// The epoch of the Lease that the host held.
    pub epoch: u64,
    /// How many revocations had happened before this incarnation started.
    revocations_before: usize,
}

/// The summary of a run that has been released.
struct ReleasedRun {
    end: u64,
    /// The hash of the encoded run.
    digest: u64,
    /// The hash of the state, if the run ends at a checkpoint.
    hash: Option<u64>,
}

pub(crate) struct Oracle<G: Game> {
    pub world: World<G>,
    /// Every accepted fact, if a test has asked for them.
    pub history: Option<Vec<(u64, FactOf<G>)>>,
    /// The history since the start or the last revocation, if the scenario records it.
    pub recording: Option<RecordedHistory<G>>,
    pub command_judge: CommandJudge<G::Command>,
    pub message_log: Option<MessageLog>,
    pub report_judge: ReportJudge,
    /// How many draws the host has answered.
    pub draws: u64,
    /// The last tick at which the game was waiting for its host to unseat somebody.
    pub unseating_at: Option<u64>,
    /// The first checkpoint after the last input change. From there on, the feed has every input.
    pub inputs_fed_at: u64,
    pub operator_commands: Vec<(u64, Bytes)>,
    pub effects: VecDeque<(u64, G::Effect)>,
    /// The tick at which a fault last corrupted the host's state.
    pub corrupted_at: Option<u64>,
    /// The ticks of the corruptions that the replay has not reached yet.
    corruptions: Vec<u64>,
    /// How many hashes differed from the replay's with no corruption to explain it.
    pub deviations: u64,
    /// How many times released ticks changed or went missing with no fault to explain it.
    pub revisions: u64,
    pub starts: u64,
    /// Whether a fault has destroyed stored ticks since the area last started.
    pub is_damaged: bool,
    /// The last epoch that began with both the host and the standby of the area's shard lost.
    pub lost_at: u64,
    /// The ticks that each loss has revoked.
    pub revocations: Vec<Range<u64>>,
    /// When the last revocation happened.
    pub revoked_at: Duration,
    /// The tick and hash of each revoked checkpoint.
    revoked_hashes: BTreeSet<(u64, u64)>,
    newest: Author,
    released: VecDeque<ReleasedRun>,
    /// The runs that have been executed but not released, by incarnation and end tick.
    unreleased: BTreeMap<(u64, u64), Run>,
    /// For each incarnation, the state from which the next one continued its ticks.
    taken_over: BTreeMap<u64, World<G>>,
    /// The tick at which each player joined, which is part of its command ids.
    joined: BTreeMap<PlayerId, u64>,
    rules: Rules,
}

fn digest(run: &Run) -> u64 {
    hash_bytes(&run.encode_to_vec())
}

/// The id of the last incarnation in a lineage that has run ticks, or 0 if there is none.
fn last_author(lineage: &[Incarnation]) -> u64 {
    lineage.iter().rfind(|start| !start.revived).map_or(0, |start| start.id)
}

impl<G: Game> Oracle<G> {
    pub fn new(world: World<G>, rules: Rules, records: bool, logs_messages: bool) -> Self {
        Self {
            recording: records.then(|| RecordedHistory::new(world.clone())),
            world,
            history: None,
            command_judge: CommandJudge::new(),
            message_log: logs_messages.then(MessageLog::default),
            report_judge: ReportJudge::default(),
            draws: 0,
            unseating_at: None,
            inputs_fed_at: 0,
            operator_commands: Vec::new(),
            effects: VecDeque::new(),
            corrupted_at: None,
            corruptions: Vec::new(),
            deviations: 0,
            revisions: 0,
            starts: 0,
            is_damaged: false,
            lost_at: 0,
            revocations: Vec::new(),
            revoked_at: Duration::ZERO,
            revoked_hashes: BTreeSet::new(),
            newest: Author::default(),
            released: VecDeque::new(),
            unreleased: BTreeMap::new(),
            taken_over: BTreeMap::new(),
            joined: BTreeMap::new(),
            rules,
        }
    }

    pub fn note_ran(&mut self, author: Author, run: &Run) {
        self.unreleased.insert((author.incarnation, run.end), run.clone());
    }

    pub fn note_release(&mut self, author: Author, run: &Run) -> Result<(), GameError> {
        self.unreleased.remove(&(author.incarnation, run.end));
        if let Some(revoked) = self.revocations.get_mut(author.revocations_before) {
            // The run's host does not know yet that the cluster has declared it lost.
            revoked.end = revoked.end.max(run.end);
            self.revoked_hashes.extend(run.hash.map(|hash| (run.end, hash)));
            for fact in &run.facts {
                if let Some(Kind::Command(command)) = &fact.kind
                    && let Some((&player, &joined)) = self
                        .joined
                        .iter()
                        .find(|(player, _)| player_number(**player) == fact.player)
                {
                    self.command_judge.note_applied_in_revoked_tick(
                        fact.tick,
                        CommandId::new(player, joined, command.number),
                    );
                }
            }
            return Ok(());
        }
        if run.end <= self.world.tick() {
            self.revisions +=
                u64::from(self.find(run.end).is_none_or(|released| released.digest != digest(run)));
            return Ok(());
        }
        // A run from an older epoch is a revision: the newest host lacks it, and will seal the same
        // ticks differently.
        self.revisions += u64::from(author.epoch < self.newest.epoch);
        self.replay(run)
    }

    /// Checks the journal that an area starts from against the released ticks. A start exposes the
    /// whole journal to clients, so all of its runs count as released.
    pub fn note_start(
        &mut self,
        time: Duration,
        incarnation: u64,
        resume: &ResumeState,
    ) -> Result<Author, GameError> {
        let journal = &resume.journal;
        let epoch = resume.lease_epoch;
        let base = decode_snapshot::<G>(journal.base.snapshot.clone(), &journal.setup())?;
        if epoch < self.newest.epoch {
            // A host that does not know that it has lost its shard can still start the area.
            let is_given_up = self.lost_at > epoch && !self.revocations.is_empty();
            let author = Author {
                incarnation,
                epoch,
                revocations_before: self.revocations.len() - usize::from(is_given_up),
            };
            journal.runs.iter().try_for_each(|run| self.note_release(author, run))?;
            return Ok(author);
        }
        let is_same_area = self.starts > 0
            && base.message_state().creation_id == self.world.message_state().creation_id;
        let released_end = self.world.tick();
        let early_fork =
            if is_same_area { self.replay_base(&journal.base, base.tick())? } else { None };
        let is_revived = journal.base.lineage.last().is_some_and(|start| start.revived);
        let base_holds = match self.world.tick() == base.tick() {
            true => self.world.hash()? == base.hash()?,
            false => {
                is_revived || self.hash_at(base.tick()).is_none_or(|known| Ok(known) == base.hash())
            }
        };
        let has_all = journal.end() >= self.world.tick() && base.tick() <= self.world.tick();
        let runs_hold = journal
            .runs
            .iter()
            .all(|run| self.find(run.end).is_none_or(|s| s.digest == digest(run)));
        if self.starts == 0 {
            self.begin_at(base);
        } else if early_fork.is_some() || !(is_same_area && base_holds && has_all && runs_hold) {
            let is_excused = self.is_damaged || self.lost_at > self.newest.epoch;
            self.revisions += u64::from(!is_excused);
            let fork =
                if is_same_area { journal.end().min(self.world.tick()) } else { base.tick() };
            self.revocations.push(early_fork.unwrap_or(fork)..released_end.max(self.world.tick()));
            self.revoked_at = time;
            self.begin_at(base);
        }
        let known = self.world.tick();
        journal.runs.iter().filter(|run| run.end > known).try_for_each(|run| self.replay(run))?;
        self.taken_over.insert(last_author(&journal.lineage(0).encode()), self.world.clone());
        self.report_judge.note_start(incarnation, self.is_damaged);
        self.starts += 1;
        self.is_damaged = false;
        self.newest = Author { incarnation, epoch, revocations_before: self.revocations.len() };
        Ok(self.newest)
    }

    /// Replays the runs before `end` that a base includes, but that were never released. Their host
    /// may have stored them after another had taken over and released other runs for those ticks.
    /// In that case, the first tick of the other host is returned, and its ticks are revoked.
    fn replay_base(&mut self, base: &Base, end: u64) -> Result<Option<u64>, GameError> {
        let author = last_author(&base.lineage);
        let taken_over = self.taken_over.get(&author);
        let replaced = taken_over.filter(|it| it.tick() < end.min(self.world.tick())).cloned();
        let fork = replaced.as_ref().map(World::tick);
        if let Some(world) = replaced {
            self.begin_at(world);
        }
        let unreleased = self.unreleased.range((author, self.world.tick() + 1)..(author + 1, 0));
        let runs: Vec<_> =
            unreleased.map(|(_, run)| run.clone()).filter(|run| run.end <= end).collect();
        runs.iter().try_for_each(|run| self.replay(run))?;
        Ok(fork)
    }

    /// Restarts the replay from a state, and revokes everything after that state's tick.
    fn begin_at(&mut self, world: World<G>) {
        let tick = world.tick();
        while let Some(released) = self.released.pop_back_if(|released| released.end > tick) {
            self.revoked_hashes.extend(released.hash.map(|hash| (released.end, hash)));
        }
        while self.effects.pop_back_if(|(at, _)| *at >= tick).is_some() {}
        self.operator_commands.retain(|(at, _)| *at < tick);
        self.command_judge.revoke(tick);
        self.report_judge.revoke(tick);
        if let Some(message_log) = &mut self.message_log {
            message_log.revoke(tick);
        }
        if let Some(recording) = &mut self.recording {
            *recording = RecordedHistory::new(world.clone());
        }
        self.joined =
            world.roster().seats().iter().map(|seat| (seat.player, seat.joined)).collect();
        self.world = world;
    }

    fn replay(&mut self, run: &Run) -> Result<(), GameError> {
        let mut record = Record::default();
        let first = self.world.tick();
        for _ in self.corruptions.extract_if(.., |tick| *tick == first) {
            self.world.corrupt()?;
        }
        for tick in first..run.end {
            let mut facts = Vec::new();
            for fact in run.facts.iter().filter(|fact| fact.tick == tick) {
                facts.push(decode_fact::<G>(fact).expect("an accepted fact decodes"));
                if let (0, Some(Kind::Command(command))) = (fact.player, &fact.kind) {
                    self.operator_commands.push((tick, command.value.clone()));
                }
            }
            facts.sort_by_key(|fact| fact.key());
            if facts.iter().any(|fact| fact.is_input()) {
                self.inputs_fed_at = self.rules.checkpoint_after(tick);
            }
            if let Some(message_log) = &mut self.message_log {
                message_log.note(&self.world, &facts);
            }
            self.world.step(&facts, &mut record)?;
            self.report_judge.note_tick(tick, &record.reports().accepted);
            if !self.world.requests().unseats.is_empty() {
                self.unseating_at = Some(tick);
            }
            for fact in record.events() {
                self.note(tick, fact);
            }
            self.effects.extend(record.effects().iter().map(|effect| (tick, effect.clone())));
            if let Some(recording) = &mut self.recording {
                recording.add(facts.iter().map(|fact| (tick, fact.clone())).collect());
            }
            if let Some(history) = &mut self.history {
                history.extend(facts.into_iter().map(|fact| (tick, fact)));
            }
        }
        let is_checkpoint = self.rules.checkpoint_after(first) == run.end;
        let hash = is_checkpoint.then(|| self.world.hash()).transpose()?;
        self.deviations += u64::from(hash != run.hash);
        self.released.push_back(ReleasedRun { end: run.end, digest: digest(run), hash });
        if is_checkpoint {
            let before = run.end.saturating_sub(self.rules.ticks_in(RETENTION));
            while self.released.pop_front_if(|released| released.end < before).is_some() {}
            while self.effects.pop_front_if(|(tick, _)| *tick < before).is_some() {}
            self.command_judge.forget_before(before);
        }
        Ok(())
    }

    fn note(&mut self, tick: u64, fact: &FactOf<G>) {
        match &fact.kind {
            FactKind::Join { .. } => drop(self.joined.insert(fact.player, tick)),
            FactKind::Drawn(_) => self.draws += 1,
            FactKind::Command { number, value, .. } => {
                // An operator's command belongs to no seated player, so it is skipped here.
                if let Some(&joined) = self.joined.get(&fact.player) {
                    self.command_judge.note_applied(
                        tick,
                        CommandId::new(fact.player, joined, *number),
                        value,
                    );
                }
            }
            _ => {}
        }
    }

    fn find(&self, end: u64) -> Option<&ReleasedRun> {
        self.released.get(self.released.binary_search_by_key(&end, |released| released.end).ok()?)
    }

    pub fn hash_at(&self, checkpoint: u64) -> Option<u64> {
        self.find(checkpoint)?.hash
    }

    /// Whether `hash` is the hash of this checkpoint, or was until the checkpoint was revoked.
    pub fn knows(&self, checkpoint: u64, hash: u64) -> bool {
        self.hash_at(checkpoint) == Some(hash) || self.revoked_hashes.contains(&(checkpoint, hash))
    }

    pub fn last_checkpoint(&self) -> Option<u64> {
        self.released.iter().rfind(|released| released.hash.is_some()).map(|released| released.end)
    }

    /// Corrupts the replay at the same tick as the host, because the host's state is authoritative.
    pub fn corrupt(&mut self, tick: u64) {
        self.corrupted_at = Some(tick);
        self.corruptions.push(tick);
    }

    /// Whether `tick` is the first checkpoint after the host's state was last corrupted.
    pub fn follows_corruption(&self, tick: u64) -> bool {
        self.corrupted_at.is_some_and(|at| self.rules.checkpoint_after(at) == tick)
    }
}
