//! An area's rollback part. It runs sealed ticks only, so it never has to roll back.
//!
//! It also authors the facts that depend on the state: which letters are new, and which polls are
//! open. They apply at the first tick of the next run.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use hushnet_proto::{self as proto, Base, Batch, Incarnation, OperatorCommand, Run, Voices};
use hushnet_sim::{
    BounceReason, Fact, FactKind, Facts, FeedFilter, Game, GameError, NOBODY, OPEN_POLLS, Post,
    Record, World,
};

use super::{
    AreaNews, AreaSettings, Mail, RecentFeed, Saved,
    ballots::Ballots,
    commands::Commands,
    inbox::{Inbox, Incoming},
};
use crate::{
    Lineage, LinkId, Moment, Part, Rules,
    codec::{Snapshot, decode_fact, encode_fact, encode_snapshot},
    relay::FanoutMail,
    server::CallId,
};

/// The least time between two tallies.
const TALLY_INTERVAL: Duration = Duration::from_millis(100);

/// Mail for [`Authority`].
#[derive(Debug)]
pub enum AuthorityMail {
    /// Ticks that take no more facts from players. They never run past a checkpoint.
    Run(Run),
    /// Cheers and ballots.
    Voices(Voices),
    /// An operator's command, encoded, and its key. It applies at the first tick of the next run.
    Command(CallId, Bytes, String),
    /// The broadcast delay is this.
    Delay(Duration),
    /// The clock has stopped for this reason, or runs again.
    Halted(Option<BounceReason>),
    /// Another area has opened a link for letters.
    Opened(LinkId),
    /// Such a link has ended.
    Closed(LinkId),
    /// A letter has come.
    Letter(Incoming),
    /// The letter with this number has arrived, or else goes back to the game for this reason.
    Settled(u64, Option<BounceReason>),
}

/// What came of a [`Run`]. None of it leaves the host before a standby or storage holds the run.
#[derive(Debug)]
pub struct Ran {
    /// The run, with the facts and ballots that the authority added.
    pub run: Run,
    /// A new start for the journal, after the run.
    pub base: Option<Base>,
    /// The facts that the authority added.
    pub(super) authored: Vec<proto::Fact>,
    /// What watchers need of it.
    pub batch: Batch,
    /// The state after it, if that is a checkpoint.
    pub snapshot: Option<Snapshot>,
    /// The post after it, if that has changed.
    pub(super) post: Option<Arc<Post>>,
    /// Receipts for ballots and letters.
    pub(super) replies: Vec<Mail>,
}

/// Owns the area's one true state.
pub struct Authority<G: Game> {
    rules: Rules,
    seats: usize,
    world: World<G>,
    record: Record<G>,
    filter: FeedFilter<G>,
    inbox: Inbox,
    commands: Commands,
    ballots: Ballots,
    /// The first ticks at which the next tally and the next base may come.
    tally_at: u64,
    base_at: u64,
    base_ticks: u64,
    pub(super) lineage: Lineage,
    /// The id of this incarnation, until a run has carried it into the journal.
    unrecorded: Option<u64>,
    /// What the next base keeps of the feed, and the broadcast delay that decides how much.
    recent: RecentFeed,
    delay: Duration,
    has_warned_of_polls: bool,
    snapshots_encoded: u64,
    failed: bool,
    out: VecDeque<Mail>,
}

impl<G: Game> Authority<G> {
    /// `world` is the state at one of the journal's checkpoints.
    pub(super) fn new(
        world: World<G>,
        saved: &Saved,
        settings: &AreaSettings,
        delay: Duration,
    ) -> Self {
        let (mut ballots, base_ticks) =
            (Ballots::default(), settings.rules.ticks_in(settings.base_interval));
        let past = saved.runs.iter().filter(|run| run.end <= world.tick());
        let counted = saved.base.ballots.iter().chain(past.flat_map(|run| &run.ballots));
        counted.for_each(|ballot| ballots.enter(ballot));
        Self {
            rules: settings.rules,
            seats: settings.seats,
            record: Record::default(),
            filter: FeedFilter::new(&world),
            inbox: Inbox::default(),
            commands: Commands(Vec::new()),
            ballots,
            tally_at: 0,
            base_at: saved.first_tick().saturating_add(base_ticks),
            base_ticks,
            lineage: saved.lineage(world.post().birth),
            unrecorded: None,
            recent: RecentFeed::default(),
            delay,
            has_warned_of_polls: false,
            snapshots_encoded: 0,
            failed: false,
            out: VecDeque::new(),
            world,
        }
    }

