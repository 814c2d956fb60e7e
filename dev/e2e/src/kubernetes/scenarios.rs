//! Faults in a running event. Each scenario checks its invariants, and returns what it has timed.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hushnet_arcade::Yard;
use hushnet_base::{AreaId, CloseReason, Conditions, ErrorKind, LinkId, NetAction, NetEvent};
use hushnet_peer::Peer;
use hushnet_proto::{ServerMessage, Watch, hello::Purpose, server_message::Kind};
use hushnet_protocol::admission::hello_with;
use hushnet_runtime::wait;
use hushnet_sim::Game;
use hushnet_transport::{Dialer, Identity};
use parking_lot::Mutex;
use prost::Message;
use serde_json::Value;

use super::{
    Ingress,
    event::{Deployment, Event},
    kubelet::{items, text},
    recording_players::RecordingPlayers,
    until,
};
use crate::{
    binary::{Process, figure},
    browser,
};

/// How long packets from a lost host may still be in flight.
const IN_FLIGHT: Duration = Duration::from_millis(500);
/// How many ticks a standby can hold beyond the released ones: four runs of six ticks.
const UNRELEASED: u64 = 24;

/// An overlay for production, with players and an audience.
pub struct LiveEvent {
    players: RecordingPlayers,
    audience: Option<(Process, usize)>,
    event: Event,
}

/// Stops a load test, and checks that all its watchers have received every tick.
fn stop_audience(audience: Process, watchers: usize, event: &Event) -> Result<Value> {
    until("all watchers to be back", || {
        ensure!(watchers_by_node(event)?.iter().map(|(_, count)| count).sum::<usize>() >= watchers);
        Ok(())
    })?;
    thread::sleep(Duration::from_secs(3));
    audience.signal("INT")?;
    let report = audience.json()?;
    ensure!(figure(&report, "watchers_connected")? == watchers as f64, "{report}");
    ensure!(figure(&report, "checkpoints_verified")? > 0.0, "{report}");
    Ok(report)
}

fn watchers_by_node(event: &Event) -> Result<Vec<(String, usize)>> {
    let count = |node: &Value| {
        (text(&node["address"]).to_owned(), node["watchers"].as_u64().unwrap_or(0) as usize)
    };
    Ok(items(&event.admin("nodes")?["nodes"]).map(count).collect())
}

impl LiveEvent {
    /// Deploys two directories, three hosts, two relays and S3, and connects the clients.
    pub fn open(overlay: &str, players: usize, watchers: usize) -> Result<Self> {
        let relay_arguments = format!("--page {}", browser::pages()?.stock.display());
        let event = Event::deploy_with(
            overlay,
            &[],
            &Deployment { relay_arguments, ..Deployment::default() },
        )?;
        let players = RecordingPlayers::join(&event, players)?;
        Ok(Self { audience: Some((event.audience(watchers, "")?, watchers)), players, event })
    }

    fn play_ticks(&self, ticks: u64) -> Result<()> {
        self.players.await_tick(self.players.sealed() + ticks)
    }

    /// Checks that no player or watcher has lost or missed anything, and that storage holds the
    /// same facts that the players saw. This stops the audience.
    pub fn audit(&mut self) -> Result<String> {
        let (audience, watchers) = self.audience.take().context("the audience has left")?;
        let (report, end) =
            (stop_audience(audience, watchers, &self.event)?, self.players.sealed());
        let ticks =
            until("storage to catch up", || self.players.check(&self.event.journals()?, end))?;
        let observations = self.players.observations.lock();
        ensure!(
            observations.revoked.is_empty() && observations.problems.is_empty(),
            "{:?}, {:?}",
            observations.revoked,
            observations.problems
        );
        let hashes = figure(&report, "checkpoints_verified")?;
        Ok(format!(
            "{ticks} sealed ticks are stored as the players saw them; {watchers} watchers had no gap, and verified {hashes} hashes"
        ))
    }

    /// How often a player has skipped to a snapshot beyond its own final tick.
    pub fn skips(&self) -> u32 {
        self.players.observations.lock().skips
    }

    /// Kills the host. Returns how long it took until all played again.
    pub fn kill_host(&mut self) -> Result<Duration> {
        let [host, _] = self.event.settle()?;
        self.play_ticks(60)?;
        let since = Instant::now();
        self.event.kill(&host)?;
        thread::sleep(IN_FLIGHT);
        self.play_ticks(1)?;
        let outage = since.elapsed();
        self.event.start(&host).map(|()| outage)
    }

