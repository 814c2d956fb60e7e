//! Bot players that record every sealed fact, and every pause in their game.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hushnet_arcade::Yard;
use hushnet_client::{
    Event as ClientEvent, Frame, Status, VoteOutcome,
    hosted::{ClientOutput, Route, SessionInput, Update},
};
use hushnet_loadtest::play;
use hushnet_peer::{Harness, Peer, PeerBuilder, Probe, connect};
use hushnet_protocol::{
    AreaJournal,
    codec::{decode_fact, encode_fact},
};
use hushnet_runtime::wait;
use hushnet_sim::{FactOf, Tools};
use parking_lot::Mutex;
use prost::Message;

use super::{TIMEOUT, event::Event, until};

type Facts = BTreeMap<u64, BTreeSet<Vec<u8>>>;

fn insert_fact(facts: &mut Facts, tick: u64, fact: &FactOf<Yard>) {
    let encoded = encode_fact::<Yard>(tick, fact).expect("it was decoded");
    facts.entry(tick).or_default().insert(encoded.encode_to_vec());
}

#[derive(Default)]
pub(super) struct Observations {
    /// The facts of every tick that a player saw sealed. `revised` has the ticks that were later
    /// seen with different facts.
    sealed: Facts,
    revised: BTreeSet<u64>,
    /// Each player's final tick, as of the last frame in which it played.
    pub reached: Vec<u64>,
    /// The longest time for which a player was not playing, or its tick did not advance.
    pub longest_pause: Duration,
    /// The ranges of ticks that a player was told are lost.
    pub revoked: Vec<(u64, u64)>,
    /// How often a player that had played skipped ahead to a snapshot.
    pub skips: u32,
    /// Lost seats, failed commands and hash mismatches.
    pub problems: Vec<String>,
    /// The poll and the choice that all players should vote for next. `counted` has the choices
    /// that the server has counted.
    pub vote: Option<(u64, u8)>,
    pub counted: Vec<u8>,
    pub frame: Option<Frame<Yard>>,
    stop: bool,
}

pub(super) struct RecordingPlayers {
    pub observations: Arc<Mutex<Observations>>,
    thread: Option<JoinHandle<()>>,
}

fn probe(observations: Arc<Mutex<Observations>>) -> Probe<Yard> {
    let open = Mutex::new((0, Facts::new()));
    Arc::new(move |_, output| {
        let ClientOutput::Session(SessionInput::Updates(_, Route::Host, updates)) = output else {
            return;
        };
        let (from, facts) = &mut *open.lock();
        // A host link may begin with feed batches, up to its last `Continue`. The feed leaves out
        // inputs, so those ticks cannot be compared with the journal. Their hashes are still checked.
        let full = updates.iter().rposition(|update| matches!(update, Update::Continue(_)));
        for update in &updates[full.unwrap_or(0)..] {
            match update {
                Update::Continue(tick) => (*from, *facts) = (*tick, Facts::new()),
                Update::Fact(tick, fact) => insert_fact(facts, *tick, fact),
                Update::Seal(end, _) => {
                    let observations = &mut *observations.lock();
                    for tick in std::mem::replace(from, *end)..*end {
                        let facts = facts.remove(&tick).unwrap_or_default();
                        let differs =
                            *observations.sealed.entry(tick).or_insert_with(|| facts.clone())
                                != facts;
                        observations.revised.extend(differs.then_some(tick));
                    }
                }
                _ => {}
            }
        }
    })
}

fn record_event(observations: &mut Observations, event: &ClientEvent<Yard>, playing: bool) {
    let problem = match event {
        &ClientEvent::Revoked { from, to, .. } => return observations.revoked.push((from, to)),
        &ClientEvent::Voted { choice, outcome: VoteOutcome::Counted, .. } => {
            return observations.counted.push(choice);
        }
        ClientEvent::Skipped { .. } => return observations.skips += u32::from(playing),
        ClientEvent::Unseated { reason, .. } => format!("unseated: {reason:?}"),
        ClientEvent::CommandFailed { .. } => "a command failed".to_owned(),
        ClientEvent::Desynced { tick, .. } => format!("desynced at {tick}"),
        _ => return,
    };
    observations.problems.push(problem);
}

