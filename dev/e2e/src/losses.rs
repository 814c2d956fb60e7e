//! Kills a server while three players play over lossy links. One scenario also destroys its stored
//! state, and the other kills it right after it has acknowledged an operator's command.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hushnet_arcade::{Emote, Yard};
use hushnet_base::{AreaId, Rng, player_id};
use hushnet_client::{CommandId, Event, Status};
use hushnet_peer::Peer;
use hushnet_proto::fact::Kind;
use hushnet_protocol::codec::decode_snapshot;
use hushnet_sim::{Bot, EffectId, EffectStatus, Tools};
use tempfile::TempDir;

use crate::binary::{Process, figure};

const TIMEOUT: Duration = Duration::from_secs(120);
const FRAME: Duration = Duration::from_millis(16);

/// A client, and what its game loop has seen so far.
struct Participant {
    peer: Peer<Yard>,
    /// The bot that plays, or `None` for a watcher.
    bot: Option<Box<dyn Bot<Yard>>>,
    status: Status,
    revocations: u64,
    skips: u64,
    /// Each effect that was predicted. The value is its tick, or `None` once it is settled.
    effects: BTreeMap<EffectId, Option<u64>>,
}

struct Harness {
    data: TempDir,
    server: Option<Process>,
    participants: Vec<Participant>,
    rng: Rng,
    /// The commands that are not in any journal yet, and have not been reported as failed either.
    outstanding: BTreeSet<CommandId>,
    issued: u64,
    reported: u64,
}

fn serve(data: &Path) -> Result<(Process, String)> {
    Process::listen("serve", data, "--admin 127.0.0.1:0")
}

impl Harness {
    fn start() -> Result<Self> {
        let data = tempfile::tempdir()?;
        let (server, url) = serve(data.path())?;
        let join = |number: u64| {
            let builder = Peer::<Yard>::builder(&url.parse()?).connect_timeout(TIMEOUT);
            let peer = builder
                .condition_link(Duration::from_millis(150), Duration::ZERO, 0.1)
                .connect()?;
            let (bot, effects) = ((number < 3).then(|| Yard::bot(number)), BTreeMap::new());
            Ok(Participant {
                peer,
                bot,
                status: Status::Watching,
                revocations: 0,
                skips: 0,
                effects,
            })
        };
        let participants = (0..4).map(join).collect::<Result<_>>()?;
        let (rng, outstanding) = (Rng::new(1), BTreeSet::new());
        let mut harness = Self {
            data,
            server: Some(server),
            participants,
            rng,
            outstanding,
            issued: 0,
            reported: 0,
        };
        harness.play_until("everybody plays", Self::all_play)?;
        Ok(harness)
    }

    fn all_play(&self) -> bool {
        self.participants.iter().all(|participant| {
            participant.status
                == if participant.bot.is_some() { Status::Playing } else { Status::Watching }
        })
    }

    fn frame(&mut self, issues_commands: bool) -> Result<()> {
        for participant in &mut self.participants {
            let frame =
                participant.peer.frame(|seen, me| participant.bot.as_mut()?.intent(seen, me))?;
            participant.status = frame.status();
            for event in frame.events() {
                match event {
                    Event::CommandFailed { id, .. } => {
                        self.outstanding.remove(id);
                        self.reported += 1;
                    }
                    Event::Revoked { .. } => participant.revocations += 1,
                    Event::Skipped { .. } => participant.skips += 1,
                    _ => {}
                }
            }
            for event in frame.effects() {
                let is_predicted = event.status() == EffectStatus::Predicted;
                let before =
                    participant.effects.insert(event.id(), is_predicted.then_some(event.tick()));
                let is_right =
                    if is_predicted { before.is_none() } else { before.flatten().is_some() };
                ensure!(is_right, "{:?} is {:?} after {before:?}", event.id(), event.status());
            }
            // A client that has no seat gets an error from the call, so its command is not counted.
            if issues_commands
                && self.rng.chance(1, 12)
                && let Ok(id) = participant.peer.command(participant.peer.player(), Emote::Wave)
            {
                self.outstanding.insert(id);
                self.issued += 1;
            }
        }
        thread::sleep(FRAME);
        Ok(())
    }

