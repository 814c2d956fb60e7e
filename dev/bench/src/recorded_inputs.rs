//! The inputs that both libraries play.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use hushnet_arcade::{Pad, Yard};
use hushnet_base::{PlayerId, player_id};
use hushnet_sim::{Fact, FactKind, FactOf, Record, Tools, World};

pub(crate) const RATE: u32 = 60;
pub(crate) const PERIOD: Duration = Duration::from_nanos(1_000_000_000 / RATE as u64);
/// The length of a recording, which is one minute. After that it repeats.
const TICKS: usize = 60 * RATE as usize;
/// The position of a quantised stick that is not centred.
const LEAN: i8 = 90;

/// How a player moves the stick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stick {
    /// As the bot moved it. The stick trembles, so the input changes at every tick.
    Noisy,
    /// The same movement, rounded to three positions.
    Quantised,
    /// Not at all: the player holds the default input.
    Idle,
}

/// The inputs that the game's bots gave in a minute of local play.
#[derive(Clone)]
pub(crate) struct RecordedInputs {
    /// By player, then by tick.
    pads: Arc<[Vec<Pad>]>,
    stick: Stick,
}

pub(crate) fn player(seat: usize) -> PlayerId {
    player_id(seat as u64 + 1)
}

/// A new game in which `players` players are seated.
pub(crate) fn seated(players: usize) -> Result<World<Yard>> {
    let mut world = World::new(Yard::default(), 0, RATE, 1);
    let join = |seat| Fact { player: player(seat), kind: FactKind::join("bot") };
    world.step(&(0..players).map(join).collect::<Vec<_>>(), &mut Record::default())?;
    Ok(world)
}

/// Runs one tick, with one input for each seat.
pub(crate) fn step(
    world: &mut World<Yard>,
    pads: impl Iterator<Item = Pad>,
    record: &mut Record<Yard>,
) -> Result<()> {
    let sequence = world.tick();
    let hold =
        |(seat, value)| Fact { player: player(seat), kind: FactKind::Input { sequence, value } };
    let facts: Vec<FactOf<Yard>> = pads.enumerate().map(hold).collect();
    Ok(world.step(&facts, record)?)
}

impl RecordedInputs {
    pub fn record(players: usize, stick: Stick) -> Result<Self> {
        let (mut world, mut record) = (seated(players)?, Record::default());
        let mut bots: Vec<_> = (0..players).map(|seat| Yard::bot(seat as u64)).collect();
        let mut pads = vec![Vec::new(); players];
        for tick in 0..TICKS {
            for (seat, bot) in bots.iter_mut().enumerate() {
                pads[seat].push(bot.intent(world.game(), player(seat)).unwrap_or_default());
            }
            step(&mut world, pads.iter().map(|pads| pads[tick]), &mut record)?;
        }
        Ok(Self { pads: pads.into(), stick })
    }

    pub fn with_stick(&self, stick: Stick) -> Self {
        Self { stick, ..self.clone() }
    }

    pub fn of_first_seat(&self) -> Self {
        Self { pads: self.pads[..1].into(), stick: self.stick }
    }

    pub fn players(&self) -> usize {
        self.pads.len()
    }

    pub fn pad(&self, seat: usize, frame: usize) -> Pad {
        let pad = self.pads[seat][frame % TICKS];
        match self.stick {
            Stick::Noisy => pad,
            Stick::Quantised => Pad { stick: pad.heading() * LEAN, ..pad },
            Stick::Idle => Pad::default(),
        }
    }
}
