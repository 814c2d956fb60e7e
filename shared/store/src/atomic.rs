//! Files that are read and replaced as a whole.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use hushnet_base::Error;

use crate::{
    FileSystem, OsFileSystem, SmallFile,
    errors::{failure, read_failure, write_failure},
    files::if_present,
};

/// The name under which [`replace`] writes a file before renaming it.
const TEMPORARY_NAME: &str = "draft";

/// Writes a file atomically and durably, so that a reader sees all of it or none. `mode` is its
/// Unix permissions.
#[cfg_attr(not(unix), expect(unused_variables, reason = "only Unix has the mode"))]
pub fn write_atomically(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let temporary = path.with_added_extension(format!("{}.tmp", std::process::id()));
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    let written =
        options.write(true).create(true).truncate(true).open(&temporary).and_then(|mut file| {
            file.write_all(bytes)?;
            file.sync_all()?;
            fs::rename(&temporary, path)
        });
    written.inspect_err(|_| drop(fs::remove_file(&temporary)))?;
    path.parent().map_or(Ok(()), |folder| OsFileSystem.sync_folder(folder))
}

/// Replaces a file atomically and durably. The temporary name is fixed, so only one call at a time
/// may use a folder.
pub(crate) fn replace(
    files: &dyn FileSystem,
    folder: &Path,
    name: &str,
    bytes: &[u8],
) -> Result<(), Error> {
    replace_unsynced(files, folder, name, bytes)?;
    files.sync_folder(folder).map_err(write_failure("write", &folder.join(name)))
}

/// Like [`replace`], but the new file is durable only once the caller has synced the folder.
pub(crate) fn replace_unsynced(
    files: &dyn FileSystem,
    folder: &Path,
    name: &str,
    bytes: &[u8],
) -> Result<(), Error> {
    let temporary = folder.join(TEMPORARY_NAME);
    let written = files.create(&temporary).and_then(|mut file| {
        file.write_at(0, bytes)?;
        file.sync()
    });
    written
        .and_then(|()| files.rename(folder, TEMPORARY_NAME, name))
        // Remove the temporary file, so that other areas can use its space if the disk is full.
        .inspect_err(|_| drop(files.remove(&temporary)))
        .map_err(write_failure("write", &folder.join(name)))
}

/// The message in a small file, or `None` if there is no such file.
pub(crate) fn read_small<T: SmallFile>(
    files: &dyn FileSystem,
    path: &Path,
) -> Result<Option<T>, Error> {
    let file = if_present(files.read(path)).map_err(read_failure(path))?;
    file.map(|file| T::from_file(&file).map_err(failure("use", path))).transpose()
}
