//! Tests a game's rules with no sockets and no real time.

use std::collections::BTreeMap;

use hushnet_base::{AreaId, ClientId, Error, PlayerId, limits, player_id};
use hushnet_host::{
    CallId,
    area::{AreaSettings, AuthorityInput, DirectArea},
};
use hushnet_proto::{self as proto, Ballot, CrowdInput, PointerGrid, VoteOutcome, place::State};
use hushnet_protocol::{
    cheer_index,
    codec::{check_name, encode_command, encode_fact},
    player_of_subject,
};
use hushnet_sim::{
    CHEER_KINDS, Crowd, Fact, FactKind, Game, Pointers, Record, Reported, Setup, World,
};
use serde::Serialize;

use crate::replay::decode_facts;

/// Where a participant of a [`TestArea`] is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// It has not asked for a seat, or has given it up.
    Watching,
    /// It has a seat.
    Seated,
    /// It waits for a seat.
    Queued,
    /// It was refused a seat, or has lost it. The text is the reason that the game gave, if any.
    Unseated(String),
}

/// What the test has done as one participant.
#[derive(Default)]
struct Participant {
    sequence: u64,
    commands: u64,
    /// The side that its cheers count for.
    side: Option<u8>,
    pointer: Option<u32>,
}

/// One area for a test, with a real host's rules for seats, votes, draws and reports.
///
/// Whatever a call does applies at the next tick that [`run`](Self::run) runs. Messages to other
/// areas stay in the outbox. A call that no client could make panics, as does a tick that panics.
///
/// ```ignore
/// let mut area = TestArea::<Tug>::new().unwrap();
/// let ada = area.join("ada");
/// area.hold(ada, 100);
/// area.run(100);
/// assert_eq!(area.game().rope, 100);
/// ```
pub struct TestArea<G: Game> {
    host: DirectArea,
    /// A client's copy of the state, which yields the effects.
    world: World<G>,
    participants: BTreeMap<PlayerId, Participant>,
    places: BTreeMap<PlayerId, Place>,
    counted_votes: BTreeMap<(PlayerId, u64), u8>,
    effects: Vec<G::Effect>,
    reports: Vec<Reported>,
}

