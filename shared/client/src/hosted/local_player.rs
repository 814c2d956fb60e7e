//! One local player: its seat, and the facts that it has sent but the host has not echoed yet.

use std::{collections::VecDeque, time::Duration};

use hushnet_base::{ClientId, Error, ErrorKind, Moment, PlayerId, TokenBucket, limits, printable};
use hushnet_proto::{self as proto, UnseatedReason, entry, place::State};
use hushnet_protocol::codec::{encode_command, encode_fact};
use hushnet_sim::{Fact, FactKind, FactOf, Game, Timeline, World};

use crate::{
    frame::{CommandFailure, CommandId, Event, LeaveReason, too_many_commands},
    seat_choice::SeatChoice,
};

/// How long a player waits to ask for a seat again after it was refused or evicted.
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// How long a player waits to ask again after a hand-over, so that the intent of the same frame
/// does not request a seat in the area that it is leaving.
const RETRY_DELAY_AFTER_MOVE: Duration = Duration::from_millis(200);
/// The most facts that may await the host's echo. The link times out long before this is reached,
/// unless the host misbehaves.
const UNECHOED_CAP: usize = 4096;

/// What a player has asked the host for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Request {
    Nothing,
    Seat,
    /// The player has given up its seat, and is waiting for the host to confirm that.
    Leave,
}

/// A player's state from one join until it loses the seat. Input sequence numbers and command
/// numbers restart with each join.
struct SeatState<G: Game> {
    /// The tick of the join.
    joined: u64,
    /// Whether the host has confirmed the seat on the current link. No facts are sent until it has.
    confirmed: bool,
    /// The sequence number of the last input change.
    sequence: u64,
    /// The number of the last command.
    number: u64,
    /// The last input that was sent, or `None` if the host may be holding a different one.
    input: Option<G::Input>,
    /// The tick of the last fact. No later fact may have an earlier tick.
    last_tick: u64,
    /// The commands that are not final, each with the tick that it was issued for.
    commands: VecDeque<(u64, FactOf<G>)>,
    /// The tick after that of the last command that the host has echoed.
    commands_end: u64,
    unechoed: VecDeque<Unechoed<G>>,
}

/// A local fact that the host has not sent back with its actual tick yet.
struct Unechoed<G: Game> {
    /// The tick that the player asked for.
    intended_tick: u64,
    /// The tick at which the fact is predicted to apply.
    predicted_tick: u64,
    fact: FactOf<G>,
}

/// The entries for the host and the events for the game loop that local players have produced. The
/// session forwards them.
pub(super) struct Outbox<G: Game> {
    pub entries: Vec<entry::Kind>,
    pub events: Vec<Event<G>>,
}

pub(super) struct LocalPlayer<G: Game> {
    pub player: PlayerId,
    pub queue_position: Option<u32>,
    /// Whether the player was handed over to this area, and is still waiting for the host to seat
    /// or refuse it.
    pub handed_over: bool,
    /// The tick after the last accepted command of a seat that the host has taken away. That tick's
    /// seal may never arrive, and the player must still be told if the tick is lost.
    pub past_commands_end: u64,
    pub choice: SeatChoice,
    intent: Option<G::Input>,
    idle_since: Option<Moment>,
    request: Request,
    /// The earliest time at which the player may ask for a seat.
    retry_at: Moment,
    seat: Option<SeatState<G>>,
    command_rate: TokenBucket,
}

impl<G: Game> LocalPlayer<G> {
    pub fn new(player: PlayerId) -> Self {
        Self {
            player,
            queue_position: None,
            handed_over: false,
            past_commands_end: 0,
            choice: SeatChoice::default(),
            intent: None,
            idle_since: None,
            request: Request::Nothing,
            retry_at: Moment::ZERO,
            seat: None,
            command_rate: TokenBucket::new(
                limits::COMMANDS_PER_SECOND,
                limits::PENDING_COMMANDS as u32,
            ),
        }
    }

