//! Reads and writes the commands' files, such as keys, settings and setups.

use std::{fs, io::Read, path::Path};

use hushnet_access::Minter;
use hushnet_transport::Identity;

use crate::process::{Failure, Outcome};

/// The size limit of a key, ticket or settings file.
const MAX_BYTES: usize = 1 << 20;

pub(crate) fn failure(verb: &str, path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::run(format!("cannot {verb} {}: {cause}", path.display()))
}

pub(crate) fn read(path: &Path) -> Outcome<Vec<u8>> {
    read_up_to(path, MAX_BYTES)
}

pub(crate) fn read_up_to(path: &Path, limit: usize) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    let read =
        fs::File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| failure("read", path, cause))? > limit {
        return Err(failure("use", path, format!("it is longer than {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

pub(crate) fn text(path: &Path) -> Outcome<String> {
    text_up_to(path, MAX_BYTES)
}

/// Reads a text file, and strips the byte order mark that Windows editors add.
pub(crate) fn text_up_to(path: &Path, limit: usize) -> Outcome<String> {
    let text = String::from_utf8(read_up_to(path, limit)?)
        .map_err(|_| failure("use", path, "it is not in UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Reads a key file, which must exist.
pub(crate) fn key(path: &Path) -> Outcome<Identity> {
    Identity::from_bytes(&read(path)?).map_err(|cause| failure("use", path, cause))
}

/// Reads the key that signs tickets.
pub(crate) fn minter(path: &Path) -> Outcome<Minter> {
    Minter::new(&read(path)?).map_err(|cause| failure("use", path, cause))
}

/// Reads a key file, or creates one if there is none. An invalid file is an error, and is not
/// overwritten.
pub(crate) fn identity(path: &Path, generate: fn() -> Identity) -> Outcome<Identity> {
    if path.try_exists().map_err(|cause| failure("read", path, cause))? {
        return key(path);
    }
    let identity = generate();
    write(path, &identity.to_bytes(), 0o600).map(|()| identity)
}

/// Checks that [`write`] would work, and changes nothing.
pub(crate) fn check_writable(path: &Path) -> Outcome {
    if path.is_dir() {
        return Err(failure("write", path, "it is a folder"));
    }
    let probe = path.with_added_extension(format!("{}.tmp", std::process::id()));
    let made = fs::write(&probe, b"").and_then(|()| fs::remove_file(&probe));
    made.map_err(|cause| failure("write", path, cause))
}

/// Writes a file atomically. `mode` is its Unix permissions.
pub(crate) fn write(path: &Path, bytes: &[u8], mode: u32) -> Outcome {
    hushnet_store::write_atomically(path, bytes, mode)
        .map_err(|cause| failure("write", path, cause))
}
