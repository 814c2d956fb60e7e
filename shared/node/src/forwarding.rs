//! Follows a redirect on behalf of a browser, which can reach only the node that it has dialled.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use hushnet_base::{Channel, CloseReason, HELLO_TIMEOUT, NetEvent};
use hushnet_proto::{ClientMessage, CloseCode, Forwarded, client_message};
use hushnet_transport::{Dialer, Fingerprint, Link, Pipe};
use parking_lot::Mutex;
use prost::Message;
use tokio::{sync::Notify, time::timeout};

/// The most redirects that are followed. From a relay, by way of a directory, the host is two away.
const MAX_REDIRECTS: usize = 4;

/// A link that has come over TCP, and how it has introduced itself.
pub(crate) struct Forwardable {
    pub link: Link,
    pub key: Fingerprint,
    pub hello: Bytes,
}

fn unreachable() -> CloseReason {
    CloseReason::new(CloseCode::Unavailable, "the server that has this area does not answer")
}

impl Forwardable {
    /// Passes messages between the link and the node that `redirect` leads to, until either side
    /// ends. Then closes the other.
    pub async fn forward(self, dialer: &Dialer, mut redirect: CloseReason) {
        let Self { link, key, hello } = self;
        let forwarded =
            Forwarded { key: key.0.to_vec().into(), address: link.address().to_string(), hello };
        let first = ClientMessage { kind: Some(client_message::Kind::Forwarded(forwarded)) };
        for _ in 0..MAX_REDIRECTS {
            let address = redirect.for_service().address;
            let Ok(Ok((upstream, reader))) =
                timeout(HELLO_TIMEOUT, dialer.dial(address.as_deref())).await
            else {
                break;
            };
            upstream.send(Channel::Stream, first.encode_to_vec().into());
            let (is_served, served, ending) =
                (AtomicBool::new(false), Notify::new(), Mutex::new(Pipe::lost()));
            let downwards = reader.run(|event| {
                match event {
                    NetEvent::Received(channel, message) => {
                        link.send(channel, message);
                        if !is_served.swap(true, Relaxed) {
                            served.notify_one();
                        }
                    }
                    NetEvent::Closed(close_reason) => *ending.lock() = close_reason,
                    NetEvent::Backlogged(_) => {}
                }
                async {}
            });
            // What the browser sends waits until this node has answered, as it may redirect too.
            let upwards = async {
                tokio::select! {
                    () = served.notified() => pass_on(&link, &upstream).await,
                    () = link.ended() => {}
                }
                upstream.close(&Pipe::lost());
            };
            tokio::select! {
                () = downwards => redirect = ending.into_inner(),
                () = upwards => return,
            }
            if redirect.code == CloseCode::Moved && is_served.into_inner() {
                // The address is an internal one.
                return link
                    .close(&CloseReason::new(CloseCode::Moved, "another server has this now"));
            } else if redirect.code != CloseCode::Moved {
                return link.close(&redirect);
            }
        }
        link.close(&unreachable());
    }
}

/// Sends all that a browser sends upstream, and then its close reason.
async fn pass_on(link: &Link, upstream: &Link) {
    let Some(reader) = link.new_reader() else { return };
    let pass = |event| {
        match event {
            NetEvent::Received(channel, message) => upstream.send(channel, message),
            NetEvent::Closed(close_reason) => upstream.close(&close_reason),
            NetEvent::Backlogged(_) => {}
        }
        async {}
    };
    reader.run(pass).await;
}
