//! One area's history: a plain replay of every released fact, with no prediction, no rollback and no
//! filter, whose hashes every node must reach.
//!
//! It also judges finality. Whatever any host has shown stays as it is, and no later host lacks it,
//! unless a fault has destroyed it. The replay then goes on from what is left.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    time::Duration,
};

use bytes::Bytes;
use hushnet_base::{PlayerId, player_number};
use hushnet_client::CommandId;
use hushnet_host::area::ResumeState;
use hushnet_proto::{Run, fact::Kind};
use hushnet_protocol::{
    Rules,
    codec::{decode_fact, decode_snapshot},
};
use hushnet_sim::{FactKind, FactOf, Game, GameError, Record, World, hash_bytes};
use prost::Message;

use super::{Ledger, area_messages::Envelopes};
use crate::RecordedHistory;

/// How far back runs, hashes, commands and effects are remembered. No link and no journal lags more.
const MEMORY: Duration = Duration::from_secs(180);

/// The start of an area that has run some ticks.
#[derive(Clone, Copy, Default)]
pub(crate) struct Author {
    incarnation: u64,
    /// The epoch of its host's Lease.
    pub epoch: u64,
    /// How many times ticks had been revoked before it.
    era: usize,
}

/// A run that was shown.
struct Shown {
    end: u64,
    digest: u64,
    hash: Option<u64>,
}

pub(crate) struct Oracle<G: Game> {
    pub world: World<G>,
    /// Every accepted fact, if a test has asked for them.
    pub history: Option<Vec<(u64, FactOf<G>)>>,
    /// Since the start or the last revocation, if it is recorded.
    pub past: Option<RecordedHistory<G>>,
    pub ledger: Ledger<G::Command>,
    pub envelopes: Option<Envelopes>,
    pub operator_commands: Vec<(u64, Bytes)>,
    pub effects: VecDeque<(u64, G::Effect)>,
    /// The tick at which the host was last corrupted, and those that the replay has yet to reach.
    pub corrupted_at: Option<u64>,
    corruptions: Vec<u64>,
    pub deviations: u64,
    pub revisions: u64,
    pub starts: u64,
    /// Whether a fault has destroyed what is stored since the last start.
    pub is_damaged: bool,
    /// The last epoch that began with both hosts of the area's shard lost.
    pub lost_at: u64,
    /// The ticks that each loss has revoked, and when the last one did.
    pub revocations: Vec<Range<u64>>,
    pub revoked_at: Duration,
    revoked_hashes: BTreeSet<(u64, u64)>,
    newest: Author,
    shown: VecDeque<Shown>,
    /// Runs that are not released, by incarnation and end.
    drafts: BTreeMap<(u64, u64), Run>,
    joined: BTreeMap<PlayerId, u64>,
    rules: Rules,
}

fn digest(run: &Run) -> u64 {
    hash_bytes(&run.encode_to_vec())
}

impl<G: Game> Oracle<G> {
    pub fn new(world: World<G>, rules: Rules, records: bool, follows_envelopes: bool) -> Self {
        Self {
            past: records.then(|| RecordedHistory::new(world.clone())),
            world,
            history: None,
            ledger: Ledger::new(),
            envelopes: follows_envelopes.then(Envelopes::default),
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
            shown: VecDeque::new(),
            drafts: BTreeMap::new(),
            joined: BTreeMap::new(),
            rules,
        }
    }

    pub fn note_ran(&mut self, author: Author, run: &Run) {
        self.drafts.insert((author.incarnation, run.end), run.clone());
    }

    pub fn note_release(&mut self, author: Author, run: &Run) -> Result<(), GameError> {
        self.drafts.remove(&(author.incarnation, run.end));
        if let Some(revoked) = self.revocations.get_mut(author.era) {
            // Its host does not know yet that it was given up for lost.
            revoked.end = revoked.end.max(run.end);
            self.revoked_hashes.extend(run.hash.map(|hash| (run.end, hash)));
            for fact in &run.facts {
                if let Some(Kind::Command(command)) = &fact.kind
                    && let Some((&player, &joined)) = self
                        .joined
                        .iter()
                        .find(|(player, _)| player_number(**player) == fact.player)
                {
                    self.ledger.note_applied_in_vain(
                        fact.tick,
                        CommandId::new(player, joined, command.number),
                    );
                }
            }
            return Ok(());
        }
        if run.end <= self.world.tick() {
            self.revisions +=
                u64::from(self.find(run.end).is_none_or(|shown| shown.digest != digest(run)));
            return Ok(());
        }
        // The newest host has not got it, and will seal these ticks in its own way.
        self.revisions += u64::from(author.epoch < self.newest.epoch);
        self.replay(run)
    }

