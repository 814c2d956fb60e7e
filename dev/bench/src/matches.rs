//! Plays recorded inputs on hushnet, in a hosted game or a mesh.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use hushnet_arcade::{Pad, Yard};
use hushnet_client::{
    InputDelay, Status,
    hosted::{ClientOutput, SessionInput, Update},
};
use hushnet_peer::{Harness, MeshSettings, Peer, PeerBuilder, Probe, connect};
use hushnet_process::Process;
use hushnet_sim::Game;
use hushnet_transport::Url;
use tempfile::TempDir;

use crate::{
    loop_threads::{Counts, Frames, LoopThreads, rates, until},
    network::Network,
    recorded_inputs::{RecordedInputs, Stick},
};

/// Longer than any run, so that an idle player keeps its seat.
const NEVER: Duration = Duration::from_secs(3600);

/// A real `hushnet serve`.
pub(crate) struct Server {
    pub process: Process,
    pub url: Url,
    data: TempDir,
}

impl Server {
    pub fn start(flags: &str) -> Result<Self> {
        let data = tempfile::tempdir()?;
        let (process, url) = Process::listen("serve", data.path(), flags)?;
        Ok(Self { process, url: url.parse()?, data })
    }

    /// The file with the event's key.
    pub fn key(&self) -> PathBuf {
        self.data.path().join("key")
    }

    /// The server's CPU time so far, in microseconds.
    pub fn micros(&self) -> Result<f64> {
        Ok(self.process.usage()?.0 * 1e6)
    }
}

/// The inputs, the round trip and the length of one measured match.
#[derive(Clone)]
pub(crate) struct Match {
    pub inputs: RecordedInputs,
    pub round_trip: Duration,
    pub time: Duration,
    /// See [`crate::Size::is_machine_idle`].
    pub is_machine_idle: bool,
}

/// A match's figures, per player and per second.
pub(crate) struct Outcome {
    pub resimulated_ticks: f64,
    pub bytes_sent: f64,
}

pub(crate) fn builder<G: Game>(url: &Url) -> PeerBuilder<G> {
    let builder = Peer::builder(url).name("bot").input_delay(InputDelay::fixed(0));
    builder.comes_to_play(true).passive_after(NEVER).connect_timeout(Duration::from_secs(30))
}

fn run_player<G: Game<Input = Pad>>(
    (mut peer, seat, inputs): (Peer<G>, usize, RecordedInputs),
    mut frames: Frames,
    counts: &Counts,
    strict: bool,
) -> Result<()> {
    let (mut played, mut resimulated) = (0, 0);
    while frames.wait() {
        let status = peer.frame(|_, _| Some(inputs.pad(seat, played)))?.status();
        counts.playing.fetch_add(u64::from(played == 0 && status == Status::Playing), Relaxed);
        played += usize::from(played > 0 || status == Status::Playing);
        let before = std::mem::replace(&mut resimulated, peer.stats().resimulated_ticks);
        counts.resimulated_ticks.fetch_add(resimulated - before, Relaxed);
    }
    let stats = peer.stats();
    let undisturbed = stats.hash_mismatches == 0 && stats.mesh_links_relayed == 0;
    ensure!(undisturbed || !strict, "a peer has {stats:?}");
    Ok(())
}

/// Starts a game loop for each peer, which plays one seat of its recorded inputs. With `strict`, a
/// loop fails if its peer has had a hash mismatch or has a relayed link.
pub(crate) fn start_players<G: Game<Input = Pad>>(
    peers: Vec<(Peer<G>, usize, RecordedInputs)>,
    strict: bool,
) -> LoopThreads {
    let mut loop_threads = LoopThreads::default();
    let start = |player| move |frames, counts: &Counts| run_player(player, frames, counts, strict);
    loop_threads.add(peers.into_iter().map(start));
    loop_threads
}

/// Seats one player for each seat of `inputs` at a server. The probe sees what each of them
/// receives.
pub(crate) fn seat(
    url: &Url,
    inputs: &RecordedInputs,
    probe: Option<Probe<Yard>>,
) -> Result<LoopThreads> {
    let join = |seat| {
        let harness = Harness { probe: probe.clone(), ..Harness::default() };
        Ok((hushnet_runtime::wait(connect(builder(url), harness))?, seat, inputs.clone()))
    };
    start_players((0..inputs.players()).map(join).collect::<Result<_>>()?, true).ready()
}

