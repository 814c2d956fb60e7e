//! Kills a server while three players play over bad links: with and without its state, and right
//! after it has acknowledged an operator's command.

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

const PATIENCE: Duration = Duration::from_secs(120);
const FRAME: Duration = Duration::from_millis(16);

/// A client, and what its game loop has been handed.
struct Participant {
    peer: Peer<Yard>,
    /// A watcher has none.
    bot: Option<Box<dyn Bot<Yard>>>,
    status: Status,
    revocations: u64,
    skips: u64,
    /// Each effect that was predicted, with its tick until it is settled.
    effects: BTreeMap<EffectId, Option<u64>>,
}

struct Show {
    data: TempDir,
    server: Option<Process>,
    cast: Vec<Participant>,
    rng: Rng,
    /// The commands that are in no journal so far, and whose authors have not been told so.
    owed: BTreeSet<CommandId>,
    issued: u64,
    reported: u64,
}

fn serve(data: &Path) -> Result<(Process, String)> {
    Process::listen("serve", data, "--admin 127.0.0.1:0")
}

impl Show {
    fn start() -> Result<Self> {
        let data = tempfile::tempdir()?;
        let (server, url) = serve(data.path())?;
        let join = |number: u64| {
            let builder = Peer::<Yard>::builder(&url.parse()?).connect_timeout(PATIENCE);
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
        let cast = (0..4).map(join).collect::<Result<_>>()?;
        let (rng, owed) = (Rng::new(1), BTreeSet::new());
        let mut show = Self { data, server: Some(server), cast, rng, owed, issued: 0, reported: 0 };
        show.play_until("everybody plays", Self::all_play)?;
        Ok(show)
    }

    fn all_play(&self) -> bool {
        self.cast.iter().all(|one| {
            one.status == if one.bot.is_some() { Status::Playing } else { Status::Watching }
        })
    }

    fn frame(&mut self, issues_commands: bool) -> Result<()> {
        for one in &mut self.cast {
            let frame = one.peer.frame(|seen, me| one.bot.as_mut()?.intent(seen, me))?;
            one.status = frame.status();
            for event in frame.events() {
                match event {
                    Event::CommandFailed { id, .. } => {
                        self.owed.remove(id);
                        self.reported += 1;
                    }
                    Event::Revoked { .. } => one.revocations += 1,
                    Event::Skipped { .. } => one.skips += 1,
                    _ => {}
                }
            }
            for event in frame.effects() {
                let is_predicted = event.status() == EffectStatus::Predicted;
                let before = one.effects.insert(event.id(), is_predicted.then_some(event.tick()));
                let is_right =
                    if is_predicted { before.is_none() } else { before.flatten().is_some() };
                ensure!(is_right, "{:?} is {:?} after {before:?}", event.id(), event.status());
            }
            // A command without a seat is refused at the call.
            if issues_commands
                && self.rng.chance(1, 12)
                && let Ok(id) = one.peer.command(one.peer.player(), Emote::Wave)
            {
                self.owed.insert(id);
                self.issued += 1;
            }
        }
        thread::sleep(FRAME);
        Ok(())
    }

    fn play_until(&mut self, what: &str, mut is_done: impl FnMut(&Self) -> bool) -> Result<()> {
        let since = Instant::now();
        while !is_done(self) {
            ensure!(since.elapsed() < PATIENCE, "gave up waiting until {what}");
            self.frame(true)?;
        }
        Ok(())
    }

    fn final_ticks(&self) -> Vec<u64> {
        self.cast.iter().map(|one| one.peer.stats().final_tick).collect()
    }

    /// Plays until so many more ticks are final for everybody.
    fn play_ticks(&mut self, ticks: u64) -> Result<()> {
        let goal = self.final_ticks().into_iter().max().unwrap_or(0) + ticks;
        self.play_until("the game goes on", |show| {
            show.final_ticks().iter().all(|&tick| tick >= goal)
        })
    }

    /// Returns the ticks of the operators' commands in the journals, and strikes the players' off.
    fn read_journals(&mut self) -> Result<Vec<u64>> {
        let mut ticks = Vec::new();
        for journal in hushnet_store::read_area(self.data.path(), &AreaId::default())? {
            let world = decode_snapshot::<Yard>(journal.base.snapshot)?;
            let mut joined: BTreeMap<_, _> =
                world.roster().seats().iter().map(|seat| (seat.player, seat.joined)).collect();
            for fact in journal.runs.iter().flat_map(|run| &run.facts) {
                let player = player_id(fact.player);
                match &fact.kind {
                    Some(Kind::Join(_)) => drop(joined.insert(player, fact.tick)),
                    Some(Kind::Command(_)) if fact.player == 0 => ticks.push(fact.tick),
                    Some(Kind::Command(command)) => {
                        let joined = joined.get(&player).context("a command has no seat")?;
                        self.owed.remove(&CommandId::new(player, *joined, command.number));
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

    /// Runs an admin command while all play on, and returns the tick in its answer, if there is one.
    fn admin(&mut self, call: &str) -> Result<Option<u64>> {
        let address = fs::read_to_string(self.data.path().join("admin"))?;
        let process = Process::start(&format!("admin --at {} --json {call}", address.trim()))?;
        let answer = thread::spawn(move || process.json());
        self.play_until("the operator has an answer", |_| answer.is_finished())?;
        let answer = answer.join().expect("it does not panic")?;
        Ok(figure(&answer, "tick").ok().map(|tick| tick as u64))
    }

    /// Lets all commands become final, and checks what the clients have been handed. Returns the
    /// ticks of the operators' commands, and the figures.
    fn finish(mut self) -> Result<(Vec<u64>, String)> {
        self.play_until("everybody plays", Self::all_play)?;
        let (end, since) = (self.final_ticks().into_iter().max().unwrap_or(0), Instant::now());
        let ticks = loop {
            (0..30).try_for_each(|_| self.frame(false))?;
            let ticks = self.read_journals()?;
            let open = self.cast.iter().flat_map(|one| one.effects.values().flatten());
            let open = open.filter(|&&tick| tick <= end || tick > end + 100_000).count();
            if self.owed.is_empty() && open == 0 {
                break ticks;
            }
            ensure!(
                since.elapsed() < PATIENCE,
                "{open} effects are not settled, and these commands are neither applied nor reported: {:?}",
                self.owed
            );
        };
        let mismatches: u64 = self.cast.iter().map(|one| one.peer.stats().hash_mismatches).sum();
        let effects: usize = self.cast.iter().map(|one| one.effects.len()).sum();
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

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        fs::copy(entry.path(), to.join(entry.file_name()))?;
    }
    Ok(())
}

/// In turn, the area's folder is removed, is restored from a backup, and loses its newest journal.
/// Returns the times from each restart until all play again, sorted, and the figures.
pub fn lose_state(restarts: usize) -> Result<(Vec<Duration>, String)> {
    let (mut show, mut times) = (Show::start()?, Vec::new());
    let (folder, backup) = (show.data.path().join("areas/main"), show.data.path().join("backup"));
    for round in 0..restarts {
        show.play_ticks(30)?;
        if round % 3 == 1 {
            let server = show.server.as_ref().context("it runs")?;
            server.signal("STOP")?;
            copy_folder(&folder, &backup)?;
            server.signal("CONT")?;
        }
        let ticks = 90 + show.rng.below(120);
        show.play_ticks(ticks)?;
        show.server = None;
        show.read_journals()?;
        if round % 3 == 2 {
            hushnet_store::Folder::open(show.data.path(), Duration::MAX)?
                .remove_newest_journal(&AreaId::default())?;
        } else {
            fs::remove_dir_all(&folder)?;
        }
        if round % 3 == 1 {
            fs::rename(&backup, &folder)?;
        }
        let told: Vec<_> = show.cast.iter().map(|one| one.revocations).collect();
        show.restart()?;
        let since = Instant::now();
        let players_are_back = |show: &Show| {
            let mut players = show.cast.iter().zip(&told).filter(|(one, _)| one.bot.is_some());
            players.all(|(one, &before)| one.revocations > before && one.status == Status::Playing)
        };
        show.play_until("the players are back", players_are_back)?;
        times.push(since.elapsed());
        show.play_until("the watcher is told", |show| show.cast[3].revocations > told[3])?;
        let sealed = || {
            Some(hushnet_store::read_area(show.data.path(), &AreaId::default()).ok()?.last()?.end())
        };
        let goal = sealed().context("there is no journal")?;
        show.play_until("the watcher is back", |show| {
            show.cast[3].peer.stats().checkpoint.is_some_and(|(tick, _)| tick >= goal)
        })?;
    }
    times.sort();
    Ok((times, format!("{restarts} restarts, {}", show.finish()?.1)))
}

/// Every second command goes to a paused area. Each is given again with its key after the restart.
pub fn kill_after_commands(kills: usize) -> Result<String> {
    let (mut show, mut acknowledged) = (Show::start()?, Vec::new());
    for round in 0..kills {
        let (is_paused, call) =
            (round % 2 == 1, format!("command main \"Cheer\" --key round-{round}"));
        if is_paused {
            show.admin("pause main")?;
        }
        let tick = show.admin(&call)?.context("the answer names no tick")?;
        show.server = None;
        show.restart()?;
        let again = show.admin(&call)?;
        ensure!(again == Some(tick), "the command of tick {tick} has got {again:?} on its retry");
        acknowledged.push(tick);
        if is_paused {
            show.admin("resume main")?;
        }
        show.play_ticks(30)?;
    }
    let jumps: u64 = show.cast.iter().map(|one| one.revocations + one.skips).sum();
    ensure!(jumps == 0, "clients had ticks revoked or skipped {jumps} times");
    let (applied, figures) = show.finish()?;
    ensure!(
        applied == acknowledged,
        "commands were acknowledged for {acknowledged:?}, and are at {applied:?}"
    );
    Ok(format!(
        "{kills} kills, each operator's command once at its tick, no tick skipped, {figures}"
    ))
}
