//! The contract between a state machine and whatever drives it.

use std::time::Duration;

/// A reading of the driver's monotonic clock, from any origin.
pub type Moment = Duration;

/// A state machine. After every `handle` call the driver drains [`poll_output`](Part::poll_output)
/// and asks [`poll_timeout`](Part::poll_timeout) again.
///
/// Mail from one part to another must arrive in order. Nothing else is assumed about timing.
pub trait StateMachine: Send + 'static {
    /// What it is sent.
    type In: Send + 'static;
    /// What it sends.
    type Out;

    /// Takes one piece of mail.
    fn handle(&mut self, now: Moment, mail: Self::In);

    /// Does what is due. Calling it early is harmless.
    fn handle_timeout(&mut self, now: Moment) {
        let _ = now;
    }

    /// When something is next due.
    fn poll_timeout(&self) -> Option<Moment> {
        None
    }

    /// The next piece of outgoing mail.
    fn poll_output(&mut self) -> Option<Self::Out>;
}

/// Takes mail for one part: into an actor's mailbox, or into a queue on the same thread.
pub type InputSender<M> = Box<dyn Fn(M) + Send + Sync>;

/// The first of some deadlines.
pub fn earliest(deadlines: impl IntoIterator<Item = Option<Moment>>) -> Option<Moment> {
    deadlines.into_iter().flatten().min()
}
