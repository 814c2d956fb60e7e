//! The system parameters through which a simulation reaches hushnet.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use bevy_ecs::{prelude::*, system::SystemParam};
use hushnet::{
    AreaId, Crowd, DetachedTick, DrawError, DrawFrom, Drawn, Game, Issued, PlayerId, Received,
    ReportError, Rng, SendError,
};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::{Serialize, de::DeserializeOwned};

/// The tick that is running. The order of reads does not matter, so they share it through a lock and
/// need no order among their systems.
#[derive(Resource)]
pub struct RunningTick<G: Game>(pub(crate) Mutex<Option<DetachedTick<G>>>);

impl<G: Game> RunningTick<G> {
    fn lock(&self) -> MappedMutexGuard<'_, DetachedTick<G>> {
        MutexGuard::map(self.0.lock(), |tick| tick.as_mut().expect("systems run only in a tick"))
    }
}

/// Every system with [`Outputs`] writes this, so that those systems need an order.
#[derive(Resource, Default)]
pub struct OutputOrder;

/// The area's random number generator, which rolls back with the game: `ResMut<SimRng>`.
#[derive(Resource)]
pub struct SimRng(pub(crate) Rng);

impl Deref for SimRng {
    type Target = Rng;

    fn deref(&self) -> &Rng {
        &self.0
    }
}

impl DerefMut for SimRng {
    fn deref_mut(&mut self) -> &mut Rng {
        &mut self.0
    }
}

/// A player who takes a seat.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Join {
    /// The player's id.
    pub player: PlayerId,
    /// The player's display name, which need not be unique.
    pub name: String,
    data: Option<serde_json::Value>,
}

impl Join {
    /// The `data` claim of the player's ticket, if it has one and that is a `T`.
    pub fn data<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(self.data.as_ref()?).ok()
    }
}

/// A player's command that applies at this tick.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlayerCommand<C> {
    /// The player who issued it.
    pub player: PlayerId,
    /// The command.
    pub command: C,
    /// How many ticks after its intended tick it applies.
    pub late_by: u32,
}

fn owned<C: Clone>(issued: Issued<'_, C>) -> PlayerCommand<C> {
    let (player, late_by) = (issued.player(), issued.late_by());
    PlayerCommand { player, command: issued.command().clone(), late_by }
}

/// Reads what happens at this tick. Each method is that of [`hushnet::Tick`] with the same name.
#[derive(SystemParam)]
pub struct Inputs<'w, G: Game> {
    tick: Res<'w, RunningTick<G>>,
}