    /// The state after the last run.
    pub fn world(&self) -> &World<G> {
        &self.world
    }

    /// Makes the ticks from here on those of a new incarnation, with the commands that are stored.
    pub(super) fn begin(&mut self, id: u64, commands: Vec<OperatorCommand>) {
        self.lineage.push(Incarnation { id, first_tick: self.world.tick(), revived: false });
        (self.unrecorded, self.commands) = (Some(id), Commands(commands));
    }

    /// Adds a batch to what the next base keeps of the feed.
    pub(super) fn remember(&mut self, batch: &Batch) {
        self.recent.push(batch.clone(), self.rules.tick_rate, self.delay);
    }

    /// How many snapshots it has encoded.
    pub fn snapshots_encoded(&self) -> u64 {
        self.snapshots_encoded
    }

    /// Injects a fault: see [`World::corrupt`].
    pub fn corrupt(&mut self) -> Result<(), GameError> {
        self.world.corrupt()
    }

    /// A base that goes on from its state as another history.
    pub(super) fn revived(mut self, id: u64) -> Result<Base, GameError> {
        let snapshot = encode_snapshot(&self.world.clone().revived())?;
        self.lineage.push(Incarnation { id, first_tick: snapshot.tick, revived: true });
        Ok(Base { feed: Vec::new(), ..self.base(&snapshot) })
    }

    fn base(&self, snapshot: &Snapshot) -> Base {
        let (ballots, lineage) = (self.ballots.all(), self.lineage.encode());
        Base { ballots, lineage, feed: self.recent.to_vec(), ..base_of::<G>(self.rules, snapshot) }
    }

    fn check_polls(&mut self) -> Result<(), GameError> {
        let open = self.world.ask(G::polls)?.len();
        if open > OPEN_POLLS && !std::mem::replace(&mut self.has_warned_of_polls, true) {
            let tick = self.world.tick();
            tracing::warn!(
                tick,
                "the game has {open} open polls, and only the first {OPEN_POLLS} take votes"
            );
        }
        Ok(())
    }

    /// Runs ticks from the journal again.
    pub(super) fn replay(&mut self, run: &Run) -> Result<(Batch, Option<Snapshot>), GameError> {
        run.ballots.iter().for_each(|ballot| self.ballots.enter(ballot));
        let (batch, snapshot) = self.step(run)?;
        if batch.hash != run.hash {
            let cause =
                format!("its replay differs at tick {}: is the game deterministic?", run.end);
            return Err(GameError::unreadable(cause));
        }
        Ok((batch, snapshot))
    }

    fn run(&mut self, mut run: Run) -> Result<Ran, GameError> {
        let (tick, post) = (self.world.tick(), self.world.post().clone());
        let free_seats = self.seats.saturating_sub(self.world.roster().seats().len());
        let (facts, mut replies) = self.inbox.open(&post, free_seats);
        let numbered = (0..).zip(facts);
        let mut kinds: Vec<_> =
            numbered.map(|(order, f)| FactKind::Post { order, fact: f.into() }).collect();
        if tick >= self.tally_at && self.ballots.has_news() {
            self.tally_at = tick + self.rules.ticks_in(TALLY_INTERVAL);
            let crowd = self.world.roster().crowd();
            let count = self.ballots.count(crowd, &self.world.ask(G::polls)?);
            kinds.extend((count.crowd != **crowd).then(|| FactKind::Tally(count.crowd.into())));
            run.ballots = count.counted;
            replies.push(Mail::Relay(FanoutMail::Receipts(count.receipts)));
        }
        let encode = |kind| encode_fact::<G>(tick, &Fact { player: NOBODY, kind });
        let authored = kinds.into_iter().map(encode).collect::<Result<Vec<_>, _>>();
        let mut authored = authored.map_err(|cause| GameError::unsavable(tick, cause))?;
        authored.extend(self.commands.facts(tick..run.end));
        run.facts.extend(authored.iter().cloned());

        let (batch, snapshot) = self.step(&run)?;
        (run.hash, run.incarnation) = (batch.hash, self.unrecorded.take());
        if snapshot.is_some() {
            self.check_polls()?;
        }
        let base = snapshot.as_ref().filter(|_| run.end >= self.base_at).map(|snapshot| {
            self.base_at = run.end + self.base_ticks;
            self.base(snapshot)
        });
        let post = (!Arc::ptr_eq(&post, self.world.post())).then(|| self.world.post().clone());
        Ok(Ran { run, base, authored, batch, snapshot, post, replies })
    }

