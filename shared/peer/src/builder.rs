//! A peer's settings, and the wait for its first state.

use std::{
    marker::PhantomData,
    sync::Arc,
    time::{Duration, Instant},
};

use hushnet_base::{Conditions, Error, ErrorKind};
use hushnet_client::{ClientSettings, InputDelay, hosted::Session};
use hushnet_protocol::{Ticket, holder_of};
use hushnet_runtime::wait;
use hushnet_sim::Game;
use hushnet_transport::{
    Dialer, Identity, SharedSocket, Url, addresses_of, fingerprint_of, random_number,
};
use tokio::time::timeout;

use crate::{
    Lobby, Peer,
    bundle_writer::BundleWriter,
    hosted::{Actors, Hosted, PeerResources, Probe},
    peer::{Mode, SNAPSHOT_TIMEOUT},
};

/// What a load test adds to a peer.
pub struct Harness<G: Game> {
    /// A socket to share with other peers.
    pub socket: Option<SharedSocket>,
    /// Its measurements.
    pub probe: Option<Probe<G>>,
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
    game: PhantomData<fn() -> G>,
}

impl<G: Game> Peer<G> {
    /// Connects with the default settings, and blocks until the game's state is here.
    pub fn connect(url: &Url) -> Result<Self, Error> {
        Self::builder(url).connect()
    }

    /// Settings for a peer that will join this URL.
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
            game: PhantomData,
        }
    }

    /// Who this peer is. Store it to be the same player after a restart. The default is a new one.
    pub fn identity(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// What it shows at an event that has tickets. In hosted play the ticket's subject is then who it is.
    pub fn ticket(self, ticket: Ticket) -> Self {
        Self { ticket: Some(ticket), ..self }
    }

    /// What the game is told that its players are called: up to 32 bytes.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// How many players share this peer, from 1 (the default) to 8.
    pub fn local_players(self, local_players: usize) -> Self {
        Self { local_players, ..self }
    }

    /// How many ticks ahead intents apply. The default is 0, and more only while they come late.
    pub fn input_delay(self, input_delay: InputDelay) -> Self {
        Self { input_delay: Some(input_delay), ..self }
    }

    /// How long a player with no intent keeps its seat. The default is 3 s.
    pub fn passive_after(self, passive_after: Duration) -> Self {
        Self { passive_after, ..self }
    }

    /// Says that it comes to play. If there is no room to watch, [`connect`](Self::connect) then
    /// asks for seats, and waits its turn for them, instead of failing.
    pub fn comes_to_play(self, to_play: bool) -> Self {
        Self { to_play, ..self }
    }

    /// How long [`connect`](Self::connect) waits for the server's answer. The default is 5 s.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Adds a round trip, jitter, and a share of lost packets from 0 to 1, to try a game on a
    /// worse network than the real one.
    pub fn condition_link(self, rtt: Duration, jitter: Duration, loss: f64) -> Self {
        Self { conditions: Conditions { rtt, jitter, loss }, ..self }
    }

    /// Saves the evidence of a desync in this folder, for the command `desync`: at most one bundle a
    /// minute, and 16 in the folder. [`Peer::frame`] writes it, and gives an `Event::Bundled`. A hosted
    /// peer then keeps one more copy of the state.
    pub fn desync_bundles(mut self, folder: impl Into<std::path::PathBuf>) -> Self {
        self.bundle_writer.folder = Some(folder.into());
        self
    }

    /// In a mesh, also compares checkpoints that are not final yet, with neighbours who do the same.
    /// It finds non-determinism a little sooner, for one more hash of the state each second.
    pub fn open_hashes(self, open_hashes: bool) -> Self {
        Self { open_hashes, ..self }
    }

    /// Registers the name with the URL's directories, to find others for a game with no host. It
    /// blocks until one of them has answered.
    pub fn lobby(self) -> Result<Lobby<G>, Error> {
        if !self.conditions.is_perfect() {
            return Err(Error::new(
                ErrorKind::Invalid,
                "the links of a mesh cannot be conditioned",
            ));
        }
        let (settings, identity) = self.settings(InputDelay::for_mesh())?;
        // The peers of a mesh know each other by their keys alone.
        let settings = ClientSettings { client: fingerprint_of(&identity).client(), ..settings };
        Lobby::connect(
            self.url,
            identity,
            settings,
            (self.open_hashes, self.bundle_writer),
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

    /// Connects, and blocks until the game's state is here. The peer starts out watching.
    pub fn connect(self) -> Result<Peer<G>, Error> {
        wait(connect(self, Harness { socket: None, probe: None }))
    }
}

/// [`PeerBuilder::connect`], for code on the runtime.
pub async fn connect<G: Game>(
    builder: PeerBuilder<G>,
    harness: Harness<G>,
) -> Result<Peer<G>, Error> {
    let (settings, identity) = builder.settings(InputDelay::default())?;
    let PeerBuilder { url, conditions, .. } = builder;
    conditions.validate()?;

    let address = addresses_of(&url).to_owned();
    let dialer = Dialer { url, identity, socket: harness.socket, conditions };
    let kit = Arc::new(PeerResources {
        dialer,
        probe: harness.probe,
        tasks: Default::default(),
        origin: Instant::now(),
    });
    let home = Actors::start(settings.clone(), None, kit).await;
    let session = &home.session;
    if builder.to_play {
        session.with(Session::insist);
    }

    let answered: fn(&Session<G>) -> bool = |session| session.rules().is_some();
    let loaded: fn(&Session<G>) -> bool = |session| session.timeline().is_some();
    let stages = [(answered, builder.timeout, "answer"), (loaded, SNAPSHOT_TIMEOUT, "snapshot")];
    for (reached, limit, awaited) in stages {
        let over = session.until(|s| (reached(s) || s.check().is_err()).then_some(()));
        if timeout(limit, home.supervisor.stopped().run_until_cancelled(over)).await.is_err() {
            let silence = format!("no {awaited} within {:.1} s", limit.as_secs_f64());
            let cause = session.read(|s| s.outage().map_or(silence, str::to_owned));
            return Err(Error::new(
                ErrorKind::Unreachable,
                format!("cannot reach {address}: {cause}"),
            ));
        }
        home.check().and_then(|()| session.read(Session::check))?;
    }
    let players = settings.players();
    Ok(Peer::new(
        Mode::Hosted(Box::new(Hosted::new(home.into(), settings))),
        players,
        builder.bundle_writer,
    ))
}
