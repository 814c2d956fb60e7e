//! Corruption is distinguished from a torn tail, and a load never changes a file.

use std::path::Path;

use hushnet_base::{AreaId, ErrorKind};
use hushnet_protocol::StorageWrite;
use hushnet_store::{FileSystem, MemoryFileSystem};

use crate::harness::{DATA, begin, controls, journal, open, run, write_file};

const JOURNAL: &str = "areas/main/0000000000000.journal";

/// Flips each bit of the last `count` bytes of a file, and expects an error that names the file.
fn assert_flips_are_found(disk: &MemoryFileSystem, file: &str, count: usize) {
    let (folder, path) = (open(disk), Path::new(DATA).join(file));
    let intact = disk.read(&path).unwrap();
    for bit in intact.len().saturating_sub(count) * 8..intact.len() * 8 {
        let mut damaged = intact.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        write_file(disk, &path, &damaged);
        let error = folder.load(&AreaId::default()).expect_err(&format!("bit {bit} of {file}"));
        assert_eq!(error.kind(), ErrorKind::Storage);
        assert!(error.to_string().contains(path.file_name().unwrap().to_str().unwrap()), "{error}");
        assert_eq!(disk.read(&path).unwrap(), damaged);
    }
    write_file(disk, &path, &intact);
}

#[test]
fn a_flipped_bit_in_any_file_is_damage() {
    let (disk, main) = (MemoryFileSystem::default(), AreaId::default());
    let append = StorageWrite::Append { base: 0, from: 0, runs: vec![run(6, 20), run(12, 20)] };
    let folder = open(&disk);
    for write in [StorageWrite::Controls(controls(500)), begin(journal(0)), append] {
        folder.write(&main, &write).unwrap();
    }
    for file in [JOURNAL, "areas/main/controls", "areas/main/newest"] {
        assert_flips_are_found(&disk, file, usize::MAX);
    }
}

#[test]
fn a_record_that_ends_with_zeros_in_a_new_sector_does_not_pass_for_torn() {
    // These lengths move the end of the last record across the end of the first sector.
    for length in 430..480 {
        let (disk, main, mut saved) = (MemoryFileSystem::default(), AreaId::default(), journal(0));
        saved.base.game = "x".repeat(length);
        let folder = open(&disk);
        folder.write(&main, &begin(saved.clone())).unwrap();
        saved.runs.push(run(6, 0));
        folder
            .write(&main, &StorageWrite::Append { base: 0, from: 0, runs: saved.runs.clone() })
            .unwrap();
        assert_eq!(folder.load(&main).unwrap().journal, Some(saved));
        assert_flips_are_found(&disk, JOURNAL, 30);
    }
}

#[test]
fn a_torn_tail_stays_until_the_next_begin() {
    let (disk, main) = (MemoryFileSystem::default(), AreaId::default());
    let (folder, path) = (open(&disk), Path::new(DATA).join(JOURNAL));
    folder.write(&main, &begin(journal(0))).unwrap();
    let whole = disk.read(&path).unwrap();
    disk.set_full(true);
    let append = StorageWrite::Append { base: 0, from: 0, runs: vec![run(6, 9)] };
    assert_eq!(folder.write(&main, &append).unwrap_err().kind(), ErrorKind::Unreachable);
    disk.set_full(false);

    let folder = open(&disk);
    assert_eq!(folder.load(&main).unwrap().journal, Some(journal(0)));
    assert_eq!(folder.write(&main, &append).unwrap_err().kind(), ErrorKind::Storage);
    assert!(disk.read(&path).unwrap().len() > whole.len());
    folder.write(&main, &begin(journal(0))).unwrap();
    assert_eq!(disk.read(&path).unwrap(), whole);
}
