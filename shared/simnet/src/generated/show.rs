//! The rules that a generated game has if its area has a setup: seat rules, every kind of poll,
//! draws and reports.

use hushnet_base::{PlayerId, player_number};
use hushnet_sim::{Admission, DrawFrom, Game, Poll, Tick, hash_bytes};
use serde::{Deserialize, Serialize};

/// The id of the poll that picks a side. The sealed polls' ids follow it.
const SIDE_POLL: u64 = 1 << 50;
/// How many ticks each sealed poll is open for.
const SEALED_TICKS: u64 = 150;

/// The setup that [`Scenario::with_show`](crate::Scenario::with_show) writes.
#[derive(Deserialize)]
pub(super) struct ShowSetup {
    /// Decides who is admitted how.
    salt: u64,
    /// Stands for level data. One of its bytes is read at each tick.
    level: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Show {
    salt: u64,
    sealed_poll: u64,
    /// The winner of the last draw from the queue.
    favourite: Option<PlayerId>,
    /// How many reports the game has made.
    reports: u64,
}

impl Show {
    pub fn new(setup: &ShowSetup) -> Self {
        Self { salt: setup.salt, sealed_poll: SIDE_POLL + 1, favourite: None, reports: 0 }
    }

    pub fn polls(&self) -> [Poll; 2] {
        [Poll::new(SIDE_POLL, 3).picks_side(), Poll::new(self.sealed_poll, 4).sealed()]
    }

    pub fn admit(&self, player: PlayerId) -> Admission {
        match hash_bytes(&(player_number(player) ^ self.salt).to_le_bytes()) % 12 {
            0 | 1 => Admission::Reserved,
            2 | 3 if self.favourite != Some(player) => Admission::Queue,
            4 => Admission::Refuse,
            _ => Admission::Seat,
        }
    }

    pub fn reserved_seats(&self) -> usize {
        (self.salt % 2) as usize
    }

    /// Runs one tick, and returns all that it has read. Only commands start unseats and draws, so
    /// the seats settle once the bots have stopped.
    pub fn tick<G: Game<Command = u32>>(&mut self, cx: &mut Tick<'_, G>, shared: u64) -> Vec<u64> {
        let level = &cx.setup::<ShowSetup>().level;
        let mut read = vec![level.as_bytes()[shared as usize % level.len()].into()];
        let closed = self.sealed_poll - 1;
        self.sealed_poll = SIDE_POLL + 1 + cx.number() / SEALED_TICKS;
        let (leader, cheers, pointers) = cx.crowd(move |crowd| {
            (crowd.leader(closed), crowd.side_cheers(1, 0) / 2, crowd.pointers().count())
        });
        read.extend([leader.map_or(9, u64::from), cheers, pointers.into()]);
        read.extend([cx.audience(), cx.waiting()].map(u64::from));
        for issued in cx.commands() {
            let from = match shared % 24 {
                0 => {
                    cx.unseat(issued.player(), "the rules say so");
                    continue;
                }
                1..4 => DrawFrom::Queue,
                4..7 => {
                    DrawFrom::Voters { poll: self.sealed_poll, choice: (shared >> 8) as u8 % 4 }
                }
                7 => DrawFrom::AllVoters(SIDE_POLL),
                _ => continue,
            };
            let id = cx.number() << 1 | u64::from(from == DrawFrom::Queue);
            read.push(cx.draw(id, from, 2).is_ok().into());
        }
        for drawn in cx.drawn() {
            if drawn.id() & 1 == 1 {
                self.favourite = drawn.winners().first().copied().or(self.favourite);
            }
            read.extend(drawn.winners().iter().copied().map(player_number));
            self.report(cx, shared);
        }
        if shared.is_multiple_of(40) {
            self.report(cx, shared);
        }
        read
    }

    fn report<G: Game>(&mut self, cx: &mut Tick<'_, G>, shared: u64) {
        self.reports += 1;
        cx.report(&(self.reports, shared)).expect("a tick makes few reports");
    }
}
