//! Hosts of different epochs that share one object store.

use std::{fs, path::Path, time::Duration};

use hushnet_base::{AreaId, ErrorKind};
use hushnet_cloud::{ObjectJournalStore, open_store};
use hushnet_proto::{Base, Controls, Run, Snapshot};
use hushnet_protocol::{AreaJournal, StorageWrite};
use hushnet_runtime::{runtime, wait};
use hushnet_store::JournalStore;
use prost::Message;

/// One host's view of the store.
fn host(folder: &Path) -> ObjectJournalStore {
    ObjectJournalStore::new(open_store(folder.to_str().unwrap(), |_| None).unwrap(), Duration::MAX)
}

fn journal(tick: u64) -> AreaJournal {
    let snapshot = Snapshot { tick, ..Snapshot::default() }.encode_to_vec().into();
    Base { snapshot, ..Base::default() }.into()
}

pub fn begin(tick: u64) -> StorageWrite {
    StorageWrite::Begin { journal: journal(tick), finished: None }
}

fn delay(ms: u32) -> StorageWrite {
    StorageWrite::Controls(Controls { broadcast_delay_ms: Some(ms), ..Controls::default() })
}

async fn delay_seen(objects: &ObjectJournalStore, epoch: u64) -> Option<u32> {
    objects.load(&AreaId::default(), epoch).await.unwrap().controls.broadcast_delay_ms
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_host_cannot_wake_an_area_that_a_later_epoch_has_woken() {
    let folder = tempfile::tempdir().unwrap();
    wait(async move {
        let (objects, area) = (host(folder.path()), AreaId::default());
        let sleep = || StorageWrite::Close { finished: None, asleep: true };
        let wake = async |epoch| match objects.load(&area, epoch).await {
            Ok(loaded) => Ok(loaded.left_open_in),
            Err(error) => Err(error.to_string()),
        };

        assert!(objects.load(&area, 1).await.unwrap().journal.is_none());
        assert!(names(folder.path()).is_empty(), "asking for an unknown area stores nothing");
        objects.write(&area, 1, begin(0)).await.unwrap();
        objects.write(&area, 1, sleep()).await.unwrap();
        assert_eq!(wake(2).await, Ok(None));
        // Epoch 2 has stored no journal yet.
        assert!(wake(1).await.unwrap_err().contains("epoch 2 has taken the area"));
        objects.write(&area, 2, begin(0)).await.unwrap();
        assert_eq!(wake(3).await, Ok(Some(2)));
        objects.write(&area, 3, begin(0)).await.unwrap();
        objects.write(&area, 3, sleep()).await.unwrap();
        assert!(wake(2).await.unwrap_err().contains("epoch 3 has taken the area"));
        assert!(objects.awake().await.unwrap().is_empty());
    });
}

#[test]
fn a_late_write_of_controls_never_wins() {
    let folder = tempfile::tempdir().unwrap();
    wait(async move {
        let (area, stored) = (AreaId::default(), folder.path().join("controls/main"));
        let (old, new) = (host(folder.path()), host(folder.path()));
        old.write(&area, 1, delay(10)).await.unwrap();
        let first = stored.join(&names(&stored)[0]);
        let bytes = fs::read(&first).unwrap();
        old.write(&area, 1, delay(20)).await.unwrap();
        assert_eq!(names(&stored).len(), 1);
        // The first write arrives once more, after the second.
        fs::write(first, bytes).unwrap();
        assert_eq!(delay_seen(&new, 2).await, Some(20));

        // Epoch 2 has only loaded the area.
        old.write(&area, 1, delay(30)).await.unwrap();
        assert_eq!(delay_seen(&new, 2).await, Some(20));

        // Epoch 3 takes over as a standby does, without a load.
        old.write(&area, 3, begin(0)).await.unwrap();
        new.write(&area, 2, delay(40)).await.unwrap();
        assert_eq!(delay_seen(&new, 4).await, Some(20));
        assert_eq!(names(&stored).len(), 1);
    });
}

#[test]
fn damaged_controls_are_an_error() {
    let folder = tempfile::tempdir().unwrap();
    wait(async move {
        let (objects, area) = (host(folder.path()), AreaId::default());
        objects.write(&area, 1, delay(10)).await.unwrap();
        let path = folder.path().join("controls/main/1-1");
        let mut bytes = fs::read(&path).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(path, bytes).unwrap();
        let error = objects.load(&area, 2).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Storage);
        assert!(error.to_string().contains("controls/main/1-1: it is damaged at byte"), "{error}");
    });
}