#[track_caller]
fn or_panic<T>(result: Result<T, impl std::fmt::Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

impl<G: Game> TestArea<G> {
    /// The area `main`, with no setup and the seed 1.
    pub fn new() -> Result<Self, Error> {
        Self::create(&AreaId::default(), &Setup::default(), 1)
    }

    /// The area `main`, with a setup in JSON and the seed 1.
    pub fn with_setup(json: &str) -> Result<Self, Error> {
        Self::create(&AreaId::default(), &json.parse()?, 1)
    }

    /// Any area. The seed decides the game's random numbers, and the winners of its draws.
    pub fn create(area: &AreaId, setup: &Setup, seed: u64) -> Result<Self, Error> {
        let settings = AreaSettings { draw_secret: seed.into(), seed, ..G::settings().into() };
        settings.validate()?;
        let world = settings.new_area(area, setup).world()?;
        Ok(Self {
            host: DirectArea::new(area, &world, settings)?,
            world,
            participants: BTreeMap::new(),
            places: BTreeMap::new(),
            counted_votes: BTreeMap::new(),
            effects: Vec::new(),
            reports: Vec::new(),
        })
    }

    /// The id of whoever has a ticket with this subject. It can vote, cheer and point with no seat.
    pub fn watcher(&self, subject: &str) -> PlayerId {
        player_of_subject(subject)
    }

    /// Asks for a seat, with `name` as both the name and the ticket's subject. This also reconnects
    /// a disconnected player. [`place`](Self::place) has the answer.
    #[track_caller]
    pub fn join(&mut self, name: &str) -> PlayerId {
        self.request_seat(name, String::new())
    }

    /// Like [`join`](Self::join), with a ticket that has this `data`.
    #[track_caller]
    pub fn join_with(&mut self, name: &str, data: &impl Serialize) -> PlayerId {
        let json = or_panic(serde_json::to_string(data));
        let limit = limits::PLAYER_DATA_BYTES;
        assert!(json.len() <= limit, "a ticket's data may take at most {limit} bytes");
        self.request_seat(name, json)
    }

    #[track_caller]
    fn request_seat(&mut self, name: &str, data: String) -> PlayerId {
        or_panic(check_name(name));
        let player = self.watcher(name);
        or_panic(self.host.request_seat(player, name, data));
        self.read_places();
        player
    }

    /// Gives up a seat, or a place in the queue.
    #[track_caller]
    pub fn leave(&mut self, player: PlayerId) {
        or_panic(self.host.leave(player));
        self.read_places();
    }

    /// Cuts a player's link. It keeps its seat for as long as the game's settings say.
    pub fn disconnect(&mut self, player: PlayerId) {
        self.host.disconnect(player);
    }

    /// Sets the input that a seated player holds from the next tick on.
    #[track_caller]
    pub fn hold(&mut self, player: PlayerId, value: G::Input) {
        let sequence = &mut self.participants.entry(player).or_default().sequence;
        *sequence += 1;
        let kind = FactKind::Input { sequence: *sequence, value };
        self.accept(player, kind);
    }

    /// Issues a seated player's command.
    #[track_caller]
    pub fn command(&mut self, player: PlayerId, value: G::Command) {
        let number = &mut self.participants.entry(player).or_default().commands;
        *number += 1;
        let kind = FactKind::Command { number: *number, value, late_by: 0 };
        self.accept(player, kind);
    }

    #[track_caller]
    fn accept(&mut self, player: PlayerId, kind: FactKind<G::Input, G::Command>) {
        let place = self.place(player);
        assert!(place == Place::Seated, "the player has no seat: its place is {place:?}");
        let fact = or_panic(encode_fact::<G>(0, &Fact { player, kind }));
        or_panic(self.host.accept(fact).map_err(|refusal| refusal.reason));
    }

    /// Issues an operator's command.
    #[track_caller]
    pub fn operator_command(&mut self, command: &G::Command) {
        let value = or_panic(encode_command::<G>(command));
        self.host.send(AuthorityInput::Command(CallId(0), value, String::new()));
    }

    /// Casts a vote. [`counted_vote`](Self::counted_vote) says whether it has counted.
    pub fn vote(&mut self, voter: PlayerId, poll: u64, choice: u8) {
        if self.world.game().polls().iter().any(|open| open.id() == poll && open.is_for_sides()) {
            self.participants.entry(voter).or_default().side = Some(choice);
        }
        let voter = ClientId::of(voter).0.number();
        let ballots = vec![Ballot { voter, poll, choice: choice.into(), ..Ballot::default() }];
        self.host.add_crowd_input(CrowdInput { ballots, ..CrowdInput::default() });
    }

    /// Sends a cheer, whose `kind` is from 0 to 7.
    #[track_caller]
    pub fn cheer(&mut self, watcher: PlayerId, kind: u8) {
        assert!(usize::from(kind) < CHEER_KINDS, "a cheer's kind must be below {CHEER_KINDS}");
        let side = self.participants.get(&watcher).and_then(|watcher| watcher.side);
        let mut cheers = vec![0; cheer_index(side, kind)];
        cheers.push(1);
        self.host.add_crowd_input(CrowdInput { cheers, ..CrowdInput::default() });
    }

    /// Moves a watcher's pointer to a position from 0 to 1, or removes it. It does not expire.
    pub fn point(&mut self, watcher: PlayerId, position: Option<[f32; 2]>) {
        let cell = position.map(|[x, y]| Pointers::cell_of(x, y));
        self.participants.entry(watcher).or_default().pointer = cell;
        let mut cells = vec![0; Pointers::CELLS];
        for cell in self.participants.values().filter_map(|participant| participant.pointer) {
            cells[cell as usize] += 1;
        }
        let pointers = Some(PointerGrid { cells });
        self.host.add_crowd_input(CrowdInput { pointers, ..CrowdInput::default() });
    }

    /// Sets the number of watchers.
    pub fn set_audience(&mut self, watchers: u32) {
        self.host.send(AuthorityInput::Audience(watchers));
    }

    /// Runs this many ticks.
    #[track_caller]
    pub fn run(&mut self, ticks: u64) {
        let mut record = Record::default();
        for _ in 0..ticks {
            let (tick, run) = (self.world.tick(), or_panic(self.host.step()));
            let facts = or_panic(decode_facts::<G>(&run.facts));
            or_panic(self.world.step(facts.at(tick), &mut record));
            self.effects.extend_from_slice(record.effects());
            let reports = run.reports.into_iter();
            self.reports.extend(reports.map(|it| Reported::new(it.tick, it.json, false)));
            self.read_places();
        }
        for receipt in std::mem::take(&mut self.host.receipts) {
            if let (Some(ballot), VoteOutcome::Counted) = (receipt.ballot, receipt.outcome()) {
                let key = (player_id(ballot.voter), ballot.poll);
                self.counted_votes.insert(key, ballot.choice as u8);
            }
        }
    }

    fn read_places(&mut self) {
        for (player, state) in std::mem::take(&mut self.host.places) {
            let place = match state {
                State::Seated(seated) => {
                    let participant = self.participants.entry(player).or_default();
                    participant.sequence = seated.input_sequence;
                    participant.commands = seated.command_number;
                    Place::Seated
                }
                State::Queued(_) => Place::Queued,
                State::Unseated(it) if it.reason() == proto::UnseatedReason::Asked => {
                    Place::Watching
                }
                State::Unseated(unseated) => Place::Unseated(unseated.detail),
            };
            self.places.insert(player, place);
        }
    }

    /// The game's state.
    pub fn game(&self) -> &G {
        self.world.game()
    }

    /// The number of the next tick to run.
    pub fn tick(&self) -> u64 {
        self.world.tick()
    }

    /// The audience's totals, as every client sees them.
    pub fn crowd(&self) -> &Crowd {
        self.world.roster().crowd()
    }

    /// What the host has last told a participant about its seat.
    pub fn place(&self, player: PlayerId) -> Place {
        self.places.get(&player).cloned().unwrap_or(Place::Watching)
    }

    /// The choice that counts for a voter in a poll, if any.
    pub fn counted_vote(&self, voter: PlayerId, poll: u64) -> Option<u8> {
        self.counted_votes.get(&(voter, poll)).copied()
    }

    /// Every effect so far, oldest first.
    pub fn effects(&self) -> &[G::Effect] {
        &self.effects
    }

    /// Every report so far, oldest first.
    pub fn reports(&self) -> &[Reported] {
        &self.reports
    }
}
