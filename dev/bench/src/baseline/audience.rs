//! A GGRS host and its spectators.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use ggrs::{GgrsError, PlayerType};
use parking_lot::Mutex;

use super::{GgrsPeer, Socket, builder};
use crate::{
    loop_threads::{Counts, Frames, LoopThreads, p99, rates},
    network::Network,
    packet_cost::thread_time,
    recorded_inputs::{RATE, RecordedInputs},
};

/// What one spectator costs the host.
pub(crate) struct Costs {
    /// Microseconds of CPU time per second.
    pub micros: f64,
    /// The host's heap, without the allocator's own overhead.
    pub kibibytes: f64,
    /// Bytes per second in both directions, or 0 if they were not counted.
    pub bytes: f64,
    /// The 99th percentile of the time from a frame on the host until the first spectator has it.
    pub delay_ms: f64,
}

#[derive(Default)]
struct Measurements {
    /// When the host ran each frame.
    frames: Vec<Instant>,
    host_time: Duration,
    host_bytes: i64,
    delays: Vec<Duration>,
    /// How many frames all spectators together have received.
    frames_received: usize,
}

/// Measures what spectators cost a host. All players are local to the host and the spectators do
/// not run the game, so that only spectating is measured.
pub(crate) fn spectate(
    inputs: &RecordedInputs,
    spectators: usize,
    counted: bool,
    time: Duration,
) -> Result<Costs> {
    let (network, measurements) =
        (Network::new(Duration::ZERO), Arc::new(Mutex::new(Measurements::default())));
    let reach = |real| if counted { network.alias(real) } else { Ok(real) };
    let (socket, host) = Socket::bind()?;
    let sockets = (0..spectators).map(|_| Socket::bind()).collect::<Result<Vec<_>>>()?;
    let addresses = sockets.iter().map(|&(_, real)| reach(real)).collect::<Result<Vec<_>, _>>()?;
    let (host, players, inputs) = (reach(host)?, inputs.players(), inputs.clone());
    let (mut loop_threads, ours, theirs) =
        (LoopThreads::default(), measurements.clone(), measurements.clone());
    type Loop = Box<dyn FnOnce(Frames, &Counts) -> Result<()> + Send>;
    let hosting: Loop = Box::new(move |frames, counts| {
        let mut peer = None;
        let heap = allocation_counter::measure(|| {
            peer = Some(run_host((socket, addresses, inputs), frames, counts, &ours));
        });
        ours.lock().host_bytes = heap.bytes_current;
        peer.transpose().map(drop)
    });
    let watching: Loop = Box::new(move |frames, counts| {
        counts.playing.fetch_add(1, Relaxed);
        run_spectators((sockets, host, players), frames, &theirs)
    });
    loop_threads.add([hosting, watching].into_iter());

    let loop_threads = loop_threads.ready()?;
    let [cores, bytes, frames_received] = rates(time, || {
        let measurements = measurements.lock();
        Ok([
            measurements.host_time.as_secs_f64(),
            network.bytes(None),
            measurements.frames_received as f64,
        ])
    })?;
    loop_threads.finish()?;
    let (measurements, each) = (std::mem::take(&mut *measurements.lock()), 1.0 / spectators as f64);
    let pace = frames_received * each / f64::from(RATE);
    // A host that falls behind does less work than it should, and would look too cheap. A short run
    // is too noisy for this check.
    ensure!(pace > 0.95 || time.as_secs() < 5, "GGRS's spectators got {pace:.2} of all frames");
    Ok(Costs {
        micros: cores * 1e6 * each,
        kibibytes: measurements.host_bytes as f64 / 1024.0 * each,
        bytes: bytes * each,
        delay_ms: p99(measurements.delays)?,
    })
}

fn run_host(
    (socket, spectators, inputs): (Socket, Vec<SocketAddr>, RecordedInputs),
    mut frames: Frames,
    counts: &Counts,
    measurements: &Mutex<Measurements>,
) -> Result<GgrsPeer> {
    let players = (0..inputs.players()).map(|_| PlayerType::Local);
    let mut builder = builder(inputs.players())?;
    for (handle, kind) in
        players.chain(spectators.into_iter().map(PlayerType::Spectator)).enumerate()
    {
        builder = builder.add_player(kind, handle)?;
    }
    let mut peer = GgrsPeer::new(builder, socket, inputs)?;
    peer.wait_for_all(&mut frames, counts, 2);
    while frames.wait() {
        allocation_counter::opt_out(|| measurements.lock().frames.push(Instant::now()));
        peer.frame()?;
        measurements.lock().host_time = thread_time();
    }
    Ok(peer)
}

fn run_spectators(
    (sockets, host, players): (Vec<(Socket, SocketAddr)>, SocketAddr, usize),
    mut frames: Frames,
    measurements: &Mutex<Measurements>,
) -> Result<()> {
    let start = |(socket, _)| Ok(builder(players)?.start_spectator_session(host, socket));
    let mut sessions = sockets.into_iter().map(start).collect::<Result<Vec<_>>>()?;
    while frames.wait() {
        let (before, mut got) = (sessions[0].current_frame(), 0);
        for session in &mut sessions {
            session.events().for_each(drop);
            loop {
                match session.advance_frame() {
                    Err(GgrsError::PredictionThreshold | GgrsError::NotSynchronized) => break,
                    requests => got += requests?.len(),
                }
                if session.frames_behind_host() == 0 {
                    break;
                }
            }
        }
        let measurements = &mut *measurements.lock();
        let shown = (before + 1..=sessions[0].current_frame()).map(|frame| frame as usize);
        measurements
            .delays
            .extend(shown.filter_map(|frame| Some(measurements.frames.get(frame)?.elapsed())));
        measurements.frames_received += got;
    }
    Ok(())
}
