//! Where a host stores its data when it is given no `--data`.

use std::{fs, path::Path};

use hushnet::Peer;
use hushnet_arcade::Yard;

use crate::{
    eventually,
    process::{serve, start_in},
};

const SERVE: &str = "serve --listen 127.0.0.1:0";

/// The server must fail, and its error must name both remedies.
#[track_caller]
fn assert_refused(folder: &Path, cause: &str) {
    let output = start_in(folder, SERVE).output();
    let text = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{text}");
    assert!([cause, "--data", "--in-memory"].iter().all(|words| text.contains(words)), "{text}");
}

#[test]
fn serve_keeps_its_url_and_its_ticks_across_a_kill() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = start_in(folder.path(), SERVE);
    let url = server.url();
    let peer = Peer::<Yard>::connect(&url.parse().unwrap()).unwrap();
    eventually(|| peer.stats().checkpoint.filter(|&(tick, _)| tick > 0));
    assert!(folder.path().join("hushnet-data/sprocket-yard-1/areas/main").is_dir());
    server.logged("hushnet-data/sprocket-yard-1");
    let tick = peer.stats().final_tick;
    drop((server, peer));

    // A new area would wait at tick 0 for its start, so any later tick is one that was stored.
    let mut server = start_in(folder.path(), &format!("{SERVE} --start-in 1h"));
    assert_eq!(server.url(), url);
    let peer = Peer::<Yard>::connect(&url.parse().unwrap()).unwrap();
    eventually(|| (peer.stats().final_tick >= tick).then_some(()));
}

#[test]
fn two_games_share_a_working_folder_and_a_second_server_of_one_is_told_what_to_do() {
    let folder = tempfile::tempdir().unwrap();
    let mut servers = ["", "--game plaza", "--in-memory"]
        .map(|flags| start_in(folder.path(), &format!("{SERVE} {flags}")));
    servers.iter_mut().for_each(|server| drop(server.url()));
    assert_eq!(fs::read_dir(folder.path().join("hushnet-data")).unwrap().count(), 2);
    assert_refused(folder.path(), "another server is using it");
}

#[test]
fn in_memory_needs_no_folder_that_can_be_written() {
    let folder = tempfile::tempdir().unwrap();
    start_in(folder.path(), &format!("{SERVE} --in-memory")).url();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    // Permissions would not stop root, but a file in the folder's place does.
    fs::write(folder.path().join("hushnet-data"), "").unwrap();
    assert_refused(folder.path(), "cannot make");
}

#[test]
fn a_flag_for_storage_overrides_the_other_one_in_the_file() {
    let folder = tempfile::tempdir().unwrap();
    for (line, flag, stores) in
        [("data = \"event\"", "--in-memory", false), ("in-memory = true", "--data event", true)]
    {
        fs::write(folder.path().join("event.toml"), line).unwrap();
        start_in(folder.path(), &format!("{SERVE} --config event.toml {flag}")).url();
        assert_eq!(folder.path().join("event").exists(), stores, "{flag}");
    }
}

#[test]
fn each_fixed_shard_stores_in_a_folder_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let (_directory, url) = serve(&folder.path().join("directory"), "");
    for index in 0..2 {
        let call = format!("area --key directory/key --directory {url} --shard {index}/2");
        start_in(folder.path(), &call).url();
        let data = format!("hushnet-data/sprocket-yard-1-shard-{index}-of-2");
        assert!(folder.path().join(data).join("areas").is_dir());
    }
}
