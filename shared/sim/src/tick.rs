//! The context through which a game reads facts and emits effects.

use std::{panic::Location, sync::Arc};

use hushnet_base::{AreaId, PlayerId, Rng};

use crate::{
    Crowd, Envelope, FactKind, Game, MESSAGE_BYTES, MessageState, NOBODY, OUTBOX, Received,
    SendError,
    area_messages::Delivery,
    encoding::encode_message,
    query_log::QueryLog,
    tick_view::{Read, TickView},
};

/// A game's only window on the outside during [`Game::tick`].
///
/// Every question asked here is logged. A late fact rolls the game back only if it changes the
/// answer to one of them.
pub struct Tick<'a, G: Game> {
    pub(crate) number: u64,
    pub(crate) rate: u32,
    pub(crate) scene: TickView<'a, G>,
    pub(crate) rng: &'a mut Rng,
    pub(crate) log: &'a mut QueryLog<G::Input>,
    pub(crate) crowd_log: &'a mut QueryLog<Crowd>,
    pub(crate) post: &'a mut Arc<MessageState>,
    pub(crate) inbox: Vec<Delivery>,
    pub(crate) effects: &'a mut Vec<G::Effect>,
}

impl<'a, G: Game> Tick<'a, G> {
    /// The number of this tick.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// How many ticks make a second.
    pub fn rate(&self) -> u32 {
        self.rate
    }

