//! Jobs that run game code before an area starts. The driver runs them, because they may be slow.

use std::sync::Arc;

use hushnet_base::{AreaId, Error, ErrorKind, Moment};
use hushnet_proto::Controls;
use hushnet_protocol::{AreaJournal, admission::no_such_area, base_of};

use crate::{
    area::{AreaMachines, AreaSettings, ResumeState, revive},
    game::HostedGame,
    relay::Fanout,
};

/// Creates the first journal of a new area, or revives an area that may have lost ticks.
#[derive(Debug)]
pub struct Preparation {
    pub(super) area: AreaId,
    pub(super) settings: AreaSettings,
    pub(super) journal: Option<AreaJournal>,
    pub(super) controls: Controls,
}

/// What an area starts from after a [`Preparation`].
#[derive(Debug)]
pub struct Prepared {
    pub(super) journal: AreaJournal,
    pub(super) controls: Controls,
    pub(super) is_new: bool,
}

fn unusable<C: std::fmt::Display>(area: &AreaId) -> impl FnOnce(C) -> Error {
    move |cause| Error::new(ErrorKind::Storage, format!("cannot resume the area {area}: {cause}"))
}

impl Preparation {
    /// Runs the job. It calls the game, so it may take a long time.
    pub fn run(self, game: &dyn HostedGame) -> Result<Box<Prepared>, Error> {
        let Self { area, settings, journal, mut controls } = self;
        let is_new = journal.is_none();
        let journal = match journal {
            Some(journal) => revive(game, journal, &settings).map_err(unusable(&area))?,
            None => {
                let missing = || Error::new(ErrorKind::NoSuchArea, no_such_area(&area));
                // Any stored commands were meant for an earlier game, whose journals are gone.
                controls.commands.clear();
                let snapshot = game.create(&settings.new_area(&area))?.ok_or_else(missing)?;
                base_of(game.id(), settings.rules, &snapshot).into()
            }
        };
        // Commands that were scheduled in the lost ticks apply again, at the first new tick.
        let end = journal.end();
        controls.commands.iter_mut().for_each(|command| command.tick = command.tick.min(end));
        Ok(Prepared { journal, controls, is_new }.into())
    }
}

/// Replays an area's journal, and builds its state machines.
#[derive(Debug)]
pub struct Launch {
    pub(super) area: AreaId,
    pub(super) settings: AreaSettings,
    /// What the area starts from.
    pub resume: ResumeState,
}

impl Launch {
    /// Runs the job. `now` reads the host's clock, and is called once the replay is done.
    pub fn run(
        &self,
        game: &Arc<dyn HostedGame>,
        now: impl FnOnce() -> Moment,
        relay: Fanout,
    ) -> Result<AreaMachines, Error> {
        AreaMachines::new(game, now, &self.area, &self.settings, &self.resume, relay)
            .map_err(unusable(&self.area))
    }

    /// The id of the incarnation that this job starts.
    pub fn incarnation(&self) -> u64 {
        self.settings.incarnation
    }
}
