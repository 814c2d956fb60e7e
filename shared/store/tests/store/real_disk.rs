//! The folder on the operating system's file system.

use std::{fs, thread, time::Duration};

use hushnet_base::ErrorKind;
use hushnet_protocol::StorageWrite;
use hushnet_store::{Folder, read_area};

use crate::harness::{area, begin, journal, run};

#[test]
fn many_threads_write_their_areas_and_leave_no_file_open() {
    let data = tempfile::tempdir().unwrap();
    let folder = Folder::open(data.path(), Duration::ZERO).unwrap();
    let write_area = |index| {
        let (area, mut saved) = (area(&format!("room-{index}")), journal(60));
        saved.runs.push(run(66, index));
        let append = StorageWrite::Append { base: 60, from: 60, runs: saved.runs.clone() };
        for write in [begin(journal(0)), begin(journal(60)), append] {
            folder.write(&area, &write).unwrap();
        }
        assert_eq!(read_area(data.path(), &area).unwrap(), [saved], "the first has expired");
    };
    thread::scope(|scope| {
        for index in 0..8 {
            scope.spawn(move || write_area(index));
        }
    });
    if cfg!(target_os = "linux") {
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
        let targets = descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
        let data = data.path().canonicalize().unwrap();
        let open: Vec<_> = targets.filter(|target| target.starts_with(&data)).collect();
        assert_eq!(open, [data.join("lock")]);
    }
}

#[test]
fn a_repeated_append_replaces_whatever_the_failed_one_left() {
    let data = tempfile::tempdir().unwrap();
    let (folder, main) = (Folder::open(data.path(), Duration::MAX).unwrap(), area("main"));
    let mut saved = journal(0);
    folder.write(&main, &begin(saved.clone())).unwrap();
    saved.runs.push(run(6, 1));
    let append = StorageWrite::Append { base: 0, from: 0, runs: saved.runs.clone() };
    let path = data.path().join("areas/main/0000000000000.journal");
    let bytes = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    assert_eq!(folder.write(&main, &append).unwrap_err().kind(), ErrorKind::Unreachable);
    fs::write(&path, [bytes, vec![0xff; 999]].concat()).unwrap();
    folder.write(&main, &append).unwrap();
    assert_eq!(folder.load(&main).unwrap().journal, Some(saved));
}

#[test]
fn a_journal_that_was_restored_from_a_backup_meanwhile_is_left_whole() {
    let data = tempfile::tempdir().unwrap();
    let (folder, main) = (Folder::open(data.path(), Duration::MAX).unwrap(), area("main"));
    let append = |from| StorageWrite::Append { base: 0, from, runs: vec![run(from + 6, 1)] };
    folder.write(&main, &begin(journal(0))).unwrap();
    let path = data.path().join("areas/main/0000000000000.journal");
    let backup = fs::read(&path).unwrap();
    folder.write(&main, &append(0)).unwrap();
    fs::write(&path, backup).unwrap();
    assert_eq!(folder.write(&main, &append(6)).unwrap_err().kind(), ErrorKind::Storage);
    assert_eq!(folder.load(&main).unwrap().journal, Some(journal(0)));
}

#[test]
fn a_second_server_is_kept_out() {
    let data = tempfile::tempdir().unwrap();
    let _first = Folder::open(data.path(), Duration::MAX).unwrap();
    let error = Folder::open(data.path(), Duration::MAX).err().unwrap();
    assert!(error.to_string().ends_with("another server is using it"), "{error}");
}
