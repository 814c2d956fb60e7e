//! A link's side of a hub's connection.

use std::{future::poll_fn, net::SocketAddr, sync::Arc, task::Poll};

use bytes::Bytes;
use hushnet_base::{Channel, CloseReason, NetEvent};
use quinn::crypto::rustls::HandshakeData;
use quinn_proto::{ConnectionError, Dir};

use super::{
    connection::{Connection, DatagramSink, State},
    framing::Read,
};
use crate::{
    BrowserHandler, Fingerprint, LinkQuality,
    browser::{BrowserSlot, HTTP_3},
    quic::{close_reason_of, key_of},
};

/// A link's handle to its connection. Dropping it closes the connection.
pub(crate) struct Handle(Arc<Connection>);

/// Why there is nothing more to read.
enum ReadEnd {
    /// The client has broken the protocol, and the connection still has to be closed.
    Violation(CloseReason),
    Closed,
}

impl Handle {
    pub(super) fn new(connection: Arc<Connection>) -> Self {
        Self(connection)
    }

    /// Queues a message. Returns `false` if the ordered stream's queue is full.
    pub fn send(&self, channel: Channel, message: Bytes) -> bool {
        let state = &mut *self.0.state.lock();
        if state.end.is_some() {
            return true;
        }
        let has_room = state.send(channel, message);
        self.0.schedule(state);
        has_room
    }

    pub fn divert_datagrams(&self, sink: DatagramSink) {
        self.0.state.lock().datagram_sink = Some(sink);
    }

    pub fn is_open(&self) -> bool {
        self.0.state.lock().end.is_none()
    }

    pub fn close(&self, close_reason: &CloseReason) {
        self.0.close(Some(close_reason));
    }

    pub fn address(&self) -> SocketAddr {
        self.0.state.lock().quic.remote_address()
    }

    pub fn bytes_sent(&self) -> u64 {
        self.0.state.lock().quic.stats().udp_tx.bytes
    }

    pub fn quality(&self) -> LinkQuality {
        let state = self.0.state.lock();
        LinkQuality { round_trip: state.quic.rtt(), is_backlogged: state.queue.is_backlogged() }
    }

    /// Waits until `find` returns a value or an error, or until the connection ends.
    async fn wait_for<T>(
        &self,
        mut find: impl FnMut(&mut State) -> Result<Option<T>, CloseReason>,
    ) -> Result<T, ReadEnd> {
        // Yield now and then, so that a link that always has data does not starve other tasks.
        tokio::task::consume_budget().await;
        poll_fn(|cx| {
            let state = &mut *self.0.state.lock();
            if let Some(found) = find(state).transpose() {
                return Poll::Ready(found.map_err(ReadEnd::Violation));
            }
            state.reader = Some(cx.waker().clone());
            if state.end.is_some() { Poll::Ready(Err(ReadEnd::Closed)) } else { Poll::Pending }
        })
        .await
    }

    /// Calls `read`. If that consumed any bytes, schedules the connection, so that the client is
    /// sent its new flow control credit.
    fn read_with(
        &self,
        state: &mut State,
        read: fn(&mut State) -> Result<Read, CloseReason>,
    ) -> Result<Option<Bytes>, CloseReason> {
        let message = match read(state)? {
            Read::Ended => return Err(CloseReason::refused("the stream was ended")),
            Read::Pending { made_progress: false } => return Ok(None),
            Read::Pending { made_progress: true } => None,
            Read::Message(message) => Some(message),
        };
        self.0.schedule(state);
        Ok(message)
    }

