//! Sumo: push the others out of the ring.

use std::collections::BTreeMap;

use hushnet::{AreaId, Bot, Canvas, Color, Game, Key, Keys, PlayerId, Rng, Tick, Tools};
use serde::{Deserialize, Serialize};

const RING: i32 = 10_000;
const BODY: i32 = 900;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Sumo {
    wrestlers: BTreeMap<PlayerId, Wrestler>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Wrestler {
    at: [i32; 2],
    speed: [i32; 2],
    falls: u32,
}

fn enter(rng: &mut Rng, falls: u32) -> Wrestler {
    Wrestler { at: [0; 2].map(|_| rng.range(-5000..5000) as i32), speed: [0; 2], falls }
}

impl Game for Sumo {
    const ID: &'static str = "sumo/1";
    type Input = [i8; 2];
    type Command = ();
    type Message = ();
    type Effect = ();

    fn new(_: &AreaId) -> Option<Self> {
        Some(Self::default())
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        self.wrestlers.extend(cx.joined().map(|new| (new.player(), enter(cx.rng(), 0))));
        cx.left().for_each(|player| _ = self.wrestlers.remove(&player));
        let before = self.wrestlers.clone();
        for (&player, me) in &mut self.wrestlers {
            // A stick trembles all the time, but this answer seldom changes.
            let lean = cx.query(player, |stick| stick.map(|axis| i32::from(axis / 40).signum()));
            let gaps = before.values().map(|other| [0, 1].map(|i| me.at[i] - other.at[i]));
            let touching = gaps.filter(|[x, y]| x * x + y * y < 4 * BODY * BODY);
            let shove = touching.fold([0; 2], |sum, gap| [sum[0] + gap[0], sum[1] + gap[1]]);
            me.speed = [0, 1].map(|i| me.speed[i] * 31 / 32 + lean[i] * 6 + shove[i] / 24);
            me.at = [0, 1].map(|i| me.at[i] + me.speed[i]);
            if me.at[0].pow(2) + me.at[1].pow(2) > RING * RING {
                *me = enter(cx.rng(), me.falls + 1);
            }
        }
    }
}

impl Tools for Sumo {
    fn intent(&self, _: PlayerId, keys: &Keys) -> [i8; 2] {
        let axis = |less, more| 127 * (i8::from(keys.held(more)) - i8::from(keys.held(less)));
        [axis(Key::Left, Key::Right), axis(Key::Up, Key::Down)]
    }

    fn draw(&self, me: Option<PlayerId>, canvas: &mut Canvas) {
        for turn in (0..48).map(|step| step as f32 / 48.0 * std::f32::consts::TAU) {
            let (x, y) = (28.5 + 20.0 * turn.cos(), 10.5 + 10.0 * turn.sin());
            canvas.text(x as i32, y as i32, "·", Color::GRAY);
        }
        for (&player, Wrestler { at: [x, y], falls, .. }) in &self.wrestlers {
            let color = if me == Some(player) { Color::indexed(220) } else { Color::WHITE };
            canvas.text(27 + x / 500, 10 + y / 1000, &format!("({falls})"), color);
        }
    }

    fn bot(seed: u64) -> Box<dyn Bot<Self>> {
        Box::new(Centrist(Rng::new(seed)))
    }
}

struct Centrist(Rng);

impl Bot<Sumo> for Centrist {
    fn intent(&mut self, seen: &Sumo, me: PlayerId) -> Option<[i8; 2]> {
        let at = seen.wrestlers.get(&me).map_or([0; 2], |wrestler| wrestler.at);
        Some(at.map(|place| -place.signum() as i8 * self.0.range(80..127) as i8))
    }
}

#[cfg(not(target_family = "wasm"))]
async fn window(mut peer: hushnet::Peer<Sumo>) {
    use macroquad::prelude::*;
    let arrows = [KeyCode::Left, KeyCode::Right, KeyCode::Up, KeyCode::Down];
    loop {
        let [left, right, up, down] = arrows.map(|key| 127 * i8::from(is_key_down(key)));
        let intent = (!get_keys_down().is_empty()).then_some([right - left, down - up]);
        let frame = peer.frame(|_, _| intent).expect("the game has stopped");
        let (middle, scale) = (vec2(screen_width(), screen_height()) / 2.0, screen_height() / 22e3);
        draw_poly(middle.x, middle.y, 64, RING as f32 * scale, 0.0, BEIGE);
        for (&player, wrestler) in &frame.state().wrestlers {
            let at = middle + IVec2::from(wrestler.at).as_vec2() * scale;
            let color = if player == peer.player() { RED } else { DARKBLUE };
            draw_circle(at.x, at.y, BODY as f32 * scale, color);
            draw_text(wrestler.falls.to_string(), at.x - 7.0, at.y + 8.0, 32.0, WHITE);
        }
        next_frame().await;
    }
}

#[cfg(not(target_family = "wasm"))]
fn main() -> Result<std::process::ExitCode, hushnet::Error> {
    let peer = match std::env::args().nth(1) {
        None => hushnet::Peer::local().start()?,
        Some(url) if url.starts_with("hushnet://") => hushnet::Peer::connect(&url.parse()?)?,
        Some(_) => return Ok(hushnet::Cli::new().game::<Sumo>("sumo").run()),
    };
    macroquad::Window::new("Sumo: hold an arrow key", window(peer));
    Ok(std::process::ExitCode::SUCCESS)
}

#[cfg(target_family = "wasm")]
fn main() {
    hushnet::Page::new().game::<Sumo>().run();
}

#[test]
fn it_is_deterministic() {
    hushnet::Check::<Sumo>::new().run().unwrap();
}
