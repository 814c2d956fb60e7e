//! A GGRS host and its spectators.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use ggrs::{GgrsError, PlayerType};
use parking_lot::Mutex;

use super::{Console, Socket, builder};
use crate::{
    loop_threads::{Counts, Frames, LoopThreads, p99, rates},
    network::Network,
    packet_cost::thread_time,
    recorded_inputs::{RATE, RecordedInputs},
};

/// What one spectator costs the host.
pub(crate) struct Costs {
    /// CPU time per second.
    pub micros: f64,
    /// The host's heap, without the allocator's own overhead.
    pub kibibytes: f64,
    /// Per second, both ways, if they were counted.
    pub bytes: f64,
    /// From a frame on the host until the first spectator has it, at p99.
    pub delay_ms: f64,
}

#[derive(Default)]
struct Notes {
    /// When the host has run each frame.
    frames: Vec<Instant>,
    host_time: Duration,
    host_bytes: i64,
    delays: Vec<Duration>,
    /// The frames that all spectators together have got.
    frames_got: usize,
}

/// All players sit at the host, and the spectators run no game, so only spectating is measured.
pub(crate) fn spectate(
    tape: &RecordedInputs,
    spectators: usize,
    counted: bool,
    time: Duration,
) -> Result<Costs> {
    let (network, notes) = (Network::new(Duration::ZERO), Arc::new(Mutex::new(Notes::default())));
    let reach = |real| if counted { network.alias(real) } else { Ok(real) };
    let (socket, host) = Socket::bind()?;
    let sockets = (0..spectators).map(|_| Socket::bind()).collect::<Result<Vec<_>>>()?;
    let addresses = sockets.iter().map(|&(_, real)| reach(real)).collect::<Result<Vec<_>, _>>()?;
    let (host, players, tape) = (reach(host)?, tape.players(), tape.clone());
    let (mut loop_threads, ours, theirs) = (LoopThreads::default(), notes.clone(), notes.clone());
    type Loop = Box<dyn FnOnce(Frames, &Counts) -> Result<()> + Send>;
    let hosting: Loop = Box::new(move |frames, counts| {
        let mut console = None;
        let heap = allocation_counter::measure(|| {
            console = Some(run_host((socket, addresses, tape), frames, counts, &ours));
        });
        ours.lock().host_bytes = heap.bytes_current;
        console.transpose().map(drop)
    });
    let watching: Loop = Box::new(move |frames, counts| {
        counts.playing.fetch_add(1, Relaxed);
        run_spectators((sockets, host, players), frames, &theirs)
    });
    loop_threads.add([hosting, watching].into_iter());

    let loop_threads = loop_threads.ready()?;
    let [cores, bytes, frames_got] = rates(time, || {
        let notes = notes.lock();
        Ok([notes.host_time.as_secs_f64(), network.bytes(None), notes.frames_got as f64])
    })?;
    loop_threads.finish()?;
    let (notes, each) = (std::mem::take(&mut *notes.lock()), 1.0 / spectators as f64);
    let pace = frames_got * each / f64::from(RATE);
    // A host that is behind does less work than it should. A short run is not judged.
    ensure!(pace > 0.95 || time.as_secs() < 5, "GGRS's spectators got {pace:.2} of all frames");
    Ok(Costs {
        micros: cores * 1e6 * each,
        kibibytes: notes.host_bytes as f64 / 1024.0 * each,
        bytes: bytes * each,
        delay_ms: p99(notes.delays)?,
    })
}

fn run_host(
    (socket, spectators, tape): (Socket, Vec<SocketAddr>, RecordedInputs),
    mut frames: Frames,
    counts: &Counts,
    notes: &Mutex<Notes>,
) -> Result<Console> {
    let players = (0..tape.players()).map(|_| PlayerType::Local);
    let mut builder = builder(tape.players())?;
    for (handle, kind) in
        players.chain(spectators.into_iter().map(PlayerType::Spectator)).enumerate()
    {
        builder = builder.add_player(kind, handle)?;
    }
    let mut console = Console::new(builder, socket, tape)?;
    console.line_up(&mut frames, counts, 2);
    while frames.wait() {
        allocation_counter::opt_out(|| notes.lock().frames.push(Instant::now()));
        console.frame()?;
        notes.lock().host_time = thread_time();
    }
    Ok(console)
}

fn run_spectators(
    (sockets, host, players): (Vec<(Socket, SocketAddr)>, SocketAddr, usize),
    mut frames: Frames,
    notes: &Mutex<Notes>,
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
        let notes = &mut *notes.lock();
        let shown = (before + 1..=sessions[0].current_frame()).map(|frame| frame as usize);
        notes.delays.extend(shown.filter_map(|frame| Some(notes.frames.get(frame)?.elapsed())));
        notes.frames_got += got;
    }
    Ok(())
}
