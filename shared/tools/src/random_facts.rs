//! Generates the facts for a check: random joins, inputs, commands, disconnects, leaves and
//! input from the crowd.

use hushnet_base::{Rng, limits, player_id};
use hushnet_proto::{Ballot, CrowdInput, PointerGrid};
use hushnet_protocol::{CHEER_COUNTS, CrowdCounter, Rules, facts_of_host};
use hushnet_sim::{Bot, Fact, FactKind, FactOf, Game, GameError, Pointers, World};
use serde::de::DeserializeOwned;

/// A generated player changes its input once in this many ticks, on average.
const INPUT_ODDS: u64 = 12;
/// A generated player issues a command once in this many ticks.
const COMMAND_ODDS: u64 = 90;
/// The crowd's totals change once in this many ticks.
const TALLY_ODDS: u64 = 40;
/// How many identities the votes come from.
const VOTERS: u64 = 1000;
/// An absent player joins or reconnects once in this many ticks.
const JOIN_ODDS: u64 = 30;
/// A seated player leaves once in this many ticks, and disconnects as often.
const DROP_OUT_ODDS: u64 = 900;

/// Creates a bot from a seed.
pub(crate) type NewBot<G> = fn(u64) -> Box<dyn Bot<G>>;

pub(crate) struct RandomFacts<G: Game> {
    /// Each player's bot, unless its inputs are generated.
    bots: Vec<Option<Box<dyn Bot<G>>>>,
    rng: Rng,
    counter: CrowdCounter,
}

/// Random bytes to decode a value from. Small bytes are favoured, because they are the most likely
/// to be a valid variant index or length.
pub(crate) fn random_bytes(rng: &mut Rng) -> [u8; limits::INPUT_BYTES] {
    std::array::from_fn(|_| {
        let below = [2, 4, 16, 256][rng.below(4) as usize];
        rng.below(below) as u8
    })
}

/// Generates a random value that a client could send. Returns `None` if no attempt decodes.
fn generate<T: DeserializeOwned>(rng: &mut Rng) -> Option<T> {
    (0..32).find_map(|_| postcard::from_bytes(&random_bytes(rng)).ok())
}

impl<G: Game> RandomFacts<G> {
    pub fn new(players: usize, (inputs, new_bot): (Inputs, Option<NewBot<G>>), seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        let is_bot = |index: usize| {
            inputs == Inputs::Bots || (inputs == Inputs::Both && index.is_multiple_of(2))
        };
        let bots = (0..players)
            .map(|index| new_bot.filter(|_| is_bot(index)).map(|new| new(rng.bits())))
            .collect();
        Self { bots, rng, counter: CrowdCounter::default() }
    }

    /// Generates the facts of the next tick, in the order in which they apply.
    pub fn facts(&mut self, world: &World<G>) -> Result<Vec<FactOf<G>>, GameError> {
        let (rng, mut facts) = (&mut self.rng, Vec::new());
        for (number, bot) in (1..).zip(&mut self.bots) {
            let player = player_id(number << 3);
            let mut add = |kind| facts.push(Fact { player, kind });
            match world.roster().seat(player) {
                None if rng.chance(1, JOIN_ODDS) => add(FactKind::join(format!("player {number}"))),
                Some(seat) if !seat.connected && rng.chance(1, JOIN_ODDS) => {
                    add(FactKind::Return { cursor: 0 })
                }
                Some(_) if rng.chance(1, DROP_OUT_ODDS) => add(FactKind::Leave),
                Some(_) if rng.chance(1, DROP_OUT_ODDS) => {
                    add(FactKind::Disconnect { joined_at: None })
                }
                Some(seat) if seat.connected => {
                    let (input, command) = match bot {
                        Some(bot) => world.call_game(|seen| {
                            (
                                Some(bot.intent(seen, player).unwrap_or_default()),
                                bot.command(seen, player),
                            )
                        })?,
                        None => (
                            rng.chance(1, INPUT_ODDS).then(|| generate(rng)).flatten(),
                            rng.chance(1, COMMAND_ODDS).then(|| generate(rng)).flatten(),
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
        if rng.chance(1, TALLY_ODDS) {
            self.add_crowd_input(world)?;
        }
        let secret = self.rng.bits().into();
        facts.extend(facts_of_host(world, &mut self.counter, &Rules::default(), secret)?.0);
        facts.sort_by_key(Fact::key);
        facts.dedup_by_key(|fact| fact.key());
        Ok(facts)
    }

    fn add_crowd_input(&mut self, world: &World<G>) -> Result<(), GameError> {
        let rng = &mut self.rng;
        let mut ballots = Vec::new();
        for poll in world.call_game(G::polls)? {
            ballots.extend((0..rng.below(12)).map(|_| Ballot {
                voter: (1 + rng.below(VOTERS)) << 3,
                poll: poll.id(),
                choice: rng.below(poll.choices().max(1).into()) as u32,
                choices: 0,
                network: 0,
            }));
        }
        let cheers = (0..CHEER_COUNTS).map(|_| rng.below(2)).collect();
        let cells = (0..Pointers::CELLS).map(|_| rng.chance(1, 60).into()).collect();
        let pointers = Some(PointerGrid { cells });
        self.counter.add(CrowdInput { cheers, ballots, pointer: None, pointers });
        if G::settings().counts_audience {
            self.counter.set_audience(rng.below(100_000) as u32);
            self.counter.set_waiting(rng.below(3) as u32);
        }
        Ok(())
    }
}

/// Where the players' inputs come from in a [`Check`](crate::Check).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Inputs {
    /// The game's own [`Tools::bot`](hushnet_sim::Tools::bot).
    Bots,
    /// Random inputs and commands. They can be any value that the game's types allow, as those of a
    /// real client can.
    Generated,
    /// Half of the players are bots, and the others send random values.
    #[default]
    Both,
}
