//! One local player of a mesh. Its history can be replaced at any time, so it remembers no fact as
//! sent. Each tick it compares its seat with what it should be, and authors the difference.

use std::{collections::VecDeque, time::Duration};

use hushnet_base::{Error, ErrorKind, Moment, PlayerId, TokenBucket, limits};
use hushnet_protocol::codec::encode_command;
use hushnet_sim::{Fact, FactKind, FactOf, Game, Roster, Seat};

use crate::frame::{CommandFailure, CommandId, Event, LeaveReason, too_many_commands};

/// Commands that are issued again in one tick.
const COMMANDS_PER_TICK: usize = 8;
/// A stay numbers its commands from its first tick, shifted by so many bits, with a byte of its
/// process's own below. So no two stays share a number, in any history and any life of the peer.
const NUMBER_SHIFT: u32 = 20;
/// How long a player who found no seat waits to look again.
const ASK_AGAIN: Duration = Duration::from_secs(5);

struct Kept<G: Game> {
    number: u64,
    meant_for: u64,
    value: G::Command,
    /// The final tick at which it was first seen applied, in the present history.
    confirmed_at: Option<u64>,
}

/// What an author is shown once a tick.
pub(super) struct Prospect<'a, G: Game> {
    pub now: Moment,
    /// The tick that its facts are for, and the seats after that tick.
    pub tick: u64,
    pub roster: &'a Roster<G::Input>,
    /// Whether the other peers know that this one is about to play.
    pub announced: bool,
    pub seats: usize,
    pub name: &'a str,
    pub passive_after: Duration,
    /// Neighbours have compared the ticks before this one.
    pub compared: u64,
}

pub(super) struct LocalPlayer<G: Game> {
    pub player: PlayerId,
    pub intent: Option<G::Input>,
    idle_since: Option<Moment>,
    ask_at: Moment,
    pub seated: bool,
    /// A new stay begins after this tick.
    left_at: Option<u64>,
    life: u8,
    sequence: u64,
    /// Commands up to this number belong to earlier stays.
    floor: u64,
    last_number: u64,
    commands: VecDeque<Kept<G>>,
    command_rate: TokenBucket,
}

impl<G: Game> LocalPlayer<G> {
    pub fn new(player: PlayerId, life: u8) -> Self {
        Self {
            player,
            intent: None,
            idle_since: None,
            ask_at: Moment::ZERO,
            seated: false,
            left_at: None,
            life,
            sequence: 0,
            floor: 0,
            last_number: 0,
            commands: VecDeque::new(),
            command_rate: TokenBucket::new(
                limits::COMMANDS_PER_SECOND,
                limits::PENDING_COMMANDS as u32,
            ),
        }
    }

    pub fn set_intent(&mut self, now: Moment, intent: Option<G::Input>) {
        self.idle_since = intent.is_none().then(|| self.idle_since.unwrap_or(now));
        self.intent = intent;
    }

    pub fn wants_seat(&self, now: Moment) -> bool {
        self.seated || (self.intent.is_some() && now >= self.ask_at)
    }

    /// Takes a command, which the next call of [`author`](Self::author) issues.
    pub fn command(
        &mut self,
        now: Moment,
        tick: u64,
        value: G::Command,
    ) -> Result<CommandId, Error> {
        encode_command::<G>(&value)?;
        if !self.seated {
            return Err(Error::new(ErrorKind::NotSeated, "a command needs a seat"));
        }
        let pending = self.commands.iter().rev().take_while(|kept| kept.confirmed_at.is_none());
        if pending.count() >= limits::PENDING_COMMANDS || !self.command_rate.take(now) {
            return Err(too_many_commands());
        }
        self.last_number += 1;
        let number = self.last_number;
        self.commands.push_back(Kept { number, meant_for: tick, value, confirmed_at: None });
        self.commands.drain(..self.commands.len().saturating_sub(limits::KEPT_COMMANDS));
        Ok(CommandId::new(self.player, 0, number))
    }

    /// A cursor beyond its own commands is from an earlier life, and says nothing of them.
    fn owns(&self, seat: &Seat<G::Input>) -> bool {
        seat.cursor <= self.last_number
    }

    /// Notes the commands that the final state before `tick` has applied.
    pub fn confirm(&mut self, tick: u64, roster: &Roster<G::Input>) {
        let cursor =
            roster.seat(self.player).filter(|seat| self.owns(seat)).map_or(0, |seat| seat.cursor);
        let pending = self.commands.iter_mut().rev().take_while(|kept| kept.confirmed_at.is_none());
        pending
            .filter(|kept| kept.number <= cursor)
            .for_each(|kept| kept.confirmed_at = Some(tick));
    }

