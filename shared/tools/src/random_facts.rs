//! The players and the audience of a check. They come, play, drop out and go at random.

use hushnet_base::{Rng, limits, player_id};
use hushnet_sim::{
    Bot, CHEER_KINDS, Fact, FactKind, FactOf, GameError, NOBODY, OPEN_POLLS, Poll, Tools, World,
    crowd_of,
};
use serde::de::DeserializeOwned;

/// One tick in so many has each of these.
const CHANGE: u64 = 12;
const COMMAND: u64 = 90;
const TALLY: u64 = 40;
const ARRIVAL: u64 = 30;
const MISHAP: u64 = 900;

pub(crate) struct RandomFacts<G: Tools> {
    /// Each player's bot, unless its inputs are generated.
    bots: Vec<Option<Box<dyn Bot<G>>>>,
    rng: Rng,
    cheers: [u64; CHEER_KINDS],
}

/// Bytes to decode a value from. Small bytes are the likeliest to be a variant or a length.
pub(crate) fn random_bytes(rng: &mut Rng) -> [u8; limits::INPUT_BYTES] {
    std::array::from_fn(|_| {
        let below = [2, 4, 16, 256][rng.below(4) as usize];
        rng.below(below) as u8
    })
}

/// Any value that a client could send.
fn generate<T: DeserializeOwned>(rng: &mut Rng) -> Option<T> {
    (0..32).find_map(|_| postcard::from_bytes(&random_bytes(rng)).ok())
}

impl<G: Tools> RandomFacts<G> {
    pub fn new(players: usize, inputs: Inputs, seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        let is_bot = |index: usize| {
            inputs == Inputs::Bots || (inputs == Inputs::Both && index.is_multiple_of(2))
        };
        let bots = (0..players).map(|index| is_bot(index).then(|| G::bot(rng.bits()))).collect();
        Self { bots, rng, cheers: [0; CHEER_KINDS] }
    }

    /// The facts of the next tick, in their order.
    pub fn facts(&mut self, world: &World<G>) -> Result<Vec<FactOf<G>>, GameError> {
        let (rng, mut facts) = (&mut self.rng, Vec::new());
        for (number, bot) in (1..).zip(&mut self.bots) {
            let player = player_id(number << 3);
            let mut add = |kind| facts.push(Fact { player, kind });
            match world.roster().seat(player) {
                None if rng.chance(1, ARRIVAL) => {
                    add(FactKind::Join { name: format!("player {number}") })
                }
                Some(seat) if !seat.connected && rng.chance(1, ARRIVAL) => {
                    add(FactKind::Return { cursor: 0 })
                }
                Some(_) if rng.chance(1, MISHAP) => add(FactKind::Leave),
                Some(_) if rng.chance(1, MISHAP) => add(FactKind::Disconnect { life: None }),
                Some(seat) if seat.connected => {
                    let (input, command) = match bot {
                        Some(bot) => world.ask(|seen| {
                            (
                                Some(bot.intent(seen, player).unwrap_or_default()),
                                bot.command(seen, player),
                            )
                        })?,
                        None => (
                            rng.chance(1, CHANGE).then(|| generate(rng)).flatten(),
                            rng.chance(1, COMMAND).then(|| generate(rng)).flatten(),
                        ),
                    };
                    if let Some(value) = input.filter(|input| *input != seat.input) {
                        add(FactKind::Input { sequence: seat.sequence + 1, value });
                    }
                    if let Some(value) = command {
                        add(FactKind::Command { number: seat.cursor + 1, value, late_by: 0 });
                    }
                }
                _ => {}
            }
        }
        if rng.chance(1, TALLY) {
            self.cheers.iter_mut().for_each(|total| *total += rng.below(10));
            let before = world.roster().crowd();
            let mut count = |poll: &Poll| {
                let so_far = before.votes(poll.id()).iter().copied().chain(std::iter::repeat(0));
                (
                    poll.id(),
                    so_far.take(poll.choices().into()).map(|votes| votes + rng.below(5)).collect(),
                )
            };
            let polls = world.ask(G::polls)?.iter().take(OPEN_POLLS).map(&mut count).collect();
            facts.push(Fact {
                player: NOBODY,
                kind: FactKind::Tally(crowd_of(self.cheers, polls).into()),
            });
        }
        facts.sort_by_key(Fact::key);
        Ok(facts)
    }
}

/// Who plays in a [`Check`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Inputs {
    /// The game's own [`Tools::bot`].
    Bots,
    /// Players who send any input and command that the game's types allow, as a client can.
    Generated,
    /// Half of each.
    #[default]
    Both,
}