    /// Asks a question about a player's input.
    ///
    /// Decide inside the closure: `|pad| pad.x > 40` hardly ever changes its answer, while
    /// `|pad| pad.x` changes it with every tremor of the stick. The closure is kept and asked
    /// again when the input is corrected, so it can capture only copies, with `move`.
    ///
    /// A player who has no seat, or is disconnected, holds the default input.
    ///
    /// The closure may be asked again later, so it can copy from the state:
    ///
    /// ```
    /// # use hushnet_sim::{Game, PlayerId, Tick};
    /// # struct Body { speed: i8 }
    /// fn is_pushed<G: Game<Input = i8>>(body: &Body, cx: &mut Tick<'_, G>, player: PlayerId) -> bool {
    ///     let speed = body.speed;
    ///     cx.query(player, move |stick| *stick > speed)
    /// }
    /// ```
    ///
    /// But it cannot borrow from it:
    ///
    /// ```compile_fail
    /// # use hushnet_sim::{Game, PlayerId, Tick};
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
        self.log.query(Location::caller(), player, question);
        question(self.scene.input(player))
    }

    /// The seated players, in the order of their ids.
    #[track_caller]
    pub fn players(&mut self) -> impl ExactSizeIterator<Item = PlayerId> + use<'a, G> {
        self.log.read(Location::caller(), Read::Players);
        self.scene.players()
    }

    /// The seated players, in an order that changes each tick so that nobody wins every tie.
    ///
    /// Over any `2 × n` ticks each of `n` players goes first twice, and precedes each other
    /// player half of the time.
    #[track_caller]
    pub fn turn_order(&mut self) -> impl ExactSizeIterator<Item = PlayerId> + use<'a, G> {
        self.log.read(Location::caller(), Read::Players);
        let seats = self.scene.roster.seats();
        let count = seats.len();
        let phase = (self.number % (2 * count.max(1) as u64)) as usize;
        (0..count).map(move |turn| {
            let place = if phase < count { turn } else { count - 1 - turn };
            seats[(phase + place) % count].player
        })
    }

    /// The players who take a seat at this tick. One who was handed over to this area joins after
    /// its message has come.
    #[track_caller]
    pub fn joined(&mut self) -> impl Iterator<Item = Joined<'a>> + use<'a, G> {
        self.log.read(Location::caller(), Read::Joins);
        let post = self.post.clone();
        self.scene.events(Read::Joins).filter_map(move |fact| match &fact.kind {
            // Its join crossed its hand-over, and the host is about to send it on.
            FactKind::Join { .. } if post.has_left(fact.player) => None,
            FactKind::Join { name } => Some(Joined { player: fact.player, name }),
            _ => None,
        })
    }

    /// The players who give up or lose their seat at this tick, other than by a hand-over.
    #[track_caller]
    pub fn left(&mut self) -> impl Iterator<Item = PlayerId> + use<'a, G> {
        self.log.read(Location::caller(), Read::Leaves);
        self.scene.events(Read::Leaves).map(|fact| fact.player)
    }

    /// Whether a player is seated and its link is up.
    #[track_caller]
    pub fn is_connected(&mut self, player: PlayerId) -> bool {
        self.log.read(Location::caller(), Read::Connected(player));
        self.scene.connected(player)
    }

    /// All players' commands of this tick, by player and then in the order in which they were issued.
    #[track_caller]
    pub fn commands(&mut self) -> impl Iterator<Item = Issued<'a, G::Command>> + use<'a, G> {
        self.issued(Read::Commands)
    }

    /// One player's commands of this tick. Other players' commands cause no rollback through it.
    #[track_caller]
    pub fn commands_of(
        &mut self,
        player: PlayerId,
    ) -> impl Iterator<Item = Issued<'a, G::Command>> + use<'a, G> {
        self.issued(Read::CommandsOf(player))
    }

    /// The commands that an operator has sent to this tick. No player can issue one.
    #[track_caller]
    pub fn operator_commands(&mut self) -> impl Iterator<Item = &'a G::Command> + use<'a, G> {
        self.issued(Read::CommandsOf(NOBODY)).map(|issued| issued.command)
    }

    #[track_caller]
    fn issued(&mut self, read: Read) -> impl Iterator<Item = Issued<'a, G::Command>> + use<'a, G> {
        self.log.read(Location::caller(), read);
        self.scene.events(read).filter_map(|fact| match &fact.kind {
            FactKind::Command { value, late_by, .. } => {
                Some(Issued { player: fact.player, command: value, late_by: *late_by })
            }
            _ => None,
        })
    }

    /// Asks a question about the audience's cheers and votes. They change up to ten times a
    /// second, so decide inside the closure, as for [`query`](Self::query).
    #[track_caller]
    pub fn crowd<F, R>(&mut self, question: F) -> R
    where
        F: Fn(&Crowd) -> R + Copy + Send + 'static,
        R: Eq,
    {
        self.crowd_log.query(Location::caller(), NOBODY, question);
        question(self.scene.roster.crowd())
    }

    /// Sends a message to an area, once this tick is final. It arrives there once, in order with
    /// this area's others, or else comes back as a bounce.
    pub fn send(&mut self, to: &AreaId, message: &G::Message) -> Result<(), SendError> {
        self.dispatch(to, message, None)
    }

    /// Sends a message and a player with it. Remove the player's figure if this succeeds, and let
    /// the message carry it. The player's peer follows once the message has arrived. It bounces if
    /// the destination cannot take the player now: see [`BounceReason`](crate::BounceReason).
    pub fn hand_over(
        &mut self,
        player: PlayerId,
        to: &AreaId,
        message: &G::Message,
    ) -> Result<(), SendError> {
        self.dispatch(to, message, Some(player))
    }

    fn dispatch(
        &mut self,
        to: &AreaId,
        message: &G::Message,
        traveller: Option<PlayerId>,
    ) -> Result<(), SendError> {
        if self.post.outbox().len() >= OUTBOX {
            return Err(SendError::OutboxFull);
        }
        let value = encode_message(message).map_err(SendError::Invalid)?;
        if value.len() > MESSAGE_BYTES {
            return Err(SendError::TooLarge);
        }
        let parcel = Envelope { area: to.clone(), number: 0, value, traveller, returned: false };
        Arc::make_mut(self.post).push(parcel);
        Ok(())
    }

    /// The messages and bounces that come at this tick. They are not offered again.
    pub fn messages(&mut self) -> impl Iterator<Item = Received<G::Message>> + use<G> {
        self.inbox.clone().into_iter().map(|Delivery { parcel, bounce }| {
            let Envelope { area, value, traveller, .. } = parcel;
            let message = postcard::from_bytes(&value).expect("it was checked before the tick");
            Received { area, traveller, bounce, message }
        })
    }

    /// The area's random generator. It is part of the state, so it rolls back with it.
    pub fn rng(&mut self) -> &mut Rng {
        self.rng
    }

    /// Hands an effect to the game loop: once, however often this tick is run.
    pub fn emit(&mut self, effect: G::Effect) {
        self.effects.push(effect);
    }
}

/// A player who takes a seat.
#[derive(Clone, Copy, Debug)]
pub struct Joined<'a> {
    player: PlayerId,
    name: &'a str,
}

impl<'a> Joined<'a> {
    /// Who it is.
    pub fn player(&self) -> PlayerId {
        self.player
    }

    /// What it calls itself: at most 32 bytes, with no control characters, and not unique.
    pub fn name(&self) -> &'a str {
        self.name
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
    /// Its author.
    pub fn player(&self) -> PlayerId {
        self.player
    }

    /// The command.
    pub fn command(&self) -> &'a C {
        self.command
    }

    /// By how many ticks it missed the tick that its author meant. The game may apply a late
    /// command, drop it, or bank it for later.
    pub fn late_by(&self) -> u32 {
        self.late_by
    }
}
