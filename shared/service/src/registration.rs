//! Keeps a node known to one directory.

use std::{
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use hushnet_proto::{
    CloseCode, Load, Register, ServerMessage, client_message::Kind, hello::Purpose, server_message,
};
use hushnet_sync::{
    Closure, LinkId, NetAction, NetEvent,
    admission::{ClientId, hello},
    directory::LOAD_INTERVAL,
    relay::Audience,
};
use hushnet_transport::{DialError, Dialer, Link, addresses_of};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::Bureau;

/// How long one dial, or one report, waits for its answer. QUIC's own retries grow far apart.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) async fn keep_up(
    dialer: Dialer,
    offer: Register,
    audience: Arc<Audience>,
    bureau: Arc<Bureau>,
    stop: CancellationToken,
) {
    let (directory, mut last) = (addresses_of(&dialer.url), String::new());
    while !stop.is_cancelled() {
        let reason = match stop.run_until_cancelled(timeout(PATIENCE, dialer.dial(None))).await {
            None => return,
            Some(Err(_)) => Closure::silent(PATIENCE).reason,
            Some(Ok(Err(DialError::Untrusted(reason)))) => reason,
            Some(Ok(Err(DialError::Failed(closure)))) => closure.reason,
            Some(Ok(Ok((link, reader)))) => {
                send(
                    &link,
                    hello(LinkId(0), "", dialer.url.area(), Purpose::Register(offer.clone())),
                );
                let (closure, answered) =
                    (Mutex::new(Closure::silent(PATIENCE)), tokio::sync::Notify::new());
                let listed = OnceLock::new();
                let listening = reader.run(|event| {
                    match event {
                        NetEvent::Closed(cause) => *closure.lock() = cause,
                        NetEvent::Received(_, bytes) => {
                            take_bans(&bureau, ServerMessage::decode(bytes).unwrap_or_default());
                            listed.get_or_init(|| {
                                bureau
                                    .listings
                                    .as_ref()
                                    .inspect(|count| _ = count.fetch_add(1, Relaxed))
                            });
                            answered.notify_one();
                        }
                        NetEvent::Backlogged(_) => {}
                    }
                    async {}
                });
                let reporting = async { while report(&link, &audience, &answered).await {} };
                stop.run_until_cancelled(async {
                    tokio::select! { () = listening => {}, () = reporting => {} }
                })
                .await;
                listed.get().copied().flatten().inspect(|count| _ = count.fetch_sub(1, Relaxed));
                link.close(&Closure::new(CloseCode::Done, "the node is no longer offered"));
                closure.into_inner().reason
            }
        };
        if reason != last && !stop.is_cancelled() {
            tracing::warn!(directory, reason, "not registered: trying again");
            last = reason;
        }
        stop.run_until_cancelled(sleep(LOAD_INTERVAL)).await;
    }
}

/// A node that starts late, or with no data, must know who is banned.
fn take_bans(bureau: &Bureau, message: ServerMessage) {
    if let Some(server_message::Kind::Bans(bans)) = message.kind
        && let Err(error) =
            bureau.bans.set(bans.identities.into_iter().map(ClientId::from_number), true)
    {
        tracing::warn!(error, "the directory's bans are not kept");
    }
}

/// Reports once, and returns whether the directory has answered.
async fn report(link: &Link, audience: &Audience, answered: &tokio::sync::Notify) -> bool {
    let (watchers, capacity) = audience.load();
    let load = Load { watchers: watchers as u64, capacity: capacity as u64 };
    send(link, NetAction::to_server(LinkId(0), Kind::Load(load)));
    sleep(LOAD_INTERVAL).await;
    timeout(PATIENCE, answered.notified()).await.is_ok()
}

fn send(link: &Link, action: NetAction) {
    if let NetAction::Send(_, channel, message) = action {
        link.send(channel, message);
    }
}
