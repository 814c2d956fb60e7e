//! A bot that acts about as often as a person, and whose stick jitters like a real analog one.

use hushnet::{Bot, Fixed, PlayerId, Rng};

use crate::{
    Emote, Pad, Yard,
    body::Body,
    map::{GROUND, STOREY, Tile, WIDTH, cell_at, is_solid, middle, offset, tile},
    runner::DEAD_ZONE,
    things::LootKind,
    yard::BUMP_REACH,
};

/// The bot earns one move, a turn or a jump, every this many ticks: 3.5 moves a second.
const MOVE_TICKS: u32 = 17;
/// Once the bot has saved up this many moves, it makes one even if none is needed.
const RESTLESS: u32 = 3;
/// How long the bot holds the jump button.
const PRESS_TICKS: u32 = 6;
/// One emote in this many ticks, on average.
const EMOTE_ODDS: u64 = 360;
/// The bot jumps over an upright crawler that is nearer than this.
const DANGER: Fixed = Fixed::lit("2.2");

pub(crate) struct Player {
    rng: Rng,
    heading: i8,
    stick: i8,
    /// The ticks that the bot has saved up for moves.
    saved: u32,
    pressed: u32,
}

/// Where the bot wants to go, and whether it should jump there to bump a block.
struct Goal {
    x: Fixed,
    row: i32,
    bump: bool,
}

/// The floor that something stands on, or will land on if nothing is in the way.
fn floor_of(body: &Body) -> i32 {
    GROUND - (GROUND - body.y.ceil().to_num::<i32>()) / STOREY * STOREY
}

impl Player {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::new(seed), heading: 0, stick: 0, saved: 0, pressed: 0 }
    }

    fn goal(yard: &Yard, me: &Body) -> Option<Goal> {
        let reach = |body: &Body| Goal { x: body.x, row: floor_of(body), bump: false };
        let crawlers = yard.crawlers.iter().filter_map(|crawler| match reach(&crawler.body) {
            goal if crawler.flipped > 0 => Some(goal),
            Goal { row: GROUND, .. } => None,
            Goal { x, row, .. } => {
                let lead = Fixed::from_num(crawler.heading) / 3;
                Some(Goal { x: x + lead, row: row + STOREY, bump: true })
            }
        });
        let loot = yard.loot.iter().filter(|loot| !matches!(loot.kind, LootKind::Rolling { .. }));
        // Consider only the `?` blocks of the next floor up, which keeps the search short.
        let above = (0..WIDTH).map(|column| (column, floor_of(me) - STOREY));
        let prizes = above
            .filter(|&cell| tile(cell) == Tile::Prize && yard.dents.iter().all(|d| d.cell != cell));
        let prizes =
            prizes.map(|(column, row)| Goal { x: middle(column), row: row + STOREY, bump: true });
        crawlers.chain(prizes).chain(loot.map(|loot| reach(&loot.body))).min_by_key(|goal| {
            let climb = (goal.row - floor_of(me)).abs() * 2;
            offset(me.x, goal.x).abs().to_num::<i32>() + climb + if goal.bump { 12 } else { 0 }
        })
    }

    /// The heading that the bot wants, and whether it wants to jump.
    fn wish(&self, yard: &Yard, me: &Body) -> (i8, bool) {
        let onward = if self.heading == 0 { 1 } else { self.heading };
        let ahead = |distance: Fixed| me.x + distance * i64::from(onward);
        let threatened = yard.crawlers.iter().any(|crawler| {
            crawler.flipped == 0
                && crawler.body.stands_near(ahead(DANGER / 2), floor_of(me), DANGER / 2)
        });
        let roof = |x| is_solid(cell_at(x, me.y - Fixed::from_num(STOREY)));
        let (heading, jump) = match Self::goal(yard, me) {
            Some(goal) if goal.row == floor_of(me) => {
                let way = offset(me.x, goal.x);
                let near = way.abs() < BUMP_REACH / 2;
                (if near { self.heading } else { way.signum().to_num() }, near && goal.bump)
            }
            // To climb, jump where there is no ceiling and a ledge is just ahead.
            Some(goal) if goal.row < floor_of(me) && me.grounded => {
                let two = Fixed::from_num(2);
                let open = [-Fixed::ONE / 2, two].into_iter().all(|step| !roof(ahead(step)));
                (onward, open && roof(ahead(two + Fixed::ONE)))
            }
            _ => (onward, false),
        };
        (heading, jump || threatened)
    }
}

impl Bot<Yard> for Player {
    fn intent(&mut self, seen: &Yard, me: PlayerId) -> Option<Pad> {
        self.saved += 1;
        self.pressed = self.pressed.saturating_sub(1);
        let body = seen.runners.get(&me).map(|runner| runner.body).unwrap_or_default();
        let (heading, jump) = self.wish(seen, &body);
        let can_jump = body.grounded && self.pressed == 0;
        if self.saved >= MOVE_TICKS {
            let restless = self.saved >= MOVE_TICKS * RESTLESS;
            if jump && can_jump {
                self.pressed = PRESS_TICKS + 1;
            } else if heading != self.heading {
                self.heading = heading;
            } else if restless {
                self.heading = if self.heading == 0 { -1 } else { 0 };
            } else {
                self.saved += MOVE_TICKS;
            }
            self.saved -= MOVE_TICKS;
        }
        // Change the stick at every tick, but by too little to change the heading.
        let (center, tremor) = (self.heading * 90, i64::from(DEAD_ZONE) * 3 / 4);
        let stick = center + self.rng.range(-tremor..tremor) as i8;
        self.stick = stick + i8::from(stick == self.stick);
        Some(Pad { stick: self.stick, jump: self.pressed > 1 })
    }

    fn command(&mut self, _: &Yard, _: PlayerId) -> Option<Emote> {
        let emote = if self.rng.chance(1, 2) { Emote::Wave } else { Emote::Cheer };
        self.rng.chance(1, EMOTE_ODDS).then_some(emote)
    }
}
