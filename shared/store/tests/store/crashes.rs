//! Runs random writes against full disks, I/O errors, kills and power cuts. After each crash, the
//! folder must hold every write that it has acknowledged, and nothing that was never written.

use std::time::Duration;

use hushnet_base::{AreaId, ErrorKind, Rng};
use hushnet_proto::Controls;
use hushnet_protocol::{AreaJournal, StorageWrite};
use hushnet_store::{Folder, MemoryFileSystem};

use crate::harness::{DATA, area, begin, controls, journal, open, run};

const SEEDS: u64 = 300;
const STEPS: u64 = 200;

/// What storage holds of an area.
#[derive(Clone, Debug, Default, PartialEq)]
struct State {
    saved: Option<AreaJournal>,
    controls: Controls,
    awake: bool,
}

impl State {
    fn after(&self, write: &StorageWrite) -> Self {
        let mut next = self.clone();
        match write {
            StorageWrite::Reports(_) | StorageWrite::KeepReplaced(_) => {
                unreachable!("these tests make no such write")
            }
            StorageWrite::Begin { journal, .. } => {
                (next.saved, next.awake) = (Some(journal.clone()), true)
            }
            StorageWrite::Append { runs, .. } => {
                next.saved.as_mut().unwrap().runs.extend_from_slice(runs)
            }
            StorageWrite::Controls(controls) => next.controls.clone_from(controls),
            StorageWrite::Close { asleep, .. } => next.awake &= !asleep,
        }
        next
    }
}

/// The host of one area, which writes in the order that a real one does.
struct Writer {
    area: AreaId,
    /// What the host knows from its last load and its acknowledged writes.
    known: State,
    /// The values that a load may return for each part of the state: the last acknowledged one, and
    /// those of the unacknowledged writes since.
    journals: Vec<Option<AreaJournal>>,
    controls: Vec<Controls>,
    awake: Vec<bool>,
    begun: bool,
    failed: Option<StorageWrite>,
}

impl Writer {
    fn new(name: &str) -> Self {
        Self {
            area: area(name),
            known: State::default(),
            journals: vec![None],
            controls: vec![Controls::default()],
            awake: vec![false],
            begun: false,
            failed: None,
        }
    }

    fn next_write(&mut self, rng: &mut Rng) -> StorageWrite {
        if let Some(mut write) = self.failed.take() {
            if let StorageWrite::Append { runs, .. } = &mut write
                && rng.chance(1, 2)
            {
                runs.push(run(runs.last().unwrap().end + 1, rng.below(60)));
            }
            return write;
        }
        let saved = self.known.saved.clone().unwrap_or_else(|| journal(0));
        let (base, from) = (saved.first_tick(), saved.end());
        match rng.below(12) {
            0 | 1 => StorageWrite::Controls(controls(rng.bits() as u32)),
            2 => begin(journal(from)),
            _ if !self.begun => begin(saved),
            3 => StorageWrite::Close { finished: None, asleep: rng.chance(1, 2) },
            _ => {
                let ends = from + 1..=from + 1 + rng.below(3);
                StorageWrite::Append {
                    base,
                    from,
                    runs: ends.map(|end| run(end, rng.below(60))).collect(),
                }
            }
        }
    }

