//! Keeps a node known to one directory.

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
use hushnet_transport::{DialError, Dialer, Link, addresses_of};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::NodeState;

/// How long one dial, or one report, waits for its answer. QUIC's own retries grow far apart.
const PATIENCE: Duration = Duration::from_secs(2);
/// So many fit a client's message.
const BAN_RECORDS_PER_MESSAGE: usize = 128;

pub(crate) async fn keep_up(
    dialer: Dialer,
    offer: Register,
    audience: Arc<Audience>,
    node_state: Arc<NodeState>,
    stop: CancellationToken,
) {
    let (directory, mut last) = (addresses_of(&dialer.url), String::new());
    while !stop.is_cancelled() {
        let reason = match stop.run_until_cancelled(timeout(PATIENCE, dialer.dial(None))).await {
            None => return,
            Some(Err(_)) => CloseReason::silent(PATIENCE).reason,
            Some(Ok(Err(DialError::Untrusted(reason)))) => reason,
            Some(Ok(Err(DialError::Failed(close_reason)))) => close_reason.reason,
            Some(Ok(Ok((link, reader)))) => {
                send(
                    &link,
                    hello(LinkId(0), "", dialer.url.area(), Purpose::Register(offer.clone())),
                );
                let (close_reason, answered) =
                    (Mutex::new(CloseReason::silent(PATIENCE)), tokio::sync::Notify::new());
                let listed = OnceLock::new();
                let listening = reader.run(|event| {
                    let mut message = None;
                    match event {
                        NetEvent::Closed(cause) => *close_reason.lock() = cause,
                        NetEvent::Received(_, bytes) => {
                            message = ServerMessage::decode(bytes).unwrap_or_default().kind;
                            listed.get_or_init(|| {
                                node_state
                                    .listings
                                    .as_ref()
                                    .inspect(|count| _ = count.fetch_add(1, Relaxed))
                            });
                            answered.notify_one();
                        }
                        NetEvent::Backlogged(_) => {}
                    }
                    if let Some(server_message::Kind::Successors(successors)) = &message {
                        node_state.successors.lock().clone_from(&successors.addresses);
                    }
                    compare_bans(&link, &node_state, message)
                });
                let reporting =
                    async { while report(&link, (&audience, &node_state), &answered).await {} };
                stop.run_until_cancelled(async {
                    tokio::select! { () = listening => {}, () = reporting => {} }
                })
                .await;
                listed.get().copied().flatten().inspect(|count| _ = count.fetch_sub(1, Relaxed));
                link.close(&CloseReason::new(CloseCode::Done, "the node is no longer offered"));
                close_reason.into_inner().reason
            }
        };
        if reason != last && !stop.is_cancelled() {
            tracing::warn!(directory, reason, "not registered: trying again");
            last = reason;
        }
        stop.run_until_cancelled(sleep(LOAD_INTERVAL)).await;
    }
}

/// Takes the directory's bans, and sends it some of those that it lacks.
async fn compare_bans(
    link: &Link,
    node_state: &Arc<NodeState>,
    message: Option<server_message::Kind>,
) {
    let Some(server_message::Kind::Bans(theirs)) = message else { return };
    let mut ban_records = node_state.bans.beyond(&theirs.ban_records);
    ban_records.truncate(BAN_RECORDS_PER_MESSAGE);
    if !ban_records.is_empty() {
        send(link, NetAction::to_server(LinkId(0), Kind::Bans(Bans { ban_records })));
    }
    node_state.clone().take_ban_records(theirs.ban_records).await;
}

/// Reports once, and returns whether the directory has answered.
async fn report(
    link: &Link,
    (audience, node_state): (&Audience, &NodeState),
    answered: &tokio::sync::Notify,
) -> bool {
    let ((watchers, capacity), mut shards) = (audience.load(), node_state.shards.subscribe());
    let load = Load {
        watchers: watchers as u64,
        capacity: if node_state.is_draining() { 0 } else { capacity as u64 },
        shards: shards.borrow().clone(),
        digest_of_bans: node_state.bans.digest(),
    };
    send(link, NetAction::to_server(LinkId(0), Kind::Load(load)));
    drop(timeout(LOAD_INTERVAL, shards.changed()).await);
    timeout(PATIENCE, answered.notified()).await.is_ok()
}

fn send(link: &Link, action: NetAction) {
    if let NetAction::Send(_, channel, message) = action {
        link.send(channel, message);
    }
}
