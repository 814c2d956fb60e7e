//! Decodes and validates the facts and transfers that neighbours send.

use bytes::Bytes;
use hushnet_base::{CloseReason, limits};
use hushnet_proto::{self as proto, CheckpointSummary};
use hushnet_protocol::{
    Rules,
    codec::{decode_fact, decode_snapshot},
};
use hushnet_sim::{FactKind, FactOf, Facts, Game, Setup, World};
use prost::Message;

/// How many past checkpoint hashes a history keeps, to find where it forked from another.
pub(super) const EARLIER_HASHES: usize = 64;

/// A neighbour's history, decoded and validated.
pub struct Transfer<G: Game> {
    /// The neighbour's last final checkpoint.
    pub(super) world: World<G>,
    pub(super) summary: CheckpointSummary,
    /// The facts from that checkpoint on.
    pub(super) facts: Facts<G>,
    /// The first tick that is not final on the neighbour.
    pub(super) sealed: u64,
    /// The low 32 bits of the hashes of the earlier checkpoints, newest first.
    pub(super) earlier_hashes: Vec<u32>,
}

/// Decodes a fact, and refuses the kinds that exist only in hosted areas.
pub(super) fn read_fact<G: Game>(fact: &proto::Fact) -> Result<FactOf<G>, CloseReason> {
    let read = decode_fact::<G>(fact).map_err(CloseReason::refused)?;
    match read.kind {
        FactKind::Message { .. }
        | FactKind::Tally(_)
        | FactKind::Crowd { .. }
        | FactKind::Drawn(_)
        | FactKind::Depart => {
            Err(CloseReason::refused("a mesh does not allow the facts that only a host makes"))
        }
        // No server has checked that the data comes from a ticket.
        FactKind::Join { ref data, .. } if !data.is_empty() => {
            Err(CloseReason::refused("a mesh does not allow data in a join"))
        }
        _ if fact.tick >= limits::TICKS => Err(CloseReason::refused("a tick is out of range")),
        _ => Ok(read),
    }
}

/// Decodes a transfer, and refuses one that is inconsistent or over a limit.
pub(super) fn read_transfer<G: Game>(
    bytes: Bytes,
    rules: &Rules,
    known_setup: Option<&Setup>,
) -> Result<Transfer<G>, CloseReason> {
    let proto::Transfer {
        snapshot,
        checkpoint_summary,
        facts: all,
        sealed,
        mut earlier_hashes,
        setup,
    } = proto::Transfer::decode(bytes).map_err(CloseReason::refused)?;
    if setup.len() > limits::SETUP_BYTES {
        return Err(CloseReason::refused("a setup is too large"));
    }
    let setup = known_setup.cloned().unwrap_or_else(|| Setup::from_stored(setup));
    let world = decode_snapshot::<G>(snapshot, &setup).map_err(CloseReason::refused)?.isolated();
    let summary = checkpoint_summary.unwrap_or_default();
    let too_many_players =
        world.roster().seats().len().max(summary.counts.len()) > 2 * limits::MESH_SEATS;
    let sealed_in_range = (world.tick()..=rules.checkpoint_after(world.tick())).contains(&sealed);
    if summary.tick != world.tick()
        || !sealed_in_range
        || too_many_players
        || all.len() > limits::MESH_FACTS
    {
        return Err(CloseReason::refused("a state transfer is out of range"));
    }
    let mut facts = Facts::default();
    for fact in &all {
        facts.insert(fact.tick, read_fact::<G>(fact)?);
    }
    earlier_hashes.truncate(EARLIER_HASHES);
    Ok(Transfer { world, summary, facts, sealed, earlier_hashes })
}
