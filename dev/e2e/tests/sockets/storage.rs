//! Journals.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use hushnet::{AreaId, Error, ErrorKind, Game, Peer, Server, Tick};
use hushnet_arcade::Yard;
use serde::{Deserialize, Serialize};

use crate::{
    cluster::prepare,
    eventually,
    process::{address, run},
};

/// The game of the sample journal. It must never change.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Sum(u64);

impl Game for Sum {
    const ID: &'static str = "sum/1";
    type Input = u8;
    type Command = u8;
    type Message = u8;
    type Effect = ();

    fn new(_: &AreaId) -> Option<Self> {
        Some(Self(0))
    }

    fn polls(&self) -> Vec<hushnet::Poll> {
        vec![hushnet::Poll::new(1, 2)]
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        for issued in cx.commands() {
            cx.send(&AreaId::default(), issued.command()).unwrap();
        }
        self.0 += cx.messages().map(|received| u64::from(received.into_message())).sum::<u64>();
    }
}

/// A player joins, changes its input, sends 42 by way of a message, cheers once and votes for 1.
const SAMPLE: &[u8] = include_bytes!("../../../../games/stock/samples/format-1.journal");

fn plant(data: &Path, journal: &[u8]) -> PathBuf {
    let path = data.join("areas/main/0000000000000.journal");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, journal).unwrap();
    path
}

fn resume<G: Game>(data: &Path) -> Result<Server<G>, Error> {
    Server::builder().data(data).start()
}

fn sealed(data: &Path) -> u64 {
    let journals = hushnet_store::read_area(data, &AreaId::default()).unwrap();
    journals.last().unwrap().runs.last().map_or(0, |run| run.end)
}

#[test]
fn the_sample_of_format_1_opens_whole() {
    let data = tempfile::tempdir().unwrap();
    plant(data.path(), SAMPLE);
    let server = resume::<Sum>(data.path()).unwrap();
    let frame = Peer::<Sum>::connect(server.url()).unwrap().frame(|_, _| None).unwrap();
    assert!(frame.tick() >= 120);
    assert_eq!(
        (frame.state().0, frame.crowd().votes(1), frame.crowd().cheers(0)),
        (42, &[0, 1][..], 1)
    );
}

/// Replays a journal of the first release, which checks each hash in it, and plays on from there.
fn resume_released<G: Game>(area: &str, sample: &str) {
    let (data, area) = (tempfile::tempdir().unwrap(), area.parse::<AreaId>().unwrap());
    let folder = data.path().join("areas").join(area.as_str());
    fs::create_dir_all(&folder).unwrap();
    let sample = format!("{}/{sample}", crate::SAMPLES);
    fs::copy(sample, folder.join("0000000000000.journal")).unwrap();
    let journal = hushnet_store::read_area(data.path(), &area).unwrap().remove(0);
    assert!(journal.runs.iter().any(|run| run.hash.is_some()));
    let server = Server::<G>::builder().data(data.path()).area(area.clone()).start().unwrap();
    let mut peer = Peer::<G>::connect(&server.url().with_area(area)).unwrap();
    assert!(peer.frame(|_, _| None).unwrap().tick() + 60 >= journal.end());
}

#[test]
fn the_stock_games_journals_of_format_1_verify() {
    resume_released::<Yard>("main", "format-1-arcade.journal");
    resume_released::<hushnet_plaza::Plaza>("x0y0", "format-1-plaza.journal");
}

#[test]
fn no_sealed_tick_changes_when_the_server_is_killed() {
    let _data = prepare();
    hushnet_e2e::restarts::kill_and_resume(3).unwrap();
}

#[test]
fn a_torn_tail_costs_only_its_own_record() {
    let data = tempfile::tempdir().unwrap();
    plant(data.path(), SAMPLE);
    let whole = sealed(data.path());
    for cut in 1..15 {
        plant(data.path(), &SAMPLE[..SAMPLE.len() - cut]);
        assert!((whole - 60..whole).contains(&sealed(data.path())), "cut by {cut}");
    }
    for torn in [SAMPLE[..SAMPLE.len() - 3].to_vec(), [SAMPLE, &[0; 700]].concat()] {
        plant(data.path(), &torn);
        let server = resume::<Sum>(data.path()).unwrap();
        eventually(|| (sealed(data.path()) > whole).then_some(()));
        assert!(
            resume::<Sum>(data.path())
                .err()
                .unwrap()
                .to_string()
                .ends_with("another server is using it")
        );
        server.shutdown().unwrap();
        eventually(|| fs::File::open(data.path().join("lock")).unwrap().try_lock().ok());
    }
}

