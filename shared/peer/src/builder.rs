//! The builder that configures and connects a [`Peer`].

use std::{
    marker::PhantomData,
    sync::Arc,
    time::{Duration, Instant},
};

use hushnet_base::{Conditions, Error, ErrorKind};
use hushnet_client::{ClientSettings, FeedChoice, InputDelay, hosted::Session};
use hushnet_protocol::{Ticket, holder_of};
use hushnet_runtime::wait;
use hushnet_sim::Game;
use hushnet_transport::{
    Dialer, Identity, SharedSocket, Url, addresses_of, fingerprint_of, random_number,
};
use tokio::time::timeout;

use crate::{
    Connecting, Connector, Lobby, OtherTransport, Peer,
    bundle_writer::BundleWriter,
    hosted::{Actors, Hosted, PeerResources, Probe},
    peer::{Mode, SNAPSHOT_TIMEOUT},
};

/// Extra options for a peer in a load test or a benchmark.
pub struct Harness<G: Game> {
    /// A socket to share with other peers.
    pub socket: Option<SharedSocket>,
    /// A callback that observes the peer's internal messages.
    pub probe: Option<Probe<G>>,
    /// The transport of all links, if it is not QUIC.
    pub transport: Option<OtherTransport>,
    /// If this is set, the peer gets the feed only as segments, and through this.
    #[cfg(feature = "http")]
    pub fetcher: Option<hushnet_http::Fetcher>,
}

impl<G: Game> Default for Harness<G> {
    fn default() -> Self {
        Self {
            socket: None,
            probe: None,
            transport: None,
            #[cfg(feature = "http")]
            fetcher: None,
        }
    }
}

/// Settings for a [`Peer`]. They are checked by [`connect`](Self::connect).
#[must_use]
pub struct PeerBuilder<G: Game> {
    url: Url,
    identity: Option<Identity>,
    ticket: Option<Ticket>,
    name: String,
    local_players: usize,
    input_delay: Option<InputDelay>,
    passive_after: Duration,
    to_play: bool,
    open_hashes: bool,
    timeout: Duration,
    conditions: Conditions,
    bundle_writer: BundleWriter,
    #[cfg(feature = "http")]
    web: crate::web_addresses::WebAddresses,
    game: PhantomData<fn() -> G>,
}

impl<G: Game> Peer<G> {
    /// Connects with the default settings, and blocks until the game's state has arrived.
    pub fn connect(url: &Url) -> Result<Self, Error> {
        Self::builder(url).connect()
    }

    /// Creates a builder for a peer that will join `url`.
    pub fn builder(url: &Url) -> PeerBuilder<G> {
        PeerBuilder::new(url.clone())
    }
}

impl<G: Game> PeerBuilder<G> {
    pub(crate) fn new(url: Url) -> Self {
        Self {
            url,
            identity: None,
            ticket: None,
            name: String::new(),
            local_players: 1,
            input_delay: None,
            passive_after: ClientSettings::PASSIVE_AFTER,
            to_play: false,
            open_hashes: false,
            timeout: Duration::from_secs(5),
            conditions: Conditions::default(),
            bundle_writer: BundleWriter::default(),
            #[cfg(feature = "http")]
            web: Default::default(),
            game: PhantomData,
        }
    }