    fn step(&mut self, run: &Run) -> Result<(Batch, Option<Snapshot>), GameError> {
        let mut facts = Facts::<G>::default();
        for fact in &run.facts {
            facts.insert(fact.tick, decode_fact::<G>(fact).map_err(GameError::unreadable)?);
        }
        let first_tick = self.world.tick();
        let checkpoint = self.rules.checkpoint_after(first_tick);
        if !(first_tick + 1..=checkpoint).contains(&run.end) {
            let cause = format!("tick {first_tick} is followed by a run that ends at {}", run.end);
            return Err(GameError::unreadable(cause));
        }
        let mut fed = Vec::new();
        for tick in first_tick..run.end {
            self.world.step(facts.at(tick), &mut self.record)?;
            for fact in self.filter.filter(&self.world, &mut self.record, tick + 1 == checkpoint) {
                let encoded = encode_fact::<G>(tick - first_tick, &fact);
                fed.push(encoded.map_err(|cause| GameError::unsavable(tick, cause))?);
            }
        }
        self.ballots.keep_those_of(self.world.roster().crowd());
        let snapshot = (run.end == checkpoint).then(|| encode_snapshot(&self.world)).transpose()?;
        self.snapshots_encoded += u64::from(snapshot.is_some());
        let (ticks, hash) = ((run.end - first_tick) as u32, snapshot.as_ref().map(|s| s.hash));
        let batch = Batch { first_tick, ticks, facts: fed, hash, trace: String::new() };
        self.remember(&batch);
        Ok((batch, snapshot))
    }
}

pub(super) fn base_of<G: Game>(rules: Rules, snapshot: &Snapshot) -> Base {
    let (game, snapshot) = (G::ID.to_owned(), snapshot.message.clone());
    Base { game, rules: Some(rules.into()), snapshot, ..Base::default() }
}

impl<G: Game> Part for Authority<G> {
    type In = AuthorityMail;
    type Out = Mail;

    fn handle(&mut self, _: Moment, mail: AuthorityMail) {
        match mail {
            _ if self.failed => {}
            AuthorityMail::Run(run) => {
                let result = self.run(run);
                self.failed = result.is_err();
                self.out.push_back(Mail::Host(match result {
                    Ok(ran) => AreaNews::Ran(ran.into()),
                    Err(error) => AreaNews::Failed(error.to_string()),
                }));
            }
            AuthorityMail::Voices(voices) => self.ballots.hear(voices),
            AuthorityMail::Command(call, value, key) => {
                let news = match self.commands.schedule(self.world.tick(), key, value) {
                    Ok(tick) => AreaNews::Scheduled(call, tick, self.commands.0.clone()),
                    Err(outcome) => AreaNews::Rejected(call, outcome),
                };
                self.out.push_back(Mail::Host(news));
            }
            AuthorityMail::Delay(delay) => self.delay = delay,
            AuthorityMail::Halted(reason) => self.out.extend(self.inbox.halt(reason)),
            AuthorityMail::Opened(link) => self.out.push_back(self.inbox.greet(link)),
            AuthorityMail::Closed(link) => self.inbox.forget(link),
            AuthorityMail::Letter(letter) => self.out.extend(self.inbox.receive(letter)),
            AuthorityMail::Settled(number, bounce) => self.inbox.settle(number, bounce),
        }
    }

    fn poll_output(&mut self) -> Option<Mail> {
        self.out.pop_front()
    }
}
