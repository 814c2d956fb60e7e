//! The ways in which a watcher can connect, and what the watchers of one test share for them.

mod websocket;
mod webtransport;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use hushnet_base::{Channel, CloseReason, Error, ErrorKind, NetEvent};
use hushnet_http::{Fetcher, WebUrl, body_of, client_for, describe};
use hushnet_peer::OtherTransport;
use hushnet_runtime::wait;
use hushnet_transport::{
    DialError, SharedSocket, addresses_of, browser_client,
    browser_framing::{Kind, decode_close_reason},
    random_number,
};
use serde::Deserialize;

use crate::LoadSettings;

/// How many watchers share one HTTP client. Over HTTP/2 they then share one connection, and servers
/// allow about 100 requests on each.
const PER_CLIENT: usize = 64;
const EVENT_INFO_BYTES: usize = 64 << 10;
const EVENT_INFO_TIMEOUT: Duration = Duration::from_secs(5);

/// How a watcher gets the feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// A native link.
    Quic,
    /// A browser's link over UDP.
    WebTransport,
    /// A browser's link over TCP.
    WebSocket,
    /// Segments.
    Http,
}

impl Transport {
    /// Every transport.
    pub const ALL: [Self; 4] = [Self::Quic, Self::WebTransport, Self::WebSocket, Self::Http];

    /// The name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Quic => "quic",
            Self::WebTransport => "webtransport",
            Self::WebSocket => "websocket",
            Self::Http => "http",
        }
    }
}

/// What one watcher connects with. With neither, it uses QUIC.
#[derive(Default)]
pub struct Equipment {
    /// Opens its links.
    pub transport: Option<OtherTransport>,
    /// Fetches its segments.
    pub fetcher: Option<Fetcher>,
}

/// Hands each watcher of a test its equipment.
pub struct Transports {
    order: Vec<Transport>,
    site: WebUrl,
    /// Where a WebTransport goes unless it is redirected.
    entry: String,
    quic_config: Option<quinn::ClientConfig>,
    fetchers: Vec<Fetcher>,
}

/// What the tester needs of `/event.json`.
#[derive(Deserialize)]
struct EventInfo {
    certificates: Vec<String>,
}

async fn fetch_certificates(site: WebUrl) -> Result<Vec<Vec<u8>>, String> {
    let client =
        client_for(site.url()).no_proxy().timeout(EVENT_INFO_TIMEOUT).build().map_err(describe)?;
    let response = client.get(site.below("event.json")).send().await;
    let response = response.and_then(|response| response.error_for_status()).map_err(describe)?;
    let body = body_of(response, EVENT_INFO_BYTES).await?;
    let info: EventInfo = serde_json::from_slice(&body).map_err(|cause| cause.to_string())?;
    let hashes: Vec<_> = info.certificates.iter().flat_map(hex::decode).collect();
    if hashes.is_empty() { Err("the server offers no WebTransport".to_owned()) } else { Ok(hashes) }
}

/// A new secret, which gives a browser its identity.
pub(crate) fn new_secret() -> Bytes {
    (0..4).flat_map(|_| random_number().to_le_bytes()).collect()
}

fn failed(cause: impl ToString) -> DialError {
    DialError::Failed(CloseReason::new(hushnet_proto::CloseCode::Unspecified, cause))
}

impl Transports {
    /// Prepares the transports that the settings name.
    pub fn new(settings: &LoadSettings) -> Result<Self, Error> {
        let uses = |transport| settings.transports.contains(&transport);
        let entry = addresses_of(&settings.url).split(',').next().unwrap_or_default().to_owned();
        let site =
            settings.web_address.clone().map_or_else(|| format!("http://{entry}/").parse(), Ok)?;
        let (cache, is_direct) =
            (settings.cdn.as_ref().unwrap_or(&site), settings.web_address.is_none());
        if settings.minter.is_some() && (uses(Transport::WebSocket) || uses(Transport::Http)) {
            Fetcher::new(cache, &site, is_direct)?.check_private()?;
        }
        let clients = if uses(Transport::Http) { settings.watchers / PER_CLIENT + 1 } else { 0 };
        let fetchers = (0..clients)
            .map(|_| Fetcher::new(cache, &site, is_direct))
            .collect::<Result<_, _>>()?;
        let certificates =
            uses(Transport::WebTransport).then(|| wait(fetch_certificates(site.clone())));
        let unreachable =
            |cause| Error::new(ErrorKind::Unreachable, format!("cannot use {site}: {cause}"));
        let quic_config = certificates.transpose().map_err(unreachable)?.map(browser_client);
        // Each watcher over TCP takes a file descriptor.
        drop(rlimit::increase_nofile_limit(1 << 22));
        Ok(Self { order: settings.transports.clone(), site, entry, quic_config, fetchers })
    }

    /// The equipment of the watcher with this number. Watchers take the transports in turn.
    pub fn equip(&self, number: usize, socket: &SharedSocket) -> Equipment {
        let transport: OtherTransport =
            match (self.order[number % self.order.len()], &self.quic_config) {
                (Transport::Http, _) => {
                    let fetcher = self.fetchers[number / PER_CLIENT % self.fetchers.len()].clone();
                    return Equipment { transport: None, fetcher: Some(fetcher) };
                }
                (Transport::WebSocket, _) => {
                    let (url, secret) = (self.site.below("link"), new_secret());
                    Arc::new(move |_| Box::pin(websocket::dial(url.clone(), secret.clone())))
                }
                (Transport::WebTransport, Some(config)) => {
                    let (config, socket, entry, secret) =
                        (config.clone(), socket.clone(), self.entry.clone(), new_secret());
                    Arc::new(move |address| {
                        let address = address.unwrap_or_else(|| entry.clone());
                        Box::pin(webtransport::dial(
                            address,
                            config.clone(),
                            socket.clone(),
                            secret.clone(),
                        ))
                    })
                }
                _ => return Equipment::default(),
            };
        Equipment { transport: Some(transport), fetcher: None }
    }
}

/// What a message from a gateway means, if it is one of the ordered stream, a datagram or a close.
fn event_of(message: Bytes) -> Option<NetEvent> {
    match *message {
        [kind, ..] if kind == Kind::Ordered as u8 => {
            Some(NetEvent::Received(Channel::Stream, message.slice(1..)))
        }
        [kind, ..] if kind == Kind::Datagram as u8 => {
            Some(NetEvent::Received(Channel::Datagram, message.slice(1..)))
        }
        [kind, code, ref text @ ..] if kind == Kind::CloseReason as u8 => {
            Some(NetEvent::Closed(decode_close_reason(code.into(), &String::from_utf8_lossy(text))))
        }
        _ => None,
    }
}