impl Match {
    /// Measures the running loops. `bytes` returns how many bytes one player has sent so far.
    pub fn measure(&self, loop_threads: LoopThreads, bytes: impl Fn() -> f64) -> Result<Outcome> {
        let loop_threads = loop_threads.ready()?;
        let [ticks, bytes_sent] = rates(self.time, || {
            Ok([loop_threads.counts.resimulated_ticks.load(Relaxed) as f64, bytes()])
        })?;
        loop_threads.finish()?;
        Ok(Outcome { resimulated_ticks: ticks / self.inputs.players() as f64, bytes_sent })
    }

    /// Plays on a server. The round trip is between each player and the host, so two players are
    /// twice as far from each other.
    pub fn hosted(&self) -> Result<Outcome> {
        let (server, network) = (Server::start("")?, Network::new(self.round_trip));
        let ((url, host), players) = (network.reroute(&server.url)?, self.inputs.players() as f64);
        self.measure(seat(&url, &self.inputs, None)?, || network.bytes(Some(host)) / players)
    }

    /// Like [`hosted`](Self::hosted). Returns the packets and the bytes that one player sends and
    /// receives per second.
    pub fn hosted_traffic(&self) -> Result<[f64; 2]> {
        let (server, network) = (Server::start("")?, Network::new(self.round_trip));
        let loop_threads = seat(&network.reroute(&server.url)?.0, &self.inputs, None)?;
        let traffic = rates(self.time, || Ok([network.packets(), network.bytes(None)]))?;
        loop_threads.finish().map(|()| traffic.map(|all| all / self.inputs.players() as f64))
    }

    /// Like [`hosted`](Self::hosted), but one player is idle, and only its bytes are counted.
    pub fn hosted_with_idler(&self) -> Result<Outcome> {
        let server = Server::start("")?;
        let [own, shared] = [(); 2].map(|()| Network::new(self.round_trip));
        let ((idler_url, host), (url, _)) =
            (own.reroute(&server.url)?, shared.reroute(&server.url)?);
        let join = |seat| match seat {
            0 => Ok((
                builder::<Yard>(&idler_url).connect()?,
                seat,
                self.inputs.with_stick(Stick::Idle),
            )),
            _ => Ok((builder(&url).connect()?, seat, self.inputs.clone())),
        };
        let loop_threads =
            start_players((0..self.inputs.players()).map(join).collect::<Result<_>>()?, true);
        self.measure(loop_threads, || own.bytes(Some(host)))
    }

    /// Plays in a full mesh. The server only keeps the lobby.
    pub fn meshed(&self) -> Result<Outcome> {
        let (server, network) = (Server::start("")?, Network::new(self.round_trip));
        let ((url, directory), players) = (network.reroute(&server.url)?, self.inputs.players());
        let lobbies = (0..players).map(|_| builder::<Yard>(&url).lobby());
        let mut lobbies = lobbies.collect::<Result<Vec<_>, _>>()?;
        let handle = lobbies[0].handle().to_owned();
        lobbies[0]
            .host(&MeshSettings::default().seats(players).start_in(Duration::from_secs(1)))?;
        lobbies[1..].iter_mut().try_for_each(|lobby| lobby.join(&handle))?;
        until("all are in the lobby", || lobbies[0].members().len() == players)?;
        lobbies[0].start()?;
        until("all have started", || lobbies.iter().all(|lobby| lobby.has_started()))?;
        let peers =
            (0..).zip(lobbies).map(|(seat, lobby)| Ok((lobby.play()?, seat, self.inputs.clone())));
        let loop_threads = start_players(peers.collect::<Result<_>>()?, self.is_machine_idle);
        self.measure(loop_threads, || network.bytes(Some(directory)) / players as f64)
    }
}

/// The server's CPU time for each fact that reaches a player, in microseconds.
pub(crate) fn micros_per_fact(inputs: &RecordedInputs, time: Duration) -> Result<f64> {
    let server = Server::start(&format!("--seats {}", inputs.players()))?;
    let facts = Arc::new(AtomicU64::new(0));
    let counted = facts.clone();
    let probe: Probe<Yard> = Arc::new(move |_, output| {
        if let ClientOutput::Session(SessionInput::Updates(.., updates)) = output {
            let new_facts = updates.iter().filter(|update| matches!(update, Update::Fact(..)));
            counted.fetch_add(new_facts.count() as u64, Relaxed);
        }
    });
    let loop_threads = seat(&server.url, inputs, Some(probe))?;
    let [micros, facts] = rates(time, || Ok([server.micros()?, facts.load(Relaxed) as f64]))?;
    loop_threads.finish()?;
    Ok(micros / facts)
}