#[test]
fn a_removed_journal_is_noticed_until_the_next_one_begins() {
    for next_epoch in [1, 2] {
        let folder = tempfile::tempdir().unwrap();
        wait(async move {
            let (objects, area) = (host(folder.path()), AreaId::default());
            let runs = vec![Run { end: 66, ..Run::default() }];
            for write in [begin(0), begin(60), StorageWrite::Append { base: 60, from: 60, runs }] {
                objects.write(&area, 1, write).await.unwrap();
            }
            assert!(!objects.load(&area, 1).await.unwrap().rewound);
            let newest = "areas/main/0000000000060-1-0000000000060.journal";
            fs::remove_file(folder.path().join(newest)).unwrap();
            let loaded = objects.load(&area, next_epoch).await.unwrap();
            assert_eq!((loaded.journal, loaded.rewound), (Some(journal(0)), true));

            // The runs of the removed journal do not join a new one with the same base.
            objects.write(&area, next_epoch, begin(60)).await.unwrap();
            let loaded = objects.load(&area, 3).await.unwrap();
            assert_eq!((loaded.journal, loaded.rewound), (Some(journal(60)), false));
        });
    }
}

#[test]
fn hosts_that_start_together_agree_on_the_start_time() {
    let folder = tempfile::tempdir().unwrap();
    let start = |wait, now| {
        let (objects, seconds) = (host(folder.path()), Duration::from_secs);
        runtime().spawn(async move {
            objects.start_time(seconds(wait), seconds(now)).await.unwrap().as_secs()
        })
    };
    assert_eq!(wait(start(0, 500)).unwrap(), 500);
    assert!(names(folder.path()).is_empty());
    let racing: Vec<_> = (1000..1008).map(|now| start(60, now)).collect();
    let instants: Vec<_> = racing.into_iter().map(|host| wait(host).unwrap()).collect();
    assert!((1060..1068).contains(&instants[0]) && instants == [instants[0]; 8], "{instants:?}");
    assert_eq!(wait(start(60, 2000)).unwrap(), instants[0]);
    assert_eq!(wait(start(30, 3000)).unwrap(), 3030);
    assert_eq!(wait(start(60, 4000)).unwrap(), 4060);
}

#[test]
fn a_storage_folder_of_release_0_1_0_gets_escaped_names() {
    let folder = tempfile::tempdir().unwrap();
    let sample = include_bytes!("../../../../games/stock/samples/format-1.journal");
    let (saved, _) = hushnet_store::format::parse(sample).unwrap();
    let name = format!("areas/Main/{:013}-1-{:013}.journal", saved.first_tick(), saved.end());
    for (path, bytes) in [(name.as_str(), &sample[..]), ("awake/Main/1", &[])] {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    wait(async move {
        let (objects, area) = (host(folder.path()), "Main".parse::<AreaId>().unwrap());
        assert_eq!(objects.awake().await.unwrap(), std::slice::from_ref(&area));
        for other in ["main", "nul"] {
            objects.write(&other.parse().unwrap(), 2, begin(0)).await.unwrap();
        }
        let loaded = objects.load(&area, 2).await.unwrap();
        assert_eq!(
            (loaded.journal, loaded.left_open_in, loaded.rewound),
            (Some(saved), Some(1), false)
        );
        assert_eq!(names(&folder.path().join("areas")), ["%4Dain", "%6Eul", "main"]);
    });
}