    pub fn slot(&self) -> u32 {
        ClientId::of(self.player).1 as u32
    }

    pub fn has_seat(&self) -> bool {
        self.seat.is_some()
    }

    pub fn wants_seat(&self) -> bool {
        self.request == Request::Seat
    }

    /// Whether the host should redirect the player if the game has handed it over to another area.
    /// A player who asks for a seat by its own choice is not redirected.
    pub fn follows_hand_over(&self) -> bool {
        self.handed_over || self.has_seat()
    }

    pub fn needs_host(&self) -> bool {
        self.request != Request::Nothing
    }

    pub fn intent(&self) -> Option<&G::Input> {
        self.intent.as_ref()
    }

    /// Whether the player has asked for a seat, or will as soon as it may.
    pub fn awaits_seat(&self) -> bool {
        self.wants_seat() || self.choice == SeatChoice::In
    }

    pub fn choose(&mut self, now: Moment, choice: SeatChoice) {
        self.choice = choice;
        if choice != SeatChoice::ByIntent {
            self.intent =
                (choice == SeatChoice::In).then(|| self.intent.take().unwrap_or_default());
            self.idle_since = self.intent.is_none().then_some(now);
        }
    }

    pub fn set_intent(&mut self, now: Moment, intent: Option<G::Input>) {
        let intent = self.choice.apply(intent);
        self.idle_since = intent.is_none().then(|| self.idle_since.unwrap_or(now));
        self.intent = intent;
    }

    /// Requests a seat when there is an intent, and gives it up after `passive_after` without one.
    /// `linked` says whether the host link is up.
    pub fn update_request(
        &mut self,
        now: Moment,
        passive_after: Duration,
        linked: bool,
        out: &mut Outbox<G>,
    ) {
        let idle = self.choice.is_out()
            || self.idle_since.is_some_and(|since| since + passive_after <= now);
        let settled = self.seat.as_ref().is_none_or(|s| s.confirmed && s.commands.is_empty());
        self.request = match self.request {
            Request::Nothing if self.intent.is_some() && now >= self.retry_at => Request::Seat,
            Request::Seat if idle && settled && linked => Request::Leave,
            Request::Seat if idle && settled => Request::Nothing,
            _ => return,
        };
        if linked {
            let seat_request = proto::SeatRequest {
                slot: self.slot(),
                wanted: self.wants_seat(),
                follows: self.follows_hand_over(),
            };
            out.entries.push(entry::Kind::Seat(seat_request));
        }
    }

    /// Drops the seat when the host can no longer report on it. Pending commands fail with an
    /// unknown outcome.
    pub fn abandon_seat(&mut self, out: &mut Outbox<G>) {
        self.end_seat(LeaveReason::Expired, None, out);
    }

    /// Handles the host's refusal of a ticket that does not allow playing.
    pub fn handle_forbidden(&mut self, now: Moment, out: &mut Outbox<G>) {
        if self.seat.is_none() && self.wants_seat() {
            out.events.push(Event::unseated(self.player, LeaveReason::Forbidden));
        }
        self.end_seat(LeaveReason::Forbidden, None, out);
        self.choice.withdraw();
        self.request = Request::Nothing;
        self.retry_at = now + RETRY_DELAY;
    }

    pub fn handle_link_down(&mut self, out: &mut Outbox<G>) {
        self.queue_position = None;
        if self.request == Request::Leave {
            self.request = Request::Nothing;
            self.end_seat(LeaveReason::Passive, None, out);
        }
        if let Some(seat) = &mut self.seat {
            seat.confirmed = false;
        }
    }

