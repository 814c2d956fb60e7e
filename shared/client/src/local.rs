//! A game with no network. Every tick is final as it runs.

use std::collections::BTreeMap;

use hushnet_base::{AreaId, Error, ErrorKind, InvalidSetting, Moment, PlayerId};
use hushnet_protocol::{
    Rules,
    codec::{encode_command, encode_input},
    micros,
};
use hushnet_sim::{
    CHEER_KINDS, Fact, FactKind, Game, NOBODY, OPEN_POLLS, Timeline, World, crowd_of,
};

use super::{ClientSettings, CommandId, Event, Frame, LeaveReason, Stats, Status, VoteOutcome};
use crate::pending_frame::{LOOP_STALLED, PendingFrame};

struct LocalPlayer {
    player: PlayerId,
    /// The area time at which the player last had an intent.
    active_at: Moment,
    /// How many commands the player has issued since it took its seat.
    commands: u64,
}

/// The local peer's vote in one poll.
#[derive(Clone, Copy)]
struct Vote {
    /// How many choices the poll has.
    choices: u8,
    chosen: u8,
}

/// Runs one area for local players only. Time passes only while the game loop runs, and every
/// message to another area bounces.
pub struct LocalSession<G: Game> {
    /// The tick rate and the checkpoint interval.
    pub rules: Rules,
    settings: ClientSettings,
    timeline: Timeline<G>,
    pending: PendingFrame<G>,
    players: Vec<LocalPlayer>,
    /// The area's clock: how long the game has been running.
    elapsed: Moment,
    cheers: [u64; CHEER_KINDS],
    /// The vote in each recent poll, by poll id.
    votes: BTreeMap<u64, Vote>,
    failure: Option<Error>,
}

impl<G: Game> LocalSession<G> {
    /// Starts the area that `settings` names. [`ClientSettings::instance`] is the random seed.
    pub fn new(settings: ClientSettings, rules: Rules) -> Result<Self, Error> {
        settings.validate().and_then(|()| rules.validate())?;
        let missing =
            || Error::new(ErrorKind::NoSuchArea, format!("the game has no area {}", settings.area));
        let game = G::new(&settings.area).ok_or_else(missing)?;
        let world = World::new(game, 0, rules.tick_rate, settings.instance).isolated();
        let local = |player| LocalPlayer { player, active_at: Moment::ZERO, commands: 0 };
        Ok(Self {
            timeline: Timeline::new(world, rules.checkpoint_ticks.into(), settings.players())
                .numbering_effects_from(settings.first_effect()),
            players: settings.players().into_iter().map(local).collect(),
            pending: PendingFrame::default(),
            elapsed: Moment::ZERO,
            cheers: [0; CHEER_KINDS],
            votes: BTreeMap::new(),
            failure: None,
            rules,
            settings,
        })
    }

    /// Starts a new session in another area, with the same players.
    pub fn start_in_area(&self, area: AreaId) -> Result<Self, Error> {
        let areas_before = self.settings.areas_before + 1;
        Self::new(ClientSettings { area, areas_before, ..self.settings.clone() }, self.rules)
    }

    /// The area that this session runs.
    pub fn area(&self) -> &AreaId {
        &self.settings.area
    }

    /// Returns the error that has ended this session, if any.
    pub fn check(&self) -> Result<(), Error> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Adds a fact to the next tick.
    fn add_fact(&mut self, player: PlayerId, kind: FactKind<G::Input, G::Command>) {
        self.timeline.insert(self.timeline.head(), Fact { player, kind });
    }

    /// Asks for each player's intent, and runs the ticks that are due.
    pub fn frame(
        &mut self,
        now: Moment,
        mut intent: impl FnMut(usize, &G) -> Option<G::Input>,
    ) -> Result<Frame<G>, Error> {
        self.check()?;
        let intents: Vec<_> = (0..self.players.len())
            .map(|slot| intent(slot, self.timeline.present().game()))
            .collect();
        for input in intents.iter().flatten() {
            encode_input::<G>(input)?;
        }
        let previous_frame_at = self.pending.last_frame_at.replace(now).unwrap_or(now);
        self.elapsed += now.saturating_sub(previous_frame_at).min(LOOP_STALLED);
        let due = self.rules.ticks_due(micros(self.elapsed));
        if due > self.timeline.head() {
            for (slot, intent) in intents.into_iter().enumerate() {
                self.apply_intent(slot, intent);
            }
            self.timeline.seal(due);
            self.failure = self.timeline.advance(due).err().map(Error::from);
            self.check()?;
        }
        while let Some(checkpoint) = self.timeline.poll_checkpoint() {
            self.pending.counts.checkpoint = Some((checkpoint.tick, checkpoint.hash));
        }
        self.pending.collect(&mut self.timeline);
        let status = if self.timeline.present().roster().seats().is_empty() {
            Status::Watching
        } else {
            Status::Playing
        };
        Ok(self.pending.frame(
            &self.timeline,
            &self.settings.area,
            &self.rules,
            micros(self.elapsed),
            status,
        ))
    }

