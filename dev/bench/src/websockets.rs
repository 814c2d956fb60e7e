//! Measures a relay and nchan while each writes to many WebSockets. They run at the same time, because
//! the cost of a write varies with whatever else the machine does.

use std::{
    fs,
    net::SocketAddr,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use futures_util::{SinkExt, StreamExt};
use hushnet_arcade::Yard;
use hushnet_base::{LinkId, NetAction};
use hushnet_process::{Process, free_addresses};
use hushnet_proto::{Watch, hello::Purpose};
use hushnet_protocol::admission::hello;
use hushnet_sim::Game;
use hushnet_transport::{
    AnyKey, Url, addresses_of, browser_framing::Kind, random_number, web_client,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    runtime::{Builder, Runtime},
};
use tokio_rustls::TlsConnector;
use tokio_tungstenite::{
    client_async_with_config,
    tungstenite::{Message, protocol::WebSocketConfig},
};

use crate::{
    loop_threads::{rates, until},
    matches::{Server, seat},
    nchan::Nchan,
    recorded_inputs::RecordedInputs,
};

/// How many clients connect at a time.
const CONNECTING: usize = 32;

/// The clients, and how often each is written to.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub watchers: usize,
    pub messages_per_second: usize,
    pub has_tls: bool,
    pub time: Duration,
}

/// What a server has spent on a load. The figures include the whole process.
pub(crate) struct Costs {
    pub micros_per_message: f64,
    pub kibibytes_per_watcher: f64,
}

#[derive(Default)]
struct Received {
    messages: AtomicU64,
    bytes: AtomicU64,
    disconnects: AtomicU64,
}

/// Clients that count what they receive, on one thread. Dropping them disconnects them.
struct Readers {
    _runtime: Runtime,
    received: Arc<Received>,
}

/// Writes a self-signed `certificate.pem` and its `certificate.key`.
fn write_certificate(folder: &Path) -> Result<()> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    fs::write(folder.join("certificate.pem"), made.cert.pem())?;
    Ok(fs::write(folder.join("certificate.key"), made.signing_key.serialize_pem())?)
}

async fn read(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    first_messages: Vec<Message>,
    received: Arc<Received>,
) -> Result<()> {
    let config = Some(WebSocketConfig::default().read_buffer_size(1024));
    let (mut socket, _) = client_async_with_config("ws://localhost/link", stream, config).await?;
    for message in first_messages {
        socket.send(message).await?;
    }
    tokio::spawn(async move {
        while let Some(Ok(message)) = socket.next().await {
            received.messages.fetch_add(message.is_binary().into(), Relaxed);
            received.bytes.fetch_add(message.len() as u64, Relaxed);
        }
        received.disconnects.fetch_add(1, Relaxed);
    });
    Ok(())
}

impl Readers {
    /// Connects to `/link`. Each client starts by sending what `first_messages` returns.
    fn connect(
        address: SocketAddr,
        load: &Load,
        first_messages: impl Fn() -> Vec<Message>,
    ) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let mut tls = web_client();
        tls.dangerous().set_certificate_verifier(Arc::new(AnyKey));
        let (tls, received) = (TlsConnector::from(Arc::new(tls)), Arc::<Received>::default());
        let connect = async |_| {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            if load.has_tls {
                let stream = tls.connect("localhost".try_into()?, stream).await?;
                read(stream, first_messages(), received.clone()).await
            } else {
                read(stream, first_messages(), received.clone()).await
            }
        };
        let clients = futures_util::stream::iter(0..load.watchers).map(connect);
        let outcomes: Vec<_> = runtime.block_on(clients.buffer_unordered(CONNECTING).collect());
        outcomes.into_iter().collect::<Result<()>>()?;
        Ok(Self { _runtime: runtime, received })
    }

    fn messages(&self) -> f64 {
        self.received.messages.load(Relaxed) as f64
    }

    /// The mean size of the messages that arrive in the next `time`.
    fn message_bytes(&self, time: Duration) -> Result<usize> {
        let bytes = || self.received.bytes.load(Relaxed) as f64;
        let [bytes, messages] = rates(time, || Ok([bytes(), self.messages()]))?;
        Ok((bytes / messages).round() as usize)
    }

    /// The costs of the process that writes to the clients, given its CPU time and its messages per
    /// second.
    fn costs(&self, server: &Process, load: &Load, [seconds, messages]: [f64; 2]) -> Result<Costs> {
        let disconnects = self.received.disconnects.load(Relaxed);
        ensure!(messages > 0.0 && disconnects == 0, "the clients were not served");
        Ok(Costs {
            micros_per_message: seconds * 1e6 / messages,
            kibibytes_per_watcher: server.usage()?.1 / load.watchers as f64,
        })
    }
}

/// A browser's secret and hello.
fn first_messages(url: &Url) -> Vec<Message> {
    let secret: Vec<_> = (0..4).flat_map(|_| random_number().to_le_bytes()).collect();
    let watch = Purpose::Watch(Watch::default());
    let NetAction::Send(.., hello) = hello(LinkId(0), Yard::ID, url.area(), watch) else {
        unreachable!("a hello is a message")
    };
    let framed = |message: &[u8]| Message::binary([&[Kind::Ordered as u8], message].concat());
    vec![framed(&secret), framed(&hello)]
}

/// Measures a relay whose host has players that play `inputs`, and nchan with messages of the same
/// size. Returns their costs in that order.
pub(crate) fn compare(inputs: &RecordedInputs, load: &Load) -> Result<[Costs; 2]> {
    let (host, data) = (Server::start("")?, tempfile::tempdir()?);
    let players = seat(&host.url, inputs, None)?;
    write_certificate(data.path())?;
    let [address] = free_addresses()?;
    let flags = format!(
        "--upstream {} --key {} --http {address} --writes-per-second {} \
         --certificate {3}/certificate.pem --certificate-key {3}/certificate.key",
        addresses_of(&host.url),
        host.key().display(),
        load.watchers * load.messages_per_second,
        data.path().display(),
    );
    let (relay, url) = Process::listen("relay", data.path(), &flags)?;
    let url: Url = url.parse()?;
    until("the relay listens", || std::net::TcpStream::connect(address).is_ok())?;
    let nchan = Nchan::start(data.path(), load)?;
    let theirs = Readers::connect(nchan.address, load, Vec::new)?;
    let ours = Readers::connect(address, load, || first_messages(&url))?;
    let read =
        || Ok([relay.usage()?.0, ours.messages(), nchan.process.usage()?.0, theirs.messages()]);
    let message_bytes = ours.message_bytes(load.time / 4)?;
    let rates = nchan.publish_during(load, message_bytes, || rates(load.time, read))?;
    players.finish()?;
    Ok([
        ours.costs(&relay, load, [rates[0], rates[1]])?,
        theirs.costs(&nchan.process, load, [rates[2], rates[3]])?,
    ])
}