    /// A start shows the whole journal.
    pub fn note_start(
        &mut self,
        time: Duration,
        incarnation: u64,
        resume: &ResumeState,
    ) -> Result<Author, GameError> {
        let (saved, epoch) = (&resume.saved, resume.lease_epoch);
        let base = decode_snapshot::<G>(saved.base.snapshot.clone())?;
        if epoch < self.newest.epoch {
            // A host that has lost its shard without knowing can still start what it had.
            let is_given_up = self.lost_at > epoch && !self.revocations.is_empty();
            let author = Author {
                incarnation,
                epoch,
                era: self.revocations.len() - usize::from(is_given_up),
            };
            saved.runs.iter().try_for_each(|run| self.note_release(author, run))?;
            return Ok(author);
        }
        let is_same_area =
            self.starts > 0 && base.post().creation_id == self.world.post().creation_id;
        if is_same_area {
            // The runs that led to the base may never have been released.
            let author =
                saved.base.lineage.iter().rfind(|start| !start.revived).map_or(0, |start| start.id);
            let drafts = self.drafts.range((author, self.world.tick() + 1)..(author + 1, 0));
            let drafts: Vec<_> =
                drafts.map(|(_, run)| run.clone()).filter(|run| run.end <= base.tick()).collect();
            drafts.iter().try_for_each(|run| self.replay(run))?;
        }
        let is_revived = saved.base.lineage.last().is_some_and(|start| start.revived);
        let base_holds = match self.world.tick() == base.tick() {
            true => self.world.hash()? == base.hash()?,
            false => {
                is_revived || self.hash_at(base.tick()).is_none_or(|known| Ok(known) == base.hash())
            }
        };
        let has_all = saved.end() >= self.world.tick() && base.tick() <= self.world.tick();
        let runs_hold =
            saved.runs.iter().all(|run| self.find(run.end).is_none_or(|s| s.digest == digest(run)));
        if self.starts == 0 {
            self.begin_at(base);
        } else if !(is_same_area && base_holds && has_all && runs_hold) {
            let is_excused = self.is_damaged || self.lost_at > self.newest.epoch;
            self.revisions += u64::from(!is_excused);
            let fork = if is_same_area { saved.end().min(self.world.tick()) } else { base.tick() };
            self.revocations.push(fork..self.world.tick());
            self.revoked_at = time;
            self.begin_at(base);
        }
        let known = self.world.tick();
        saved.runs.iter().filter(|run| run.end > known).try_for_each(|run| self.replay(run))?;
        (self.starts, self.is_damaged) = (self.starts + 1, false);
        self.newest = Author { incarnation, epoch, era: self.revocations.len() };
        Ok(self.newest)
    }

    /// Goes on from a state, and forgets all that came after its tick.
    fn begin_at(&mut self, world: World<G>) {
        let tick = world.tick();
        while let Some(shown) = self.shown.pop_back_if(|shown| shown.end > tick) {
            self.revoked_hashes.extend(shown.hash.map(|hash| (shown.end, hash)));
        }
        while self.effects.pop_back_if(|(at, _)| *at >= tick).is_some() {}
        self.operator_commands.retain(|(at, _)| *at < tick);
        self.ledger.revoke(tick);
        if let Some(envelopes) = &mut self.envelopes {
            envelopes.revoke(tick);
        }
        if let Some(past) = &mut self.past {
            *past = RecordedHistory::new(world.clone());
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
            if let Some(envelopes) = &mut self.envelopes {
                envelopes.note(&self.world, &facts);
            }
            self.world.step(&facts, &mut record)?;
            record.events().iter().for_each(|fact| self.note(tick, fact));
            self.effects.extend(record.effects().iter().map(|effect| (tick, effect.clone())));
            if let Some(past) = &mut self.past {
                past.add(facts.iter().map(|fact| (tick, fact.clone())).collect());
            }
            if let Some(history) = &mut self.history {
                history.extend(facts.into_iter().map(|fact| (tick, fact)));
            }
        }
        let is_checkpoint = self.rules.checkpoint_after(first) == run.end;
        let hash = is_checkpoint.then(|| self.world.hash()).transpose()?;
        self.deviations += u64::from(hash != run.hash);
        self.shown.push_back(Shown { end: run.end, digest: digest(run), hash });
        if is_checkpoint {
            let before = run.end.saturating_sub(self.rules.ticks_in(MEMORY));
            while self.shown.pop_front_if(|shown| shown.end < before).is_some() {}
            while self.effects.pop_front_if(|(tick, _)| *tick < before).is_some() {}
            self.ledger.forget_before(before);
        }
        Ok(())
    }

    fn note(&mut self, tick: u64, fact: &FactOf<G>) {
        match &fact.kind {
            FactKind::Join { .. } => drop(self.joined.insert(fact.player, tick)),
            FactKind::Command { number, value, .. } => {
                // An operator's command has no seat.
                if let Some(&joined) = self.joined.get(&fact.player) {
                    self.ledger.note_applied(
                        tick,
                        CommandId::new(fact.player, joined, *number),
                        value,
                    );
                }
            }
            _ => {}
        }
    }

    fn find(&self, end: u64) -> Option<&Shown> {
        self.shown.get(self.shown.binary_search_by_key(&end, |shown| shown.end).ok()?)
    }

    pub fn hash_at(&self, checkpoint: u64) -> Option<u64> {
        self.find(checkpoint)?.hash
    }

    /// Whether a hash is that of a checkpoint, or was until it was revoked.
    pub fn knows(&self, checkpoint: u64, hash: u64) -> bool {
        self.hash_at(checkpoint) == Some(hash) || self.revoked_hashes.contains(&(checkpoint, hash))
    }

    pub fn last_checkpoint(&self) -> Option<u64> {
        self.shown.iter().rfind(|shown| shown.hash.is_some()).map(|shown| shown.end)
    }

    /// Follows the host into its corruption at a tick: the host's state is the true one by definition.
    pub fn corrupt(&mut self, tick: u64) {
        self.corrupted_at = Some(tick);
        self.corruptions.push(tick);
    }
}
