//! Tests the rules, the mirror and the plugin, with no renderer.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "some tests use sockets")]

/// Declares a game with this name and this `build`. Its input is a number.
macro_rules! game {
    ($name:ident, $build:expr) => {
        #[derive(Clone, serde::Serialize, serde::Deserialize)]
        struct $name(bevy_hushnet::Ecs<$name>);

        impl bevy_hushnet::EcsGame for $name {
            fn build(rules: &mut bevy_hushnet::Rules<Self>) {
                let build: fn(&mut bevy_hushnet::Rules<Self>) = $build;
                build(rules);
            }

            fn ecs(&self) -> &bevy_hushnet::Ecs<Self> {
                &self.0
            }
        }

        impl hushnet::Game for $name {
            const ID: &'static str = "test/1";
            type Input = i8;
            type Command = ();
            type Message = ();
            type Effect = i8;

            fn create(_: &hushnet::AreaId, _: &hushnet::Setup) -> Result<Self, hushnet::Refusal> {
                bevy_hushnet::Ecs::new().map(Self)
            }

            fn tick(&mut self, cx: &mut hushnet::Tick<'_, Self>) {
                self.0.tick(cx);
            }
        }
    };
}

/// Declares components that can be registered.
macro_rules! components {
    ($($item:item)*) => {
        $(
            #[derive(bevy_ecs::prelude::Component, Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
            $item
        )*
    };
}

mod app;
mod generated;
mod mirror;
mod mistakes;
mod simulation;
mod snapshots;
