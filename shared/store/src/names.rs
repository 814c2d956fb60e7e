//! Maps area names to folder names, so that no two areas share a folder on any file system.

use std::path::Path;

use hushnet_base::{AreaId, Error};

use crate::{
    errors::failure,
    files::{FileSystem, if_present},
};

/// Whether Windows reserves this name for a device. Only the part before the first dot matters.
pub(crate) fn is_reserved(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name).to_ascii_lowercase();
    matches!(
        stem.as_bytes(),
        b"con"
            | b"prn"
            | b"aux"
            | b"nul"
            | [b'c', b'o', b'm', b'0'..=b'9']
            | [b'l', b'p', b't', b'0'..=b'9']
    )
}

/// The name of an area's folder. Capitals, a trailing dot, and the first letter of a name that
/// Windows reserves are percent-encoded.
pub fn escape(area: &AreaId) -> String {
    let name = area.as_str();
    let mut escaped = String::with_capacity(name.len());
    for (index, byte) in name.bytes().enumerate() {
        let starts_device = index == 0 && is_reserved(name);
        let is_trailing_dot = index + 1 == name.len() && byte == b'.';
        if byte.is_ascii_uppercase() || starts_device || is_trailing_dot {
            escaped.push_str(&format!("%{byte:02X}"));
        } else {
            escaped.push(byte.into());
        }
    }
    escaped
}

/// The area for which [`escape`] gives this name, if there is one.
pub fn unescape(folder: &str) -> Option<AreaId> {
    let mut pieces = folder.split('%');
    let mut name = pieces.next()?.to_owned();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        name.push(u8::from_str_radix(digits, 16).ok()?.into());
        name.push_str(rest);
    }
    name.parse().ok().filter(|area| escape(area) == folder)
}

/// Renames the folders in `parent` that release 0.1.0 named after their areas without escaping.
/// Each rename is atomic, so a migration that is interrupted goes on at the next call.
pub fn migrate(files: &dyn FileSystem, parent: &Path) -> Result<(), Error> {
    let Some(names) = if_present(files.list(parent)).map_err(failure("list", parent))? else {
        return Ok(());
    };
    for area in names.iter().filter_map(|name| name.parse::<AreaId>().ok()) {
        let (old, new) = (area.as_str(), escape(&area));
        if old != new {
            // Another host that shares the folder may have renamed it since the listing.
            if_present(files.rename(parent, old, &new))
                .map_err(failure(&format!("give the name {new} to"), &parent.join(old)))?;
        }
    }
    files.sync_folder(parent).map_err(failure("sync", parent))
}
