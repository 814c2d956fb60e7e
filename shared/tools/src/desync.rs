//! What a desync's bundle shows.

use hushnet_base::printable;
use hushnet_proto::Bundle;
use hushnet_protocol::Rules;
use hushnet_sim::{Game, GameError, Record};

use crate::{
    Difference,
    fields::differences,
    replay::{decode_facts, decode_state},
};

/// Whose state a replay gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Whose {
    /// The other side's.
    Theirs,
    /// That of the client that has saved the bundle.
    Ours,
    /// A third state.
    Neither,
    /// Not the client's, and the other side's is not known.
    NotOurs,
}

/// Where two sides have parted, and which has gone wrong.
#[derive(Debug, serde::Serialize)]
pub struct Finding {
    /// The area.
    pub area: String,
    /// The last checkpoint that both had.
    pub agreed_tick: u64,
    /// The first that they had not.
    pub first_bad_tick: u64,
    /// Whose state a replay of the facts between them gives here.
    pub replay_gives: Whose,
    /// The checkpoint that the differences are of. It is a later one only if their state at the
    /// first bad one cannot be had. There is none if no state of theirs can.
    pub compared_tick: Option<u64>,
    /// Theirs is the expected value.
    pub differences: Vec<Difference>,
}

/// Replays a bundle, and compares its states.
pub fn explain<G: Game>(bundle: Bundle) -> Result<Finding, GameError> {
    let title = bundle.title.unwrap_or_default();
    let rules = Rules::try_from(title.rules.unwrap_or_default()).map_err(GameError::unreadable)?;
    let (mut replay, ours) = (
        decode_state::<G>(&title, bundle.agreed)?,
        decode_state::<G>(&title, bundle.ours.clone())?,
    );
    let (agreed_tick, facts, mut record) =
        (replay.tick(), decode_facts::<G>(&bundle.facts)?, Record::default());
    if ours.tick() != rules.checkpoint_after(agreed_tick) {
        return Err(GameError::unreadable("its checkpoints do not follow each other"));
    }
    (agreed_tick..ours.tick()).try_for_each(|tick| replay.step(facts.at(tick), &mut record))?;
    // Encoding it again could give other bytes, as with a HashMap.
    let our_hash =
        <hushnet_proto::Snapshot as prost::Message>::decode(bundle.ours).unwrap_or_default().hash;
    let replay_gives = match (replay.hash()?, bundle.their_hash) {
        (hash, Some(theirs)) if hash == theirs => Whose::Theirs,
        (hash, _) if hash == our_hash => Whose::Ours,
        (_, Some(_)) => Whose::Neither,
        (_, None) => Whose::NotOurs,
    };
    let first_bad_tick = ours.tick();
    let pair = match replay_gives {
        Whose::Theirs => Some((replay, ours)),
        _ if bundle.theirs_compared.is_empty() => None,
        _ => Some((
            decode_state(&title, bundle.theirs_compared)?,
            decode_state(&title, bundle.ours_compared)?,
        )),
    };
    Ok(Finding {
        area: printable(&title.area),
        agreed_tick,
        first_bad_tick,
        replay_gives,
        compared_tick: pair.as_ref().map(|(theirs, _)| theirs.tick()),
        differences: pair.map_or(Ok(Vec::new()), |(theirs, ours)| differences(&theirs, &ours))?,
    })
}
