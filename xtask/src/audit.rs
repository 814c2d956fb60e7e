//! Replays the journals of a plaza, and follows each avatar from area to area.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, ensure};
use hushnet_plaza::{Plaza, Step, Trace};
use hushnet_sim::{Facts, PlayerId, Record, Tools, World};
use hushnet_sync::{
    codec::{decode_fact, decode_snapshot},
    host::Saved,
};

/// What the journals hold.
#[derive(Debug, Default)]
pub struct Audit {
    /// Areas that have a journal.
    pub areas: usize,
    /// Their strollers and avatars at the end.
    pub entities: usize,
    /// Avatars that ever appeared.
    pub avatars: usize,
    /// Borders that they crossed.
    pub crossings: usize,
}

fn replay(journals: &[Saved], traces: &mut Vec<Trace>) -> Result<Option<World<Plaza>>> {
    let Some(first) = journals.first() else { return Ok(None) };
    let (mut world, mut record) =
        (decode_snapshot::<Plaza>(first.base.snapshot.clone())?, Record::default());
    for run in journals.iter().flat_map(|journal| &journal.runs) {
        let mut facts = Facts::<Plaza>::default();
        for fact in &run.facts {
            facts.insert(fact.tick, decode_fact::<Plaza>(fact)?);
        }
        for tick in world.tick()..run.end {
            world.step(facts.at(tick), &mut record)?;
            traces.extend(record.effects());
        }
        ensure!(
            run.hash.is_none_or(|hash| world.hash() == Ok(hash)),
            "a replay differs at {}",
            run.end
        );
    }
    Ok(Some(world))
}

/// Fails unless each player had one avatar, which arrived once for each time that it departed,
/// and is now in one area, in an outbox, or gone with its player.
pub fn judge(
    traces: &[Trace],
    whereabouts: &BTreeMap<PlayerId, (usize, usize)>,
) -> Result<(usize, usize)> {
    let mut lives = BTreeMap::<PlayerId, Vec<(u32, Step)>>::new();
    traces.iter().for_each(|trace| {
        lives.entry(trace.player).or_default().push((trace.crossings, trace.step))
    });
    let mut crossings = 0;
    for (player, life) in &mut lives {
        life.sort();
        let ways =
            (1..).flat_map(|crossing| [(crossing, Step::Departed), (crossing, Step::Arrived)]);
        let gone = life.pop_if(|(_, step)| *step == Step::Vanished).is_some();
        let expected = [(0, Step::Appeared)].into_iter().chain(ways).take(life.len().max(1));
        ensure!(
            life.iter().copied().eq(expected),
            "the avatar of {player} was doubled or lost: {life:?}"
        );
        let (present, posted) = whereabouts.get(player).copied().unwrap_or_default();
        let under_way = life.len().is_multiple_of(2);
        let accounted =
            if under_way { present == 0 && posted > 0 } else { present == usize::from(!gone) };
        ensure!(
            accounted,
            "the avatar of {player} is in {present} areas and {posted} outboxes: {life:?}"
        );
        crossings += life.len() / 2;
    }
    Ok((lives.len(), crossings))
}

/// Audits the data folders of all area hosts.
pub fn audit(folders: &[PathBuf]) -> Result<Audit> {
    let (mut audit, mut traces) = (Audit::default(), Vec::new());
    let mut whereabouts = BTreeMap::<PlayerId, (usize, usize)>::new();
    for (area, folder) in
        Plaza::areas().iter().flat_map(|area| folders.iter().map(move |f| (area, f)))
    {
        let Some(world) = replay(&hushnet_store::read_area(folder, area)?, &mut traces)? else {
            continue;
        };
        (audit.areas, audit.entities) = (audit.areas + 1, audit.entities + world.game().entities());
        world
            .game()
            .avatars()
            .keys()
            .for_each(|&player| whereabouts.entry(player).or_default().0 += 1);
        let travellers = world.post().outbox().iter().filter_map(|parcel| parcel.traveller);
        travellers.for_each(|player| whereabouts.entry(player).or_default().1 += 1);
    }
    (audit.avatars, audit.crossings) = judge(&traces, &whereabouts)?;
    Ok(audit)
}
