//! The files that an area has beside its journals: its setup, and its states before upgrades.

use hushnet_proto::Base;
use hushnet_protocol::AreaJournal;
use hushnet_sim::Setup;

/// The name of the file with the setup that a base refers to, or `None` if the area has no setup.
pub fn setup_name(base: &Base) -> Option<String> {
    (base.setup_hash != 0).then(|| format!("setup-{:016x}.json", base.setup_hash))
}

/// Puts the contents of that file into the base, unless they are damaged.
pub fn attach_setup(base: &mut Base, file: Vec<u8>) -> Result<(), String> {
    let setup = Setup::from_stored(file.into());
    base.setup = setup.json();
    (setup.hash() == base.setup_hash)
        .then_some(())
        .ok_or_else(|| "it does not match the hash in its name".to_owned())
}

/// The name of the export that keeps the last state of a replaced version of the game.
pub fn replaced_name(base: &Base) -> String {
    let tick = AreaJournal::from(base.clone()).first_tick();
    let game = base.game.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("{tick:013}-{game:.64}.export")
}
