//! Jobs that run game code before an area starts. The driver runs them, because they may be slow.

use std::sync::Arc;

use hushnet_base::{AreaId, Error, ErrorKind, Moment};
use hushnet_proto::{Base, Controls};
use hushnet_protocol::{AreaJournal, base_of};

use crate::{
    area::{AreaMachines, AreaSettings, ResumeState, adopt, closing_base, revive},
    game::HostedGame,
    orders::Creation,
    relay::Fanout,
};

/// Makes the journal that an area starts from, if storage has none that can simply be continued.
#[derive(Debug)]
pub struct Preparation {
    pub(super) area: AreaId,
    pub(super) settings: AreaSettings,
    pub(super) source: Source,
    pub(super) controls: Controls,
}

/// What a [`Preparation`] works from.
#[derive(Debug)]
pub(super) enum Source {
    /// The area is not stored.
    New(Creation),
    /// The stored journal may lack ticks, or belongs to another version of the game.
    Stored(Box<AreaJournal>),
}

/// What an area starts from after a [`Preparation`].
#[derive(Debug)]
pub struct Prepared {
    pub(super) journal: AreaJournal,
    pub(super) controls: Controls,
    pub(super) origin: Origin,
}

/// How a [`Prepared`] journal came about.
#[derive(Debug)]
pub(super) enum Origin {
    Created,
    Revived,
    /// It was converted from this state of another version of the game.
    Migrated(Box<Base>),
}

fn unusable<C: std::fmt::Display>(area: &AreaId) -> impl FnOnce(C) -> Error {
    move |cause| Error::new(ErrorKind::Storage, format!("cannot resume the area {area}: {cause}"))
}

impl Preparation {
    /// Runs the job. It calls the game, so it may take a long time.
    pub fn run(self, game: &dyn HostedGame) -> Result<Box<Prepared>, Error> {
        let Self { area, settings, source, mut controls } = self;
        let (base, origin) = match source {
            Source::New(creation) => {
                // Any stored commands were meant for an earlier game, whose journals are gone.
                controls.commands.clear();
                (create(game, &area, &settings, creation)?, Origin::Created)
            }
            Source::Stored(journal) => {
                let reports = journal.unstored_reports(&controls);
                let (base, origin) = if journal.base.game == game.id() {
                    (revive(game, &area, *journal, &settings), Origin::Revived)
                } else {
                    let old = closing_base(&journal, &controls).map_err(unusable(&area))?;
                    (adopt(game, old.clone(), &settings), Origin::Migrated(old.into()))
                };
                (Base { reports, ..base.map_err(unusable(&area))? }, origin)
            }
        };
        let journal = AreaJournal::from(base);
        // Commands that were scheduled in the lost ticks apply again, at the first new tick.
        let end = journal.end();
        controls.commands.iter_mut().for_each(|command| command.tick = command.tick.min(end));
        Ok(Prepared { journal, controls, origin }.into())
    }
}

/// The first base of a new area. If it is refused, the error's kind is `NoSuchArea`.
fn create(
    game: &dyn HostedGame,
    area: &AreaId,
    settings: &AreaSettings,
    creation: Creation,
) -> Result<Base, Error> {
    match creation {
        Creation::Setup(setup) => {
            let snapshot = game.create(&settings.new_area(area, &setup))?;
            Ok(base_of(game.id(), settings.rules, &snapshot, &setup))
        }
        Creation::Import(old) => adopt(game, *old, settings).map_err(|cause| {
            Error::new(ErrorKind::NoSuchArea, format!("cannot import the area {area}: {cause}"))
        }),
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
