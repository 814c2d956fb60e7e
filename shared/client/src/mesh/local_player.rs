//! One local player of a mesh.
//!
//! The history can be replaced at any time, so the player does not track which facts it has sent.
//! Instead, on each tick it compares its seat in the roster with what the seat should be, and
//! creates the facts that make up the difference.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use hushnet_base::{Error, ErrorKind, Moment, PlayerId, TokenBucket, limits};
use hushnet_protocol::codec::encode_command;
use hushnet_sim::{Fact, FactKind, FactOf, Game, Roster, Seat};

use crate::{
    frame::{CommandFailure, CommandId, Event, LeaveReason, too_many_commands},
    seat_choice::SeatChoice,
};

/// The most commands that are issued or reissued in one tick.
const COMMANDS_PER_TICK: usize = 8;
/// Each time a player takes a seat, its command numbers start at that tick shifted left by this
/// many bits, with a random byte of the process just below the tick. This keeps the numbers from
/// repeating, across histories and across restarts of the peer.
const NUMBER_SHIFT: u32 = 20;
/// How long a player who found no free seat waits before it tries again.
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// A command that is remembered, so that it can be issued again if the history is replaced.
struct IssuedCommand<G: Game> {
    number: u64,
    /// The tick that the command was first issued for.
    intended_tick: u64,
    value: G::Command,
    /// The final tick at which the command was first seen applied in the current history.
    confirmed_at: Option<u64>,
}

/// What a local player needs to know to create its facts for one tick.
pub(super) struct TickContext<'a, G: Game> {
    pub now: Moment,
    /// The tick that the facts are for.
    pub tick: u64,
    /// The roster after that tick.
    pub roster: &'a Roster<G::Input>,
    /// The players that the final state wants unseated, each with the reason.
    pub unseats: &'a BTreeMap<PlayerId, String>,
    /// Whether the other peers know that this one is about to play.
    pub announced: bool,
    /// The number of seats in the game.
    pub seats: usize,
    pub name: &'a str,
    pub passive_after: Duration,
    /// The ticks before this one are old enough to have been compared with the neighbours.
    pub compared: u64,
}

pub(super) struct LocalPlayer<G: Game> {
    pub player: PlayerId,
    pub choice: SeatChoice,
    pub intent: Option<G::Input>,
    idle_since: Option<Moment>,
    /// The earliest time at which the player may try to take a seat.
    retry_at: Moment,
    pub seated: bool,
    /// The tick at which the player last left. It can rejoin only at a later tick.
    left_at: Option<u64>,
    /// The random byte of this process: see [`NUMBER_SHIFT`].
    instance: u8,
    sequence: u64,
    /// Commands up to this number were issued before the player took its current seat.
    floor: u64,
    last_number: u64,
    commands: VecDeque<IssuedCommand<G>>,
    command_rate: TokenBucket,
}

impl<G: Game> LocalPlayer<G> {
    pub fn new(player: PlayerId, instance: u8) -> Self {
        Self {
            player,
            choice: SeatChoice::default(),
            intent: None,
            idle_since: None,
            retry_at: Moment::ZERO,
            seated: false,
            left_at: None,
            instance,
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
        let intent = self.choice.apply(intent);
        self.idle_since = intent.is_none().then(|| self.idle_since.unwrap_or(now));
        self.intent = intent;
    }

    pub fn wants_seat(&self, now: Moment) -> bool {
        self.seated || (self.intent.is_some() && now >= self.retry_at)
    }

    /// Queues a command, which the next call of [`create_facts`](Self::create_facts) issues.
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
        let pending = self.commands.iter().rev().take_while(|issued| issued.confirmed_at.is_none());
        if pending.count() >= limits::PENDING_COMMANDS || !self.command_rate.take(now) {
            return Err(too_many_commands());
        }
        self.last_number += 1;
        let number = self.last_number;
        self.commands.push_back(IssuedCommand {
            number,
            intended_tick: tick,
            value,
            confirmed_at: None,
        });
        self.commands.drain(..self.commands.len().saturating_sub(limits::KEPT_COMMANDS));
        Ok(CommandId::new(self.player, 0, number))
    }

    /// Whether this process has issued the seat's commands. A higher cursor is from before a
    /// restart, and says nothing about this process's commands.
    fn owns(&self, seat: &Seat<G::Input>) -> bool {
        seat.cursor <= self.last_number
    }

    /// Marks the commands that the final state before `tick` has applied as confirmed.
    pub fn confirm(&mut self, tick: u64, roster: &Roster<G::Input>) {
        let cursor =
            roster.seat(self.player).filter(|seat| self.owns(seat)).map_or(0, |seat| seat.cursor);
        let pending =
            self.commands.iter_mut().rev().take_while(|issued| issued.confirmed_at.is_none());
        for issued in pending.filter(|issued| issued.number <= cursor) {
            issued.confirmed_at = Some(tick);
        }
    }

