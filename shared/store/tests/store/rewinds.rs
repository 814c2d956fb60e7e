//! An operator removes a journal, and the area goes on from an older one.

use hushnet_base::{AreaId, Rng};
use hushnet_store::{Folder, MemoryFileSystem};

use crate::harness::{begin, journal, open};

fn with_journals(bases: &[u64]) -> MemoryFileSystem {
    let disk = MemoryFileSystem::default();
    for &base in bases {
        open(&disk).write(&AreaId::default(), &begin(journal(base))).unwrap();
    }
    disk
}

/// The base of the newest journal, and whether the load noticed that a newer one was removed.
fn newest(folder: &Folder) -> (Option<u64>, bool) {
    let loaded = folder.load(&AreaId::default()).unwrap();
    (loaded.journal.map(|saved| saved.first_tick()), loaded.rewound)
}

#[test]
fn a_removed_journal_is_noticed_until_the_next_one_begins() {
    // A revived area may begin at the old base, at the removed one, or between the two.
    for base in [0, 30, 60] {
        let (disk, main) = (with_journals(&[0, 60]), AreaId::default());
        let folder = open(&disk);
        assert_eq!(newest(&folder), (Some(60), false));
        assert!(folder.remove_newest_journal(&main).unwrap());
        assert_eq!(newest(&open(&disk)), (Some(0), true));
        folder.write(&main, &begin(journal(base))).unwrap();
        disk.cut_power(&mut Rng::new(base));
        assert_eq!(newest(&open(&disk)), (Some(base), false));
    }
}

#[test]
fn the_removal_of_the_only_journal_is_noticed() {
    let (folder, main) = (open(&with_journals(&[])), AreaId::default());
    assert!(!folder.remove_newest_journal(&main).unwrap());
    assert_eq!(newest(&folder), (None, false));
    folder.write(&main, &begin(journal(0))).unwrap();
    assert!(folder.remove_newest_journal(&main).unwrap());
    assert_eq!(newest(&folder), (None, true));
}

#[test]
fn a_stale_later_journal_never_wins_over_an_acknowledged_begin() {
    for seed in 0..200 {
        let disk = with_journals(&[0, 60, 120]);
        let folder = open(&disk);
        disk.fail_after(Some(seed % 20));
        let acknowledged = folder.write(&AreaId::default(), &begin(journal(30))).is_ok();
        disk.cut_power(&mut Rng::new(seed));
        disk.fail_after(None);
        let found = newest(&open(&disk));
        let is_unchanged = found == (Some(120), false);
        assert!(found == (Some(30), false) || (is_unchanged && !acknowledged), "seed {seed}");
    }
}