fn run(mut peers: Vec<Peer<Yard>>, shared: &Mutex<Observations>) {
    let mut bots: Vec<_> = (0..peers.len() as u64).map(Yard::bot).collect();
    let mut moved: Vec<Option<(u64, Instant)>> = vec![None; peers.len()];
    while !shared.lock().stop {
        let vote = shared.lock().vote.take();
        for (number, peer) in peers.iter_mut().enumerate() {
            let voted = vote.map_or(Ok(()), |(poll, choice)| peer.vote(poll, choice));
            let frame = voted.and_then(|()| play(peer, &mut *bots[number]));
            let (final_tick, observations) = (peer.stats().final_tick, &mut *shared.lock());
            let frame = match frame {
                Ok(frame) => frame,
                Err(error) => return observations.problems.push(error.to_string()),
            };
            frame
                .events()
                .iter()
                .for_each(|event| record_event(observations, event, moved[number].is_some()));
            if frame.status() == Status::Playing
                && moved[number].is_none_or(|(tick, _)| tick != frame.tick())
            {
                let pause = moved[number]
                    .replace((frame.tick(), Instant::now()))
                    .map(|(_, at)| at.elapsed());
                observations.longest_pause =
                    observations.longest_pause.max(pause.unwrap_or_default());
                observations.reached[number] = final_tick;
            }
            observations.frame = Some(frame);
        }
        thread::sleep(Duration::from_millis(16));
    }
}

impl RecordingPlayers {
    /// Connects the players, and returns once all of them are playing.
    pub fn join(event: &Event, players: usize) -> Result<Self> {
        let observations = Arc::new(Mutex::new(Observations {
            reached: vec![0; players],
            ..Observations::default()
        }));
        let join = |number| {
            let ticket = event
                .ticket(&format!("player-{number}"))?
                .map(|ticket| ticket.parse())
                .transpose()?;
            let builder =
                Peer::builder(&event.url.parse()?).comes_to_play(true).connect_timeout(TIMEOUT);
            let builder = ticket.into_iter().fold(builder, PeerBuilder::ticket);
            Ok(wait(connect(
                builder,
                Harness { probe: Some(probe(observations.clone())), ..Harness::default() },
            ))?)
        };
        let (peers, shared) =
            ((0..players).map(join).collect::<Result<_>>()?, observations.clone());
        let recording_players =
            Self { observations, thread: Some(thread::spawn(move || run(peers, &shared))) };
        recording_players.await_tick(1)?;
        recording_players.observations.lock().problems.clear();
        Ok(recording_players)
    }

    /// The tick after the last one that any player has seen sealed.
    pub fn sealed(&self) -> u64 {
        self.observations.lock().sealed.last_key_value().map_or(0, |(tick, _)| tick + 1)
    }

    /// Waits until every player is playing, with all ticks before `tick` final.
    pub fn await_tick(&self, tick: u64) -> Result<()> {
        until(&format!("all to play past tick {tick}"), || {
            let observations = self.observations.lock();
            ensure!(
                observations.reached.iter().all(|&own| own >= tick),
                "{:?}, {:?}",
                observations.reached,
                observations.problems
            );
            Ok(())
        })
    }

    /// Checks that the journals have no gaps, and hold every tick before `end` exactly as the
    /// players saw it. Returns the number of ticks that were compared.
    pub fn check(&self, journals: &[AreaJournal], end: u64) -> Result<usize> {
        let (mut stored, mut reached) = (Facts::new(), 0);
        for journal in journals {
            ensure!(journal.first_tick() == reached, "storage lacks the ticks from {reached}");
            reached = journal.end();
            for fact in journal.runs.iter().flat_map(|run| &run.facts) {
                insert_fact(&mut stored, fact.tick, &decode_fact::<Yard>(fact)?);
            }
        }
        ensure!(reached >= end, "storage ends at tick {reached}, and not at {end}");
        let observations = self.observations.lock();
        let seen = observations.sealed.range(..end);
        let changed = seen
            .clone()
            .find(|&(tick, facts)| stored.get(tick).unwrap_or(&BTreeSet::new()) != facts);
        let changed = changed.map(|(tick, _)| tick).or(observations.revised.range(..end).next());
        changed
            .map_or(Some(seen.count()), |_| None)
            .with_context(|| format!("tick {changed:?} has changed"))
    }
}

impl Drop for RecordingPlayers {
    fn drop(&mut self) {
        self.observations.lock().stop = true;
        drop(self.thread.take().map(JoinHandle::join));
    }
}
