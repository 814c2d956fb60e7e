//! A game with no network. Every tick is final as it runs.

use hushnet_base::{AreaId, Error, ErrorKind, InvalidSetting, Moment, PlayerId, limits, printable};
use hushnet_proto::{Ballot, CrowdInput, PointerGrid};
use hushnet_protocol::{
    CrowdCounter, Rules, cheer_index,
    codec::{encode_command, encode_input},
    facts_of_host, micros,
};
use hushnet_sim::{CHEER_KINDS, Fact, FactKind, Game, GameError, Pointers, Setup, Timeline, World};

use super::{ClientSettings, CommandId, Event, Frame, LeaveReason, Stats};
use crate::{
    Seating, Show, Situation,
    hosted::outcome_of,
    pending_frame::{LOOP_STALLED, PendingFrame},
    seat_choice::SeatChoice,
};

/// How long a player that the game has unseated waits before it takes a seat again.
const RETRY_DELAY: Moment = Moment::from_secs(5);

struct LocalPlayer {
    player: PlayerId,
    /// The area time at which the player last had an intent.
    active_at: Moment,
    /// How many commands the player has issued since it took its seat.
    commands: u64,
    /// The earliest area time at which the player may take a seat.
    retry_at: Moment,
    choice: SeatChoice,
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
    /// The local peer is the whole audience.
    counter: CrowdCounter,
    /// The side that its cheers count for.
    side: Option<u8>,
    /// The area time at which its pointer expires.
    pointer_until: Option<Moment>,
    failure: Option<Error>,
}

impl<G: Game> LocalSession<G> {
    /// Starts the area that `settings` names. [`ClientSettings::instance`] is the random seed.
    pub fn new(settings: ClientSettings, rules: Rules, setup: &Setup) -> Result<Self, Error> {
        settings.validate().and_then(|()| rules.validate())?;
        let world = World::create(&settings.area, setup, (0, rules.tick_rate), settings.instance)?;
        let local = |player| LocalPlayer {
            player,
            active_at: Moment::ZERO,
            commands: 0,
            retry_at: Moment::ZERO,
            choice: SeatChoice::default(),
        };
        Ok(Self {
            timeline: Timeline::new(
                world.isolated(),
                rules.checkpoint_ticks.into(),
                settings.players(),
            )
            .keeping_reports()
            .numbering_effects_from(settings.first_effect()),
            players: settings.players().into_iter().map(local).collect(),
            pending: PendingFrame::default(),
            elapsed: Moment::ZERO,
            counter: CrowdCounter::default(),
            side: None,
            pointer_until: None,
            failure: None,
            rules,
            settings,
        })
    }