    /// Handles the host's report that the player is seated, queued or unseated.
    pub fn handle_place(&mut self, now: Moment, state: State, out: &mut Outbox<G>) {
        self.queue_position = None;
        self.handed_over &= matches!(state, State::Queued(_));
        match state {
            State::Seated(seated) => self.take_seat(seated, out),
            State::Queued(queued) => {
                self.end_seat(LeaveReason::Expired, None, out);
                self.queue_position = Some(queued.position);
            }
            State::Unseated(unseated) => {
                let (reason, accepted) = match unseated.reason() {
                    // This answers a request to leave that was in flight when the player was
                    // evicted.
                    UnseatedReason::Asked if self.request != Request::Leave => return,
                    UnseatedReason::Asked => (LeaveReason::Passive, None),
                    UnseatedReason::TooLate => (LeaveReason::TooLate, unseated.command_number),
                    UnseatedReason::Idle => (LeaveReason::Idle, unseated.command_number),
                    UnseatedReason::Forbidden => (LeaveReason::Forbidden, None),
                    UnseatedReason::Moved => (LeaveReason::Moved, unseated.command_number),
                    UnseatedReason::Dismissed => (LeaveReason::Dismissed, unseated.command_number),
                    UnseatedReason::Displaced => (LeaveReason::Displaced, unseated.command_number),
                    UnseatedReason::Refused => (LeaveReason::Refused, None),
                    _ => (LeaveReason::QueueFull, None),
                };
                if reason != LeaveReason::Passive {
                    self.choice.withdraw();
                }
                if reason == LeaveReason::Moved {
                    self.retry_at = now + RETRY_DELAY_AFTER_MOVE;

                    let moved = |area| Event::Moved { player: self.player, area };
                    out.events.extend(unseated.area.parse().ok().map(moved));
                } else if reason != LeaveReason::Passive {
                    self.retry_at = now + RETRY_DELAY;
                }
                if matches!(
                    reason,
                    LeaveReason::QueueFull | LeaveReason::Forbidden | LeaveReason::Refused
                ) {
                    self.end_seat(LeaveReason::Expired, None, out);
                    out.events.push(Event::unseated(self.player, reason));
                }
                self.end_seat_with(reason, printable(&unseated.detail), accepted, out);
                self.request = Request::Nothing;
            }
        }
    }

    /// Takes a new seat, or resumes the current one on a new link.
    fn take_seat(&mut self, seated: proto::Seated, out: &mut Outbox<G>) {
        if self.seat.as_ref().is_some_and(|seat| seat.joined != seated.joined) {
            self.end_seat(LeaveReason::Expired, None, out);
        }
        if self.request == Request::Nothing {
            self.request = Request::Seat;
        }
        let seat = self.seat.get_or_insert_with(|| {
            out.events.push(Event::Seated { player: self.player });
            SeatState {
                joined: seated.joined.min(limits::TICKS),
                confirmed: false,
                sequence: 0,
                number: 0,
                input: None,
                last_tick: seated.joined.min(limits::TICKS),
                commands: VecDeque::new(),
                commands_end: 0,
                unechoed: VecDeque::new(),
            }
        });
        seat.confirmed = true;
        seat.sequence = seat.sequence.max(seated.input_sequence);
        seat.continue_after(seated.command_number, out);
        seat.input = (seat.sequence == 0).then(G::Input::default);
        // Resend the commands that the host does not have, with the same numbers.
        seat.unechoed.clear();
        // A host that has restarted may lack the ticks of earlier echoes, and echoes again.
        seat.commands_end = 0;
        for (tick, fact) in seat.commands.clone() {
            if number_of::<G>(&fact) > seated.command_number {
                seat.submit(tick, fact, None, out);
            }
        }
    }

    /// Drops the seat, if there is one, and fails its pending commands. `accepted` is the number of
    /// the last command that the host accepted, if that is known.
    fn end_seat(&mut self, reason: LeaveReason, accepted: Option<u64>, out: &mut Outbox<G>) {
        self.end_seat_with(reason, String::new(), accepted, out);
    }

