//! One local player: its seat, and the facts that it has made and the host has not confirmed.

use std::{collections::VecDeque, time::Duration};

use hushnet_base::{ClientId, Error, ErrorKind, Moment, PlayerId, TokenBucket, limits};
use hushnet_proto::{self as proto, UnseatedReason, entry, place::State};
use hushnet_protocol::codec::{encode_command, encode_fact};
use hushnet_sim::{Fact, FactKind, FactOf, Game, Timeline, World};

use crate::frame::{CommandFailure, CommandId, Event, LeaveReason, too_many_commands};

/// How long a player waits to ask again after it was turned away.
const ASK_AGAIN: Duration = Duration::from_secs(5);
/// The same after it was sent on, so that the intent of that very frame does not ask again.
const ASK_AFTER_MOVE: Duration = Duration::from_millis(200);
/// Facts that await the host's echo. A link times out long before, unless the host lies.
const UNECHOED_CAP: usize = 4096;

/// What a player has asked the host for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wish {
    Nothing,
    Seat,
    /// It has given the seat up, and waits for the host to agree.
    Leave,
}

/// A stay in a seat. Sequence and command numbers start again with each.
struct Stay<G: Game> {
    joined: u64,
    /// Whether the present link has confirmed it. Until then nothing is sent.
    confirmed: bool,
    sequence: u64,
    number: u64,
    /// The last input made, or `None` if the host may hold another.
    input: Option<G::Input>,
    /// No fact is made for an earlier tick than the one before it.
    last_tick: u64,
    /// Commands that are not final, with the ticks that they were meant for.
    commands: VecDeque<(u64, FactOf<G>)>,
    unechoed: VecDeque<Unechoed<G>>,
}

struct Unechoed<G: Game> {
    meant_for: u64,
    /// Where it is predicted to apply.
    placed_at: u64,
    fact: FactOf<G>,
}

/// What authors have to say, for the session to pass on.
pub(super) struct Outbox<G: Game> {
    pub entries: Vec<entry::Kind>,
    pub events: Vec<Event<G>>,
}

pub(super) struct LocalPlayer<G: Game> {
    pub player: PlayerId,
    pub queue_position: Option<u32>,
    /// Whether a hand-over has brought it here, and the host has not answered its request yet.
    pub handed_over: bool,
    intent: Option<G::Input>,
    idle_since: Option<Moment>,
    wish: Wish,
    ask_at: Moment,
    stay: Option<Stay<G>>,
    command_rate: TokenBucket,
}