    fn play_until(&mut self, what: &str, mut is_done: impl FnMut(&Self) -> bool) -> Result<()> {
        let since = Instant::now();
        while !is_done(self) {
            ensure!(since.elapsed() < TIMEOUT, "gave up waiting until {what}");
            self.frame(true)?;
        }
        Ok(())
    }

    fn final_ticks(&self) -> Vec<u64> {
        self.participants.iter().map(|participant| participant.peer.stats().final_tick).collect()
    }

    /// Plays until `ticks` more ticks are final for every client.
    fn play_ticks(&mut self, ticks: u64) -> Result<()> {
        let goal = self.final_ticks().into_iter().max().unwrap_or(0) + ticks;
        self.play_until("the game goes on", |harness| {
            harness.final_ticks().iter().all(|&tick| tick >= goal)
        })
    }

    /// Returns the ticks of the operators' commands in the journals. Also removes the players'
    /// commands that are found there from `outstanding`.
    fn read_journals(&mut self) -> Result<Vec<u64>> {
        let mut ticks = Vec::new();
        for journal in hushnet_store::read_area(self.data.path(), &AreaId::default())? {
            let world = decode_snapshot::<Yard>(journal.base.snapshot, &Default::default())?;
            let mut joined: BTreeMap<_, _> =
                world.roster().seats().iter().map(|seat| (seat.player, seat.joined)).collect();
            for fact in journal.runs.iter().flat_map(|run| &run.facts) {
                let player = player_id(fact.player);
                match &fact.kind {
                    Some(Kind::Join(_)) => drop(joined.insert(player, fact.tick)),
                    Some(Kind::Command(_)) if fact.player == 0 => ticks.push(fact.tick),
                    Some(Kind::Command(command)) => {
                        let joined = joined.get(&player).context("a command has no seat")?;
                        self.outstanding.remove(&CommandId::new(player, *joined, command.number));
                    }
                    _ => {}
                }
            }
        }
        Ok(ticks)
    }

    fn restart(&mut self) -> Result<()> {
        self.server = Some(serve(self.data.path())?.0);
        Ok(())
    }

    /// Runs an admin command while the clients keep playing. Returns the tick in its answer, if
    /// any.
    fn admin(&mut self, call: &str) -> Result<Option<u64>> {
        let address = fs::read_to_string(self.data.path().join("admin"))?;
        let process = Process::start(&format!("admin --at {} --json {call}", address.trim()))?;
        let answer = thread::spawn(move || process.json());
        self.play_until("the operator has an answer", |_| answer.is_finished())?;
        let answer = answer.join().expect("it does not panic")?;
        Ok(figure(&answer, "tick").ok().map(|tick| tick as u64))
    }

    /// Waits until all commands and effects are settled, and checks what the clients have seen.
    /// Returns the ticks of the operators' commands, and a summary.
    fn finish(mut self) -> Result<(Vec<u64>, String)> {
        self.play_until("everybody plays", Self::all_play)?;
        let (end, since) = (self.final_ticks().into_iter().max().unwrap_or(0), Instant::now());
        let ticks = loop {
            (0..30).try_for_each(|_| self.frame(false))?;
            let ticks = self.read_journals()?;
            let open = self
                .participants
                .iter()
                .flat_map(|participant| participant.effects.values().flatten());
            let open = open.filter(|&&tick| tick <= end || tick > end + 100_000).count();
            if self.outstanding.is_empty() && open == 0 {
                break ticks;
            }
            ensure!(
                since.elapsed() < TIMEOUT,
                "{open} effects are not settled, and these commands are neither applied nor reported: {:?}",
                self.outstanding
            );
        };
        let mismatches: u64 = self
            .participants
            .iter()
            .map(|participant| participant.peer.stats().hash_mismatches)
            .sum();
        let effects: usize =
            self.participants.iter().map(|participant| participant.effects.len()).sum();
        ensure!(mismatches == 0 && effects > 0, "{mismatches} mismatches, {effects} effects");
        let Self { issued, reported, .. } = self;
        Ok((
            ticks,
            format!(
                "{issued} commands, {reported} of them reported as failed and the rest applied, {effects} effects settled once, no mismatch"
            ),
        ))
    }
}