    /// Chromium plays behind the Ingress while a relay is killed, and then the host. Meanwhile
    /// `watchers` more watch by segments through the cache tier, which the overlay must then have.
    pub fn fail_behind_ingress(&mut self, watchers: usize) -> Result<String> {
        let ingress = Ingress::start(&self.event)?;
        let arguments = format!(
            "--transport http --simulating {} --web-address http://{}",
            watchers.div_ceil(10),
            ingress.feed
        );
        let audience =
            (watchers > 0).then(|| self.event.audience(watchers, &arguments)).transpose()?;
        let ticket = self.event.ticket("viewer")?.context("the event has no tickets")?;
        let page = browser::behind(&ingress, &ticket, || {
            self.event.kill("relay-0")?;
            self.play_ticks(300)?;
            self.kill_host().map(drop)
        })?;
        self.event.start("relay-0")?;
        let Some(audience) = audience else { return Ok(page) };
        audience.signal("INT")?;
        let report = audience.json()?;
        ensure!(report["watchers_connected"] == watchers, "{report}");
        let hashes = figure(&report, "checkpoints_verified")?;
        Ok(format!(
            "{page}; {watchers} watchers behind the cache had no gap, and verified {hashes} hashes"
        ))
    }

    /// Checks that votes, a ban, a pause and a broadcast delay survive a failover.
    pub fn check_controls_survive_failover(&mut self) -> Result<()> {
        let observations = self.players.observations.clone();
        let players = self.event.admin("areas")?["areas"][0]["players"]
            .as_u64()
            .context("it has no players")?;
        let vote = |poll, choice| {
            observations.lock().counted.clear();
            observations.lock().vote = Some((poll, choice));
            until("the receipts", || {
                Some(observations.lock().counted.clone())
                    .filter(|all| all.len() as u64 == players)
                    .context("some are missing")
            })
        };
        let poll = until("a poll", || {
            Ok(observations
                .lock()
                .frame
                .as_ref()
                .and_then(|f| f.state().polls().pop())
                .context("none is open")?
                .id())
        })?;
        vote(poll, 1)?;
        for call in ["ban --subject heckler", "delay main 1s", "pause main"] {
            self.event.admin(call)?;
        }
        let [host, _] = self.event.settle()?;
        self.event.kill(&host)?;
        self.event.start(&host)?;
        self.event.settle()?;
        let area = until("the new host", || {
            Some(self.event.admin("areas")?["areas"][0].take())
                .filter(|area| area["players"] == players)
                .context("it has no players")
        })?;
        ensure!(area["state"] == "paused" && area["broadcast_delay_ms"] == 1000, "{area}");
        for call in ["resume main", "delay main 0s"] {
            self.event.admin(call)?;
        }
        self.play_ticks(30)?;
        ensure!(vote(poll, 0)?.iter().all(|&choice| choice == 1), "a voter could vote again");
        let ticket = self.event.ticket("heckler")?.context("the event has no tickets")?.parse()?;
        let refusal = Peer::<Yard>::builder(&self.event.url.parse()?)
            .ticket(ticket)
            .connect_timeout(super::TIMEOUT)
            .connect()
            .err();
        ensure!(
            refusal.as_ref().is_some_and(|error| error.kind() == ErrorKind::Denied),
            "the ban is gone: {refusal:?}"
        );
        Ok(())
    }

    /// Freezes the host until another one has taken over. After the old host resumes, it must send
    /// no new tick to a watcher that has stayed connected to it. Returns how long it was frozen.
    pub fn freeze_host(&mut self) -> Result<Duration> {
        let [host, _] = self.event.settle()?;
        let (reached, close_reason) = self.watch_directly(&host)?;
        until("the feed", || Some(()).filter(|()| *reached.lock() > 0).context("there is none"))?;
        let since = Instant::now();
        self.event.signal(&host, "STOP")?;
        thread::sleep(IN_FLIGHT);
        let last = self.players.sealed().max(*reached.lock());
        self.play_ticks(2 * UNRELEASED)?;
        self.event.signal(&host, "CONT")?;
        let frozen = since.elapsed();
        let close_reason = until("the old host to give up", || {
            close_reason.lock().clone().context("its link is still open")
        })?;
        ensure!(
            *reached.lock() <= last + UNRELEASED,
            "it froze at tick {last}, and released up to {}: {close_reason}",
            reached.lock()
        );
        Ok(frozen)
    }

