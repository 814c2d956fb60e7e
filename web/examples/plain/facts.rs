//! A fixed list of facts for each stock game: eight players who come, play and go for a minute.
//! Also a recording, and a match of ball between bots.

use std::sync::Arc;

use hushnet_arcade::{Pad, Yard};
use hushnet_ball::Ball;
use hushnet_base::{Rng, player_id};
use hushnet_plaza::{Intent, Plaza};
use hushnet_sim::{Bot, Fact, FactKind, Game, NOBODY, Record, Tools, World, crowd_of, hash_bytes};

/// For each game, the hash of the hashes of every 30th state. Then the recording's last hash.
pub const HASHES: [fn() -> u64; 3] = [
    || hash::<Yard>(|rng| Pad { stick: rng.range(-127..128) as i8, jump: rng.chance(1, 2) }),
    || {
        hash::<Plaza>(|rng| match rng.below(4) {
            0 => Intent::Greet,
            _ => Intent::Walk(rng.range(-1..2) as i8, rng.range(-1..2) as i8),
        })
    },
    || {
        let sample = include_bytes!("../../../games/stock/samples/format-1.recording");
        let recording =
            hushnet_store::Recording::parse(sample[..].into(), Yard::ID).expect("the sample opens");
        let mut replay = hushnet_tools::Replay::<Yard>::at(&recording, 0).expect("it starts at 0");
        while replay.step().expect("every hash is the recorded one") {}
        replay.checkpoint.1
    },
];

/// Four bots play the example match. Returns the hash of the hashes of all states, and the score.
pub fn play_ball(ticks: u32) -> (u64, [u32; 2]) {
    let mut world = World::<Ball>::create(&Default::default(), &Ball::example_setup(), (0, 60), 7)
        .expect("the example is valid");
    let (mut bots, mut hashes) =
        ([1, 2, 3, 4].map(|it| (player_id(it << 8), Ball::bot(it))), Vec::new());
    for tick in 0..u64::from(ticks) {
        let act = |(player, bot): &mut (_, Box<dyn Bot<Ball>>)| {
            let value = bot.intent(world.game(), *player).unwrap_or_default();
            let kind = if tick == 0 {
                FactKind::join("bot")
            } else {
                FactKind::Input { sequence: tick, value }
            };
            Fact { player: *player, kind }
        };
        let facts = bots.each_mut().map(act);
        world.step(&facts, &mut Record::default()).expect("ball does not fail");
        hashes.extend(world.hash().expect("its state can be encoded").to_le_bytes());
    }
    (hash_bytes(&hashes), world.game().score())
}

fn hash<G: Tools>(input: fn(&mut Rng) -> G::Input) -> u64 {
    let game = G::new(&G::areas()[0]).expect("a game has its first area");
    let (mut world, mut rng, mut hashes) = (World::new(game, 0, 60, 7), Rng::new(11), Vec::new());
    for tick in 0..3600 {
        let mut facts = Vec::new();
        if tick % 100 == 0 {
            let crowd = crowd_of([tick / 5; 8], vec![(tick / 1800, vec![1, 2 + tick, 3])]);
            facts.push(Fact { player: NOBODY, kind: FactKind::Tally(Arc::new(crowd)) });
        }
        for number in 1..=8 {
            let kind = match tick.checked_sub(10 * number) {
                Some(0) => FactKind::join(format!("player {number}")),
                Some(3500) => FactKind::Leave,
                Some(1..3500) if rng.chance(1, 20) => {
                    FactKind::Input { sequence: tick, value: input(&mut rng) }
                }
                _ => continue,
            };
            facts.push(Fact { player: player_id(number << 40 | number), kind });
        }
        facts.sort_by_key(Fact::key);
        world.step(&facts, &mut Record::default()).expect("the stock games do not fail");
        if tick % 30 == 0 {
            hashes.extend(world.hash().expect("their states can be encoded").to_le_bytes());
        }
    }
    hash_bytes(&hashes)
}