    /// Takes back the confirmations of a history that is given up after `fork`.
    pub fn doubt(&mut self, fork: u64, events: &mut Vec<Event<G>>) {
        self.commands.iter_mut().for_each(|kept| _ = kept.confirmed_at.take_if(|at| *at > fork));
        self.report(events);
    }

    /// A command of an earlier stay cannot be issued again, since no seat says whether it applied.
    fn report(&mut self, events: &mut Vec<Event<G>>) {
        self.commands.retain(|kept| {
            let failed = kept.number <= self.floor && kept.confirmed_at.is_none();
            events.extend(failed.then(|| Event::CommandFailed {
                id: CommandId::new(self.player, 0, kept.number),
                command: kept.value.clone(),
                failure: CommandFailure::Unknown,
            }));
            !failed
        });
    }

    fn end_stay(&mut self, tick: u64, reason: LeaveReason, events: &mut Vec<Event<G>>) {
        (self.seated, self.floor, self.left_at) = (false, self.last_number, Some(tick));
        self.report(events);
        events.push(Event::Unseated { player: self.player, reason });
    }

    /// The facts that bring its seat in line.
    pub fn author(&mut self, view: &Prospect<'_, G>, events: &mut Vec<Event<G>>) -> Vec<FactOf<G>> {
        let (seat, mut kinds) = (view.roster.seat(self.player), Vec::new());
        let idle = self.idle_since.is_some_and(|since| since + view.passive_after <= view.now);
        let is_safe = |kept: &Kept<G>| kept.confirmed_at.is_some_and(|at| at <= view.compared);
        if self.seated && !seat.is_some_and(|seat| self.owns(seat)) {
            self.end_stay(view.tick, LeaveReason::Expired, events);
        } else if self.seated && idle && self.commands.back().is_none_or(is_safe) {
            self.end_stay(view.tick, LeaveReason::Passive, events);
        }
        if !self.wants_seat(view.now) {
            if seat.is_some() {
                kinds.push(FactKind::Leave);
                self.left_at = Some(view.tick);
            }
        } else if !self.seated && view.announced && self.left_at < Some(view.tick) {
            if seat.is_none() && view.roster.seats().len() >= view.seats {
                self.ask_at = view.now + ASK_AGAIN;
                events
                    .push(Event::Unseated { player: self.player, reason: LeaveReason::QueueFull });
            } else {
                kinds.extend(seat.is_none().then(|| FactKind::Join { name: view.name.to_owned() }));
                let above = self.last_number.max(seat.map_or(0, |seat| seat.cursor));
                let fresh = (view.tick << 8 | u64::from(self.life)) << (NUMBER_SHIFT - 8);
                self.floor = above.max(fresh).min(u64::MAX >> 1) + 1;
                (self.seated, self.last_number) = (true, self.floor);
                events.push(Event::Seated { player: self.player });
            }
        }
        if self.seated {
            self.play(view.tick, seat, &mut kinds);
        }
        kinds.into_iter().map(|kind| Fact { player: self.player, kind }).collect()
    }

    fn play(
        &mut self,
        tick: u64,
        seat: Option<&Seat<G::Input>>,
        kinds: &mut Vec<FactKind<G::Input, G::Command>>,
    ) {
        let forgotten = self.commands.front().map_or(self.last_number, |kept| kept.number - 1);
        let (floor, cursor) = (self.floor.max(forgotten), seat.map_or(0, |seat| seat.cursor));
        if cursor < floor || seat.is_some_and(|seat| !seat.connected) {
            kinds.push(FactKind::Return { cursor: floor });
        }
        let (value, hands_off) = (self.intent.clone().unwrap_or_default(), G::Input::default());
        if value != *seat.map_or(&hands_off, |seat| &seat.input) {
            self.sequence =
                self.sequence.max(seat.map_or(0, |seat| seat.sequence)).saturating_add(1);
            kinds.push(FactKind::Input { sequence: self.sequence, value });
        }
        let first = self.commands.partition_point(|kept| kept.number <= cursor.max(floor));
        kinds.extend(self.commands.range(first..).take(COMMANDS_PER_TICK).map(|kept| {
            let late_by = u32::try_from(tick.saturating_sub(kept.meant_for)).unwrap_or(u32::MAX);
            FactKind::Command { number: kept.number, value: kept.value.clone(), late_by }
        }));
    }

    pub fn footprint(&self) -> usize {
        self.commands.len()
    }
}