    /// Sets the peer's identity. Store the identity to be the same player after a restart. By
    /// default, a new one is generated.
    pub fn identity(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// Sets the ticket to present to servers that require one. In hosted play, the ticket's subject
    /// then replaces the identity as the source of the player's id.
    pub fn ticket(self, ticket: Ticket) -> Self {
        Self { ticket: Some(ticket), ..self }
    }

    /// Sets the name that the game sees for this peer's players, of up to 32 bytes.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// How many players share this peer, from 1 (the default) to 8.
    pub fn local_players(self, local_players: usize) -> Self {
        Self { local_players, ..self }
    }

    /// How many ticks after its frame an intent applies. By default the delay is 0, and grows only
    /// while inputs would arrive late.
    pub fn input_delay(self, input_delay: InputDelay) -> Self {
        Self { input_delay: Some(input_delay), ..self }
    }

    /// How long a player with no intent keeps its seat. The default is 3 s.
    pub fn passive_after(self, passive_after: Duration) -> Self {
        Self { passive_after, ..self }
    }

    /// Declares that the peer intends to play. If the server has no room for another watcher,
    /// [`connect`](Self::connect) then requests seats and waits in the queue, instead of failing.
    pub fn comes_to_play(self, to_play: bool) -> Self {
        Self { to_play, ..self }
    }

    /// Watches through the cache at this URL, and takes a link only to play or if the cache keeps
    /// failing. Votes go there too, unless [`web_address`](Self::web_address) is set.
    #[cfg(feature = "http")]
    pub fn cdn(mut self, url: impl Into<String>) -> Self {
        self.web.cdn = Some(url.into());
        self
    }

    /// The URL of the event's page, such as `https://play.example.org`. With it, the peer can show
    /// [replays](Peer::start_replay), and watches over HTTP if there is no room for a link.
    #[cfg(feature = "http")]
    pub fn web_address(mut self, url: impl Into<String>) -> Self {
        self.web.server = Some(url.into());
        self
    }

    /// How long [`connect`](Self::connect) waits for the server's answer. The default is 5 s.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Adds round-trip time, jitter and packet loss (from 0 to 1), to test a game on a worse
    /// network than the real one.
    pub fn condition_link(self, rtt: Duration, jitter: Duration, loss: f64) -> Self {
        Self { conditions: Conditions { rtt, jitter, loss }, ..self }
    }

    /// Saves a bundle with the evidence of each desync in this folder, for the `desync` command. At
    /// most one bundle is saved a minute, and the folder holds at most 16.
    ///
    /// [`Peer::frame`] writes the bundle, and reports it as an `Event::Bundled`. With this option,
    /// a hosted peer keeps one more copy of the state.
    pub fn desync_bundles(mut self, folder: impl Into<std::path::PathBuf>) -> Self {
        self.bundle_writer.folder = Some(folder.into());
        self
    }

    /// In a mesh, also compares checkpoints that are not final yet, with neighbours that enable
    /// this too. This detects non-determinism a little sooner, at the cost of hashing the state
    /// once more each second.
    pub fn open_hashes(self, open_hashes: bool) -> Self {
        Self { open_hashes, ..self }
    }

    /// Registers the peer's name with the URL's directories, to find other players for a game with
    /// no host. Blocks until one directory has answered.
    pub fn lobby(self) -> Result<Lobby<G>, Error> {
        if !self.conditions.is_perfect() {
            return Err(Error::new(
                ErrorKind::Invalid,
                "the links of a mesh cannot be conditioned",
            ));
        }
        let (settings, identity) = self.settings(InputDelay::for_mesh())?;
        // Mesh peers identify each other by their keys, so a ticket's subject does not apply.
        let settings = ClientSettings { client: fingerprint_of(&identity).client(), ..settings };
        Lobby::connect(
            self.url,
            identity,
            settings,
            self.open_hashes,
            self.bundle_writer,
            self.timeout,
        )
    }

    fn settings(&self, default_delay: InputDelay) -> Result<(ClientSettings, Identity), Error> {
        let identity = self.identity.clone().unwrap_or_else(Identity::generate);
        let own = || (fingerprint_of(&identity).client(), String::new());
        let (client, ticket) = self.ticket.as_ref().map_or_else(own, holder_of);
        let settings = ClientSettings {
            ticket,
            name: self.name.clone(),
            local_players: self.local_players,
            input_delay: self.input_delay.unwrap_or(default_delay),
            passive_after: self.passive_after,
            keeps_evidence: self.bundle_writer.folder.is_some(),
            ..ClientSettings::new(self.url.area().clone(), client, random_number())
        };
        settings.validate()?;
        Ok((settings, identity))
    }

    /// Connects, and blocks until the game's state has arrived. The peer starts out watching.
    pub fn connect(self) -> Result<Peer<G>, Error> {
        wait(connect(self, Harness::default()))
    }

    /// Starts to connect in the background, and returns at once.
    pub fn start_connecting(self) -> Connecting<G> {
        Connecting::spawn(connect(self, Harness::default()))
    }
}

/// The async form of [`PeerBuilder::connect`].
pub async fn connect<G: Game>(
    builder: PeerBuilder<G>,
    harness: Harness<G>,
) -> Result<Peer<G>, Error> {
    let (settings, identity) = builder.settings(InputDelay::default())?;
    #[cfg(feature = "http")]
    let (settings, fetcher) = {
        let mut settings = settings;
        let fetcher = builder.web.apply(&mut settings)?;
        if harness.fetcher.is_some() {
            settings.feed = FeedChoice::Segments;
        }
        let fetcher = harness.fetcher.or(fetcher);
        if fetcher.is_some() {
            settings.credential = hushnet_transport::credential_of(&identity, G::ID);
        }
        (settings, fetcher)
    };
    let PeerBuilder { url, conditions, .. } = builder;
    conditions.validate()?;

    // The causes of other transports' failures name their own addresses.
    let is_native = harness.transport.is_none()
        && !matches!(settings.feed, FeedChoice::Segments | FeedChoice::PreferSegments);
    let address = if is_native { addresses_of(&url).to_owned() } else { "the event".to_owned() };
    let dialer = Dialer { url, identity, socket: harness.socket, conditions };
    let resources = Arc::new(PeerResources {
        connector: Connector {
            dialer,
            transport: harness.transport,
            #[cfg(feature = "http")]
            fetcher,
        },
        probe: harness.probe,
        tasks: Default::default(),
        origin: Instant::now(),
    });
    let actors = Actors::start(settings.clone(), None, resources).await;
    let session = &actors.session;
    if builder.to_play {
        session.with(Session::play_if_feed_fails);
    }

    let answered: fn(&Session<G>) -> bool = |session| session.rules().is_some();
    let loaded: fn(&Session<G>) -> bool = |session| session.timeline().is_some();
    let stages = [(answered, builder.timeout, "answer"), (loaded, SNAPSHOT_TIMEOUT, "snapshot")];
    for (reached, limit, awaited) in stages {
        let finished = session.until(|s| (reached(s) || s.check().is_err()).then_some(()));
        if timeout(limit, actors.supervisor.stopped().run_until_cancelled(finished)).await.is_err()
        {
            let timed_out = format!("no {awaited} within {:.1} s", limit.as_secs_f64());
            let cause = session.read(|s| s.outage().map_or(timed_out, str::to_owned));
            return Err(Error::new(
                ErrorKind::Unreachable,
                format!("cannot reach {address}: {cause}"),
            ));
        }
        actors.check().and_then(|()| session.read(Session::check))?;
    }
    let players = settings.players();
    Ok(Peer::new(
        Mode::Hosted(Box::new(Hosted::new(actors.into(), settings))),
        players,
        builder.bundle_writer,
    ))
}
