//! Players who note every fact that they are told is final, and every pause in their game.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hushnet_arcade::Yard;
use hushnet_client::{
    Event as News, Frame, Status, VoteOutcome,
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

use super::{PATIENCE, event::Event, until};

type Facts = BTreeMap<u64, BTreeSet<Vec<u8>>>;

fn enter(facts: &mut Facts, tick: u64, fact: &FactOf<Yard>) {
    let encoded = encode_fact::<Yard>(tick, fact).expect("it was decoded");
    facts.entry(tick).or_default().insert(encoded.encode_to_vec());
}

#[derive(Default)]
pub(super) struct Notes {
    /// The facts of every tick that anybody saw sealed, and the ticks that were later seen otherwise.
    sealed: Facts,
    revised: BTreeSet<u64>,
    /// For each player: its final tick when it last played.
    pub reached: Vec<u64>,
    /// The longest that a player was not playing, or its picture stood still.
    pub longest_pause: Duration,
    /// Ticks that a player was told are lost.
    pub revoked: Vec<(u64, u64)>,
    /// Times that one came back after a checkpoint, and went on from its snapshot.
    pub skips: u32,
    /// Seats lost, commands failed, hashes that differed.
    pub mishaps: Vec<String>,
    /// A poll in which all are to vote, and the choices that were counted.
    pub vote: Option<(u64, u8)>,
    pub counted: Vec<u8>,
    pub frame: Option<Frame<Yard>>,
    stop: bool,
}

pub(super) struct Witnesses {
    pub notes: Arc<Mutex<Notes>>,
    thread: Option<JoinHandle<()>>,
}

fn probe(notes: Arc<Mutex<Notes>>) -> Probe<Yard> {
    let open = Mutex::new((0, Facts::new()));
    Arc::new(move |_, mail| {
        let ClientOutput::Session(SessionInput::Updates(_, Route::Host, updates)) = mail else {
            return;
        };
        let (from, facts) = &mut *open.lock();
        for update in updates {
            match update {
                Update::Start(tick) => (*from, *facts) = (*tick, Facts::new()),
                Update::Fact(tick, fact) => enter(facts, *tick, fact),
                Update::Seal(end, _) => {
                    let notes = &mut *notes.lock();
                    for tick in std::mem::replace(from, *end)..*end {
                        let facts = facts.remove(&tick).unwrap_or_default();
                        let differs =
                            *notes.sealed.entry(tick).or_insert_with(|| facts.clone()) != facts;
                        notes.revised.extend(differs.then_some(tick));
                    }
                }
                _ => {}
            }
        }
    })
}

fn note_news(notes: &mut Notes, news: &News<Yard>, playing: bool) {
    let mishap = match news {
        &News::Revoked { from, to, .. } => return notes.revoked.push((from, to)),
        &News::Voted { choice, outcome: VoteOutcome::Counted, .. } => {
            return notes.counted.push(choice);
        }
        News::Skipped { .. } => return notes.skips += u32::from(playing),
        News::Unseated { reason, .. } => format!("unseated: {reason:?}"),
        News::CommandFailed { .. } => "a command failed".to_owned(),
        News::Desynced { tick, .. } => format!("desynced at {tick}"),
        _ => return,
    };
    notes.mishaps.push(mishap);
}

fn run(mut peers: Vec<Peer<Yard>>, shared: &Mutex<Notes>) {
    let mut bots: Vec<_> = (0..peers.len() as u64).map(Yard::bot).collect();
    let mut moved: Vec<Option<(u64, Instant)>> = vec![None; peers.len()];
    while !shared.lock().stop {
        let vote = shared.lock().vote.take();
        for (number, peer) in peers.iter_mut().enumerate() {
            let voted = vote.map_or(Ok(()), |(poll, choice)| peer.vote(poll, choice));
            let frame = voted.and_then(|()| play(peer, &mut *bots[number]));
            let (final_tick, notes) = (peer.stats().final_tick, &mut *shared.lock());
            let frame = match frame {
                Ok(frame) => frame,
                Err(error) => return notes.mishaps.push(error.to_string()),
            };
            frame.events().iter().for_each(|news| note_news(notes, news, moved[number].is_some()));
            if frame.status() == Status::Playing
                && moved[number].is_none_or(|(tick, _)| tick != frame.tick())
            {
                let pause = moved[number]
                    .replace((frame.tick(), Instant::now()))
                    .map(|(_, at)| at.elapsed());
                notes.longest_pause = notes.longest_pause.max(pause.unwrap_or_default());
                notes.reached[number] = final_tick;
            }
            notes.frame = Some(frame);
        }
        thread::sleep(Duration::from_millis(16));
    }
}

impl Witnesses {
    /// Returns once all of them play.
    pub fn join(event: &Event, players: usize) -> Result<Self> {
        let notes = Arc::new(Mutex::new(Notes { reached: vec![0; players], ..Notes::default() }));
        let join = |number| {
            let ticket = event
                .ticket(&format!("player-{number}"))?
                .map(|ticket| ticket.parse())
                .transpose()?;
            let builder =
                Peer::builder(&event.url.parse()?).comes_to_play(true).connect_timeout(PATIENCE);
            let builder = ticket.into_iter().fold(builder, PeerBuilder::ticket);
            Ok(wait(connect(builder, Harness { socket: None, probe: Some(probe(notes.clone())) }))?)
        };
        let (peers, shared) = ((0..players).map(join).collect::<Result<_>>()?, notes.clone());
        let witnesses = Self { notes, thread: Some(thread::spawn(move || run(peers, &shared))) };
        witnesses.await_tick(1)?;
        witnesses.notes.lock().mishaps.clear();
        Ok(witnesses)
    }

    /// The first tick that none of them has seen sealed.
    pub fn sealed(&self) -> u64 {
        self.notes.lock().sealed.last_key_value().map_or(0, |(tick, _)| tick + 1)
    }

    /// Waits until all play, with the ticks before this one final.
    pub fn await_tick(&self, tick: u64) -> Result<()> {
        until(&format!("all to play past tick {tick}"), || {
            let notes = self.notes.lock();
            ensure!(
                notes.reached.iter().all(|&own| own >= tick),
                "{:?}, {:?}",
                notes.reached,
                notes.mishaps
            );
            Ok(())
        })
    }

    /// Checks that these journals follow on from each other, and hold every tick before `end` just
    /// as it was seen. Returns how many that is.
    pub fn check(&self, journals: &[AreaJournal], end: u64) -> Result<usize> {
        let (mut stored, mut reached) = (Facts::new(), 0);
        for journal in journals {
            ensure!(journal.first_tick() == reached, "storage lacks the ticks from {reached}");
            reached = journal.end();
            for fact in journal.runs.iter().flat_map(|run| &run.facts) {
                enter(&mut stored, fact.tick, &decode_fact::<Yard>(fact)?);
            }
        }
        ensure!(reached >= end, "storage ends at tick {reached}, and not at {end}");
        let notes = self.notes.lock();
        let seen = notes.sealed.range(..end);
        let changed = seen
            .clone()
            .find(|&(tick, facts)| stored.get(tick).unwrap_or(&BTreeSet::new()) != facts);
        let changed = changed.map(|(tick, _)| tick).or(notes.revised.range(..end).next());
        changed
            .map_or(Some(seen.count()), |_| None)
            .with_context(|| format!("tick {changed:?} has changed"))
    }
}

impl Drop for Witnesses {
    fn drop(&mut self) {
        self.notes.lock().stop = true;
        drop(self.thread.take().map(JoinHandle::join));
    }
}