#[test]
fn damage_at_any_byte_is_found() {
    let data = tempfile::tempdir().unwrap();
    for at in 0..SAMPLE.len() {
        let mut damaged = SAMPLE.to_vec();
        damaged[at] ^= 0x55;
        plant(data.path(), &damaged);
        assert!(hushnet_store::read_area(data.path(), &AreaId::default()).is_err(), "byte {at}");
    }
}

#[test]
fn a_journal_that_cannot_be_used_is_named_and_left_as_it_is() {
    let flipped = |at: usize| [&SAMPLE[..at], &[SAMPLE[at] ^ 2], &SAMPLE[at + 1..]].concat();
    let by_sum: fn(&Path) -> Option<Error> = |data| resume::<Sum>(data).err();
    for (journal, resume, words) in [
        (flipped(500), by_sum, "0000000000000.journal: it is damaged at byte"),
        (flipped(8), by_sum, "its format is 3, and this build reads 1"),
        (SAMPLE.to_vec(), |data| resume::<Yard>(data).err(), "it was written for sum/1"),
    ] {
        let data = tempfile::tempdir().unwrap();
        let path = plant(data.path(), &journal);
        let error = resume(data.path()).unwrap();
        assert!(error.kind() == ErrorKind::Storage && error.to_string().contains(words), "{error}");
        assert_eq!(fs::read(path).unwrap(), journal);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_disk_that_takes_no_more_holds_the_area_until_there_is_room() {
    let data = prepare();
    // A limit on file sizes fails a write just as a full disk does.
    let script = r#"trap '' XFSZ; ulimit -S -f 8; echo $$ > "$1/pid"; exec "$0" serve --bots 2 --listen 127.0.0.1:0 --http 127.0.0.1:0 --data "$1""#;
    let mut command = Command::new("sh");
    command.args(["-c", script, env!("CARGO_BIN_EXE_hushnet-under-test")]).arg(data.path());
    let mut server = run(command);
    server.url();
    assert!(server.logged("storage has failed").contains(".journal: File too large"));
    let readiness = || hushnet_e2e::web::get(&address(data.path(), "http"), "/readyz").unwrap().0;
    assert_eq!(readiness(), 503);

    let (before, pid) = (sealed(data.path()), fs::read_to_string(data.path().join("pid")).unwrap());
    let lift = Command::new("prlimit").args(["--fsize=unlimited", "--pid", pid.trim()]).status();
    assert!(before > 0 && lift.unwrap().success());
    eventually(|| (sealed(data.path()) > before + 60 && readiness() == 200).then_some(()));
}

#[test]
fn a_stray_file_is_neither_resumed_from_nor_pruned() {
    let data = tempfile::tempdir().unwrap();
    let backup = plant(data.path(), SAMPLE).with_file_name("backup.journal");
    fs::write(&backup, &SAMPLE[..500]).unwrap();
    let whole = sealed(data.path());
    let server =
        Server::<Sum>::builder().data(data.path()).retention(Duration::ZERO).start().unwrap();
    assert!(whole >= 120 && server.stats(&AreaId::default()).unwrap().sealed_tick >= whole);
    server.shutdown().unwrap();
    assert_eq!(fs::read(backup).unwrap(), SAMPLE[..500]);
}

#[test]
fn only_files_that_are_older_than_the_retention_are_pruned() {
    for (retention, kept) in [(Duration::from_secs(3600), 2), (Duration::ZERO, 1)] {
        let data = tempfile::tempdir().unwrap();
        let old = plant(data.path(), SAMPLE);
        // Reviving it gives a journal that begins where the sample ends.
        let saved = hushnet_store::format::parse(SAMPLE).unwrap().0;
        let next = hushnet_host::area::revive(
            &*hushnet_host::game::hosted::<Sum>(),
            &AreaId::default(),
            saved,
            &Default::default(),
        )
        .map(hushnet_protocol::AreaJournal::from)
        .unwrap();
        let name = format!("{:013}.journal", next.first_tick());
        fs::write(old.with_file_name(name), hushnet_store::format::encode(&next)).unwrap();
        Server::<Sum>::builder()
            .data(data.path())
            .retention(retention)
            .start()
            .unwrap()
            .shutdown()
            .unwrap();
        eventually(|| {
            (!old.with_file_name("awake").exists() && old.exists() == (kept == 2)).then_some(())
        });
        assert_eq!(hushnet_store::read_area(data.path(), &AreaId::default()).unwrap().len(), kept);
    }
}
