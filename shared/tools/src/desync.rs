//! Analyses a desync bundle, to find which side diverged and in which fields.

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
    /// The replay matches the remote side.
    Theirs,
    /// The replay matches the client that saved the bundle.
    Ours,
    /// The replay matches neither side.
    Neither,
    /// The replay does not match the client, and the remote side's hash is unknown.
    NotOurs,
}

/// Where two sides' states diverged, and which side a replay agrees with.
#[derive(Debug, serde::Serialize)]
pub struct Finding {
    /// The area.
    pub area: String,
    /// The last checkpoint at which both sides agreed.
    pub agreed_tick: u64,
    /// The first checkpoint at which the sides disagreed.
    pub first_bad_tick: u64,
    /// The result of replaying the facts between those two checkpoints on this machine.
    pub replay_gives: Whose,
    /// The checkpoint at which the states were compared. It is later than `first_bad_tick` only if
    /// the remote state at that tick is unavailable, and `None` if no remote state is available.
    pub compared_tick: Option<u64>,
    /// The fields that differ. The remote side's value is the expected one.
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
    // Use the recorded hash. Encoding the state again could give different bytes, for example if it
    // contains a `HashMap`.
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
