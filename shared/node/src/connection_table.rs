//! The clients that are on a node now.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    net::IpAddr,
    sync::Arc,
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
    /// The address that it counts against, unless that is exempt.
    pub origin: Option<IpAddr>,
    pub link: Link,
    pub since: Instant,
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

fn count_down<K: Ord>(counts: &mut BTreeMap<K, usize>, key: K) {
    if let Entry::Occupied(mut count) = counts.entry(key) {
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            count.remove();
        }
    }
}

impl ConnectionTable {
    /// Returns its serial number, unless its identity or its address has so many links already.
    pub fn enter(
        &self,
        entry: ConnectionEntry,
        (per_client, per_origin): (usize, usize),
    ) -> Result<u64, String> {
        let book = &mut *self.0.lock();
        if book.by_client.get(&entry.client).is_some_and(|&count| count >= per_client) {
            return Err(format!("this identity has {per_client} links already"));
        }
        if let Some(origin) = entry.origin {
            if book.by_origin.get(&origin).is_some_and(|&count| count >= per_origin) {
                return Err(format!("this address has {per_origin} connections already"));
            }
            *book.by_origin.entry(origin).or_default() += 1;
        }
        *book.by_client.entry(entry.client).or_default() += 1;
        book.last_serial += 1;
        book.entries.insert(book.last_serial, Arc::new(entry));
        Ok(book.last_serial)
    }

    pub fn leave(&self, serial: u64) {
        let book = &mut *self.0.lock();
        if let Some(entry) = book.entries.remove(&serial) {
            count_down(&mut book.by_client, entry.client);
            entry.origin.into_iter().for_each(|origin| count_down(&mut book.by_origin, origin));
        }
    }

    pub fn len(&self) -> usize {
        self.0.lock().entries.len()
    }

    /// All after a serial number, in order. It takes the lock for a few at a time.
    pub fn after(&self, mut serial: u64) -> impl Iterator<Item = (u64, Arc<ConnectionEntry>)> {
        let batches = std::iter::from_fn(move || {
            let book = self.0.lock();
            let batch = book.entries.range(serial.checked_add(1)?..).take(256);
            let batch: Vec<_> = batch.map(|(&serial, entry)| (serial, entry.clone())).collect();
            serial = batch.last()?.0;
            Some(batch)
        });
        batches.flatten()
    }
}
