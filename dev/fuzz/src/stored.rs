//! Fuzzes the files that a server reads: journals with their snapshots, bans, and ticket keys.

use std::{sync::LazyLock, time::Duration};

use arbitrary::{Result, Unstructured};
use hushnet_access::Keys;
use hushnet_proto::Snapshot;
use hushnet_protocol::AreaJournal;
use hushnet_sim::hash_bytes;
use hushnet_simnet::{Scenario, Simulation};
use hushnet_store::{bans, format};
use prost::Message;

use crate::{
    directory::KEYS_AND_TICKET,
    events::{Game, shortened},
    mangle::{mangle, splice},
};

fn scenario() -> Scenario {
    shortened(Scenario { players: 1, ..Scenario::new(1) }, &[])
}

/// A journal whose base has seats, messages between areas, and votes.
static JOURNAL: LazyLock<AreaJournal> = LazyLock::new(|| {
    let length = Duration::from_secs(62);
    let mut simulation = Simulation::<Game>::new(Scenario { length, players: 3, ..scenario() })
        .expect("the scenario is valid");
    simulation.run_until(length).expect("the game runs");
    simulation.host().stored_journal().expect("the area is stored")
});

fn mangle_message<M: Message + Default>(message: &mut M, input: &mut Unstructured<'_>) {
    if let Ok(new) = M::decode(&*mangle(&message.encode_to_vec(), input)) {
        *message = new;
    }
}

/// Damages a journal file. Whatever is still read from it must be something that was written.
fn damaged_journal(input: &mut Unstructured<'_>) -> Result<()> {
    let mut file = splice(&format::encode(&JOURNAL), input)?;
    file.truncate(file.len().saturating_sub(input.arbitrary::<u8>()?.into()));
    if let Ok((journal, whole)) = format::parse(&file) {
        assert!(journal.base == JOURNAL.base && format::encode(&journal) == file[..whole]);
        assert!(journal.runs.iter().all(|run| JOURNAL.runs.contains(run)));
    }
    Ok(())
}

/// Alters a journal but keeps its checksums valid, so that the host replays it and continues.
fn forged_journal(input: &mut Unstructured<'_>) -> Result<()> {
    let mut journal = JOURNAL.clone();
    journal.runs.truncate(input.int_in_range(0..=journal.runs.len())?);
    while !input.is_empty() {
        match journal.runs.get_mut(usize::from(input.arbitrary::<u8>()? % 32)) {
            Some(run) => mangle_message(run, input),
            None if input.ratio(1, 4)? => mangle_message(&mut journal.base, input),
            None => {
                let mut snapshot =
                    Snapshot::decode(journal.base.snapshot.clone()).unwrap_or_default();
                snapshot.state = splice(&snapshot.state, input)?.into();
                snapshot.hash = hash_bytes(&snapshot.state);
                journal.base.snapshot = snapshot.encode_to_vec().into();
            }
        }
    }
    let (read, _) = format::parse(&format::encode(&journal)).expect("what was written can be read");
    if let Ok(mut simulation) = Simulation::<Game>::resume(scenario(), read) {
        drop(simulation.run_until(Duration::from_millis(800)));
    }
    Ok(())
}

fn ban_file(input: &mut Unstructured<'_>) -> Result<()> {
    let file = splice(
        b"hushnet bans 1\n0123456789abcde8 banned 1\r\n\nfedcba9876543210 lifted 2\n",
        input,
    )?;
    if let Ok(banned) = bans::parse(&String::from_utf8_lossy(&file)) {
        assert_eq!(bans::parse(&bans::render(&banned)), Ok(banned));
    }
    Ok(())
}

fn key_file(input: &mut Unstructured<'_>) -> Result<()> {
    let mut file = KEYS_AND_TICKET.0.clone().into_bytes();
    while !input.is_empty() {
        file = splice(&file, input)?;
    }
    drop(Keys::parse(&file).map(|keys| keys.verify(&KEYS_AND_TICKET.1, &Default::default())));
    Ok(())
}

/// Mangles and reads one file. The first byte selects its kind.
pub fn files(data: &[u8]) {
    let Some((first, script)) = data.split_first() else { return };
    let kinds = [damaged_journal, forged_journal, forged_journal, ban_file, key_file];
    // An error only means that the fuzzer's input is used up.
    _ = kinds[usize::from(*first) % kinds.len()](&mut Unstructured::new(script));
}