    /// Starts a new session in another area, with the same players and setup.
    pub fn start_in_area(&self, area: AreaId) -> Result<Self, Error> {
        let areas_before = self.settings.areas_before + 1;
        Self::new(
            ClientSettings { area, areas_before, ..self.settings.clone() },
            self.rules,
            self.timeline.present().setup(),
        )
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
            let ran = self.add_facts_of_host().and_then(|()| {
                self.timeline.seal(due);
                self.timeline.advance(due)
            });
            self.failure = ran.err().map(Error::from);
            self.check()?;
        }
        while let Some(checkpoint) = self.timeline.poll_checkpoint() {
            self.pending.counts.checkpoint = Some((checkpoint.tick, checkpoint.hash));
        }
        self.pending.collect(&mut self.timeline);
        let is_empty = self.timeline.present().roster().seats().is_empty();
        let seat = if is_empty { Seating::Watching } else { Seating::Seated { idle_limit: None } };
        Ok(self.pending.frame(
            &self.timeline,
            &self.settings.area,
            &self.rules,
            micros(self.elapsed),
            Situation::hostless(Show::Live, seat),
        ))
    }

    /// Turns a player's intent into a join, a leave or an input change, as needed.
    fn apply_intent(&mut self, slot: usize, intent: Option<G::Input>) {
        let intent = self.players[slot].choice.apply(intent);
        let LocalPlayer { player, active_at, retry_at, choice, .. } = self.players[slot];
        if let Some(detail) = self.timeline.present().requests().unseats.get(&player) {
            let (reason, detail) = (LeaveReason::Dismissed, printable(detail));
            self.players[slot].retry_at = self.elapsed + RETRY_DELAY;
            self.players[slot].choice.withdraw();
            return self.pending.events.push(Event::Unseated { player, reason, detail });
        }
        let seat = self.timeline.present().roster().seat(player).cloned();
        match (&seat, &intent) {
            (None, None) => return,
            (None, _) if self.elapsed < retry_at => return,
            (Some(_), None)
                if choice.is_out() || self.elapsed >= active_at + self.settings.passive_after =>
            {
                self.pending.events.push(Event::unseated(player, LeaveReason::Passive));
                return self.add_fact(player, FactKind::Leave);
            }
            (None, Some(_)) => {
                self.players[slot] =
                    LocalPlayer { player, active_at: self.elapsed, commands: 0, retry_at, choice };
                self.pending.events.push(Event::Seated { player });
                self.add_fact(player, FactKind::join(&self.settings.name));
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

    /// Takes a seat for a player, or gives its seat up, at the next tick.
    pub fn choose_seat(&mut self, slot: usize, wants_seat: bool) {
        self.players[slot].choice = SeatChoice::of(wants_seat);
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

    /// Adds a cheer.
    pub fn cheer(&mut self, kind: u8) -> Result<(), Error> {
        InvalidSetting::check("the kind of cheer", usize::from(kind), 0..=CHEER_KINDS - 1)?;
        let mut cheers = vec![0; cheer_index(self.side, kind)];
        cheers.push(1);
        self.counter.add(CrowdInput { cheers, ..CrowdInput::default() });
        Ok(())
    }

    /// Casts a vote. Its receipt comes with the next tick.
    pub fn vote(&mut self, poll: u64, choice: u8) -> Result<(), Error> {
        let open = self.timeline.present().call_game(G::polls)?;
        if open.iter().any(|it| it.id() == poll && it.is_for_sides() && choice < it.choices()) {
            self.side = Some(choice);
        }
        let voter = self.settings.client.number();
        let ballots = vec![Ballot { voter, poll, choice: choice.into(), ..Ballot::default() }];
        self.counter.add(CrowdInput { ballots, ..CrowdInput::default() });
        Ok(())
    }

    /// Sets the pointer.
    pub fn point(&mut self, x: f32, y: f32) {
        let mut cells = vec![0; Pointers::cell_of(x, y) as usize];
        cells.push(1);
        self.pointer_until = Some(self.elapsed + limits::POINTER_LIFETIME);
        self.set_pointers(cells);
    }

    fn set_pointers(&mut self, cells: Vec<u32>) {
        self.counter
            .add(CrowdInput { pointers: Some(PointerGrid { cells }), ..CrowdInput::default() });
    }

    /// Adds the crowd's totals, and what the game has asked for, to the next tick.
    fn add_facts_of_host(&mut self) -> Result<(), GameError> {
        if self.pointer_until.take_if(|until| *until <= self.elapsed).is_some() {
            self.set_pointers(Vec::new());
        }
        let (world, secret) = (self.timeline.present(), self.settings.instance.into());
        let (facts, receipts) = facts_of_host(world, &mut self.counter, &self.rules, secret)?;
        for Fact { player, kind } in facts {
            self.add_fact(player, kind);
        }
        for receipt in receipts {
            let Ballot { poll, choice, .. } = receipt.ballot.unwrap_or_default();
            let (choice, outcome) = (choice as u8, outcome_of(&receipt));
            self.pending.events.push(Event::Voted { poll, choice, outcome });
        }
        self.pending.trim_events();
        Ok(())
    }

    /// The statistics so far.
    pub fn stats(&self) -> Stats {
        self.pending.stats(Some(&self.timeline))
    }
}
