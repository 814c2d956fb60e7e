//! Every area has its own folder, and the folders of release 0.1.0 still open.

use std::{fs, path::Path, time::Duration};

use hushnet_base::Rng;
use hushnet_store::{
    FileSystem, Folder, MemoryFileSystem, OsFileSystem, format,
    names::{escape, unescape},
    read_area,
};

use crate::harness::{DATA, SAMPLES, area, begin, journal, open, write_file};

/// Writes an awake area as release 0.1.0 did, and returns the bytes of its journal.
fn write_old_area(files: &impl FileSystem, data: &Path, name: &str) -> Vec<u8> {
    let (folder, bytes) =
        (data.join("areas").join(name), fs::read(format!("{SAMPLES}/format-1.journal")).unwrap());
    write_file(files, &folder.join("0000000000000.journal"), &bytes);
    write_file(files, &folder.join("awake"), &[]);
    bytes
}

#[test]
fn only_names_that_need_it_are_escaped() {
    for (name, folder) in [
        ("room-1_a.b", "room-1_a.b"),
        ("console", "console"),
        ("com10", "com10"),
        ("Main", "%4Dain"),
        ("nul", "%6Eul"),
        ("com1.x", "%63om1.x"),
        ("end..", "end.%2E"),
    ] {
        assert_eq!((escape(&area(name)), unescape(folder)), (folder.into(), Some(area(name))));
    }
    for stray in ["Main", "%4dain", "%6Dain", "%", "a%2", "%2E%2E", "%é", "lost+found"] {
        assert_eq!(unescape(stray), None, "{stray}");
    }
}

#[test]
fn the_simulated_disk_confuses_and_refuses_names() {
    let disk = MemoryFileSystem::default();
    write_file(&disk, "a/Main".as_ref(), b"x");
    assert_eq!(disk.read("A/main".as_ref()).unwrap(), b"x");
    for name in ["nul", "CON", "com1.x", "end."] {
        assert!(disk.create_folder(name.as_ref()).is_err(), "{name}");
    }
}

#[test]
fn areas_that_a_file_system_would_confuse_stay_apart() {
    let disk = MemoryFileSystem::default();
    let longest = "X".repeat(64);
    let mut areas =
        ["main", "Main", "MAIN", "main.", "nul", "Nul", "con", "com1.x", &longest].map(area);
    areas.sort();
    for (tick, area) in (0..).zip(&areas) {
        open(&disk).write(area, &begin(journal(tick))).unwrap();
    }
    let folder = open(&disk);
    for (tick, area) in (0..).zip(&areas) {
        assert_eq!(folder.load(area).unwrap().journal, Some(journal(tick)));
    }
    assert_eq!(folder.areas().unwrap(), areas.map(|area| (area, true)));
}

#[test]
fn a_folder_of_release_0_1_0_is_read_as_it_is_and_renamed_when_opened() {
    let data = tempfile::tempdir().unwrap();
    let bytes = write_old_area(&OsFileSystem, data.path(), "Lobby");
    let (saved, lobby) = (vec![format::parse(&bytes).unwrap().0], area("Lobby"));
    let names = || OsFileSystem.list(&data.path().join("areas")).unwrap();
    assert_eq!(read_area(data.path(), &lobby).unwrap(), saved);
    assert_eq!(read_area(data.path(), &area("lobby")).unwrap(), []);
    assert_eq!(names(), ["Lobby"]);

    let folder = Folder::open(data.path(), Duration::MAX).unwrap();
    assert_eq!(names(), ["%4Cobby"]);
    assert_eq!(read_area(data.path(), &lobby).unwrap(), saved);
    let loaded = folder.load(&lobby).unwrap();
    assert_eq!((loaded.journal.as_ref(), loaded.rewound), (saved.first(), false));
    assert_eq!(folder.areas().unwrap(), [(lobby, true)]);

    // If an area has a folder under both names, opening fails and keeps both.
    drop(folder);
    write_old_area(&OsFileSystem, data.path(), "Lobby");
    let error = Folder::open(data.path(), Duration::MAX).err().unwrap();
    assert!(error.to_string().contains("%4Cobby") && names().len() == 2, "{error}");
}

#[test]
fn a_migration_survives_a_power_cut_at_any_step() {
    let (old, names) = (MemoryFileSystem::default(), ["A", "B", "c"]);
    let journals = names.map(|name| write_old_area(&old, DATA.as_ref(), name));
    for seed in 0..64 {
        let disk = old.backup();
        disk.fail_after(Some(seed % 8));
        drop(Folder::open_on(disk.clone(), DATA.as_ref(), Duration::MAX));
        disk.cut_power(&mut Rng::new(seed));
        disk.fail_after(None);
        let folder = open(&disk);
        for (name, bytes) in names.iter().zip(&journals) {
            let saved = folder.load(&area(name)).unwrap().journal;
            assert_eq!(saved, Some(format::parse(bytes).unwrap().0), "seed {seed}");
        }
    }
}
