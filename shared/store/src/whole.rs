//! Small files that are replaced as a whole.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

/// Writes a file so that a reader sees all of it or none. `mode` is its Unix permissions.
#[cfg_attr(not(unix), expect(unused_variables, reason = "only Unix has the mode"))]
pub fn write_whole(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let draft = path.with_added_extension(format!("{}.tmp", std::process::id()));
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    let written =
        options.write(true).create(true).truncate(true).open(&draft).and_then(|mut file| {
            file.write_all(bytes)?;
            file.sync_all()?;
            fs::rename(&draft, path)
        });
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}
