//! Reads and checks the facts and the histories that neighbours send.

use bytes::Bytes;
use hushnet_proto::{self as proto, Dossier};
use hushnet_sim::{FactKind, FactOf, Facts, Game, World};
use prost::Message;

use crate::{
    Closure, Rules,
    codec::{decode_fact, decode_snapshot},
    limits,
};

/// Checkpoints among which two histories can find where they forked.
pub(super) const TRAIL: usize = 64;

/// A history as it comes from a neighbour.
pub struct Transfer<G: Game> {
    pub(super) world: World<G>,
    pub(super) dossier: Dossier,
    pub(super) facts: Facts<G>,
    pub(super) sealed: u64,
    pub(super) trail: Vec<u32>,
}

/// A fact, if it is of a kind that a mesh has.
pub(super) fn read_fact<G: Game>(fact: &proto::Fact) -> Result<FactOf<G>, Closure> {
    let read = decode_fact::<G>(fact).map_err(Closure::refused)?;
    match read.kind {
        FactKind::Post { .. } | FactKind::Tally(_) | FactKind::Depart => {
            Err(Closure::refused("a mesh has no messages and no tallies"))
        }
        _ if fact.tick >= limits::TICKS => Err(Closure::refused("a tick is out of range")),
        _ => Ok(read),
    }
}

pub(super) fn read_transfer<G: Game>(bytes: Bytes, rules: &Rules) -> Result<Transfer<G>, Closure> {
    let proto::Transfer { snapshot, dossier, facts: all, sealed, mut trail } =
        proto::Transfer::decode(bytes).map_err(Closure::refused)?;
    let world = decode_snapshot::<G>(snapshot).map_err(Closure::refused)?.alone();
    let dossier = dossier.unwrap_or_default();
    let crowded = world.roster().seats().len().max(dossier.counts.len()) > 2 * limits::MESH_SEATS;
    let in_step = (world.tick()..=rules.checkpoint_after(world.tick())).contains(&sealed);
    if dossier.tick != world.tick() || !in_step || crowded || all.len() > limits::MESH_FACTS {
        return Err(Closure::refused("a transfer is out of range"));
    }
    let mut facts = Facts::default();
    for fact in &all {
        facts.insert(fact.tick, read_fact::<G>(fact)?);
    }
    trail.truncate(TRAIL);
    Ok(Transfer { world, dossier, facts, sealed, trail })
}
