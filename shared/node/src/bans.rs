//! The ban list. Nodes and their directories send each other the records that the other lacks, and
//! the latest record for an identity wins. So no particular server has to be up when an operator
//! bans someone, or has to keep its disk.

use std::{
    fs, io,
    path::PathBuf,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    time::SystemTime,
};

use hushnet_base::{ClientId, CloseReason, Denial, Error, ErrorKind, operator_reason};
use hushnet_proto::BanRecord;
use hushnet_sim::hash_bytes;
use hushnet_store::{
    bans::{self, BanRecords, BanStatus},
    write_atomically,
};
use parking_lot::{Mutex, RwLock};

/// The most records that are kept. Beyond it, lifted bans are dropped first, oldest first.
const MAX_RECORDS: usize = 65_536;

/// One node's copy of the bans and lifted bans.
#[derive(Default)]
pub struct Bans {
    /// Where the bans are stored, if anywhere. This lock serializes changes and is held during the
    /// write, so that admission, which reads only `ban_records`, never waits for the disk.
    file: Mutex<Option<PathBuf>>,
    ban_records: RwLock<BanRecords>,
    digest: AtomicU64,
    count: AtomicUsize,
}

impl Bans {
    pub(crate) fn open(file: Option<PathBuf>) -> Result<Self, Error> {
        let Some(path) = file else { return Ok(Self::default()) };
        let ban_records = match fs::read_to_string(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(BanRecords::new()),
            text => text.map_err(|cause| cause.to_string()).and_then(|text| bans::parse(&text)),
        };
        let unusable = |cause| {
            Error::new(ErrorKind::Storage, format!("cannot use {}: {cause}", path.display()))
        };
        let bans = Self {
            ban_records: RwLock::new(ban_records.map_err(unusable)?),
            file: Mutex::new(Some(path)),
            ..Self::default()
        };
        bans.update_summary();
        Ok(bans)
    }

    /// Recomputes the count and the digest, and returns the text of the bans file.
    fn update_summary(&self) -> String {
        let ban_records = self.ban_records.read();
        let text = bans::render(&ban_records);
        self.count.store(ban_records.values().filter(|status| status.banned).count(), Relaxed);
        self.digest
            .store(if ban_records.is_empty() { 0 } else { hash_bytes(text.as_bytes()) }, Relaxed);
        text
    }

    /// Refuses a client that is banned.
    pub(crate) fn check(&self, client: ClientId) -> Result<(), CloseReason> {
        match self.ban_records.read().get(&client).filter(|status| status.banned) {
            Some(ban) => Err(CloseReason::expelled(Denial::Banned(ban.reason.clone()))),
            None => Ok(()),
        }
    }

    /// Whether a client is banned.
    pub fn contains(&self, client: ClientId) -> bool {
        self.check(client).is_err()
    }

    pub(crate) fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    /// A hash of all records. Two nodes with the same records have the same digest.
    pub fn digest(&self) -> u64 {
        self.digest.load(Relaxed)
    }

    /// The records that `known` lacks, or has an older version of.
    pub fn newer_than(&self, known: &[BanRecord]) -> Vec<BanRecord> {
        let known: BanRecords = known.iter().map(entry_of).collect();
        let ban_records = self.ban_records.read();
        let newer =
            ban_records.iter().filter(|&(client, ban_record)| known.get(client) < Some(ban_record));
        newer
            .map(|(client, status)| BanRecord {
                identity: client.number(),
                banned: status.banned,
                time: status.time,
                reason: status.reason.clone(),
            })
            .collect()
    }

    /// Whether any of `others` is missing here, or is later than the record here.
    pub(crate) fn lacks_any(&self, others: &[BanRecord]) -> bool {
        let ban_records = self.ban_records.read();
        others
            .iter()
            .map(entry_of)
            .any(|(client, ban_record)| ban_records.get(&client) < Some(&ban_record))
    }

    /// Bans a client or lifts its ban, and returns whether that changed anything.
    pub(crate) fn set(
        &self,
        client: ClientId,
        banned: bool,
        reason: String,
    ) -> Result<bool, String> {
        let BanStatus { time: last, banned: was_banned, .. } =
            self.ban_records.read().get(&client).cloned().unwrap_or_default();
        if banned && !was_banned && self.count() >= MAX_RECORDS {
            return Err(format!("{MAX_RECORDS} clients are banned already"));
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        self.merge(&[BanRecord {
            identity: client.number(),
            banned,
            time: now.max(last.saturating_add(1)),
            reason,
        }])?;
        Ok(banned != was_banned)
    }

    /// Adopts those of `others` that are later than the records here. They take effect even if
    /// writing the file fails.
    pub(crate) fn merge(&self, others: &[BanRecord]) -> Result<(), String> {
        let file = self.file.lock();
        let before = self.digest();
        let mut merged = self.ban_records.read().clone();
        for (client, ban_record) in others.iter().map(entry_of) {
            if merged.get(&client) < Some(&ban_record) {
                merged.insert(client, ban_record);
            }
        }
        if merged.len() > MAX_RECORDS {
            let mut by_priority: Vec<_> = merged.into_iter().collect();
            by_priority.sort_by_key(|&(_, BanStatus { time, banned, .. })| (banned, time));
            merged = by_priority.into_iter().rev().take(MAX_RECORDS).collect();
        }
        *self.ban_records.write() = merged;
        let text = self.update_summary();
        let Some(path) = file.as_ref().filter(|_| self.digest() != before) else { return Ok(()) };
        write_atomically(path, text.as_bytes(), 0o644)
            .map_err(|cause| format!("cannot write {}: {cause}", path.display()))
    }
}

fn entry_of(ban_record: &BanRecord) -> (ClientId, BanStatus) {
    (
        ClientId::from_number(ban_record.identity),
        BanStatus {
            time: ban_record.time,
            banned: ban_record.banned,
            reason: operator_reason(&ban_record.reason),
        },
    )
}
