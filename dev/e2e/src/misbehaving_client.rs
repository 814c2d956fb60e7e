//! Clients of the arcade game that misbehave.

use std::{sync::mpsc, time::Duration};

use anyhow::{Result, anyhow};
use hushnet_arcade::Yard;
use hushnet_base::{Channel, Conditions, LinkId, NetAction, NetEvent};
use hushnet_proto::{ClientMessage, Ping, Play, Watch, client_message::Kind, hello::Purpose};
use hushnet_protocol::admission::hello;
use hushnet_runtime::runtime;
use hushnet_sim::Game;
use hushnet_transport::{Dialer, Identity, Link, Reader, SharedSocket};
use prost::Message;

/// A link on which a hello has been sent. Nothing reads from it until [`listen`](Self::listen).
pub struct MisbehavingClient(Link, Reader);

impl MisbehavingClient {
    /// Dials the server, and sends a hello with any purpose.
    pub fn claim(url: &str, purpose: Purpose) -> Result<Self> {
        let (url, socket) = (url.parse()?, Some(SharedSocket::with_receive_window(1024)));
        let dialer = Dialer {
            identity: Identity::generate(),
            url,
            socket,
            conditions: Conditions::default(),
        };
        let (link, reader) =
            runtime().block_on(dialer.dial(None)).map_err(|cause| anyhow!("{cause:?}"))?;
        if let NetAction::Send(_, channel, message) =
            hello(LinkId(0), Yard::ID, dialer.url.area(), purpose)
        {
            link.send(channel, message);
        }
        Ok(Self(link, reader))
    }

    /// A player that sends 20,000 pings at once.
    pub fn flood(url: &str) -> Result<Self> {
        let client = Self::claim(url, Purpose::Play(Play::default()))?;
        let ping = ClientMessage { kind: Some(Kind::Ping(Ping::default())) }.encode_to_vec();
        (0..20_000).for_each(|_| client.0.send(Channel::Stream, ping.clone().into()));
        Ok(client)
    }

    /// A watcher that keeps its link alive, and never reads.
    pub fn deaf(url: &str) -> Result<Self> {
        let client = Self::claim(url, Purpose::Watch(Watch::default()))?;
        let link = client.0.clone();
        runtime().spawn(async move {
            for _ in 0..60 {
                tokio::time::sleep(Duration::from_secs(2)).await;
                let silence = ClientMessage { kind: Some(Kind::CrowdInput(Default::default())) };
                link.send(Channel::Datagram, silence.encode_to_vec().into());
            }
        });
        Ok(client)
    }

    /// Starts reading. The channel yields the close reason once the server has closed the link.
    pub fn listen(self) -> mpsc::Receiver<String> {
        let (tell, reason) = mpsc::channel();
        runtime().spawn(self.1.run(move |event| {
            if let NetEvent::Closed(close_reason) = event {
                drop(tell.send(close_reason.reason));
            }
            async {}
        }));
        reason
    }
}
