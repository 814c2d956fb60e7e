//! The data folder of a host that is given no `--data`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    files,
    process::{Failure, Outcome},
};

/// The folder, within the working directory, that holds one data folder for each game and shard.
const ROOT: &str = "hushnet-data";

/// The name of a game's data folder. Stored areas open only under the game ID that stored them, so
/// each ID has its own folder.
pub(crate) fn name_of(game: &str) -> String {
    game.replace(|c: char| !c.is_alphanumeric(), "-")
}

/// Creates the data folder of this name, and checks that it is writable and that no server is using
/// it.
pub(crate) fn open_default(name: &str) -> Outcome<PathBuf> {
    let folder = Path::new(ROOT).join(name);
    let open = || {
        fs::create_dir_all(&folder).map_err(|cause| files::failure("make", &folder, cause))?;
        drop(hushnet_store::lock(&folder)?);
        // The folder holds a private key, and the working directory is often a Git repository.
        files::write(&folder.join(".gitignore"), b"*\n", 0o644)
    };
    open().map(|()| folder).map_err(|failure| {
        Failure::run(format!("{failure}; name another folder with --data, or use --in-memory"))
    })
}
