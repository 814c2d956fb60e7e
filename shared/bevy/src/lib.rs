//! Write a game's rules as Bevy systems, and get rollback, late join and an audience from
//! [`hushnet`].
//!
//! The game's state is an [`Ecs`]: the components and resources that its [`Rules`] register. The
//! systems run in a world of their own, and a [`Mirror`] copies the result into the world that is
//! drawn. So sprites and sounds are never rolled back.
//!
//! ```
//! use bevy_ecs::prelude::*;
//! use bevy_hushnet::{Ecs, EcsGame, Inputs, Rules};
//! use hushnet::{AreaId, Game, Refusal, Setup, Tick};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Clone, Serialize, Deserialize)]
//! struct Tug(Ecs<Tug>);
//!
//! #[derive(Resource, Clone, Default, PartialEq, Serialize, Deserialize)]
//! struct Rope(i64);
//!
//! fn pull(inputs: Inputs<Tug>, mut rope: ResMut<Rope>) {
//!     for player in inputs.players() {
//!         rope.0 += i64::from(inputs.query(player, |stick| (stick / 40).signum()));
//!     }
//! }
//!
//! impl EcsGame for Tug {
//!     fn build(rules: &mut Rules<Self>) {
//!         rules.resource::<Rope>().add_systems(pull);
//!     }
//!
//!     fn ecs(&self) -> &Ecs<Self> {
//!         &self.0
//!     }
//! }
//!
//! impl Game for Tug {
//!     const ID: &'static str = "tug/1";
//!     type Input = i8;
//!     type Command = ();
//!     type Message = ();
//!     type Effect = ();
//!
//!     fn create(_: &AreaId, _: &Setup) -> Result<Self, Refusal> {
//!         Ecs::new().map(Self)
//!     }
//!
//!     fn tick(&mut self, cx: &mut Tick<'_, Self>) {
//!         self.0.tick(cx);
//!     }
//! }
//! ```
//!
//! The feature `app` adds `HushnetPlugin`, which runs a peer in a Bevy app. Without it, this crate
//! needs only `bevy_ecs`, and builds for a server or for `wasm32-unknown-unknown`.

#[cfg(all(feature = "app", not(target_family = "wasm")))]
mod app;
mod columns;
mod ecs;
mod ids;
mod mirror;
mod mistake;
mod params;
mod registry;
mod rules;
mod schedule;
mod sim_world;
mod state;
mod storage;
mod systems;

#[cfg(all(feature = "app", not(target_family = "wasm")))]
pub use app::*;
pub use columns::Value;
pub use ecs::{Ecs, SimEntity};
pub use ids::{SimId, SimIds};
pub use mirror::Mirror;
pub use params::{Inputs, Join, Outputs, PlayerCommand, SimRng};
pub use rules::{EcsGame, Rules};
pub use schedule::Systems;
pub use systems::IntoSimSystems;
