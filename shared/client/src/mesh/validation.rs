//! Reads and checks the facts and the histories that neighbours send.

use bytes::Bytes;
use hushnet_base::{CloseReason, limits};
use hushnet_proto::{self as proto, CheckpointSummary};
use hushnet_protocol::{
    Rules,
    codec::{decode_fact, decode_snapshot},
};
use hushnet_sim::{FactKind, FactOf, Facts, Game, World};
use prost::Message;

/// Checkpoints among which two histories can find where they forked.
pub(super) const TRAIL: usize = 64;

/// A history as it comes from a neighbour.
pub struct Transfer<G: Game> {
    pub(super) world: World<G>,
    pub(super) checkpoint_summary: CheckpointSummary,
    pub(super) facts: Facts<G>,
    pub(super) sealed: u64,
    pub(super) trail: Vec<u32>,
}

/// A fact, if it is of a kind that a mesh has.
pub(super) fn read_fact<G: Game>(fact: &proto::Fact) -> Result<FactOf<G>, CloseReason> {
    let read = decode_fact::<G>(fact).map_err(CloseReason::refused)?;
    match read.kind {
        FactKind::Post { .. } | FactKind::Tally(_) | FactKind::Depart => {
            Err(CloseReason::refused("a mesh has no messages and no tallies"))
        }
        _ if fact.tick >= limits::TICKS => Err(CloseReason::refused("a tick is out of range")),
        _ => Ok(read),
    }
}

pub(super) fn read_transfer<G: Game>(
    bytes: Bytes,
    rules: &Rules,
) -> Result<Transfer<G>, CloseReason> {
    let proto::Transfer { snapshot, checkpoint_summary, facts: all, sealed, mut trail } =
        proto::Transfer::decode(bytes).map_err(CloseReason::refused)?;
    let world = decode_snapshot::<G>(snapshot).map_err(CloseReason::refused)?.alone();
    let checkpoint_summary = checkpoint_summary.unwrap_or_default();
    let crowded =
        world.roster().seats().len().max(checkpoint_summary.counts.len()) > 2 * limits::MESH_SEATS;
    let in_step = (world.tick()..=rules.checkpoint_after(world.tick())).contains(&sealed);
    if checkpoint_summary.tick != world.tick()
        || !in_step
        || crowded
        || all.len() > limits::MESH_FACTS
    {
        return Err(CloseReason::refused("a transfer is out of range"));
    }
    let mut facts = Facts::default();
    for fact in &all {
        facts.insert(fact.tick, read_fact::<G>(fact)?);
    }
    trail.truncate(TRAIL);
    Ok(Transfer { world, checkpoint_summary, facts, sealed, trail })
}