    /// Undoes the confirmations after the tick `fork`, because the history is being replaced from
    /// there on.
    pub fn unconfirm_after(&mut self, fork: u64, events: &mut Vec<Event<G>>) {
        for issued in &mut self.commands {
            issued.confirmed_at.take_if(|at| *at > fork);
        }
        self.fail_old_commands(events);
    }

    /// Reports and drops the unconfirmed commands from earlier seats. They cannot be issued again,
    /// because no seat records whether they applied.
    fn fail_old_commands(&mut self, events: &mut Vec<Event<G>>) {
        self.commands.retain(|issued| {
            let failed = issued.number <= self.floor && issued.confirmed_at.is_none();
            events.extend(failed.then(|| Event::CommandFailed {
                id: CommandId::new(self.player, 0, issued.number),
                command: issued.value.clone(),
                failure: CommandFailure::Unknown,
            }));
            !failed
        });
    }

    fn end_seat(&mut self, tick: u64, reason: LeaveReason, events: &mut Vec<Event<G>>) {
        self.seated = false;
        self.floor = self.last_number;
        self.left_at = Some(tick);
        self.fail_old_commands(events);
        events.push(Event::unseated(self.player, reason));
    }

    /// Takes or gives up the seat as needed, and returns the facts that bring the roster in line
    /// with this player.
    pub fn create_facts(
        &mut self,
        cx: &TickContext<'_, G>,
        events: &mut Vec<Event<G>>,
    ) -> Vec<FactOf<G>> {
        let seat = cx.roster.seat(self.player);
        let mut kinds = Vec::new();
        let idle = self.choice.is_out()
            || self.idle_since.is_some_and(|since| since + cx.passive_after <= cx.now);
        let is_safe =
            |issued: &IssuedCommand<G>| issued.confirmed_at.is_some_and(|at| at <= cx.compared);
        if self.seated && !seat.is_some_and(|seat| self.owns(seat)) {
            self.end_seat(cx.tick, LeaveReason::Expired, events);
        } else if let Some(reason) = cx.unseats.get(&self.player).filter(|_| self.seated) {
            self.end_seat(cx.tick, LeaveReason::Dismissed, events);
            self.choice.withdraw();
            if let Some(Event::Unseated { detail, .. }) = events.last_mut() {
                *detail = hushnet_base::printable(reason);
            }
            self.retry_at = cx.now + RETRY_DELAY;
        } else if self.seated && idle && self.commands.back().is_none_or(is_safe) {
            self.end_seat(cx.tick, LeaveReason::Passive, events);
        }
        if !self.wants_seat(cx.now) {
            if seat.is_some() {
                kinds.push(FactKind::Leave);
                self.left_at = Some(cx.tick);
            }
        } else if !self.seated && cx.announced && self.left_at < Some(cx.tick) {
            if seat.is_none() && cx.roster.seats().len() >= cx.seats {
                self.retry_at = cx.now + RETRY_DELAY;
                events.push(Event::unseated(self.player, LeaveReason::QueueFull));
            } else {
                kinds.extend(seat.is_none().then(|| FactKind::join(cx.name)));
                let above = self.last_number.max(seat.map_or(0, |seat| seat.cursor));
                let fresh = (cx.tick << 8 | u64::from(self.instance)) << (NUMBER_SHIFT - 8);
                self.floor = above.max(fresh).min(u64::MAX >> 1) + 1;
                self.seated = true;
                self.last_number = self.floor;
                events.push(Event::Seated { player: self.player });
            }
        }
        if self.seated {
            self.add_missing_facts(cx.tick, seat, &mut kinds);
        }
        kinds.into_iter().map(|kind| Fact { player: self.player, kind }).collect()
    }

    /// Adds the facts that a seated player's seat lacks: a return, an input change and commands.
    fn add_missing_facts(
        &mut self,
        tick: u64,
        seat: Option<&Seat<G::Input>>,
        kinds: &mut Vec<FactKind<G::Input, G::Command>>,
    ) {
        let forgotten = self.commands.front().map_or(self.last_number, |issued| issued.number - 1);
        let floor = self.floor.max(forgotten);
        let cursor = seat.map_or(0, |seat| seat.cursor);
        if cursor < floor || seat.is_some_and(|seat| !seat.connected) {
            kinds.push(FactKind::Return { cursor: floor });
        }
        let value = self.intent.clone().unwrap_or_default();
        let default_input = G::Input::default();
        if value != *seat.map_or(&default_input, |seat| &seat.input) {
            self.sequence =
                self.sequence.max(seat.map_or(0, |seat| seat.sequence)).saturating_add(1);
            kinds.push(FactKind::Input { sequence: self.sequence, value });
        }
        let first = self.commands.partition_point(|issued| issued.number <= cursor.max(floor));
        kinds.extend(self.commands.range(first..).take(COMMANDS_PER_TICK).map(|issued| {
            let late_by =
                u32::try_from(tick.saturating_sub(issued.intended_tick)).unwrap_or(u32::MAX);
            FactKind::Command { number: issued.number, value: issued.value.clone(), late_by }
        }));
    }

    pub fn footprint(&self) -> usize {
        self.commands.len()
    }
}
