//! The client links that are open on a node, with counts per identity and per address.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    net::IpAddr,
    sync::{Arc, atomic::AtomicU64},
    time::Instant,
};

use hushnet_base::{AreaId, ClientId};
use hushnet_proto::Role;
use hushnet_transport::Link;
use parking_lot::Mutex;

/// One link of a client.
pub(crate) struct ConnectionEntry {
    pub client: ClientId,
    pub role: Role,
    pub area: AreaId,
    pub subject: Box<str>,
    pub name: Box<str>,
    /// The address that the link is counted under, or `None` if it is exempt from limits.
    pub origin: Option<IpAddr>,
    pub link: Link,
    pub since: Instant,
    /// When the link's ticket expires, in seconds since 1970.
    pub expires_at: AtomicU64,
}

#[derive(Default)]
struct Entries {
    last_serial: u64,
    entries: BTreeMap<u64, Arc<ConnectionEntry>>,
    by_client: BTreeMap<ClientId, usize>,
    by_origin: BTreeMap<IpAddr, usize>,
}

#[derive(Default)]
pub(crate) struct ConnectionTable(Mutex<Entries>);

fn decrement<K: Ord>(counts: &mut BTreeMap<K, usize>, key: K) {
    if let Entry::Occupied(mut count) = counts.entry(key) {
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            count.remove();
        }
    }
}

impl ConnectionTable {
    /// Adds a link and returns its serial number. Fails if its identity already has `per_client`
    /// links, or its address `per_origin`.
    pub fn insert(
        &self,
        entry: Arc<ConnectionEntry>,
        per_client: usize,
        per_origin: usize,
    ) -> Result<u64, String> {
        let table = &mut *self.0.lock();
        if table.by_client.get(&entry.client).is_some_and(|&count| count >= per_client) {
            return Err(format!("this identity has {per_client} links already"));
        }
        if let Some(origin) = entry.origin {
            if table.by_origin.get(&origin).is_some_and(|&count| count >= per_origin) {
                return Err(format!("this address has {per_origin} connections already"));
            }
            *table.by_origin.entry(origin).or_default() += 1;
        }
        *table.by_client.entry(entry.client).or_default() += 1;
        table.last_serial += 1;
        table.entries.insert(table.last_serial, entry);
        Ok(table.last_serial)
    }

    pub fn remove(&self, serial: u64) {
        let table = &mut *self.0.lock();
        if let Some(entry) = table.entries.remove(&serial) {
            decrement(&mut table.by_client, entry.client);
            if let Some(origin) = entry.origin {
                decrement(&mut table.by_origin, origin);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.0.lock().entries.len()
    }

    /// The entries after a serial number, in order. They are fetched in batches, so that the lock
    /// is never held for long.
    pub fn after(&self, mut serial: u64) -> impl Iterator<Item = (u64, Arc<ConnectionEntry>)> {
        let batches = std::iter::from_fn(move || {
            let table = self.0.lock();
            let batch = table.entries.range(serial.checked_add(1)?..).take(256);
            let batch: Vec<_> = batch.map(|(&serial, entry)| (serial, entry.clone())).collect();
            serial = batch.last()?.0;
            Some(batch)
        });
        batches.flatten()
    }
}
