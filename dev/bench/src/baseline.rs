//! The arcade game on GGRS, configured in GGRS's favour: large socket buffers, no input delay, no
//! checksums, and a state that is as cheap to save as hushnet's.

mod audience;

use std::{
    net::{SocketAddr, UdpSocket},
    sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
pub(crate) use audience::spectate;
use ggrs::{
    Config, GgrsError, GgrsEvent, GgrsRequest, Message, NonBlockingSocket, P2PSession, PlayerType,
    PredictRepeatLast, SessionBuilder, SessionState,
};
use hushnet_arcade::{Pad, Yard};
use hushnet_sim::{Record, World};

use crate::{
    loop_threads::{Counts, Frames, LoopThreads},
    matches::{Match, Outcome},
    network::{Network, bind},
    recorded_inputs::{self, RecordedInputs},
};

struct Arcade;

impl Config for Arcade {
    type Input = Pad;
    type InputPredictor = PredictRepeatLast;
    type State = World<Yard>;
    type Address = SocketAddr;
}

/// Like GGRS's own socket, but it binds loopback, has large buffers, and sends without allocating.
pub(crate) struct Socket {
    udp: UdpSocket,
    buffer: Vec<u8>,
}

impl Socket {
    pub fn new(udp: UdpSocket) -> Result<Self> {
        udp.set_nonblocking(true)?;
        Ok(Self { udp, buffer: Vec::new() })
    }

    fn bind() -> Result<(Self, SocketAddr)> {
        let udp = bind()?;
        let address = udp.local_addr()?;
        Ok((Self::new(udp)?, address))
    }
}

impl NonBlockingSocket<SocketAddr> for Socket {
    fn send_to(&mut self, message: &Message, to: &SocketAddr) {
        self.buffer.clear();
        bincode::serialize_into(&mut self.buffer, message).expect("a vector takes any message");
        drop(self.udp.send_to(&self.buffer, to));
    }

    fn receive_all_messages(&mut self) -> Vec<(SocketAddr, Message)> {
        let (mut messages, mut packet) = (Vec::new(), [0; 2048]);
        while let Ok((length, from)) = self.udp.recv_from(&mut packet) {
            messages.extend(bincode::deserialize(&packet[..length]).map(|message| (from, message)));
        }
        messages
    }
}

fn builder(players: usize) -> Result<SessionBuilder<Arcade>> {
    let builder = SessionBuilder::new().with_num_players(players)?.with_input_delay(0);
    Ok(builder.with_disconnect_timeout(Duration::from_secs(60)))
}

/// A GGRS session and the game that it drives.
struct GgrsPeer {
    session: P2PSession<Arcade>,
    world: World<Yard>,
    record: Record<Yard>,
    inputs: RecordedInputs,
    /// How many more frames to skip, as GGRS has recommended.
    skips: u32,
}

impl GgrsPeer {
    fn new(
        builder: SessionBuilder<Arcade>,
        socket: Socket,
        inputs: RecordedInputs,
    ) -> Result<Self> {
        let (session, world) =
            (builder.start_p2p_session(socket)?, recorded_inputs::seated(inputs.players())?);
        Ok(Self { session, world, record: Record::default(), inputs, skips: 0 })
    }

    /// Waits until `all` loops have reported that they are running, so that no session starts
    /// ahead.
    fn wait_for_all(&mut self, frames: &mut Frames, counts: &Counts, all: usize) {
        let mut is_running = false;
        while counts.playing.load(Relaxed) < all as u64 && frames.wait() {
            self.session.poll_remote_clients();
            if !is_running && self.session.current_state() == SessionState::Running {
                is_running = true;
                counts.playing.fetch_add(1, Relaxed);
            }
        }
    }

    /// Runs one iteration of the game loop. Returns how many ticks were resimulated.
    fn frame(&mut self) -> Result<u64> {
        for event in self.session.events() {
            match event {
                GgrsEvent::WaitRecommendation { skip_frames } => self.skips = skip_frames,
                GgrsEvent::Disconnected { addr } => bail!("GGRS has lost {addr}"),
                _ => {}
            }
        }
        if self.skips > 0 {
            self.skips -= 1;
            self.session.poll_remote_clients();
            return Ok(0);
        }
        let frame = self.session.current_frame();
        for seat in self.session.local_player_handles() {
            self.session.add_local_input(seat, self.inputs.pad(seat, frame as usize))?;
        }
        let requests = match self.session.advance_frame() {
            Err(GgrsError::PredictionThreshold) => Vec::new(),
            requests => requests?,
        };
        let mut ticks = 0;
        for request in requests {
            match request {
                GgrsRequest::SaveGameState { cell, frame } => {
                    cell.save(frame, Some(self.world.clone()), None);
                }
                GgrsRequest::LoadGameState { cell, .. } => {
                    self.world = cell.load().context("a state was not saved")?;
                }
                GgrsRequest::AdvanceFrame { inputs } => {
                    ticks += 1;
                    let pads = inputs.into_iter().map(|(pad, _)| pad);
                    recorded_inputs::step(&mut self.world, pads, &mut self.record)?;
                }
            }
        }
        ensure!(ticks >= self.session.current_frame() - frame, "a frame was not run");
        Ok((ticks - (self.session.current_frame() - frame)) as u64)
    }
}

/// Plays a match in a full mesh, which is the only topology that GGRS offers to players.
pub(crate) fn play(game: &Match) -> Result<Outcome> {
    let (network, players) = (Network::new(game.round_trip), game.inputs.players());
    let sockets = (0..players).map(|_| Socket::bind()).collect::<Result<Vec<_>>>()?;
    let aliases = sockets.iter().map(|&(_, real)| network.alias(real));
    let aliases = aliases.collect::<Result<Vec<_>, _>>()?;
    let mut loop_threads = LoopThreads::default();
    loop_threads.add(sockets.into_iter().enumerate().map(|(me, (socket, _))| {
        let (aliases, inputs) = (aliases.clone(), game.inputs.clone());
        move |mut frames: Frames, counts: &Counts| {
            let mut builder = builder(players)?;
            for (seat, alias) in aliases.into_iter().enumerate() {
                let kind = if seat == me { PlayerType::Local } else { PlayerType::Remote(alias) };
                builder = builder.add_player(kind, seat)?;
            }
            let mut peer = GgrsPeer::new(builder, socket, inputs)?;
            peer.wait_for_all(&mut frames, counts, players);
            while frames.wait() {
                counts.resimulated_ticks.fetch_add(peer.frame()?, Relaxed);
            }
            Ok(())
        }
    }));
    game.measure(loop_threads, || network.bytes(None) / players as f64)
}
