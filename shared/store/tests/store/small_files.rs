//! An area's controls, and the event's start time.

use std::{fs, path::Path, time::Duration};

use hushnet_base::{AreaId, Error, ErrorKind, Rng};
use hushnet_proto::Controls;
use hushnet_protocol::StorageWrite;
use hushnet_store::{FileSystem, Folder, MemoryFileSystem};

use crate::harness::{DATA, SAMPLES, controls, open, write_file};

fn start(folder: &Folder, wait: u64, now: u64) -> Result<u64, Error> {
    let instant = folder.start_time(Duration::from_secs(wait), Duration::from_secs(now))?;
    Ok(instant.as_secs())
}

#[test]
fn controls_can_come_before_the_first_journal() {
    let (disk, main) = (MemoryFileSystem::default(), AreaId::default());
    assert_eq!(open(&disk).load(&main).unwrap().controls, Controls::default());
    assert_eq!(open(&disk).areas().unwrap(), []);
    for controls in [|| controls(500), Controls::default] {
        open(&disk).write(&main, &StorageWrite::Controls(controls())).unwrap();
        disk.cut_power(&mut Rng::new(0));
        let loaded = open(&disk).load(&main).unwrap();
        assert_eq!((loaded.journal, loaded.controls), (None, controls()));
    }
}

#[test]
fn controls_that_are_cut_short_are_an_error() {
    let (disk, main) = (MemoryFileSystem::default(), AreaId::default());
    let (folder, path) = (open(&disk), Path::new(DATA).join("areas/main/controls"));
    folder.write(&main, &StorageWrite::Controls(controls(500))).unwrap();
    let whole = disk.read(&path).unwrap();
    for length in 0..whole.len() {
        write_file(&disk, &path, &whole[..length]);
        assert_eq!(folder.load(&main).unwrap_err().kind(), ErrorKind::Storage);
    }
}

#[test]
fn the_start_time_changes_only_with_the_wait() {
    let disk = MemoryFileSystem::default();
    assert_eq!(start(&open(&disk), 0, 500).unwrap(), 500);
    assert_eq!(disk.list(DATA.as_ref()).unwrap(), ["areas", "reports"]);
    for (wait, now, instant) in
        [(60, 1000, 1060), (0, 1500, 1500), (60, 2000, 1060), (30, 3000, 3030), (60, 4000, 4060)]
    {
        assert_eq!(start(&open(&disk), wait, now).unwrap(), instant);
    }
}

#[test]
fn a_start_time_that_was_returned_survives_a_power_cut() {
    for seed in 0..64 {
        let disk = MemoryFileSystem::default();
        let folder = open(&disk);
        disk.fail_after(Some(seed % 8));
        let first = start(&folder, 60, 1000);
        disk.fail_after(None);
        let instant = first.or_else(|_| start(&folder, 60, 2000)).unwrap();
        disk.cut_power(&mut Rng::new(seed));
        assert_eq!(start(&open(&disk), 60, 3000).unwrap(), instant, "seed {seed}");
    }
}

#[test]
fn the_samples_of_format_1_open() {
    let disk = MemoryFileSystem::default();
    for (kind, folder) in [("controls", "areas/main"), ("newest", "areas/main"), ("start", "")] {
        let sample = fs::read(format!("{SAMPLES}/format-1.{kind}")).unwrap();
        write_file(&disk, &Path::new(DATA).join(folder).join(kind), &sample);
    }
    let folder = open(&disk);
    let loaded = folder.load(&AreaId::default()).unwrap();
    assert_eq!((loaded.controls, loaded.rewound), (controls(500), true));
    assert_eq!(start(&folder, 60, 2000).unwrap(), 1060);
}

#[test]
fn the_sample_of_bans_with_reasons_opens_whole() {
    use hushnet_store::bans;
    let sample = include_str!("../../../../games/stock/samples/format-2.bans");
    let records = bans::parse(sample).unwrap();
    let reasons: Vec<_> = records.values().map(|status| &*status.reason).collect();
    assert_eq!(reasons, ["Spam, twice. Это навсегда", ""]);
    assert_eq!(bans::render(&records), sample);
}
