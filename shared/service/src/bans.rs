//! Who is banned.

use std::{collections::BTreeSet, fs, io, path::PathBuf};

use hushnet_store::{bans, write_whole};
use hushnet_sync::{
    admission::ClientId,
    client::{Error, ErrorKind},
};
use parking_lot::{Mutex, RwLock};

const MOST: usize = 65_536;

pub(crate) struct Bans {
    /// Its lock orders the changes, so that admission never waits for the disk.
    file: Mutex<Option<PathBuf>>,
    banned: RwLock<BTreeSet<ClientId>>,
}

impl Bans {
    pub fn open(file: Option<PathBuf>) -> Result<Self, Error> {
        let banned = match file.as_ref().map(|path| (path, fs::read_to_string(path))) {
            Some((_, Err(cause))) if cause.kind() == io::ErrorKind::NotFound => BTreeSet::new(),
            Some((path, text)) => text
                .map_err(|cause| cause.to_string())
                .and_then(|text| bans::parse(&text))
                .map_err(|cause| {
                    Error::new(
                        ErrorKind::Storage,
                        format!("cannot use {}: {cause}", path.display()),
                    )
                })?,
            None => BTreeSet::new(),
        };
        Ok(Self { file: Mutex::new(file), banned: RwLock::new(banned) })
    }

    pub fn contains(&self, client: ClientId) -> bool {
        self.banned.read().contains(&client)
    }

    pub fn len(&self) -> usize {
        self.banned.read().len()
    }

    pub fn all(&self) -> Vec<u64> {
        self.banned.read().iter().map(|client| client.number()).collect()
    }

    /// Bans clients or lifts their bans, and returns whether that changed anything. It holds from
    /// now on, even if it cannot be written.
    pub fn set(
        &self,
        clients: impl IntoIterator<Item = ClientId>,
        banned: bool,
    ) -> Result<bool, String> {
        let file = self.file.lock();
        let (mut all, mut changed) = (self.banned.write(), false);
        for client in clients {
            if banned && all.len() >= MOST && !all.contains(&client) {
                return Err(format!("{MOST} are banned already"));
            }
            changed |= if banned { all.insert(client) } else { all.remove(&client) };
        }
        drop(all);
        let Some(path) = file.as_ref().filter(|_| changed) else { return Ok(changed) };
        let text = bans::render(&self.banned.read());
        let written = write_whole(path, text.as_bytes(), 0o644);
        written.map(|()| true).map_err(|cause| format!("cannot write {}: {cause}", path.display()))
    }
}
