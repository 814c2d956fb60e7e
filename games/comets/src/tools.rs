//! Keys, a picture and a bot, for the command line and the page.

use bevy_hushnet::EcsGame;
use hushnet::{Bot, Canvas, Color, Key, Keys, PlayerId, Rng, Tools};

use crate::rules::{Comet, Comets, EDGE, Pad, Position, Score, Ship};

impl Tools for Comets {
    fn intent(&self, _: PlayerId, keys: &Keys) -> Pad {
        let stick = 127 * (i8::from(keys.held(Key::Right)) - i8::from(keys.held(Key::Left)));
        Pad { stick, fire: keys.held(Key::Up) }
    }

    fn draw(&self, me: Option<PlayerId>, canvas: &mut Canvas) {
        for (entity, &Position(x, y)) in self.ecs().with::<Position>() {
            let (text, color) = match entity.get::<Ship>().zip(entity.get::<Score>()) {
                Some((ship, score)) if Some(ship.0) == me => (format!("A {}", score.0), 220),
                Some((_, score)) => (format!("A {}", score.0), 75),
                None if entity.get::<Comet>().is_some() => ("@".into(), 208),
                None => ("|".into(), 231),
            };
            canvas.text((x + EDGE) / 8, (EDGE - y) / 26, &text, Color::indexed(color));
        }
    }

    fn bot(seed: u64) -> Box<dyn Bot<Self>> {
        Box::new(Wanderer(Rng::new(seed), Pad::default()))
    }
}

struct Wanderer(Rng, Pad);

impl Bot<Comets> for Wanderer {
    fn intent(&mut self, _: &Comets, _: PlayerId) -> Option<Pad> {
        if self.0.chance(1, 30) {
            self.1 = Pad { stick: self.0.range(-127..128) as i8, fire: self.0.chance(2, 3) };
        }
        Some(self.1.clone())
    }
}