    fn write(&mut self, folder: &Folder, rng: &mut Rng) -> Result<(), String> {
        let write = self.next_write(rng);
        let next = self.known.after(&write);
        if let Err(error) = folder.write(&self.area, &write) {
            if error.kind() != ErrorKind::Unreachable {
                return Err(format!("a write cannot be repeated: {error}"));
            }
            if let StorageWrite::Append { base, from, runs } = &write {
                // Any number of its runs may have reached the disk.
                for count in 1..runs.len() {
                    let part = StorageWrite::Append {
                        base: *base,
                        from: *from,
                        runs: runs[..count].to_vec(),
                    };
                    self.journals.push(self.known.after(&part).saved);
                }
            }
            self.journals.push(next.saved);
            self.controls.push(next.controls);
            self.awake.push(next.awake);
            self.failed = Some(write);
            return Ok(());
        }
        match write {
            StorageWrite::Reports(_) | StorageWrite::KeepReplaced(_) => {
                unreachable!("these tests make no such write")
            }
            StorageWrite::Begin { .. } => {
                (self.journals, self.awake, self.begun) =
                    (vec![next.saved.clone()], vec![true], true);
            }
            StorageWrite::Append { .. } => self.journals = vec![next.saved.clone()],
            StorageWrite::Controls(controls) => self.controls = vec![controls],
            StorageWrite::Close { .. } => (self.awake, self.begun) = (vec![next.awake], false),
        }
        self.known = next;
        Ok(())
    }

    fn reload(&mut self, folder: &Folder) -> Result<(), String> {
        let loaded = folder.load(&self.area).map_err(|error| error.to_string())?;
        let awake = folder.areas().unwrap().contains(&(self.area.clone(), true));
        for (holds, message) in [
            (self.journals.contains(&loaded.journal), "the journal is lost"),
            (self.controls.contains(&loaded.controls), "the controls are lost"),
            (self.awake.contains(&awake), "the awake mark is wrong"),
            (!loaded.rewound, "a crash looks like a rewind"),
        ] {
            if !holds {
                return Err(format!("{}: {message}", self.area));
            }
        }
        self.known = State { saved: loaded.journal, controls: loaded.controls, awake };
        (self.begun, self.failed) = (false, None);
        Ok(())
    }
}

fn simulate(seed: u64, ignore_syncs: bool) -> Result<(), String> {
    let (mut rng, disk) = (Rng::new(seed), MemoryFileSystem::default());
    disk.ignore_syncs(ignore_syncs);
    let retention = if rng.chance(1, 2) { Duration::ZERO } else { Duration::MAX };
    let reopen =
        || Folder::open_on(disk.clone(), DATA.as_ref(), retention).map_err(|e| e.to_string());
    let clear_faults = || {
        disk.fail_after(None);
        disk.set_full(false);
    };
    let (mut folder, mut writers) = (reopen()?, ["main", "Main"].map(Writer::new));
    for _ in 0..STEPS {
        match rng.below(20) {
            0 | 1 => disk.fail_after(Some(rng.below(14))),
            2 => disk.set_full(true),
            3..=5 => clear_faults(),
            6 | 7 => {
                // Without a power cut this is a kill, which leaves unsynced changes for a later
                // cut.
                if rng.chance(1, 2) {
                    disk.cut_power(&mut rng);
                }
                clear_faults();
                folder = reopen()?;
                writers.iter_mut().try_for_each(|writer| writer.reload(&folder))?;
            }
            _ => writers[rng.below(2) as usize].write(&folder, &mut rng)?,
        }
    }
    Ok(())
}

#[test]
fn every_acknowledged_write_survives() {
    for seed in 0..SEEDS {
        assert_eq!(simulate(seed, false), Ok(()), "seed {seed}");
    }
}

#[test]
fn a_disk_that_ignores_syncs_is_caught() {
    let caught = (0..SEEDS).filter(|&seed| simulate(seed, true).is_err()).count() as u64;
    assert!(caught > SEEDS * 9 / 10, "only {caught} of {SEEDS} seeds fail");
}

#[test]
fn a_backup_is_synced_and_independent() {
    let (disk, main) = (MemoryFileSystem::default(), AreaId::default());
    disk.ignore_syncs(true);
    let folder = open(&disk);
    folder.write(&main, &begin(journal(0))).unwrap();
    let backup = disk.backup();
    folder.write(&main, &begin(journal(60))).unwrap();
    for seed in 0..20 {
        backup.cut_power(&mut Rng::new(seed));
        assert_eq!(open(&backup).load(&main).unwrap().journal, Some(journal(0)));
    }
}