    fn end_seat_with(
        &mut self,
        reason: LeaveReason,
        detail: String,
        accepted: Option<u64>,
        out: &mut Outbox<G>,
    ) {
        let Some(mut seat) = self.seat.take() else { return };
        if accepted.is_some() {
            self.past_commands_end = self.past_commands_end.max(seat.commands_end);
        }
        seat.fail_commands(accepted, out);
        out.events.push(Event::Unseated { player: self.player, reason, detail });
    }

    /// Creates an input change for `tick`, if the intent has changed. While the link is down, the
    /// change affects only the local prediction, so it is created only if the timeline is
    /// `advancing`.
    pub fn sample(
        &mut self,
        tick: u64,
        advancing: bool,
        timeline: Option<&mut Timeline<G>>,
        out: &mut Outbox<G>,
    ) {
        let playing = self.request == Request::Seat;
        let Some(seat) = self.seat.as_mut().filter(|s| playing && (s.confirmed || advancing))
        else {
            return;
        };
        let value = self.intent.clone().unwrap_or_default();
        if seat.input.as_ref() != Some(&value) {
            seat.sequence = seat.sequence.saturating_add(1);
            seat.input = Some(value.clone());
            seat.last_tick = seat.last_tick.max(tick);
            let kind = FactKind::Input { sequence: seat.sequence, value };
            seat.submit(seat.last_tick, Fact { player: self.player, kind }, timeline, out);
        }
    }

    /// Issues a command for `tick`, or for the tick of the previous fact if that is later.
    pub fn command(
        &mut self,
        now: Moment,
        tick: u64,
        value: G::Command,
        timeline: Option<&mut Timeline<G>>,
        out: &mut Outbox<G>,
    ) -> Result<CommandId, Error> {
        encode_command::<G>(&value)?;
        let playing = self.request == Request::Seat;
        let Some(seat) = self.seat.as_mut().filter(|_| playing) else {
            return Err(Error::new(ErrorKind::NotSeated, "a command needs a seat"));
        };
        if seat.commands.len() >= limits::PENDING_COMMANDS || !self.command_rate.take(now) {
            return Err(too_many_commands());
        }
        seat.number = seat.number.saturating_add(1);
        seat.last_tick = seat.last_tick.max(tick);
        let kind = FactKind::Command { number: seat.number, value, late_by: 0 };
        let fact = Fact { player: self.player, kind };
        seat.commands.push_back((seat.last_tick, fact.clone()));
        seat.submit(seat.last_tick, fact, timeline, out);
        Ok(CommandId::new(self.player, seat.joined, seat.number))
    }

    /// Handles the host's echo of a local fact, and removes the prediction if it was for another
    /// tick. Returns how many ticks late the fact was, or `None` if it was not awaiting an echo.
    pub fn handle_echo(
        &mut self,
        tick: u64,
        echo: &FactOf<G>,
        timeline: Option<&mut Timeline<G>>,
    ) -> Option<u64> {
        let seat = self.seat.as_mut().filter(|seat| tick >= seat.joined)?;
        if matches!(echo.kind, FactKind::Command { .. }) {
            seat.commands_end = tick.saturating_add(1);
        }
        let at = seat.unechoed.iter().position(|unechoed| unechoed.fact.key() == echo.key())?;
        let Unechoed { intended_tick, predicted_tick, .. } = seat.unechoed.remove(at)?;
        if let Some(timeline) = timeline.filter(|_| predicted_tick != tick) {
            timeline.remove(predicted_tick, echo.key());
        }
        Some(tick.saturating_sub(intended_tick))
    }

    /// Moves unechoed facts out of ticks that are about to be sealed, to the first open tick. The
    /// host will do the same when they arrive.
    pub fn postpone(&mut self, first_open: u64, timeline: &mut Timeline<G>) {
        let unechoed = self.seat.iter_mut().flat_map(|seat| &mut seat.unechoed);
        for Unechoed { predicted_tick, fact, .. } in
            unechoed.filter(|u| u.predicted_tick < first_open)
        {
            timeline.remove(*predicted_tick, fact.key());
            timeline.insert(first_open, fact.clone());
            *predicted_tick = first_open;
        }
    }

