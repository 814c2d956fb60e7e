//! Replays the journals of a plaza, and follows each avatar from area to area.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, ensure};
use hushnet_base::PlayerId;
use hushnet_plaza::{Plaza, Step, Trace};
use hushnet_protocol::{
    AreaJournal,
    codec::{decode_fact, decode_snapshot},
};
use hushnet_sim::{Facts, Record, Tools, World};

/// A summary of the journals.
#[derive(Debug, Default)]
pub struct Audit {
    /// The number of areas that have a journal.
    pub areas: usize,
    /// The number of strollers and avatars in those areas at the end.
    pub entities: usize,
    /// The number of avatars that ever appeared.
    pub avatars: usize,
    /// The number of times that an avatar crossed a border.
    pub crossings: usize,
}

fn replay(journals: &[AreaJournal], traces: &mut Vec<Trace>) -> Result<Option<World<Plaza>>> {
    let Some(first) = journals.first() else { return Ok(None) };
    let (mut world, mut record) = (
        decode_snapshot::<Plaza>(first.base.snapshot.clone(), &Default::default())?,
        Record::default(),
    );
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

/// Fails unless each avatar arrived once for each departure, and each player has at most one avatar
/// left, which is in one area or in an outbox. For each player, `whereabouts` has the number of
/// areas and of outboxes that hold it. Returns the numbers of avatars and of crossings.
pub fn judge(
    traces: &[Trace],
    whereabouts: &BTreeMap<PlayerId, (usize, usize)>,
) -> Result<(usize, usize)> {
    let mut players = BTreeMap::<PlayerId, BTreeMap<u64, Vec<(u32, Step)>>>::new();
    for trace in traces {
        let life = players.entry(trace.player).or_default().entry(trace.serial).or_default();
        life.push((trace.crossings, trace.step));
    }
    let (mut avatars, mut crossings) = (0, 0);
    for (player, lives) in &mut players {
        let (mut settled, mut under_way) = (0, 0);
        for life in lives.values_mut() {
            life.sort();
            let ways =
                (1..).flat_map(|crossing| [(crossing, Step::Departed), (crossing, Step::Arrived)]);
            let gone = life.pop_if(|(_, step)| *step == Step::Vanished).is_some();
            let expected = [(0, Step::Appeared)].into_iter().chain(ways).take(life.len().max(1));
            ensure!(
                life.iter().copied().eq(expected),
                "an avatar of {player} was doubled or lost: {life:?}"
            );
            *(if life.len().is_multiple_of(2) { &mut under_way } else { &mut settled }) +=
                usize::from(!gone);
            (avatars, crossings) = (avatars + 1, crossings + life.len() / 2);
        }
        let (present, in_outboxes) = whereabouts.get(player).copied().unwrap_or_default();
        ensure!(
            settled + under_way <= 1 && present == settled && in_outboxes >= under_way,
            "{player} is in {present} areas and {in_outboxes} outboxes: {lives:?}"
        );
    }
    Ok((avatars, crossings))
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
        let travellers =
            world.message_state().outbox().iter().filter_map(|envelope| envelope.traveller);
        travellers.for_each(|player| whereabouts.entry(player).or_default().1 += 1);
    }
    (audit.avatars, audit.crossings) = judge(&traces, &whereabouts)?;
    Ok(audit)
}