    /// Waits for the client's first message, and returns it with the key that the client proved.
    pub async fn read_hello(&self, browsers: &BrowserSlot) -> Option<(Fingerprint, Bytes)> {
        let reading = async {
            let handshake = |state: &mut State| {
                let is_done = !state.quic.is_handshaking();
                Ok(is_done.then(|| state.quic.crypto_session().handshake_data()).flatten())
            };
            let protocol = self.wait_for(handshake).await?.downcast::<HandshakeData>().ok();
            let is_browser = protocol.is_some_and(|it| it.protocol.as_deref() == Some(HTTP_3));
            match browsers.get().filter(|_| is_browser) {
                Some(browsers) => self.read_browser_hello(&**browsers).await,
                None => self.read_native_hello().await,
            }
        };
        let outcome = reading.await;
        if let Err(ReadEnd::Violation(close_reason)) = &outcome {
            self.close(close_reason);
        }
        outcome.ok()
    }

    async fn read_message(&self) -> Result<Bytes, ReadEnd> {
        self.wait_for(|state| self.read_with(state, State::read_ordered)).await
    }

    async fn read_native_hello(&self) -> Result<(Fingerprint, Bytes), ReadEnd> {
        let ordered = self.wait_for(|state| Ok(state.quic.streams().accept(Dir::Bi))).await?;
        self.0.state.lock().set_ordered(ordered);
        let hello = self.read_message().await?;
        let identity = self.0.state.lock().quic.crypto_session().peer_identity();
        Ok((identity.and_then(key_of).ok_or(ReadEnd::Closed)?, hello))
    }

    async fn read_browser_hello(
        &self,
        browsers: &dyn BrowserHandler,
    ) -> Result<(Fingerprint, Bytes), ReadEnd> {
        let open = |state: &mut State| {
            self.0.schedule(state);
            state.browser.get_or_insert_with(|| browsers.new_session()).poll_open(&mut state.quic)
        };
        let ordered = self.wait_for(open).await?;
        self.0.state.lock().set_ordered(ordered);
        let key = browsers.key_of(&self.read_message().await?).map_err(ReadEnd::Violation)?;
        Ok((key, self.read_message().await?))
    }

    /// Returns the next event, if there is one. The channels are polled round-robin, starting after
    /// `last_channel`, so that a busy one cannot starve the others.
    fn next_event(
        &self,
        state: &mut State,
        last_channel: &mut usize,
    ) -> Result<Option<NetEvent>, CloseReason> {
        const CHANNELS: [Channel; 3] = [Channel::Stream, Channel::Datagram, Channel::Bulk];
        if let Some(change) = state.poll_backlog() {
            return Ok(Some(change));
        }
        for _ in CHANNELS {
            *last_channel = (*last_channel + 1) % CHANNELS.len();
            let message = match CHANNELS[*last_channel] {
                Channel::Stream => self.read_with(state, State::read_ordered)?,
                Channel::Datagram => state.read_datagram(),
                Channel::Bulk => self.read_with(state, State::read_bulk)?,
            };
            if let Some(message) = message {
                return Ok(Some(NetEvent::Received(CHANNELS[*last_channel], message)));
            }
        }
        let is_closed = state.end == Some(ConnectionError::LocallyClosed);
        let session = state.browser.as_mut().filter(|_| !is_closed);
        Ok(session.and_then(|session| session.poll_close(&mut state.quic)).map(NetEvent::Closed))
    }

    /// Reports events until the connection ends. Returns the close reason, or `None` if this side
    /// closed the connection.
    pub async fn run<F: Future<Output = ()>>(
        &self,
        fail: &(dyn Fn(CloseReason) + Sync),
        report: &impl Fn(NetEvent) -> F,
    ) -> Option<CloseReason> {
        let mut last_channel = 0;
        loop {
            let event = match self.wait_for(|state| self.next_event(state, &mut last_channel)).await
            {
                Ok(NetEvent::Closed(close_reason)) => {
                    self.0.close(None);
                    return Some(close_reason);
                }
                Ok(event) => event,
                Err(ReadEnd::Violation(close_reason)) => break fail(close_reason),
                Err(ReadEnd::Closed) => break,
            };
            report(event).await;
        }
        let state = self.0.state.lock();
        state
            .end
            .as_ref()
            .filter(|end| **end != ConnectionError::LocallyClosed)
            .map(close_reason_of)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.close(None);
    }
}