/// Copies the files of a folder that has no subfolders.
pub fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        fs::copy(entry.path(), to.join(entry.file_name()))?;
    }
    Ok(())
}

/// Restarts the server with lost state. In rotation, the area's folder is removed, is restored from
/// a backup, or loses its newest journal. Returns the sorted times from each restart until all
/// players play again, and a summary.
pub fn lose_state(restarts: usize) -> Result<(Vec<Duration>, String)> {
    let (mut harness, mut times) = (Harness::start()?, Vec::new());
    let (folder, backup) =
        (harness.data.path().join("areas/main"), harness.data.path().join("backup"));
    for round in 0..restarts {
        harness.play_ticks(30)?;
        if round % 3 == 1 {
            let server = harness.server.as_ref().context("the server is not running")?;
            server.signal("STOP")?;
            copy_folder(&folder, &backup)?;
            server.signal("CONT")?;
        }
        let ticks = 90 + harness.rng.below(120);
        harness.play_ticks(ticks)?;
        harness.server = None;
        harness.read_journals()?;
        if round % 3 == 2 {
            hushnet_store::Folder::open(harness.data.path(), Duration::MAX)?
                .remove_newest_journal(&AreaId::default())?;
        } else {
            fs::remove_dir_all(&folder)?;
        }
        if round % 3 == 1 {
            fs::rename(&backup, &folder)?;
        }
        let told: Vec<_> =
            harness.participants.iter().map(|participant| participant.revocations).collect();
        harness.restart()?;
        let since = Instant::now();
        let players_are_back = |harness: &Harness| {
            let mut players = harness
                .participants
                .iter()
                .zip(&told)
                .filter(|(participant, _)| participant.bot.is_some());
            players.all(|(participant, &before)| {
                participant.revocations > before && participant.status == Status::Playing
            })
        };
        harness.play_until("the players are back", players_are_back)?;
        times.push(since.elapsed());
        harness.play_until("the watcher is told", |harness| {
            harness.participants[3].revocations > told[3]
        })?;
        let sealed = || {
            Some(
                hushnet_store::read_area(harness.data.path(), &AreaId::default())
                    .ok()?
                    .last()?
                    .end(),
            )
        };
        let goal = sealed().context("there is no journal")?;
        harness.play_until("the watcher is back", |harness| {
            harness.participants[3].peer.stats().checkpoint.is_some_and(|(tick, _)| tick >= goal)
        })?;
    }
    times.sort();
    Ok((times, format!("{restarts} restarts, {}", harness.finish()?.1)))
}

/// Kills the server right after each acknowledged command, and repeats the command with the same
/// key after the restart. Every second command goes to a paused area.
pub fn kill_after_commands(kills: usize) -> Result<String> {
    let (mut harness, mut acknowledged) = (Harness::start()?, Vec::new());
    for round in 0..kills {
        let (is_paused, call) =
            (round % 2 == 1, format!("command main \"Cheer\" --key round-{round}"));
        if is_paused {
            harness.admin("pause main")?;
        }
        let tick = harness.admin(&call)?.context("the answer names no tick")?;
        harness.server = None;
        harness.restart()?;
        let again = harness.admin(&call)?;
        ensure!(again == Some(tick), "the command of tick {tick} has got {again:?} on its retry");
        acknowledged.push(tick);
        if is_paused {
            harness.admin("resume main")?;
        }
        harness.play_ticks(30)?;
    }
    let jumps: u64 = harness
        .participants
        .iter()
        .map(|participant| participant.revocations + participant.skips)
        .sum();
    ensure!(jumps == 0, "clients had ticks revoked or skipped {jumps} times");
    let (applied, figures) = harness.finish()?;
    ensure!(
        applied == acknowledged,
        "commands were acknowledged for {acknowledged:?}, and are at {applied:?}"
    );
    Ok(format!(
        "{kills} kills, each operator's command once at its tick, no tick skipped, {figures}"
    ))
}
