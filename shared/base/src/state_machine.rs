//! The contract between a state machine and whatever drives it.

use std::time::Duration;

/// A reading of the driver's monotonic clock, from any origin.
pub type Moment = Duration;

/// A state machine that does no I/O and reads no clock. After each call of [`handle`](Self::handle)
/// or [`handle_timeout`](Self::handle_timeout), the driver drains
/// [`poll_output`](Self::poll_output) and calls [`poll_timeout`](Self::poll_timeout) again.
///
/// Messages from one machine to another must arrive in order. Nothing else is assumed about timing.
pub trait StateMachine: Send + 'static {
    /// The messages that the machine receives.
    type In: Send + 'static;
    /// The messages that the machine produces.
    type Out;

    /// Handles one input.
    fn handle(&mut self, now: Moment, input: Self::In);

    /// Does whatever is due at `now`. Calling this early is harmless.
    fn handle_timeout(&mut self, now: Moment) {
        let _ = now;
    }

    /// When [`handle_timeout`](Self::handle_timeout) should next be called.
    fn poll_timeout(&self) -> Option<Moment> {
        None
    }

    /// Takes the next output, if there is one.
    fn poll_output(&mut self) -> Option<Self::Out>;
}

/// Sends inputs to one state machine, through an actor's mailbox or a queue on the same thread.
pub type InputSender<M> = Box<dyn Fn(M) + Send + Sync>;

/// The earliest of the deadlines that are set.
pub fn earliest(deadlines: impl IntoIterator<Item = Option<Moment>>) -> Option<Moment> {
    deadlines.into_iter().flatten().min()
}
