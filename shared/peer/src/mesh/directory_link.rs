//! Keeps a lobby client connected to one directory.

use std::{sync::Arc, time::Duration};

use hushnet_base::{
    ClientId, CloseReason, Conditions, Error, ErrorKind, NetAction, NetEvent, printable,
};
use hushnet_proto::{
    CloseCode, Ping, ServerMessage, client_message, lobby_request, server_message::Kind,
};
use hushnet_transport::{DialError, Dialer, Link, Reader, Url, addresses_of};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::{Instant, sleep};

use super::lobby_client::{DirectoryState, LobbyClient};

/// The time between pings. Pings also keep the NAT mapping alive, through which other peers reach
/// this one.
const PING_INTERVAL: Duration = Duration::from_secs(2);
/// How long a dial or a ping may go unanswered.
const TIMEOUT: Duration = Duration::from_secs(4);
const RETRY: Duration = Duration::from_secs(1);

/// Starts a task for each of the URL's directories, which keeps a link to it.
pub(super) fn start_all(client: &Arc<LobbyClient>, url: &Url, hello: &NetAction) {
    for (index, address) in addresses_of(url).split(',').enumerate() {
        let task = maintain(client.clone(), index, address.to_owned(), url.clone(), hello.clone());
        client.tasks.spawn(task);
    }
}

/// Dials and redials the directory with this `index`, until it refuses the client for good. When
/// the client stops, closes the client's socket.
async fn maintain(
    client: Arc<LobbyClient>,
    index: usize,
    address: String,
    url: Url,
    hello: NetAction,
) {
    let (identity, socket) = (client.identity.clone(), Some(client.listener.socket()));
    let dialer = Dialer { url, identity, socket, conditions: Conditions::default() };
    let run = |link: Link, reader| {
        if let NetAction::Send(_, channel, message) = hello.clone() {
            link.send(channel, message);
        }
        run_link(&client, index, link, reader)
    };
    let on_failure = |failure| {
        let (kind, close_reason) = match failure {
            DialError::Untrusted(reason) => (ErrorKind::Untrusted, CloseReason::refused(reason)),
            DialError::Failed(close_reason) => match close_reason.code {
                CloseCode::Replaced => (ErrorKind::Replaced, close_reason),
                CloseCode::Denied => (ErrorKind::Denied, close_reason),
                _ => (ErrorKind::Unreachable, close_reason),
            },
        };
        let message = format!("cannot use the lobbies at {address}: {close_reason}");
        let failure = Some(Error::new(kind, message));
        client.state.send_modify(|state| {
            state.directories[index] = DirectoryState { failure, ..DirectoryState::default() }
        });
        let delay = close_reason.retry.map_or(RETRY, |retry| retry.clamp(RETRY, RETRY * 60));
        (!close_reason.is_fatal()).then_some(delay)
    };
    let redialling = dialer.keep_connected(Some(&address), TIMEOUT, &client.stop, run, on_failure);
    client.stop.run_until_cancelled(redialling).await;
    client.stop.cancelled().await;
    client.listener.close(&CloseReason::new(CloseCode::Done, "the peer has left")).await;
}

/// Reads and pings an open link until it ends, and returns the reason.
async fn run_link(
    client: &Arc<LobbyClient>,
    index: usize,
    link: Link,
    reader: Reader,
) -> CloseReason {
    let last_heard = Mutex::new(Instant::now());
    let end = Mutex::new(CloseReason::silent(TIMEOUT));
    let listening = reader.run(|event| {
        match event {
            NetEvent::Received(_, bytes) => {
                *last_heard.lock() = Instant::now();
                let kind = ServerMessage::decode(bytes).ok().and_then(|message| message.kind);
                if let Some(kind) = kind {
                    handle_message(client, index, &link, kind);
                }
            }
            NetEvent::Closed(close_reason) => *end.lock() = close_reason,
            NetEvent::Backlogged(_) => {}
        }
        async {}
    });
    let pinging = async {
        while last_heard.lock().elapsed() < PING_INTERVAL + TIMEOUT {
            // Ping again sooner if the last ping was not answered.
            let overdue = last_heard.lock().elapsed() > PING_INTERVAL;
            sleep(if overdue { PING_INTERVAL / 4 } else { PING_INTERVAL }).await;
            let silent = last_heard.lock().elapsed() > PING_INTERVAL / 2;
            if silent {
                client.state.borrow().directories[index]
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

fn handle_message(client: &Arc<LobbyClient>, index: usize, link: &Link, kind: Kind) {
    match kind {
        Kind::Tunnel(tunnel) => {
            client.deliver_tunnelled(ClientId::from_number(tunnel.peer), &tunnel.packet)
        }
        Kind::Enrolled(enrolled) => client.state.send_modify(|state| {
            let (link, handle) = (Some(link.clone()), Some(printable(&enrolled.handle)));
            state.directories[index] = DirectoryState { link, handle, ..DirectoryState::default() };
            if let Some(lobby) = state.lobby.clone() {
                state.directories[index].request(0, lobby_request::Kind::Enter(lobby));
            }
        }),
        Kind::LobbyMembers(lobby_members) => {
            client.state.send_modify(|state| state.update_members(index, lobby_members))
        }
        Kind::Answer(answer) if answer.number > 0 => {
            client.state.send_modify(|state| state.directories[index].answer = Some(answer));
        }
        _ => {}
    }
}
