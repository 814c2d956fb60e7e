//! Starts a new history from a stored one: after ticks were lost, under another version of the
//! game, or from an export.

use std::time::Duration;

use hushnet_base::{AreaId, printable};
use hushnet_proto::{Base, Controls, Incarnation, Snapshot};
use hushnet_protocol::{AreaJournal, CrowdCounter, base_of};
use hushnet_sim::{GameError, Setup};
use prost::Message;

use super::{AreaSettings, machines::replay};
use crate::game::HostedGame;

/// Starts a new history from the end of a journal. A host does this when later ticks may have been
/// released and then lost.
pub fn revive(
    game: &dyn HostedGame,
    area: &AreaId,
    journal: AreaJournal,
    settings: &AreaSettings,
) -> Result<Base, GameError> {
    let replayed = replay(game, area, settings, &journal.into(), Duration::ZERO)?;
    adopt(game, replayed.authority.export()?, settings)
}

/// A base with the state at the end of a journal, found without running any tick. This fails unless
/// the area stopped cleanly, with no operator's command left to run.
pub fn closing_base(journal: &AreaJournal, controls: &Controls) -> Result<Base, String> {
    let (game, end) = (&journal.base.game, journal.end());
    let old = printable(game);
    if controls.commands.iter().any(|command| command.tick >= end) {
        return Err(format!(
            "an operator's command for {old} has not run yet: resume the area under {old} first"
        ));
    }
    let closing = controls.closing.as_ref().filter(|closing| {
        let tick = Snapshot::decode(closing.snapshot.clone()).map(|snapshot| snapshot.tick);
        closing.game == *game && tick == Ok(end)
    });
    let snapshot = match closing {
        Some(closing) => closing.snapshot.clone(),
        None if journal.runs.is_empty() => journal.base.snapshot.clone(),
        None => {
            return Err(format!(
                "it was written for {old}, and its journal cannot be replayed under other rules: \
                 start {old} on it, and stop that server cleanly"
            ));
        }
    };
    let mut counter = CrowdCounter::default();
    journal.base.ballots.iter().for_each(|ballot| counter.record(ballot));
    journal.runs.iter().for_each(|run| counter.replay(run));
    Ok(Base {
        snapshot,
        ballots: counter.all(),
        lineage: journal.lineage(0).encode(),
        feed: Vec::new(),
        reports: Vec::new(),
        ..journal.base.clone()
    })
}

/// The first base of a new history that continues from the state in `old`. The state is migrated
/// if another version of the game wrote it.
pub fn adopt(game: &dyn HostedGame, old: Base, settings: &AreaSettings) -> Result<Base, GameError> {
    let old = AreaJournal::from(old);
    let state = if old.base.game == game.id() {
        old.check(game.id(), &settings.rules)?;
        game.load(old.base.snapshot.clone(), &Setup::from_stored(old.base.setup.clone()))?
    } else {
        game.migrate(&old.base, settings.rules.tick_rate)?
    };
    let snapshot = state.revived_snapshot()?;
    let mut lineage = old.lineage(state.message_state().creation_id);
    lineage.push(Incarnation {
        id: settings.incarnation,
        first_tick: snapshot.tick,
        revived: true,
    });
    Ok(Base {
        ballots: old.base.ballots,
        lineage: lineage.encode(),
        ..base_of(game.id(), settings.rules, &snapshot, state.setup())
    })
}