    /// Inserts the unechoed facts into a timeline that has lost them, as after a restore.
    pub fn reinsert(&mut self, timeline: &mut Timeline<G>) {
        for unechoed in self.seat.iter_mut().flat_map(|seat| &mut seat.unechoed) {
            unechoed.predicted_tick = unechoed.predicted_tick.max(timeline.sealed());
            timeline.insert(unechoed.predicted_tick, unechoed.fact.clone());
        }
    }

    /// Removes all unechoed facts from the timeline. Call this before the seat may be lost.
    pub fn withdraw(&self, timeline: &mut Timeline<G>) {
        for unechoed in self.seat.iter().flat_map(|seat| &seat.unechoed) {
            timeline.remove(unechoed.predicted_tick, unechoed.fact.key());
        }
    }

    /// Forgets the commands that the final state `world` has applied.
    pub fn forget_final(&mut self, world: &World<G>) {
        if let Some(seat) = self.seat.as_mut().filter(|s| s.confirmed && world.tick() > s.joined)
            && let Some(final_seat) = world.roster().seat(self.player)
        {
            seat.commands.retain(|(_, fact)| number_of::<G>(fact) > final_seat.cursor);
        }
    }

    pub fn footprint(&self) -> usize {
        self.seat.as_ref().map_or(0, |seat| seat.commands.len() + seat.unechoed.len())
    }
}

impl<G: Game> SeatState<G> {
    /// Sets the numbering of further commands, given the last number that the host has accepted.
    ///
    /// A client that takes over a seat continues its predecessor's numbering. If a restart of the
    /// host loses the predecessor's commands, nobody can resend them, so the commands after them
    /// can never apply and are reported as failed.
    fn continue_after(&mut self, accepted: u64, out: &mut Outbox<G>) {
        let first = self.commands.front().map(|(_, fact)| number_of::<G>(fact));
        if first.map_or(self.number, |first| first.saturating_sub(1)) > accepted {
            self.fail_commands(Some(accepted), out);
            self.number = accepted;
        }
        self.number = self.number.max(accepted);
    }

    /// Forgets all pending commands. Those after `accepted` are reported as failed, or all of them
    /// if `accepted` is not known.
    fn fail_commands(&mut self, accepted: Option<u64>, out: &mut Outbox<G>) {
        for (_, fact) in self.commands.drain(..) {
            if let FactKind::Command { number, value: command, .. } = fact.kind
                && accepted.is_none_or(|accepted| number > accepted)
            {
                let id = CommandId::new(fact.player, self.joined, number);
                let failure =
                    accepted.map_or(CommandFailure::Unknown, |_| CommandFailure::NotApplied);
                out.events.push(Event::CommandFailed { id, command, failure });
            }
        }
    }

    /// Predicts a fact, and sends it to the host if the seat is confirmed.
    fn submit(
        &mut self,
        tick: u64,
        fact: FactOf<G>,
        mut timeline: Option<&mut Timeline<G>>,
        out: &mut Outbox<G>,
    ) {
        if self.confirmed {
            let encoded = encode_fact::<G>(tick, &fact)
                .expect("the value was encoded once already, when it was submitted");
            out.entries.push(entry::Kind::Fact(encoded));
        }
        let mut predicted_tick = tick;
        if let Some(timeline) = &mut timeline {
            predicted_tick = tick.max(timeline.sealed());
            timeline.insert(predicted_tick, fact.clone());
        }
        self.unechoed.push_back(Unechoed { intended_tick: tick, predicted_tick, fact });
        if self.unechoed.len() > UNECHOED_CAP
            && let Some((oldest, timeline)) = self.unechoed.pop_front().zip(timeline)
        {
            timeline.remove(oldest.predicted_tick, oldest.fact.key());
        }
    }
}

fn number_of<G: Game>(command: &FactOf<G>) -> u64 {
    if let FactKind::Command { number, .. } = command.kind { number } else { 0 }
}
