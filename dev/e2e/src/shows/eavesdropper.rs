//! A client that keeps every byte that a server sends it.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use hushnet::{Game, Url};
use hushnet_ball::Ball;
use hushnet_base::{Channel, Conditions, LinkId, NetAction, NetEvent};
use hushnet_proto::{
    ClientMessage, Fact, ServerMessage, client_message, hello::Purpose, server_message::Kind,
};
use hushnet_protocol::{PlayerTable, admission::hello_with};
use hushnet_runtime::runtime;
use hushnet_transport::{Dialer, Identity, Link};
use parking_lot::Mutex;
use prost::Message;

type Received = (Channel, Vec<u8>);

/// One link to an area of `ball`.
pub struct Eavesdropper {
    link: Link,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Eavesdropper {
    /// Dials, and sends a hello.
    pub fn connect(url: &Url, ticket: String, purpose: Purpose) -> Result<Self> {
        let dialer = Dialer {
            identity: Identity::generate(),
            url: url.clone(),
            socket: None,
            conditions: Conditions::default(),
        };
        let (link, reader) =
            runtime().block_on(dialer.dial(None)).map_err(|cause| anyhow!("{cause:?}"))?;
        let hello = hello_with(LinkId(0), Ball::ID, url.area(), purpose, [ticket, String::new()]);
        if let NetAction::Send(_, channel, message) = hello {
            link.send(channel, message);
        }
        let received = Arc::new(Mutex::new(Vec::new()));
        let kept = received.clone();
        runtime().spawn(reader.run(move |event| {
            if let NetEvent::Received(channel, bytes) = event {
                kept.lock().push((channel, bytes.to_vec()));
            }
            async {}
        }));
        Ok(Self { link, received })
    }

    /// Sends a message on the ordered stream.
    pub fn send(&self, kind: client_message::Kind) {
        self.link.send(Channel::Stream, ClientMessage { kind: Some(kind) }.encode_to_vec().into());
    }

    /// Whether any message has had this text in it.
    pub fn has_heard(&self, text: &str) -> bool {
        let has_text = |bytes: &[u8]| bytes.windows(text.len()).any(|part| part == text.as_bytes());
        self.received.lock().iter().any(|(_, bytes)| has_text(bytes))
    }

    /// The encoded snapshots so far.
    pub fn snapshots(&self) -> Vec<Vec<u8>> {
        let received = self.received.lock();
        let snapshots = received.iter().filter(|(channel, _)| *channel == Channel::Bulk);
        snapshots.map(|(_, bytes)| bytes.clone()).collect()
    }

    /// All other messages so far.
    pub fn messages(&self) -> Result<Vec<Kind>> {
        let received = self.received.lock();
        let others = received.iter().filter(|(channel, _)| *channel != Channel::Bulk);
        let all: Vec<_> =
            others.map(|(_, bytes)| ServerMessage::decode(&bytes[..])).collect::<Result<_, _>>()?;
        Ok(all.into_iter().filter_map(|message| message.kind).collect())
    }

    /// The facts in a watcher's feed so far, each with its tick.
    pub fn facts(&self) -> Result<Vec<Fact>> {
        let (mut facts, mut table) = (Vec::new(), PlayerTable::default());
        for message in self.messages()? {
            let Kind::Feed(feed) = message else { continue };
            for batch in table.unpack_feed(&feed).map_err(|cause| anyhow!("{cause}"))? {
                let first = batch.first_tick;
                facts.extend(
                    batch.facts.into_iter().map(|fact| Fact { tick: first + fact.tick, ..fact }),
                );
            }
        }
        Ok(facts)
    }
}
