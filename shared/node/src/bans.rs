//! Who is banned. Nodes and their directories exchange what the other lacks, and the latest ruling
//! on an identity holds. So none needs to be up when an operator acts, or to keep its disk.

use std::{
    fs, io,
    path::PathBuf,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    time::SystemTime,
};

use hushnet_base::{ClientId, Error, ErrorKind};
use hushnet_proto::BanRecord;
use hushnet_sim::hash_bytes;
use hushnet_store::{
    bans::{self, BanRecords},
    write_whole,
};
use parking_lot::{Mutex, RwLock};

/// Rulings that are kept. The oldest lifted bans make way.
const MOST: usize = 65_536;

/// One node's rulings.
#[derive(Default)]
pub struct Bans {
    /// Its lock orders the changes, so that admission never waits for the disk.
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
        bans.sum_up();
        Ok(bans)
    }

    /// Brings the count and the digest up to date, and returns the file's text.
    fn sum_up(&self) -> String {
        let ban_records = self.ban_records.read();
        let text = bans::render(&ban_records);
        self.count.store(ban_records.values().filter(|(_, banned)| *banned).count(), Relaxed);
        self.digest
            .store(if ban_records.is_empty() { 0 } else { hash_bytes(text.as_bytes()) }, Relaxed);
        text
    }

    pub(crate) fn contains(&self, client: ClientId) -> bool {
        self.ban_records.read().get(&client).is_some_and(|&(_, banned)| banned)
    }

    pub(crate) fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    /// It is the same on two nodes that have the same rulings.
    pub fn digest(&self) -> u64 {
        self.digest.load(Relaxed)
    }

    /// Its rulings that are not among these.
    pub fn beyond(&self, known: &[BanRecord]) -> Vec<BanRecord> {
        let known: BanRecords = known.iter().map(entry_of).collect();
        let ban_records = self.ban_records.read();
        let news =
            ban_records.iter().filter(|&(client, ban_record)| known.get(client) < Some(ban_record));
        news.map(|(client, &(time, banned))| BanRecord { identity: client.number(), banned, time })
            .collect()
    }

    /// Whether any of these is later than its own.
    pub(crate) fn lacks_any(&self, others: &[BanRecord]) -> bool {
        let ban_records = self.ban_records.read();
        others
            .iter()
            .map(entry_of)
            .any(|(client, ban_record)| ban_records.get(&client) < Some(&ban_record))
    }

    /// Bans a client or lifts its ban, and returns whether that changed anything.
    pub(crate) fn set(&self, client: ClientId, banned: bool) -> Result<bool, String> {
        let (last, was_banned) = self.ban_records.read().get(&client).copied().unwrap_or_default();
        if banned && !was_banned && self.count() >= MOST {
            return Err(format!("{MOST} are banned already"));
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        self.merge(&[BanRecord {
            identity: client.number(),
            banned,
            time: now.max(last.saturating_add(1)),
        }])?;
        Ok(banned != was_banned)
    }

    /// Takes those that are later than its own. They hold from now on, even if they cannot be written.
    pub(crate) fn merge(&self, others: &[BanRecord]) -> Result<(), String> {
        let (file, before) = (self.file.lock(), self.digest());
        let mut merged = self.ban_records.read().clone();
        for (client, ban_record) in others.iter().map(entry_of) {
            merged
                .entry(client)
                .and_modify(|own| *own = ban_record.max(*own))
                .or_insert(ban_record);
        }
        if merged.len() > MOST {
            let mut by_worth: Vec<_> = merged.into_iter().collect();
            by_worth.sort_by_key(|&(_, (time, banned))| (banned, time));
            merged = by_worth.into_iter().rev().take(MOST).collect();
        }
        *self.ban_records.write() = merged;
        let text = self.sum_up();
        let Some(path) = file.as_ref().filter(|_| self.digest() != before) else { return Ok(()) };
        write_whole(path, text.as_bytes(), 0o644)
            .map_err(|cause| format!("cannot write {}: {cause}", path.display()))
    }
}

fn entry_of(ban_record: &BanRecord) -> (ClientId, (u64, bool)) {
    (ClientId::from_number(ban_record.identity), (ban_record.time, ban_record.banned))
}
