//! The context through which a game reads facts and emits effects.

use std::{panic::Location, sync::Arc};

use hushnet_base::{AreaId, PlayerId, Rng};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Attendance, Crowd, DRAW_WINNERS, DrawError, DrawFrom, Drawn, Envelope, FactKind, Game,
    MESSAGE_BYTES, MessageState, NOBODY, OPEN_DRAWS, OUTBOX, OpenDraw, REASON_BYTES, Received,
    ReportError, Requests, SendError, Setup, TickReports,
    area_messages::Delivery,
    attendance_of,
    encoding::encode_message,
    query_log::QueryLog,
    tick_view::{Read, TickView},
};

/// A game's only access to the outside world during [`Game::tick`].
///
/// Every query made here is recorded. A late fact rolls the game back only if it changes the answer
/// to one of them.
pub struct Tick<'a, G: Game> {
    pub(crate) number: u64,
    pub(crate) rate: u32,
    pub(crate) view: TickView<'a, G>,
    pub(crate) rng: &'a mut Rng,
    pub(crate) log: &'a mut QueryLog<G::Input>,
    pub(crate) crowd_log: &'a mut QueryLog<Crowd>,
    pub(crate) message_state: &'a mut Arc<MessageState>,
    pub(crate) inbox: &'a [Delivery],
    pub(crate) effects: &'a mut Vec<G::Effect>,
    pub(crate) setup: &'a Setup,
    pub(crate) requests: &'a mut Arc<Requests>,
    pub(crate) drawn: &'a [Drawn],
    pub(crate) reports: &'a mut TickReports,
}

impl<'a, G: Game> Tick<'a, G> {
    /// The number of this tick.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The number of ticks per second.
    pub fn rate(&self) -> u32 {
        self.rate
    }

