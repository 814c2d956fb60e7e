//! The data for each frame of the browser's view, which `games/stock/page/plaza.js` draws. Lengths
//! are in cell widths.

use std::collections::{BTreeMap, BTreeSet};

use hushnet::{AreaId, Curve, Motion, PlayerId, Sight, View};
use serde::Serialize;

use crate::{
    Plaza,
    avatar::LINES,
    grid::{AREA, Block, CELL, Point, SIDE},
};

const AVATAR: Motion<2> = Motion::new(Curve::Linear).leap_beyond(12.0);
/// How far the picture extends from its centre.
const REACH: [f32; 2] = [34.0, 26.0];
/// How far beyond the picture areas are watched, so that they are loaded before they are seen.
const LOOK_AHEAD: f32 = 14.0;

/// The town's view in a browser.
#[derive(Default)]
pub struct Scene {
    avatars: BTreeMap<PlayerId, Motion<2>>,
    /// Where the camera is, in cell widths.
    centre: [f32; 2],
}

#[derive(Serialize)]
struct Picture<'a> {
    centre: [f32; 2],
    /// The number of areas along each side of the town.
    side: i32,
    /// The size of one area.
    size: [f32; 2],
    /// The areas that the viewer watches, starting with its own.
    blocks: Vec<Block>,
    /// The position and index of each stroller in sight.
    strollers: Vec<([f32; 2], usize)>,
    /// Each avatar's player, name and position.
    avatars: Vec<(String, &'a str, [f32; 2])>,
    line: Option<&'static str>,
}

/// Converts a point to cell widths. A cell is twice as high as it is wide.
fn place(at: Point) -> [f32; 2] {
    [at.x as f32 / CELL as f32, 2.0 * at.y as f32 / CELL as f32]
}

impl View for Scene {
    type Game = Plaza;

    fn view(&mut self, sight: &Sight<'_, Plaza>) -> impl Serialize {
        let (home, me) = (sight.frame().state(), sight.me());
        let frames = || [sight.frame()].into_iter().chain(sight.neighbours());
        let (mut past, mut avatars, mut own) =
            (std::mem::take(&mut self.avatars), Vec::new(), None);
        for frame in frames() {
            for (&player, avatar) in &frame.state().avatars {
                // At a border, two areas may briefly show the same avatar.
                if !self.avatars.contains_key(&player) {
                    let from = frame.previous().avatars.get(&player).unwrap_or(avatar).at;
                    let motion = self
                        .avatars
                        .entry(player)
                        .or_insert(past.remove(&player).unwrap_or(AVATAR));
                    let at = motion.follow(frame, place(from), place(avatar.at));
                    own = own.or((player == me).then_some(at));
                    avatars.push((player.to_string(), &*avatar.name, at));
                }
            }
        }
        let middle = place(home.block.corner().moved(AREA.x / 2, AREA.y / 2));
        let followed =
            own.or(home.place_of(me).map(place)).or(avatars.first().map(|avatar| avatar.2));
        let centre = followed.unwrap_or(middle);
        self.centre = centre;
        let in_sight =
            |(at, _): &([f32; 2], usize)| (0..2).all(|i| (at[i] - centre[i]).abs() < REACH[i]);
        let strollers = frames().flat_map(|frame| frame.state().strollers().map(place).zip(0..));
        Picture {
            centre,
            side: SIDE,
            size: place(AREA),
            blocks: frames().map(|frame| frame.state().block).collect(),
            strollers: strollers.filter(in_sight).collect(),
            avatars,
            line: home
                .avatars
                .get(&me)
                .and_then(|avatar| avatar.line)
                .map(|line| LINES[usize::from(line)]),
        }
    }

    /// A watcher has no avatar, so the game's own interest is empty for it.
    fn interest(&self) -> Vec<AreaId> {
        let corner = |(across, down): (f32, f32)| {
            let x = self.centre[0] + across * (REACH[0] + LOOK_AHEAD);
            let y = self.centre[1] + down * (REACH[1] + LOOK_AHEAD);
            Block::at(Point { x: (x * CELL as f32) as i32, y: (y * CELL as f32 / 2.0) as i32 })
        };
        let seen = BTreeSet::from([(-1.0, -1.0), (1.0, -1.0), (-1.0, 1.0), (1.0, 1.0)].map(corner));
        seen.into_iter().map(Block::id).collect()
    }
}
