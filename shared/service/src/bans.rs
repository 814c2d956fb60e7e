//! Who is banned. The file has a line with its format, and then one identity on each line.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, Write},
    path::PathBuf,
};

use hushnet_sync::{
    admission::ClientId,
    client::{Error, ErrorKind},
};
use parking_lot::RwLock;

const HEADING: &str = "hushnet bans 1";
const MOST: usize = 65_536;

pub(crate) struct Bans {
    file: Option<PathBuf>,
    banned: RwLock<BTreeSet<ClientId>>,
}

/// The client of an identity or a player, as operators write it.
pub(crate) fn parse_identity(text: &str) -> Option<ClientId> {
    u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16).map(ClientId::from_number)
}

fn parse(text: &str) -> Result<BTreeSet<ClientId>, String> {
    let mut lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    if lines.next().is_none_or(|(_, first)| first != HEADING) {
        return Err(format!("its first line is not \"{HEADING}\""));
    }
    let identity = |(number, line)| {
        parse_identity(line).ok_or(format!("line {number} is not 16 hexadecimal digits"))
    };
    lines.filter(|(_, line)| !line.is_empty()).map(identity).collect()
}

impl Bans {
    pub fn open(file: Option<PathBuf>) -> Result<Self, Error> {
        let banned = match file.as_ref().map(|path| (path, fs::read_to_string(path))) {
            Some((_, Err(cause))) if cause.kind() == io::ErrorKind::NotFound => BTreeSet::new(),
            Some((path, text)) => text
                .map_err(|cause| cause.to_string())
                .and_then(|text| parse(&text))
                .map_err(|cause| {
                    Error::new(
                        ErrorKind::Storage,
                        format!("cannot use {}: {cause}", path.display()),
                    )
                })?,
            None => BTreeSet::new(),
        };
        Ok(Self { file, banned: RwLock::new(banned) })
    }

    pub fn contains(&self, client: ClientId) -> bool {
        self.banned.read().contains(&client)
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
        let (mut all, mut changed) = (self.banned.write(), false);
        for client in clients {
            if banned && all.len() >= MOST && !all.contains(&client) {
                return Err(format!("{MOST} are banned already"));
            }
            changed |= if banned { all.insert(client) } else { all.remove(&client) };
        }
        let Some(path) = self.file.as_ref().filter(|_| changed) else { return Ok(changed) };
        let lines: Vec<_> =
            [HEADING.to_owned()].into_iter().chain(all.iter().map(ClientId::to_string)).collect();
        let draft = path.with_added_extension("tmp");
        let written = fs::File::create(&draft).and_then(|mut file| {
            writeln!(file, "{}", lines.join("\n"))?;
            file.sync_all()?;
            fs::rename(&draft, path)
        });
        written.map(|()| true).map_err(|cause| format!("cannot write {}: {cause}", path.display()))
    }
}
