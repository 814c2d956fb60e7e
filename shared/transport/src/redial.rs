//! The loop that keeps a link up, for tasks that are not driven by a state machine.

use std::time::Duration;

use hushnet_base::CloseReason;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{DialError, Dialer, Link, Reader};

impl Dialer {
    /// Dials `address`, runs the link with `run`, and dials again when it ends.
    ///
    /// `on_failure` gets the reason of each failed dial and each lost link. It returns how long to
    /// wait before the next dial, or `None` to give up. Cancelling `stop` ends a dial or a wait, but
    /// not `run`, so that `run` can close its link cleanly.
    pub async fn keep_connected<F: Future<Output = CloseReason>>(
        &self,
        address: Option<&str>,
        dial_timeout: Duration,
        stop: &CancellationToken,
        mut run: impl FnMut(Link, Reader) -> F,
        mut on_failure: impl FnMut(DialError) -> Option<Duration>,
    ) {
        loop {
            let dial = timeout(dial_timeout, self.dial(address));
            let failure = match stop.run_until_cancelled(dial).await {
                None => return,
                Some(Err(_)) => DialError::Failed(CloseReason::silent(dial_timeout)),
                Some(Ok(Err(failure))) => failure,
                Some(Ok(Ok((link, reader)))) => DialError::Failed(run(link, reader).await),
            };
            if stop.is_cancelled() {
                return;
            }
            let Some(delay) = on_failure(failure) else { return };
            stop.run_until_cancelled(sleep(delay)).await;
        }
    }
}
