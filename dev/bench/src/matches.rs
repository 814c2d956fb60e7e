//! Players at a tape, on hushnet.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use hushnet_arcade::Yard;
use hushnet_client::{
    InputDelay, Status,
    hosted::{ClientOutput, SessionInput, Update},
};
use hushnet_peer::{Harness, MeshSettings, Peer, PeerBuilder, Probe, connect};
use hushnet_process::Process;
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
    _data: TempDir,
}

impl Server {
    pub fn start(flags: &str) -> Result<Self> {
        let data = tempfile::tempdir()?;
        let (process, url) = Process::listen("serve", data.path(), flags)?;
        Ok(Self { process, url: url.parse()?, _data: data })
    }

    /// Its CPU time so far, in microseconds.
    pub fn micros(&self) -> Result<f64> {
        Ok(self.process.usage()?.0 * 1e6)
    }
}

/// What is played, over which links and for how long.
#[derive(Clone)]
pub(crate) struct Match {
    pub tape: RecordedInputs,
    pub round_trip: Duration,
    pub time: Duration,
    /// See [`crate::Size::calm`].
    pub calm: bool,
}

/// Per player and second.
pub(crate) struct Outcome {
    pub resimulated_ticks: f64,
    pub bytes_sent: f64,
}

fn builder(url: &Url) -> PeerBuilder<Yard> {
    let builder = Peer::builder(url).name("bot").input_delay(InputDelay::fixed(0));
    builder.comes_to_play(true).passive_after(NEVER).connect_timeout(Duration::from_secs(30))
}

fn perform(
    (mut peer, seat, tape): (Peer<Yard>, usize, RecordedInputs),
    mut frames: Frames,
    counts: &Counts,
    strict: bool,
) -> Result<()> {
    let (mut played, mut resimulated) = (0, 0);
    while frames.wait() {
        let status = peer.frame(|_, _| Some(tape.pad(seat, played)))?.status();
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

/// Each peer with its seat on a tape. A `strict` one fails after a mismatch or on a relayed link.
fn cast(parts: Vec<(Peer<Yard>, usize, RecordedInputs)>, strict: bool) -> LoopThreads {
    let mut loop_threads = LoopThreads::default();
    let start = |part| move |frames, counts: &Counts| perform(part, frames, counts, strict);
    loop_threads.add(parts.into_iter().map(start));
    loop_threads
}

/// Seats a tape's players at a server. The probe sees what each of them receives.
pub(crate) fn seat(
    url: &Url,
    tape: &RecordedInputs,
    probe: Option<Probe<Yard>>,
) -> Result<LoopThreads> {
    let join = |seat| {
        let harness = Harness { socket: None, probe: probe.clone() };
        Ok((hushnet_runtime::wait(connect(builder(url), harness))?, seat, tape.clone()))
    };
    cast((0..tape.players()).map(join).collect::<Result<_>>()?, true).ready()
}

impl Match {
    /// `bytes` says what one player has sent so far.
    pub fn measure(&self, loop_threads: LoopThreads, bytes: impl Fn() -> f64) -> Result<Outcome> {
        let loop_threads = loop_threads.ready()?;
        let [ticks, bytes_sent] = rates(self.time, || {
            Ok([loop_threads.counts.resimulated_ticks.load(Relaxed) as f64, bytes()])
        })?;
        loop_threads.finish()?;
        Ok(Outcome { resimulated_ticks: ticks / self.tape.players() as f64, bytes_sent })
    }

    /// The round trip is each player's to the host, so two players are twice as far apart.
    pub fn hosted(&self) -> Result<Outcome> {
        let (server, network) = (Server::start("")?, Network::new(self.round_trip));
        let ((url, host), players) = (network.reroute(&server.url)?, self.tape.players() as f64);
        self.measure(seat(&url, &self.tape, None)?, || network.bytes(Some(host)) / players)
    }

    /// The same with one idle player among the others. Only its bytes are counted.
    pub fn hosted_with_idler(&self) -> Result<Outcome> {
        let server = Server::start("")?;
        let [own, shared] = [(); 2].map(|()| Network::new(self.round_trip));
        let ((idler_url, host), (url, _)) =
            (own.reroute(&server.url)?, shared.reroute(&server.url)?);
        let join = |seat| match seat {
            0 => Ok((builder(&idler_url).connect()?, seat, self.tape.with_stick(Stick::Idle))),
            _ => Ok((builder(&url).connect()?, seat, self.tape.clone())),
        };
        let loop_threads = cast((0..self.tape.players()).map(join).collect::<Result<_>>()?, true);
        self.measure(loop_threads, || own.bytes(Some(host)))
    }

    /// In a full mesh. The server only keeps the lobby.
    pub fn meshed(&self) -> Result<Outcome> {
        let (server, network) = (Server::start("")?, Network::new(self.round_trip));
        let ((url, directory), players) = (network.reroute(&server.url)?, self.tape.players());
        let lobbies = (0..players).map(|_| builder(&url).lobby());
        let mut lobbies = lobbies.collect::<Result<Vec<_>, _>>()?;
        let handle = lobbies[0].handle().to_owned();
        lobbies[0]
            .host(&MeshSettings::default().seats(players).start_in(Duration::from_secs(1)))?;
        lobbies[1..].iter_mut().try_for_each(|lobby| lobby.join(&handle))?;
        until("all are in the lobby", || lobbies[0].members().len() == players)?;
        lobbies[0].start()?;
        until("all have started", || lobbies.iter().all(|lobby| lobby.has_started()))?;
        let parts =
            (0..).zip(lobbies).map(|(seat, lobby)| Ok((lobby.play()?, seat, self.tape.clone())));
        let loop_threads = cast(parts.collect::<Result<_>>()?, self.calm);
        self.measure(loop_threads, || network.bytes(Some(directory)) / players as f64)
    }
}

/// The server's CPU time for each fact that reaches a player, in microseconds.
pub(crate) fn micros_per_fact(tape: &RecordedInputs, time: Duration) -> Result<f64> {
    let server = Server::start(&format!("--seats {}", tape.players()))?;
    let facts = Arc::new(AtomicU64::new(0));
    let counted = facts.clone();
    let probe: Probe<Yard> = Arc::new(move |_, mail| {
        if let ClientOutput::Session(SessionInput::Updates(.., updates)) = mail {
            let news = updates.iter().filter(|update| matches!(update, Update::Fact(..)));
            counted.fetch_add(news.count() as u64, Relaxed);
        }
    });
    let loop_threads = seat(&server.url, tape, Some(probe))?;
    let [micros, facts] = rates(time, || Ok([server.micros()?, facts.load(Relaxed) as f64]))?;
    loop_threads.finish()?;
    Ok(micros / facts)
}
