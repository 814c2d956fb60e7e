//! Keeps a node registered with one directory.

use std::{
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use hushnet_base::{CloseReason, LinkId, NetAction, NetEvent};
use hushnet_host::{directory::LOAD_INTERVAL, relay::Audience};
use hushnet_proto::{
    Bans, CloseCode, Load, Register, ServerMessage, client_message::Kind, hello::Purpose,
    server_message,
};
use hushnet_protocol::admission::hello;
use hushnet_transport::{DialError, Dialer, Link, Reader, addresses_of};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::NodeState;

/// How long a dial or a load report waits for its answer before the node dials again. QUIC's own
/// retransmissions back off too far to rely on.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// The most bytes of ban records that are sent at once, so that the message fits the size limit for
/// clients.
const BAN_BYTES_PER_MESSAGE: usize = 3 << 10;

/// Registers with the directory and reports the node's load, until `stop` is cancelled. Dials again
/// whenever the link fails.
pub(crate) async fn stay_registered(
    dialer: Dialer,
    offer: Register,
    audience: Arc<Audience>,
    node_state: Arc<NodeState>,
    stop: CancellationToken,
) {
    let directory = addresses_of(&dialer.url);
    let mut last_reason = String::new();
    let register = hello(LinkId(0), "", dialer.url.area(), Purpose::Register(offer));
    let run = |link, reader| {
        send(&link, register.clone());
        run_link(link, reader, &audience, &node_state, &stop)
    };
    let on_failure = |failure| {
        let reason = match failure {
            DialError::Untrusted(reason) => reason,
            DialError::Failed(close_reason) => close_reason.reason,
        };
        if reason != last_reason {
            tracing::warn!(directory, reason, "not registered: trying again");
            last_reason = reason;
        }
        Some(LOAD_INTERVAL)
    };
    dialer.keep_connected(None, ANSWER_TIMEOUT, &stop, run, on_failure).await;
}

/// Reports the node's load until the link fails or `stop` is cancelled, and returns the reason.
async fn run_link(
    link: Link,
    reader: Reader,
    audience: &Audience,
    node_state: &Arc<NodeState>,
    stop: &CancellationToken,
) -> CloseReason {
    let close_reason = Mutex::new(CloseReason::silent(ANSWER_TIMEOUT));
    let answered = tokio::sync::Notify::new();
    // The directory's first answer increments `listings`, and sets this to it.
    let listed = OnceLock::new();
    let listening = reader.run(|event| {
        let mut message = None;
        match event {
            NetEvent::Closed(cause) => *close_reason.lock() = cause,
            NetEvent::Received(_, bytes) => {
                message = ServerMessage::decode(bytes).unwrap_or_default().kind;
                listed.get_or_init(|| {
                    node_state.listings.as_ref().inspect(|count| _ = count.fetch_add(1, Relaxed))
                });
                answered.notify_one();
            }
            NetEvent::Backlogged(_) => {}
        }
        if let Some(server_message::Kind::Successors(successors)) = &message {
            node_state.successors.lock().clone_from(&successors.addresses);
        }
        exchange_bans(&link, node_state, message)
    });
    let reporting = async { while report_load(&link, audience, node_state, &answered).await {} };
    stop.run_until_cancelled(async {
        tokio::select! { () = listening => {}, () = reporting => {} }
    })
    .await;
    if let Some(Some(count)) = listed.get() {
        count.fetch_sub(1, Relaxed);
    }
    link.close(&CloseReason::new(CloseCode::Done, "the node is withdrawing its registration"));
    close_reason.into_inner()
}

/// If `message` has the directory's bans, merges them, and sends the directory up to one message of
/// the records that it lacks.
async fn exchange_bans(
    link: &Link,
    node_state: &Arc<NodeState>,
    message: Option<server_message::Kind>,
) {
    let Some(server_message::Kind::Bans(theirs)) = message else { return };
    let mut ban_records = node_state.bans.newer_than(&theirs.ban_records);
    let mut bytes = 0;
    ban_records.retain(|ban_record| {
        bytes += prost::Message::encoded_len(ban_record);
        bytes <= BAN_BYTES_PER_MESSAGE
    });
    if !ban_records.is_empty() {
        send(link, NetAction::to_server(LinkId(0), Kind::Bans(Bans { ban_records })));
    }
    node_state.clone().merge_ban_records(theirs.ban_records).await;
}

/// Sends one load report, and waits until the next is due or the node's shards change. Returns
/// whether the directory has answered.
async fn report_load(
    link: &Link,
    audience: &Audience,
    node_state: &NodeState,
    answered: &tokio::sync::Notify,
) -> bool {
    let (watchers, capacity) = audience.load();
    let mut shards = node_state.shards.subscribe();
    let load = Load {
        watchers: watchers as u64,
        capacity: if node_state.is_draining() { 0 } else { capacity as u64 },
        shards: shards.borrow().clone(),
        digest_of_bans: node_state.bans.digest(),
    };
    send(link, NetAction::to_server(LinkId(0), Kind::Load(load)));
    drop(timeout(LOAD_INTERVAL, shards.changed()).await);
    timeout(ANSWER_TIMEOUT, answered.notified()).await.is_ok()
}

fn send(link: &Link, action: NetAction) {
    if let NetAction::Send(_, channel, message) = action {
        link.send(channel, message);
    }
}