    /// Opens a watcher's link directly to a host, and never redials. Returns the tick up to which
    /// the feed has arrived, and the link's close reason once it has one.
    fn watch_directly(&self, host: &str) -> Result<(Shared<u64>, Shared<Option<CloseReason>>)> {
        let (url, identity, address) = (
            self.event.url.parse()?,
            Identity::generate(),
            format!("{}:4872", self.event.pods[host].ip),
        );
        let dialer = Dialer { url, identity, socket: None, conditions: Conditions::default() };
        let (link, reader) = wait(async move { dialer.dial(Some(&address)).await.ok() })
            .context("the host is not there")?;
        let credentials = [self.event.ticket("dogged")?.unwrap_or_default(), String::new()];
        if let NetAction::Send(_, channel, hello) = hello_with(
            LinkId(0),
            Yard::ID,
            &AreaId::default(),
            Purpose::Watch(Watch::default()),
            credentials,
        ) {
            link.send(channel, hello);
        }
        let seen: (Shared<u64>, Shared<Option<CloseReason>>) = Default::default();
        let (reached, ended) = seen.clone();
        let table = Shared::<hushnet_protocol::PlayerTable>::default();
        hushnet_runtime::runtime().spawn(reader.run(move |event| {
            match event {
                NetEvent::Received(_, bytes) => {
                    if let Ok(ServerMessage { kind: Some(Kind::Feed(feed)) }) =
                        ServerMessage::decode(bytes)
                    {
                        for batch in table.lock().unpack_feed(&feed).iter().flatten() {
                            *reached.lock() = hushnet_protocol::batches::end_of(batch);
                        }
                    }
                }
                NetEvent::Closed(close_reason) => *ended.lock() = Some(close_reason),
                NetEvent::Backlogged(_) => {}
            }
            async {}
        }));
        Ok(seen)
    }

    /// Plays `ticks` ticks while the API server is down. Returns how long that took, the longest
    /// pause, and how many shards have a new epoch afterwards.
    pub fn lose_api(&mut self, ticks: u64) -> Result<(Duration, Duration, usize)> {
        self.event.settle()?;
        let before = until("the Leases", || self.event.shards())?;
        self.event.plane.kill_api();
        let since = Instant::now();
        self.players.observations.lock().longest_pause = Duration::ZERO;
        self.play_ticks(ticks)?;
        let (took, pause) = (since.elapsed(), self.players.observations.lock().longest_pause);
        self.event.plane.start_api()?;
        self.event.settle()?;
        self.play_ticks(60)?;
        let after = until("the Leases", || self.event.shards())?;
        Ok((took, pause, before.iter().zip(&after).filter(|(a, b)| a.epoch != b.epoch).count()))
    }

    /// Restarts every pod in turn: the game's host by an admin call, and the others by SIGTERM.
    /// Returns the longest pause, and the longest drain.
    pub fn rolling_restart(&mut self) -> Result<(Duration, Duration)> {
        self.event.settle()?;
        self.play_ticks(60)?;
        self.players.observations.lock().longest_pause = Duration::ZERO;
        let (mut longest, mut called) = (Duration::ZERO, false);
        for name in self.event.pods.keys().cloned().collect::<Vec<_>>() {
            let ([host, _], since) = (self.event.settle()?, Instant::now());
            if name == host && !std::mem::replace(&mut called, true) {
                self.event.admin(&format!("drain {}:4872", self.event.pods[&name].ip))?;
            } else {
                self.event.signal(&name, "TERM")?;
            }
            self.event.await_exit(&name)?;
            longest = longest.max(since.elapsed());
            self.event.start(&name)?;
            self.play_ticks(60)?;
        }
        self.event.settle()?;
        ensure!(called, "the host was never drained");
        Ok((self.players.observations.lock().longest_pause, longest))
    }

