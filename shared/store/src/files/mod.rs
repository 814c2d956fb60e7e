//! The file system under a [`Folder`](crate::Folder): the real one, or a simulated one.

mod memory;
mod os;

use std::{io, path::Path, time::Duration};

pub use memory::MemoryFileSystem;
pub use os::OsFileSystem;

/// The operations that a [`Folder`](crate::Folder) needs.
///
/// A file's content is durable only after [`OpenFile::sync`]. A new, changed or removed name is
/// durable only after [`sync_folder`](Self::sync_folder) on the folder that holds the name.
pub trait FileSystem: Send + Sync + 'static {
    /// The content of a file.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;

    /// The names in a folder, in any order. Names that are not Unicode are left out.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;

    /// The time since a file was last written.
    fn age(&self, path: &Path) -> io::Result<Duration>;

    /// Opens a file for writing. It is created if it is missing, and emptied otherwise.
    fn create(&self, path: &Path) -> io::Result<Box<dyn OpenFile>>;

    /// Opens an existing file for writing, and keeps its content.
    fn open(&self, path: &Path) -> io::Result<Box<dyn OpenFile>>;

    /// Atomically renames a file or folder within `folder`. A file of the new name is replaced.
    fn rename(&self, folder: &Path, from: &str, to: &str) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Creates a folder, and any of its parents that are missing.
    fn create_folder(&self, folder: &Path) -> io::Result<()>;

    /// Makes the names in a folder durable.
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
}

/// A file that is open for writing. Dropping it closes the file.
pub trait OpenFile {
    /// Writes all the bytes at an offset. After an error, some of them may have been written.
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// The file's length.
    fn length(&self) -> io::Result<u64>;

    /// Cuts the file back to a length.
    fn truncate(&mut self, length: u64) -> io::Result<()>;

    /// Makes the file's content and length durable.
    fn sync(&mut self) -> io::Result<()>;
}

/// Turns the error for a missing file or folder into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}