    /// The area's setup as a `T`. It is parsed once, and then shared.
    ///
    /// # Panics
    ///
    /// If the setup is not a `T`. Rule that out with [`Setup::parse`] in [`Game::create`].
    pub fn setup<T: DeserializeOwned + Send + Sync + 'static>(&self) -> Arc<T> {
        self.setup.parse().unwrap_or_else(|refusal| panic!("{refusal}"))
    }

    /// Asks a question about a player's input.
    ///
    /// Make the decision inside the closure: the answer of `|pad| pad.x > 40` rarely changes, while
    /// that of `|pad| pad.x` changes with every tremor of the stick. The closure is stored and
    /// called again when the input is corrected, so it can capture only `Copy` values, with `move`.
    ///
    /// A player who has no seat, or is disconnected, holds the default input.
    ///
    /// The closure can copy values from the game's state:
    ///
    /// ```
    /// # use hushnet_base::PlayerId;
    /// # use hushnet_sim::{Game, Tick};
    /// # struct Body { speed: i8 }
    /// fn is_pushed<G: Game<Input = i8>>(body: &Body, cx: &mut Tick<'_, G>, player: PlayerId) -> bool {
    ///     let speed = body.speed;
    ///     cx.query(player, move |stick| *stick > speed)
    /// }
    /// ```
    ///
    /// But it cannot borrow from the state, because it may be called again after the tick:
    ///
    /// ```compile_fail
    /// # use hushnet_base::PlayerId;
    /// # use hushnet_sim::{Game, Tick};
    /// # struct Body { speed: i8 }
    /// fn is_pushed<G: Game<Input = i8>>(body: &Body, cx: &mut Tick<'_, G>, player: PlayerId) -> bool {
    ///     let speed = &body.speed;
    ///     cx.query(player, move |stick| *stick > *speed)
    /// }
    /// ```
    #[track_caller]
    pub fn query<F, R>(&mut self, player: PlayerId, question: F) -> R
    where
        F: Fn(&G::Input) -> R + Copy + Send + 'static,
        R: Eq,
    {
        self.log.record_query(Location::caller(), player, question);
        question(self.view.input(player))
    }

    /// The seated players, in the order of their ids.
    #[track_caller]
    pub fn players(&mut self) -> impl ExactSizeIterator<Item = PlayerId> + use<'a, G> {
        self.log.record_read(Location::caller(), Read::Players);
        self.view.players()
    }

    /// The seated players, in an order that changes each tick so that nobody wins every tie.
    ///
    /// Over any `2 × n` ticks each of `n` players goes first twice, and precedes each other
    /// player half of the time.
    #[track_caller]
    pub fn turn_order(&mut self) -> impl ExactSizeIterator<Item = PlayerId> + use<'a, G> {
        self.log.record_read(Location::caller(), Read::Players);
        let seats = self.view.roster.seats();
        let count = seats.len();
        let phase = (self.number % (2 * count.max(1) as u64)) as usize;
        (0..count).map(move |turn| {
            let place = if phase < count { turn } else { count - 1 - turn };
            seats[(phase + place) % count].player
        })
    }

    /// The players who take a seat at this tick. A player who was handed over to this area joins
    /// after the hand-over's message has arrived.
    #[track_caller]
    pub fn joined(&mut self) -> impl Iterator<Item = Joined<'a>> + use<'a, G> {
        self.log.record_read(Location::caller(), Read::Joins);
        let message_state = self.message_state.clone();
        self.view.events(Read::Joins).filter_map(move |fact| match &fact.kind {
            // The join raced with the player's hand-over, and the host is about to redirect the
            // player.
            FactKind::Join { .. } if message_state.was_handed_over(fact.player) => None,
            FactKind::Join { name, data } => Some(Joined { player: fact.player, name, data }),
            _ => None,
        })
    }

    /// The players who give up or lose their seat at this tick, other than by a hand-over.
    #[track_caller]
    pub fn left(&mut self) -> impl Iterator<Item = PlayerId> + use<'a, G> {
        self.log.record_read(Location::caller(), Read::Leaves);
        self.view.events(Read::Leaves).map(|fact| fact.player)
    }

    /// Whether a player is seated and its link is up.
    #[track_caller]
    pub fn is_connected(&mut self, player: PlayerId) -> bool {
        self.log.record_read(Location::caller(), Read::Connected(player));
        self.view.connected(player)
    }

    /// All players' commands of this tick, sorted by player and then in the order of issue.
    #[track_caller]
    pub fn commands(&mut self) -> impl Iterator<Item = Issued<'a, G::Command>> + use<'a, G> {
        self.issued(Read::Commands)
    }

    /// One player's commands of this tick. Unlike with [`commands`](Self::commands), another
    /// player's late command does not change the answer, and so causes no rollback.
    #[track_caller]
    pub fn commands_of(
        &mut self,
        player: PlayerId,
    ) -> impl Iterator<Item = Issued<'a, G::Command>> + use<'a, G> {
        self.issued(Read::CommandsOf(player))
    }

    /// The operator's commands that apply at this tick. Players cannot issue these.
    #[track_caller]
    pub fn operator_commands(&mut self) -> impl Iterator<Item = &'a G::Command> + use<'a, G> {
        self.issued(Read::CommandsOf(NOBODY)).map(|issued| issued.command)
    }

    #[track_caller]
    fn issued(&mut self, read: Read) -> impl Iterator<Item = Issued<'a, G::Command>> + use<'a, G> {
        self.log.record_read(Location::caller(), read);
        self.view.events(read).filter_map(|fact| match &fact.kind {
            FactKind::Command { value, late_by, .. } => {
                Some(Issued { player: fact.player, command: value, late_by: *late_by })
            }
            _ => None,
        })
    }

    /// Asks a question about the audience's cheers and votes. The totals change up to ten times a
    /// second, so make the decision inside the closure, as with [`query`](Self::query).
    #[track_caller]
    pub fn crowd<F, R>(&mut self, question: F) -> R
    where
        F: Fn(&Crowd) -> R + Copy + Send + 'static,
        R: Eq,
    {
        self.crowd_log.record_query(Location::caller(), NOBODY, question);
        question(self.view.roster.crowd())
    }

    /// How many watch the area, rounded down to two significant digits. It changes up to once a
    /// second.
    ///
    /// # Panics
    ///
    /// Unless [`Game::settings`] sets `counts_audience`.
    #[track_caller]
    pub fn audience(&mut self) -> u32 {
        self.attendance(|attendance| attendance.audience)
    }

    /// How many connected players wait for a seat. It changes up to once a second.
    ///
    /// # Panics
    ///
    /// Unless [`Game::settings`] sets `counts_audience`.
    #[track_caller]
    pub fn waiting(&mut self) -> u32 {
        self.attendance(|attendance| attendance.waiting)
    }

    #[track_caller]
    fn attendance(&mut self, part: fn(Attendance) -> u32) -> u32 {
        assert!(
            G::settings().counts_audience,
            "`cx.audience()` and `cx.waiting()` need `counts_audience(true)` in `Game::settings`"
        );
        self.crowd(move |crowd| part(attendance_of(crowd)))
    }

    /// Takes a player's seat away, once this tick is final. The player appears in
    /// [`left`](Self::left) about half a second later, and keeps its controls until then.
    ///
    /// The player is told the first 128 bytes of `reason`. It watches on, and may ask for a seat
    /// again, which [`Game::admit`] decides.
    #[track_caller]
    pub fn unseat(&mut self, player: PlayerId, reason: &str) {
        self.log.record_read(Location::caller(), Read::Players);
        if self.view.roster.seat(player).is_some() && !self.requests.unseats.contains_key(&player) {
            let reason = &reason[..reason.floor_char_boundary(REASON_BYTES)];
            Arc::make_mut(self.requests).unseats.insert(player, reason.to_owned());
        }
    }

    /// Has the host pick up to 64 winners, once this tick is final. They arrive in
    /// [`drawn`](Self::drawn) about half a second later, under the same `id`.
    ///
    /// Every candidate has the same chance. Unlike with [`rng`](Self::rng), no client can predict
    /// the result. A mesh has no voters and no queue, so its draws have no winners.
    pub fn draw(&mut self, id: u64, from: DrawFrom, winners: usize) -> Result<(), DrawError> {
        let open = &self.requests.draws;
        if winners > DRAW_WINNERS {
            return Err(DrawError::TooManyWinners);
        } else if open.iter().any(|draw| draw.id == id) {
            return Err(DrawError::IdInUse);
        } else if open.len() >= OPEN_DRAWS {
            return Err(DrawError::TooManyDraws);
        }
        let draw = OpenDraw { id, from, winners: winners as u8, tick: self.number };
        Arc::make_mut(self.requests).draws.push(draw);
        Ok(())
    }

    /// The draws whose winners arrive at this tick. Later ticks do not offer them again.
    pub fn drawn(&mut self) -> impl Iterator<Item = &'a Drawn> + use<'a, G> {
        self.drawn.iter()
    }

    /// Reports a result to the backend, as JSON of up to 64 KiB.
    ///
    /// The report leaves the host once this tick is stored, and is kept until the backend has
    /// acknowledged it. With no host, it reaches the game loop in `Frame::reports`.
    pub fn report(&mut self, report: &impl Serialize) -> Result<(), ReportError> {
        self.reports.add(report)
    }

    /// Sends a message to another area once this tick is final.
    ///
    /// The message arrives exactly once, in order with this area's other messages to that
    /// destination, or else comes back as a bounce.
    pub fn send(&mut self, to: &AreaId, message: &G::Message) -> Result<(), SendError> {
        self.enqueue(to, message, None)
    }

    /// Sends a message to another area, and moves a player there with it.
    ///
    /// Put the player's character in the message, and remove it from this area if the call
    /// succeeds. The player's peer follows once the message has arrived. The message bounces if the
    /// destination cannot take the player: see [`BounceReason`](crate::BounceReason).
    pub fn hand_over(
        &mut self,
        player: PlayerId,
        to: &AreaId,
        message: &G::Message,
    ) -> Result<(), SendError> {
        self.enqueue(to, message, Some(player))
    }

    fn enqueue(
        &mut self,
        to: &AreaId,
        message: &G::Message,
        traveller: Option<PlayerId>,
    ) -> Result<(), SendError> {
        if self.message_state.outbox().len() >= OUTBOX {
            return Err(SendError::OutboxFull);
        }
        let value = encode_message(message).map_err(SendError::Invalid)?;
        if value.len() > MESSAGE_BYTES {
            return Err(SendError::TooLarge);
        }
        let envelope = Envelope { area: to.clone(), number: 0, value, traveller, returned: false };
        Arc::make_mut(self.message_state).push(envelope);
        Ok(())
    }

    /// The messages and bounces that arrive at this tick. Later ticks do not offer them again.
    pub fn messages(&mut self) -> impl Iterator<Item = Received<G::Message>> + use<G> {
        Vec::from(self.inbox).into_iter().map(|Delivery { envelope, bounce }| {
            let Envelope { area, value, traveller, .. } = envelope;
            let message = postcard::from_bytes(&value)
                .expect("the message was decoded once already, before the tick");
            Received { area, traveller, bounce, message }
        })
    }

    /// The area's random number generator. It is part of the state, and so rolls back with the
    /// game.
    pub fn rng(&mut self) -> &mut Rng {
        self.rng
    }

    /// Emits an effect for the game loop. Resimulating this tick does not duplicate the effect.
    pub fn emit(&mut self, effect: G::Effect) {
        self.effects.push(effect);
    }
}

/// A player who takes a seat.
#[derive(Clone, Copy, Debug)]
pub struct Joined<'a> {
    player: PlayerId,
    name: &'a str,
    data: &'a str,
}

impl<'a> Joined<'a> {
    /// The player's id.
    pub fn player(&self) -> PlayerId {
        self.player
    }

    /// The player's display name. It has at most 32 bytes and no control characters, and need not
    /// be unique.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The `data` claim of the player's ticket, which the backend has signed and which every
    /// participant can read. It is `None` if the ticket has no data, or the data is not a `T`.
    pub fn data<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.data).ok()
    }
}

/// A command that applies at this tick.
#[derive(Debug)]
pub struct Issued<'a, C> {
    player: PlayerId,
    command: &'a C,
    late_by: u32,
}

impl<'a, C> Issued<'a, C> {
    /// The player who issued the command.
    pub fn player(&self) -> PlayerId {
        self.player
    }

    /// The command.
    pub fn command(&self) -> &'a C {
        self.command
    }

    /// How many ticks after its intended tick the command applies. The game may apply a late
    /// command, drop it, or save it for later.
    pub fn late_by(&self) -> u32 {
        self.late_by
    }
}
