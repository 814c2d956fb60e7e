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
    active_at: Moment,
    /// Those issued since it took its seat.
    commands: u64,
}

/// Local players in one area. Time passes only while its loop runs, and every message to another
/// area comes back.
pub struct LocalSession<G: Game> {
    /// How fast it runs.
    pub rules: Rules,
    settings: ClientSettings,
    timeline: Timeline<G>,
    stage: PendingFrame<G>,
    locals: Vec<LocalPlayer>,
    /// The area's time.
    played: Moment,
    cheers: [u64; CHEER_KINDS],
    /// The choices of each recent poll that has a vote, and that vote.
    votes: BTreeMap<u64, (u8, u8)>,
    failure: Option<Error>,
}

impl<G: Game> LocalSession<G> {
    /// Starts the area of the settings. Their instance is the seed.
    pub fn new(settings: ClientSettings, rules: Rules) -> Result<Self, Error> {
        settings.validate().and_then(|()| rules.validate())?;
        let missing =
            || Error::new(ErrorKind::NoSuchArea, format!("the game has no area {}", settings.area));
        let game = G::new(&settings.area).ok_or_else(missing)?;
        let world = World::new(game, 0, rules.tick_rate, settings.instance).alone();
        let local = |player| LocalPlayer { player, active_at: Moment::ZERO, commands: 0 };
        Ok(Self {
            timeline: Timeline::new(world, rules.checkpoint_ticks.into(), settings.players())
                .numbering_effects_from(settings.first_effect()),
            locals: settings.players().into_iter().map(local).collect(),
            stage: PendingFrame::default(),
            played: Moment::ZERO,
            cheers: [0; CHEER_KINDS],
            votes: BTreeMap::new(),
            failure: None,
            rules,
            settings,
        })
    }

    /// The same players, at the start of another area.
    pub fn elsewhere(&self, area: AreaId) -> Result<Self, Error> {
        let areas_before = self.settings.areas_before + 1;
        Self::new(ClientSettings { area, areas_before, ..self.settings.clone() }, self.rules)
    }

    /// Its area.
    pub fn area(&self) -> &AreaId {
        &self.settings.area
    }

    /// The error that has ended it, if one has.
    pub fn check(&self) -> Result<(), Error> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn add(&mut self, player: PlayerId, kind: FactKind<G::Input, G::Command>) {
        self.timeline.insert(self.timeline.head(), Fact { player, kind });
    }

    /// Asks each player's intent, and runs the ticks that are due.
    pub fn frame(
        &mut self,
        now: Moment,
        mut intent: impl FnMut(usize, &G) -> Option<G::Input>,
    ) -> Result<Frame<G>, Error> {
        self.check()?;
        let intents: Vec<_> = (0..self.locals.len())
            .map(|slot| intent(slot, self.timeline.present().game()))
            .collect();
        for input in intents.iter().flatten() {
            encode_input::<G>(input)?;
        }
        self.played +=
            now.saturating_sub(self.stage.framed_at.replace(now).unwrap_or(now)).min(LOOP_STALLED);
        let due = self.rules.ticks_due(micros(self.played));
        if due > self.timeline.head() {
            intents
                .into_iter()
                .enumerate()
                .for_each(|(slot, intent)| self.take_intent(slot, intent));
            self.timeline.seal(due);
            self.failure = self.timeline.advance(due).err().map(Error::from);
            self.check()?;
        }
        while let Some(checkpoint) = self.timeline.poll_checkpoint() {
            self.stage.counts.checkpoint = Some((checkpoint.tick, checkpoint.hash));
        }
        self.stage.collect(&mut self.timeline);
        let status = if self.timeline.present().roster().seats().is_empty() {
            Status::Watching
        } else {
            Status::Playing
        };
        Ok(self.stage.frame(
            &self.timeline,
            &self.settings.area,
            &self.rules,
            micros(self.played),
            status,
        ))
    }

    fn take_intent(&mut self, slot: usize, intent: Option<G::Input>) {
        let LocalPlayer { player, active_at, .. } = self.locals[slot];
        let seat = self.timeline.present().roster().seat(player).cloned();
        match (&seat, &intent) {
            (None, None) => return,
            (Some(_), None) if self.played >= active_at + self.settings.passive_after => {
                self.stage.events.push(Event::Unseated { player, reason: LeaveReason::Passive });
                return self.add(player, FactKind::Leave);
            }
            (None, Some(_)) => {
                self.locals[slot] = LocalPlayer { player, active_at: self.played, commands: 0 };
                self.stage.events.push(Event::Seated { player });
                self.add(player, FactKind::Join { name: self.settings.name.clone() });
            }
            (Some(_), Some(_)) => self.locals[slot].active_at = self.played,
            (Some(_), None) => {}
        }
        let (held, sequence) = seat.map(|seat| (seat.input, seat.sequence)).unwrap_or_default();
        let value = intent.unwrap_or_default();
        if value != held {
            self.add(player, FactKind::Input { sequence: sequence + 1, value });
        }
    }

    /// Issues a command for the next tick.
    pub fn command(&mut self, slot: usize, value: G::Command) -> Result<CommandId, Error> {
        encode_command::<G>(&value)?;
        let local = &mut self.locals[slot];
        let seat = self.timeline.present().roster().seat(local.player);
        let joined =
            seat.ok_or_else(|| Error::new(ErrorKind::NotSeated, "the player has no seat"))?.joined;
        local.commands += 1;
        let (player, number) = (local.player, local.commands);
        self.add(player, FactKind::Command { number, value, late_by: 0 });
        Ok(CommandId::new(player, joined, number))
    }

    /// Cheers as an audience of one.
    pub fn cheer(&mut self, kind: u8) -> Result<(), Error> {
        InvalidSetting::check("the kind of cheer", usize::from(kind), 0..=CHEER_KINDS - 1)?;
        self.cheers[usize::from(kind)] += 1;
        self.tally();
        Ok(())
    }

    /// Votes as one.
    pub fn vote(&mut self, poll: u64, mut choice: u8) -> Result<(), Error> {
        let open = self.timeline.present().ask(G::polls)?;
        let outcome = match open.iter().take(OPEN_POLLS).find(|open| open.id() == poll) {
            None => VoteOutcome::Closed,
            Some(open) if choice >= open.choices() => VoteOutcome::NoSuchChoice,
            Some(open) => {
                choice = self.votes.entry(poll).or_insert((open.choices(), choice)).1;
                VoteOutcome::Counted
            }
        };
        if self.votes.len() > 2 * OPEN_POLLS {
            self.votes.pop_first();
        }
        self.tally();
        self.stage.events.push(Event::Voted { poll, choice, outcome });
        self.stage.trim();
        Ok(())
    }

    fn tally(&mut self) {
        let counts = |(&poll, &(choices, chosen))| {
            (poll, (0..choices).map(|choice: u8| u64::from(choice == chosen)).collect())
        };
        self.add(
            NOBODY,
            FactKind::Tally(crowd_of(self.cheers, self.votes.iter().map(counts).collect()).into()),
        );
    }

    /// What it has done so far.
    pub fn stats(&self) -> Stats {
        self.stage.stats(Some(&self.timeline))
    }
}
