//! Keeps a guest enrolled with one directory.

use std::{sync::Arc, time::Duration};

use hushnet_base::{
    ClientId, CloseReason, Conditions, Error, ErrorKind, NetAction, NetEvent, printable,
};
use hushnet_proto::{
    CloseCode, Ping, ServerMessage, client_message, lobby_request, server_message::Kind,
};
use hushnet_transport::{DialError, Dialer, Link, Reader, Url};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::{Instant, sleep, timeout};

use super::lobby_client::{DirectoryState, LobbyClient};

/// Pings also keep the NAT's mapping alive, by which other peers reach this one.
const PING_INTERVAL: Duration = Duration::from_secs(2);
/// How long a dial, or a directory that is pinged, may be silent.
const PATIENCE: Duration = Duration::from_secs(4);
const RETRY: Duration = Duration::from_secs(1);

pub(super) async fn keep_up(
    guest: Arc<LobbyClient>,
    (index, address): (usize, String),
    url: Url,
    hello: NetAction,
) {
    let (identity, socket) = (guest.identity.clone(), Some(guest.listener.socket()));
    let dialer = Dialer { url, identity, socket, conditions: Conditions::default() };
    let keeping = async {
        loop {
            let (kind, close_reason) = match timeout(PATIENCE, dialer.dial(Some(&address))).await {
                Err(_) => (ErrorKind::Unreachable, CloseReason::silent(PATIENCE)),
                Ok(Err(DialError::Untrusted(reason))) => {
                    (ErrorKind::Untrusted, CloseReason::refused(reason))
                }
                Ok(Err(DialError::Failed(close_reason))) => (ErrorKind::Unreachable, close_reason),
                Ok(Ok((link, reader))) => {
                    if let NetAction::Send(_, channel, message) = hello.clone() {
                        link.send(channel, message);
                    }
                    (ErrorKind::Unreachable, serve(&guest, index, link, reader).await)
                }
            };
            let kind = match close_reason.code {
                CloseCode::Replaced => ErrorKind::Replaced,
                CloseCode::Denied => ErrorKind::Denied,
                _ => kind,
            };
            let failure = Some(Error::new(
                kind,
                format!("cannot use the lobbies at {address}: {close_reason}"),
            ));
            guest.state.send_modify(|state| {
                state.mirrors[index] = DirectoryState { failure, ..DirectoryState::default() }
            });
            if close_reason.is_fatal() {
                return;
            }
            sleep(close_reason.retry.map_or(RETRY, |retry| retry.clamp(RETRY, RETRY * 60))).await;
        }
    };
    guest.stop.run_until_cancelled(keeping).await;
    guest.stop.cancelled().await;
    guest.listener.close(&CloseReason::new(CloseCode::Done, "the peer has left")).await;
}

async fn serve(guest: &Arc<LobbyClient>, index: usize, link: Link, reader: Reader) -> CloseReason {
    let (heard, end) = (Mutex::new(Instant::now()), Mutex::new(CloseReason::silent(PATIENCE)));
    let listening = reader.run(|event| {
        match event {
            NetEvent::Received(_, bytes) => {
                *heard.lock() = Instant::now();
                let kind = ServerMessage::decode(bytes).ok().and_then(|message| message.kind);
                kind.into_iter().for_each(|kind| take(guest, index, &link, kind));
            }
            NetEvent::Closed(close_reason) => *end.lock() = close_reason,
            NetEvent::Backlogged(_) => {}
        }
        async {}
    });
    let pinging = async {
        while heard.lock().elapsed() < PING_INTERVAL + PATIENCE {
            // A ping that had no answer is followed up sooner.
            let overdue = heard.lock().elapsed() > PING_INTERVAL;
            sleep(if overdue { PING_INTERVAL / 4 } else { PING_INTERVAL }).await;
            let silent = heard.lock().elapsed() > PING_INTERVAL / 2;
            if silent {
                guest.state.borrow().mirrors[index]
                    .send(client_message::Kind::Ping(Ping::default()));
                sleep(PING_INTERVAL / 8).await;
            }
        }
    };
    tokio::select! { () = listening => {}, () = pinging => {} }
    let close_reason = end.into_inner();
    link.close(&close_reason);
    close_reason
}

fn take(guest: &Arc<LobbyClient>, index: usize, link: &Link, kind: Kind) {
    match kind {
        Kind::Tunnel(tunnel) => guest.deliver(ClientId::from_number(tunnel.peer), &tunnel.packet),
        Kind::Enrolled(enrolled) => guest.state.send_modify(|state| {
            let (link, handle) = (Some(link.clone()), Some(printable(&enrolled.handle)));
            state.mirrors[index] = DirectoryState { link, handle, ..DirectoryState::default() };
            let lobby = state.lobby.clone().map(lobby_request::Kind::Enter);
            lobby.into_iter().for_each(|enter| state.mirrors[index].request(0, enter));
        }),
        Kind::LobbyMembers(lobby_members) => {
            guest.state.send_modify(|state| state.take_lobby_members(index, lobby_members))
        }
        Kind::Answer(answer) if answer.number > 0 => {
            guest.state.send_modify(|state| state.mirrors[index].answer = Some(answer));
        }
        _ => {}
    }
}
