//! Who plays: finalists, guests in the places that are left, and the audience in the breaks.

use std::collections::BTreeMap;

use hushnet::{Admission, Applicant, DrawFrom, PlayerId, Tick};
use serde::{Deserialize, Serialize};

use crate::{Ball, physics::Disc, setup::Arena};

/// The places in the match.
const PLACES: usize = 4;
/// How many of the audience get a turn in each break.
const TURNS: usize = 2;
pub const SEATS: usize = PLACES + TURNS;

/// The `data` of a player's ticket.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Profile {
    /// Replaces the name that the player has typed.
    name: Option<String>,
    /// 0 or 1. A ticket that has a team is a finalist's.
    team: Option<usize>,
}

impl Profile {
    fn team(&self) -> Option<usize> {
        self.team.filter(|&team| team < 2)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Finalist,
    Guest,
    /// Has a turn in a break.
    Turn,
    /// Has been unseated, and is about to leave.
    Leaving,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Player {
    pub name: String,
    pub team: usize,
    pub role: Role,
    pub disc: Disc,
    /// The ticks until the player can kick again.
    pub cooldown: u8,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seats {
    pub players: BTreeMap<PlayerId, Player>,
    /// How many places guests may take.
    guest_places: usize,
    /// Those who were drawn for a turn in this break.
    turns: Vec<PlayerId>,
}

/// Where the `index`th player of a team stands at a kick-off.
fn kick_off_spot(arena: &Arena, team: usize, index: usize) -> [f32; 2] {
    let (x, y) = [(0.15, 0.0), (0.35, 0.08), (0.25, -0.25)][index % 3];
    let side = if team == 0 { -1.0 } else { 1.0 };
    [side * x * arena.width, side * y * arena.height]
}

impl Seats {
    pub fn new(finalists: usize) -> Self {
        Self { players: BTreeMap::new(), guest_places: PLACES - finalists, turns: Vec::new() }
    }

    pub fn admit(&self, who: &Applicant) -> Admission {
        let takes_guests = self.guest_places > 0 && self.turns.is_empty();
        match who.data::<Profile>().and_then(|profile| profile.team()) {
            Some(_) => Admission::Reserved,
            None if takes_guests || self.turns.contains(&who.player()) => Admission::Seat,
            None => Admission::Queue,
        }
    }

    pub fn reserved(&self) -> usize {
        SEATS - self.guest_places - self.turns.len()
    }

    /// The players of one team who have one of these roles.
    fn members(&self, team: usize, roles: &[Role]) -> Vec<PlayerId> {
        let members =
            self.players.iter().filter(|(_, it)| it.team == team && roles.contains(&it.role));
        members.map(|(&player, _)| player).collect()
    }

    /// Adds the players who join at this tick, and removes those who leave.
    pub fn update(&mut self, cx: &mut Tick<'_, Ball>, arena: &Arena) {
        for joined in cx.joined() {
            let (player, profile) = (joined.player(), joined.data::<Profile>().unwrap_or_default());
            let (role, rivals): (_, &[Role]) = match profile.team() {
                Some(_) => (Role::Finalist, &[Role::Finalist, Role::Guest]),
                None if self.turns.contains(&player) => (Role::Turn, &[Role::Turn]),
                None => (Role::Guest, &[Role::Finalist, Role::Guest]),
            };
            let smaller =
                usize::from(self.members(1, rivals).len() < self.members(0, rivals).len());
            let team = profile.team().unwrap_or(smaller);
            let size = self.members(team, rivals).len();
            let name = profile.name.unwrap_or_else(|| joined.name().to_owned());
            let name = name.chars().filter(|c| !c.is_control()).take(24).collect();
            let disc = Disc::resting(kick_off_spot(
                arena,
                team,
                if role == Role::Turn { 2 } else { size },
            ));
            self.players.insert(player, Player { name, team, role, disc, cooldown: 0 });
            if size >= PLACES / 2 {
                let guest =
                    self.members(team, &[Role::Guest]).pop().filter(|_| role == Role::Finalist);
                self.unseat(cx, guest.unwrap_or(player), "The team is full.");
            }
        }
        for player in cx.left() {
            self.players.remove(&player);
        }
    }

    fn unseat(&mut self, cx: &mut Tick<'_, Ball>, player: PlayerId, reason: &str) {
        cx.unseat(player, reason);
        self.players.entry(player).and_modify(|leaving| leaving.role = Role::Leaving);
    }

    /// Has the host draw this break's turns from the queue.
    pub fn draw_turns(cx: &mut Tick<'_, Ball>, draw: u64) {
        // This fails only while the last break's draw is still open, and then nobody gets a turn.
        _ = cx.draw(draw, DrawFrom::Queue, TURNS);
    }

    pub fn start_turns(&mut self, winners: &[PlayerId]) {
        self.turns = winners.to_vec();
    }

    pub fn end_turns(&mut self, cx: &mut Tick<'_, Ball>) {
        self.turns.clear();
        for player in [0, 1].map(|team| self.members(team, &[Role::Turn])).concat() {
            self.unseat(cx, player, "Your turn is over. Thanks for playing!");
        }
    }

    pub fn line_up(&mut self, arena: &Arena) {
        let mut placed = [0; 2];
        for player in self.players.values_mut().filter(|player| player.role != Role::Leaving) {
            player.disc = Disc::resting(kick_off_spot(arena, player.team, placed[player.team]));
            placed[player.team] += 1;
        }
    }
}
