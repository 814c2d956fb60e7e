//! The game code that must run before an area does.

use std::sync::Arc;

use hushnet_base::{AreaId, Error, ErrorKind, Moment};
use hushnet_proto::Controls;
use hushnet_protocol::{AreaJournal, admission::no_such_area, base_of};

use crate::{
    area::{AreaMachines, AreaSettings, ResumeState, revive},
    game::HostedGame,
    relay::Fanout,
};

/// Makes the first journal of a new area, or revives one that may have lost ticks.
#[derive(Debug)]
pub struct Preparation {
    pub(super) area: AreaId,
    pub(super) settings: AreaSettings,
    pub(super) saved: Option<AreaJournal>,
    pub(super) controls: Controls,
}

/// What an area starts from after a [`Preparation`].
#[derive(Debug)]
pub struct Prepared {
    pub(super) saved: AreaJournal,
    pub(super) controls: Controls,
    pub(super) is_new: bool,
}

fn unusable<C: std::fmt::Display>(area: &AreaId) -> impl FnOnce(C) -> Error {
    move |cause| Error::new(ErrorKind::Storage, format!("cannot resume the area {area}: {cause}"))
}

impl Preparation {
    /// Does it.
    pub fn run(self, game: &dyn HostedGame) -> Result<Box<Prepared>, Error> {
        let Self { area, settings, saved, mut controls } = self;
        let is_new = saved.is_none();
        let saved = match saved {
            Some(saved) => revive(game, saved, &settings).map_err(unusable(&area))?,
            None => {
                let missing = || Error::new(ErrorKind::NoSuchArea, no_such_area(&area));
                // They were meant for a game whose journals are all gone.
                controls.commands.clear();
                let snapshot = game.create(&settings.new_area(&area))?.ok_or_else(missing)?;
                base_of(game.id(), settings.rules, &snapshot).into()
            }
        };
        // The commands of ticks that were lost apply again, at once.
        let end = saved.end();
        controls.commands.iter_mut().for_each(|command| command.tick = command.tick.min(end));
        Ok(Prepared { saved, controls, is_new }.into())
    }
}

/// Replays an area's journal, and makes its parts.
#[derive(Debug)]
pub struct Launch {
    pub(super) area: AreaId,
    pub(super) settings: AreaSettings,
    /// What it starts from.
    pub resume: ResumeState,
}

impl Launch {
    /// Does it. `now` reads the host's clock, once the replay is done.
    pub fn run(
        &self,
        game: &Arc<dyn HostedGame>,
        now: impl FnOnce() -> Moment,
        relay: Fanout,
    ) -> Result<AreaMachines, Error> {
        AreaMachines::new(game, now, &self.area, &self.settings, &self.resume, relay)
            .map_err(unusable(&self.area))
    }

    /// The id of the incarnation that it starts.
    pub fn incarnation(&self) -> u64 {
        self.settings.epoch
    }
}