impl<G: Game> Inputs<'_, G> {
    /// Asks a question about a player's input. A late input causes a rollback only if it changes the
    /// answer, so make the decision inside the closure.
    #[track_caller]
    pub fn query<F, R: Eq>(&self, player: PlayerId, question: F) -> R
    where
        F: Fn(&G::Input) -> R + Copy + Send + 'static,
    {
        self.tick.lock().cx().query(player, question)
    }

    /// Asks a question about the audience's cheers, votes and pointers.
    #[track_caller]
    pub fn crowd<F, R: Eq>(&self, question: F) -> R
    where
        F: Fn(&Crowd) -> R + Copy + Send + 'static,
    {
        self.tick.lock().cx().crowd(question)
    }

    /// The number of this tick.
    pub fn number(&self) -> u64 {
        self.tick.lock().cx().number()
    }

    /// The number of ticks per second.
    pub fn rate(&self) -> u32 {
        self.tick.lock().cx().rate()
    }

    /// The area's setup. This panics unless it is a `T`, so parse it in `Game::create` too.
    pub fn setup<T: DeserializeOwned + Send + Sync + 'static>(&self) -> Arc<T> {
        self.tick.lock().cx().setup()
    }

    /// The seated players, in the order of their ids.
    #[track_caller]
    pub fn players(&self) -> Vec<PlayerId> {
        self.tick.lock().cx().players().collect()
    }

    /// The seated players, in an order that changes each tick so that nobody wins every tie.
    #[track_caller]
    pub fn turn_order(&self) -> Vec<PlayerId> {
        self.tick.lock().cx().turn_order().collect()
    }

    /// The players who take a seat at this tick.
    #[track_caller]
    pub fn joined(&self) -> Vec<Join> {
        let mut tick = self.tick.lock();
        let joins = tick.cx().joined();
        joins
            .map(|it| Join { player: it.player(), name: it.name().into(), data: it.data() })
            .collect()
    }

    /// The players who give up or lose their seat at this tick.
    #[track_caller]
    pub fn left(&self) -> Vec<PlayerId> {
        self.tick.lock().cx().left().collect()
    }

    /// Whether a player is seated and its link is up.
    #[track_caller]
    pub fn is_connected(&self, player: PlayerId) -> bool {
        self.tick.lock().cx().is_connected(player)
    }

    /// All players' commands of this tick.
    #[track_caller]
    pub fn commands(&self) -> Vec<PlayerCommand<G::Command>> {
        self.tick.lock().cx().commands().map(owned).collect()
    }

    /// One player's commands of this tick.
    #[track_caller]
    pub fn commands_of(&self, player: PlayerId) -> Vec<PlayerCommand<G::Command>> {
        self.tick.lock().cx().commands_of(player).map(owned).collect()
    }

    /// The operator's commands of this tick.
    #[track_caller]
    pub fn operator_commands(&self) -> Vec<G::Command> {
        self.tick.lock().cx().operator_commands().cloned().collect()
    }

    /// How many watch the area. This needs `counts_audience` in `Game::settings`.
    #[track_caller]
    pub fn audience(&self) -> u32 {
        self.tick.lock().cx().audience()
    }

    /// How many players wait for a seat. This needs `counts_audience` in `Game::settings`.
    #[track_caller]
    pub fn waiting(&self) -> u32 {
        self.tick.lock().cx().waiting()
    }

    /// The draws whose winners arrive at this tick.
    pub fn drawn(&self) -> Vec<Drawn> {
        self.tick.lock().cx().drawn().cloned().collect()
    }

    /// The messages from other areas, and the bounces, that arrive at this tick.
    pub fn messages(&self) -> Vec<Received<G::Message>> {
        self.tick.lock().cx().messages().collect()
    }
}

/// Acts outside the state. Each method is that of [`hushnet::Tick`] with the same name.
#[derive(SystemParam)]
pub struct Outputs<'w, G: Game> {
    tick: Res<'w, RunningTick<G>>,
    _order: ResMut<'w, OutputOrder>,
}

impl<G: Game> Outputs<'_, G> {
    /// Emits an effect, which reaches the app as a message. A rollback does not duplicate it.
    pub fn emit(&mut self, effect: G::Effect) {
        self.tick.lock().cx().emit(effect);
    }

    /// Takes a player's seat away, once this tick is final.
    #[track_caller]
    pub fn unseat(&mut self, player: PlayerId, reason: &str) {
        self.tick.lock().cx().unseat(player, reason);
    }

    /// Has the host pick winners, which arrive in [`Inputs::drawn`].
    pub fn draw(&mut self, id: u64, from: DrawFrom, winners: usize) -> Result<(), DrawError> {
        self.tick.lock().cx().draw(id, from, winners)
    }

    /// Reports a result to the backend.
    pub fn report(&mut self, report: &impl Serialize) -> Result<(), ReportError> {
        self.tick.lock().cx().report(report)
    }

    /// Sends a message to another area, once this tick is final.
    pub fn send(&mut self, to: &AreaId, message: &G::Message) -> Result<(), SendError> {
        self.tick.lock().cx().send(to, message)
    }

    /// Sends a message to another area, and moves a player there with it.
    pub fn hand_over(
        &mut self,
        player: PlayerId,
        to: &AreaId,
        message: &G::Message,
    ) -> Result<(), SendError> {
        self.tick.lock().cx().hand_over(player, to, message)
    }
}