impl<G: Game> LocalPlayer<G> {
    pub fn new(player: PlayerId) -> Self {
        Self {
            player,
            queue_position: None,
            handed_over: false,
            intent: None,
            idle_since: None,
            wish: Wish::Nothing,
            ask_at: Moment::ZERO,
            stay: None,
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
        self.stay.is_some()
    }

    pub fn wants_seat(&self) -> bool {
        self.wish == Wish::Seat
    }

    /// Whether it should be sent on if the game has handed it over from here. One who asks for a
    /// seat by its own choice is not.
    pub fn follows(&self) -> bool {
        self.handed_over || self.has_seat()
    }

    pub fn needs_host(&self) -> bool {
        self.wish != Wish::Nothing
    }

    pub fn intent(&self) -> Option<&G::Input> {
        self.intent.as_ref()
    }

    pub fn set_intent(&mut self, now: Moment, intent: Option<G::Input>) {
        self.idle_since = intent.is_none().then(|| self.idle_since.unwrap_or(now));
        self.intent = intent;
    }

    /// Asks for a seat while there is an intent, and gives it up after a while without.
    pub fn update_wish(
        &mut self,
        now: Moment,
        linger: Duration,
        linked: bool,
        out: &mut Outbox<G>,
    ) {
        let idle = self.idle_since.is_some_and(|since| since + linger <= now);
        let settled = self.stay.as_ref().is_none_or(|s| s.confirmed && s.commands.is_empty());
        self.wish = match self.wish {
            Wish::Nothing if self.intent.is_some() && now >= self.ask_at => Wish::Seat,
            Wish::Seat if idle && settled && linked => Wish::Leave,
            Wish::Seat if idle && settled => Wish::Nothing,
            _ => return,
        };
        if linked {
            let request = proto::SeatRequest {
                slot: self.slot(),
                wanted: self.wants_seat(),
                follows: self.follows(),
            };
            out.entries.push(entry::Kind::Seat(request));
        }
    }

    /// Ends the stay when the host can no longer say what has become of it.
    pub fn give_up(&mut self, out: &mut Outbox<G>) {
        self.end_stay(LeaveReason::Expired, None, out);
    }

    /// Gives up on a seat that the ticket does not allow.
    pub fn handle_forbidden(&mut self, now: Moment, out: &mut Outbox<G>) {
        if self.stay.is_none() && self.wants_seat() {
            out.events
                .push(Event::Unseated { player: self.player, reason: LeaveReason::Forbidden });
        }
        self.end_stay(LeaveReason::Forbidden, None, out);
        (self.wish, self.ask_at) = (Wish::Nothing, now + ASK_AGAIN);
    }

    pub fn handle_link_down(&mut self, out: &mut Outbox<G>) {
        self.queue_position = None;
        if self.wish == Wish::Leave {
            self.wish = Wish::Nothing;
            self.end_stay(LeaveReason::Passive, None, out);
        }
        self.stay.iter_mut().for_each(|stay| stay.confirmed = false);
    }

    pub fn handle_place(&mut self, now: Moment, state: State, out: &mut Outbox<G>) {
        self.queue_position = None;
        self.handed_over &= matches!(state, State::Queued(_));
        match state {
            State::Seated(seated) => self.sit(seated, out),
            State::Queued(queued) => {
                self.end_stay(LeaveReason::Expired, None, out);
                self.queue_position = Some(queued.position);
            }
            State::Unseated(unseated) => {
                let (reason, accepted) = match unseated.reason() {
                    // The answer to a request that crossed an eviction.
                    UnseatedReason::Asked if self.wish != Wish::Leave => return,
                    UnseatedReason::Asked => (LeaveReason::Passive, None),
                    UnseatedReason::TooLate => (LeaveReason::TooLate, unseated.command_number),
                    UnseatedReason::Idle => (LeaveReason::Idle, unseated.command_number),
                    UnseatedReason::Forbidden => (LeaveReason::Forbidden, None),
                    UnseatedReason::Moved => (LeaveReason::Moved, unseated.command_number),
                    _ => (LeaveReason::QueueFull, None),
                };
                if reason == LeaveReason::Moved {
                    self.ask_at = now + ASK_AFTER_MOVE;

                    let moved = |area| Event::Moved { player: self.player, area };
                    out.events.extend(unseated.area.parse().ok().map(moved));
                } else if reason != LeaveReason::Passive {
                    self.ask_at = now + ASK_AGAIN;
                }
                if matches!(reason, LeaveReason::QueueFull | LeaveReason::Forbidden) {
                    self.end_stay(LeaveReason::Expired, None, out);
                    out.events.push(Event::Unseated { player: self.player, reason });
                }
                self.end_stay(reason, accepted, out);
                self.wish = Wish::Nothing;
            }
        }
    }

    fn sit(&mut self, seated: proto::Seated, out: &mut Outbox<G>) {
        if self.stay.as_ref().is_some_and(|stay| stay.joined != seated.joined) {
            self.end_stay(LeaveReason::Expired, None, out);
        }
        if self.wish == Wish::Nothing {
            self.wish = Wish::Seat;
        }
        let stay = self.stay.get_or_insert_with(|| {
            out.events.push(Event::Seated { player: self.player });
            Stay {
                joined: seated.joined.min(limits::TICKS),
                confirmed: false,
                sequence: 0,
                number: 0,
                input: None,
                last_tick: seated.joined.min(limits::TICKS),
                commands: VecDeque::new(),
                unechoed: VecDeque::new(),
            }
        });
        stay.confirmed = true;
        stay.sequence = stay.sequence.max(seated.input_sequence);
        stay.continue_after(seated.command_number, out);
        stay.input = (stay.sequence == 0).then(G::Input::default);
        // What the host lacks goes again, under the same numbers.
        stay.unechoed.clear();
        for (tick, fact) in stay.commands.clone() {
            if number_of::<G>(&fact) > seated.command_number {
                stay.propose(tick, fact, None, out);
            }
        }
    }

    /// `accepted` is the last command that the host took, if that is known.
    fn end_stay(&mut self, reason: LeaveReason, accepted: Option<u64>, out: &mut Outbox<G>) {
        let Some(mut stay) = self.stay.take() else { return };
        stay.fail_commands(accepted, out);
        out.events.push(Event::Unseated { player: self.player, reason });
    }

    /// Makes an input change for a tick, if the intent has changed. While the link is down that
    /// is of use only to the local picture, so only if the timeline is `moving`.
    pub fn sample(
        &mut self,
        tick: u64,
        moving: bool,
        timeline: Option<&mut Timeline<G>>,
        out: &mut Outbox<G>,
    ) {
        let playing = self.wish == Wish::Seat;
        let Some(stay) = self.stay.as_mut().filter(|s| playing && (s.confirmed || moving)) else {
            return;
        };
        let value = self.intent.clone().unwrap_or_default();
        if stay.input.as_ref() != Some(&value) {
            stay.sequence = stay.sequence.saturating_add(1);
            stay.input = Some(value.clone());
            stay.last_tick = stay.last_tick.max(tick);
            let kind = FactKind::Input { sequence: stay.sequence, value };
            stay.propose(stay.last_tick, Fact { player: self.player, kind }, timeline, out);
        }
    }

    pub fn command(
        &mut self,
        now: Moment,
        tick: u64,
        value: G::Command,
        timeline: Option<&mut Timeline<G>>,
        out: &mut Outbox<G>,
    ) -> Result<CommandId, Error> {
        encode_command::<G>(&value)?;
        let playing = self.wish == Wish::Seat;
        let Some(stay) = self.stay.as_mut().filter(|_| playing) else {
            return Err(Error::new(ErrorKind::NotSeated, "a command needs a seat"));
        };
        if stay.commands.len() >= limits::PENDING_COMMANDS || !self.command_rate.take(now) {
            return Err(too_many_commands());
        }
        stay.number = stay.number.saturating_add(1);
        stay.last_tick = stay.last_tick.max(tick);
        let kind = FactKind::Command { number: stay.number, value, late_by: 0 };
        let fact = Fact { player: self.player, kind };
        stay.commands.push_back((stay.last_tick, fact.clone()));
        stay.propose(stay.last_tick, fact, timeline, out);
        Ok(CommandId::new(self.player, stay.joined, stay.number))
    }

    /// Withdraws the prediction of a fact that the host has placed. Returns how late it was.
    pub fn handle_echo(
        &mut self,
        tick: u64,
        echo: &FactOf<G>,
        timeline: Option<&mut Timeline<G>>,
    ) -> Option<u64> {
        let stay = self.stay.as_mut().filter(|stay| tick >= stay.joined)?;
        let at = stay.unechoed.iter().position(|unechoed| unechoed.fact.key() == echo.key())?;
        let Unechoed { meant_for, placed_at, .. } = stay.unechoed.remove(at)?;
        if let Some(timeline) = timeline.filter(|_| placed_at != tick) {
            timeline.remove(placed_at, echo.key());
        }
        Some(tick.saturating_sub(meant_for))
    }

    /// Moves the facts that a seal has missed to the first open tick, as the host will.
    pub fn postpone(&mut self, first_open: u64, timeline: &mut Timeline<G>) {
        let unechoed = self.stay.iter_mut().flat_map(|stay| &mut stay.unechoed);
        for Unechoed { placed_at, fact, .. } in unechoed.filter(|u| u.placed_at < first_open) {
            timeline.remove(*placed_at, fact.key());
            timeline.insert(first_open, fact.clone());
            *placed_at = first_open;
        }
    }

    /// Predicts the unechoed facts again on a timeline that was restored.
    pub fn reinsert(&mut self, timeline: &mut Timeline<G>) {
        for unechoed in self.stay.iter_mut().flat_map(|stay| &mut stay.unechoed) {
            unechoed.placed_at = unechoed.placed_at.max(timeline.sealed());
            timeline.insert(unechoed.placed_at, unechoed.fact.clone());
        }
    }

    /// Takes every unechoed fact out of a timeline, before the stay that made them ends.
    pub fn withdraw(&self, timeline: &mut Timeline<G>) {
        for unechoed in self.stay.iter().flat_map(|stay| &stay.unechoed) {
            timeline.remove(unechoed.placed_at, unechoed.fact.key());
        }
    }

    /// Lets go of the commands that a final state has applied.
    pub fn forget_final(&mut self, world: &World<G>) {
        if let Some(stay) = self.stay.as_mut().filter(|s| s.confirmed && world.tick() > s.joined)
            && let Some(seat) = world.roster().seat(self.player)
        {
            stay.commands.retain(|(_, fact)| number_of::<G>(fact) > seat.cursor);
        }
    }

    pub fn footprint(&self) -> usize {
        self.stay.as_ref().map_or(0, |stay| stay.commands.len() + stay.unechoed.len())
    }
}

impl<G: Game> Stay<G> {
    /// Numbers the next command, given the last one that the host has.
    ///
    /// A client that takes over a seat counts on from its predecessor's commands. If a restart of the
    /// host loses those, nobody can send them again, and the commands after them can never apply.
    fn continue_after(&mut self, accepted: u64, out: &mut Outbox<G>) {
        let first = self.commands.front().map(|(_, fact)| number_of::<G>(fact));
        if first.map_or(self.number, |first| first.saturating_sub(1)) > accepted {
            self.fail_commands(Some(accepted), out);
            self.number = accepted;
        }
        self.number = self.number.max(accepted);
    }

    /// Reports the commands after `accepted`, or all if that is not known, and lets go of all.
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

    fn propose(
        &mut self,
        tick: u64,
        fact: FactOf<G>,
        mut timeline: Option<&mut Timeline<G>>,
        out: &mut Outbox<G>,
    ) {
        if self.confirmed {
            let encoded = encode_fact::<G>(tick, &fact).expect("it was encoded at the call");
            out.entries.push(entry::Kind::Fact(encoded));
        }
        let mut placed_at = tick;
        if let Some(timeline) = &mut timeline {
            placed_at = tick.max(timeline.sealed());
            timeline.insert(placed_at, fact.clone());
        }
        self.unechoed.push_back(Unechoed { meant_for: tick, placed_at, fact });
        if self.unechoed.len() > UNECHOED_CAP
            && let Some((oldest, timeline)) = self.unechoed.pop_front().zip(timeline)
        {
            timeline.remove(oldest.placed_at, oldest.fact.key());
        }
    }
}

fn number_of<G: Game>(command: &FactOf<G>) -> u64 {
    if let FactKind::Command { number, .. } = command.kind { number } else { 0 }
}
