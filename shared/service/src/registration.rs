//! Keeps a node known to one directory.

use std::{sync::Arc, time::Duration};

use hushnet_proto::{CloseCode, Load, Register, client_message::Kind, hello::Purpose};
use hushnet_sync::{
    Closure, LinkId, NetAction, NetEvent, admission::hello, directory::LOAD_INTERVAL,
    relay::Audience,
};
use hushnet_transport::{DialError, Dialer, Link, addresses_of};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// How long one dial, or one report, waits for its answer. QUIC's own retries grow far apart.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) async fn keep_up(
    dialer: Dialer,
    offer: Register,
    audience: Arc<Audience>,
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
                let listening = reader.run(|event| {
                    match event {
                        NetEvent::Closed(cause) => *closure.lock() = cause,
                        _ => answered.notify_one(),
                    }
                    async {}
                });
                let reporting = async { while report(&link, &audience, &answered).await {} };
                stop.run_until_cancelled(async {
                    tokio::select! { () = listening => {}, () = reporting => {} }
                })
                .await;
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