    /// Kills the host and its standby while storage lacks their latest ticks. Returns the range of
    /// ticks that the players were told are lost, and how long it took until all played again.
    pub fn lose_both(&mut self) -> Result<((u64, u64), Duration)> {
        let both = self.event.settle()?;
        let storage = |event: &Event, signal| {
            event.s3.as_ref().context("the overlay has no S3")?.process.signal(signal)
        };
        storage(&self.event, "STOP")?;
        self.play_ticks(180)?;
        both.iter().try_for_each(|name| self.event.signal(name, "STOP"))?;
        both.iter().try_for_each(|name| self.event.kill(name))?;
        let since = Instant::now();
        storage(&self.event, "CONT")?;
        thread::sleep(IN_FLIGHT);
        let (seen, observations) = (self.players.sealed(), self.players.observations.clone());
        until("all to be told", || {
            let observations = observations.lock();
            ensure!(
                observations.revoked.len() >= observations.reached.len(),
                "{:?}",
                observations.revoked
            );
            Ok(())
        })?;
        observations.lock().reached.fill(0);
        self.players.await_tick(1)?;
        let (outage, told) = (since.elapsed(), observations.lock().revoked.clone());
        let journals = until("the revival to be stored", || {
            let journals = self.event.journals()?;
            ensure!(
                journals.last().is_some_and(|last| revived_at(last).is_some() && last.end() > seen)
            );
            Ok(journals)
        })?;
        let from =
            journals.last().and_then(revived_at).context("the last journal has no revival")?;
        let is_told =
            |&(start, end): &(u64, u64)| start == from && (from + 1..=seen).contains(&end);
        ensure!(
            told.len() == observations.lock().reached.len() && told.iter().all(is_told),
            "{from}..{seen} is lost: {told:?}"
        );
        self.players.check(&journals, from)?;
        ensure!(self.players.check(&journals, seen).is_err(), "the audit has missed the loss");
        Ok(((from, seen), outage))
    }
}

type Shared<T> = Arc<Mutex<T>>;

/// Drains the relay that has all the watchers, and then kills the next one. Returns how long each
/// of the two moves took, and how soon the killed relay was gone from the directory.
pub fn move_watchers(watchers: usize) -> Result<[Duration; 3]> {
    let mut event = Event::deploy("local", &["relay-1"])?;
    let (players, audience) = (RecordingPlayers::join(&event, 2)?, event.audience(watchers, "")?);
    let await_all_on = |event: &Event, name: &str| {
        let address = format!("{}:4873", event.pods[name].ip);
        until(&format!("all watchers to be on {name}"), || {
            thread::sleep(Duration::from_millis(300));
            let nodes = watchers_by_node(event)?;
            ensure!(
                nodes.iter().any(|(node, count)| *node == address && *count >= watchers),
                "{nodes:?}"
            );
            Ok(())
        })
    };
    await_all_on(&event, "relay-0")?;
    event.start("relay-1")?;
    let since = Instant::now();
    event.signal("relay-0", "TERM")?;
    event.await_exit("relay-0")?;
    let drained = since.elapsed();
    await_all_on(&event, "relay-1")?;

    event.start("relay-0")?;
    players.await_tick(players.sealed() + 120)?;
    event.kill("relay-1")?;
    let (since, dead) = (Instant::now(), event.pods["relay-1"].ip.clone());
    // An admin call takes two seconds while the dead relay is still listed, which would distort the
    // timing. So wait before the first call.
    thread::sleep(Duration::from_millis(4200));
    let unlisted = until("the directory to forget it", || {
        ensure!(!event.admin("nodes")?.to_string().contains(&format!("{dead}:")), "it is listed");
        Ok(since.elapsed())
    })?;
    await_all_on(&event, "relay-0")?;
    let recovered = since.elapsed();
    stop_audience(audience, watchers, &event).map(|_| [drained, recovered, unlisted])
}

/// On the local overlay, checks that the load-test Job passes, and that the game survives a stop of
/// all its hosts.
pub fn play_locally() -> Result<()> {
    let mut event = Event::deploy("local", &[])?;
    let reports = event.run_job()?;
    ensure!(reports.iter().all(|report| report["watchers_connected"] == 5), "{reports:?}");
    let (players, hosts) = (RecordingPlayers::join(&event, 2)?, ["area-0", "area-1", "area-2"]);
    hosts.iter().try_for_each(|host| event.signal(host, "TERM"))?;
    hosts.iter().try_for_each(|host| event.await_exit(host))?;
    let end = players.sealed();
    players.check(&event.journals()?, end)?;
    // With no standby, a seal is released only after it is in storage.
    for _ in 0..2 {
        event.start(hosts[0])?;
        players.await_tick(players.sealed() + 60)?;
        event.kill(hosts[0])?;
        thread::sleep(IN_FLIGHT);
        players.check(&event.journals()?, players.sealed())?;
    }
    let revoked = players.observations.lock().revoked.clone();
    ensure!(revoked.is_empty(), "{revoked:?}");
    Ok(())
}

/// The tick at which the area was last revived after losing released ticks.
fn revived_at(journal: &hushnet_protocol::AreaJournal) -> Option<u64> {
    journal.base.lineage.iter().rfind(|start| start.revived).map(|start| start.first_tick)
}