    /// Turns a player's intent into a join, a leave or an input change, as needed.
    fn apply_intent(&mut self, slot: usize, intent: Option<G::Input>) {
        let LocalPlayer { player, active_at, .. } = self.players[slot];
        let seat = self.timeline.present().roster().seat(player).cloned();
        match (&seat, &intent) {
            (None, None) => return,
            (Some(_), None) if self.elapsed >= active_at + self.settings.passive_after => {
                self.pending.events.push(Event::Unseated { player, reason: LeaveReason::Passive });
                return self.add_fact(player, FactKind::Leave);
            }
            (None, Some(_)) => {
                self.players[slot] = LocalPlayer { player, active_at: self.elapsed, commands: 0 };
                self.pending.events.push(Event::Seated { player });
                self.add_fact(player, FactKind::Join { name: self.settings.name.clone() });
            }
            (Some(_), Some(_)) => self.players[slot].active_at = self.elapsed,
            (Some(_), None) => {}
        }
        let (held, sequence) = seat.map(|seat| (seat.input, seat.sequence)).unwrap_or_default();
        let value = intent.unwrap_or_default();
        if value != held {
            self.add_fact(player, FactKind::Input { sequence: sequence + 1, value });
        }
    }

    /// Issues a command for the next tick.
    pub fn command(&mut self, slot: usize, value: G::Command) -> Result<CommandId, Error> {
        encode_command::<G>(&value)?;
        let local = &mut self.players[slot];
        let seat = self.timeline.present().roster().seat(local.player);
        let joined =
            seat.ok_or_else(|| Error::new(ErrorKind::NotSeated, "the player has no seat"))?.joined;
        local.commands += 1;
        let (player, number) = (local.player, local.commands);
        self.add_fact(player, FactKind::Command { number, value, late_by: 0 });
        Ok(CommandId::new(player, joined, number))
    }

    /// Adds a cheer. The local peer is the whole audience.
    pub fn cheer(&mut self, kind: u8) -> Result<(), Error> {
        InvalidSetting::check("the kind of cheer", usize::from(kind), 0..=CHEER_KINDS - 1)?;
        self.cheers[usize::from(kind)] += 1;
        self.add_tally();
        Ok(())
    }

    /// Casts a vote. Only the first vote in each poll counts.
    pub fn vote(&mut self, poll: u64, mut choice: u8) -> Result<(), Error> {
        let open = self.timeline.present().call_game(G::polls)?;
        let outcome = match open.iter().take(OPEN_POLLS).find(|open| open.id() == poll) {
            None => VoteOutcome::Closed,
            Some(open) if choice >= open.choices() => VoteOutcome::NoSuchChoice,
            Some(open) => {
                let vote = Vote { choices: open.choices(), chosen: choice };
                choice = self.votes.entry(poll).or_insert(vote).chosen;
                VoteOutcome::Counted
            }
        };
        if self.votes.len() > 2 * OPEN_POLLS {
            self.votes.pop_first();
        }
        self.add_tally();
        self.pending.events.push(Event::Voted { poll, choice, outcome });
        self.pending.trim_events();
        Ok(())
    }

    /// Adds the current totals of cheers and votes to the next tick.
    fn add_tally(&mut self) {
        let counts = |(&poll, &Vote { choices, chosen })| {
            (poll, (0..choices).map(|choice: u8| u64::from(choice == chosen)).collect())
        };
        self.add_fact(
            NOBODY,
            FactKind::Tally(crowd_of(self.cheers, self.votes.iter().map(counts).collect()).into()),
        );
    }

    /// The statistics so far.
    pub fn stats(&self) -> Stats {
        self.pending.stats(Some(&self.timeline))
    }
}
