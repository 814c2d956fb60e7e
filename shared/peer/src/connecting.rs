//! A connection attempt that runs in the background.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

use hushnet_base::{Error, ErrorKind};
use hushnet_runtime::runtime;
use hushnet_sim::Game;
use tokio_util::task::AbortOnDropHandle;

use crate::Peer;

/// A peer that is still connecting. Dropping this cancels the attempt.
///
/// Call [`try_finish`](Self::try_finish) once a frame, or await this on any executor.
#[must_use = "dropping this cancels the attempt"]
pub struct Connecting<G: Game>(Option<AbortOnDropHandle<Result<Peer<G>, Error>>>);

impl<G: Game> Connecting<G> {
    pub(crate) fn spawn(
        attempt: impl Future<Output = Result<Peer<G>, Error>> + Send + 'static,
    ) -> Self {
        Self(Some(AbortOnDropHandle::new(runtime().spawn(attempt))))
    }

    /// The peer once the game's state has arrived, or `None` until then. This never blocks. After
    /// it has returned the peer or an error, it returns an error.
    pub fn try_finish(&mut self) -> Result<Option<Peer<G>>, Error> {
        match Pin::new(self).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => outcome.map(Some),
            Poll::Pending => Ok(None),
        }
    }
}

impl<G: Game> Future for Connecting<G> {
    type Output = Result<Peer<G>, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(task) = &mut self.0 else {
            return Poll::Ready(Err(Error::new(ErrorKind::Invalid, "the attempt has ended")));
        };
        let outcome = std::task::ready!(Pin::new(task).poll(cx));
        self.0 = None;
        Poll::Ready(outcome.unwrap_or_else(|cause| Err(Error::new(ErrorKind::Stopped, cause))))
    }
}
