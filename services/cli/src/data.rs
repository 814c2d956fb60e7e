//! The data folder of a host that is given no `--data`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    files,
    process::{Failure, Outcome},
};

/// In the working folder. It holds one data folder for each game and shard.
const ROOT: &str = "hushnet-data";

/// The folder's name for a game's ID. Stored areas open only under the ID that stored them, so each
/// ID has a folder of its own.
pub(crate) fn name_of(game: &str) -> String {
    game.replace(|c: char| !c.is_alphanumeric(), "-")
}

/// Makes the folder of this name, and checks that it can be written and that no server is using it.
pub(crate) fn open_default(name: &str) -> Outcome<PathBuf> {
    let folder = Path::new(ROOT).join(name);
    let open = || {
        fs::create_dir_all(&folder).map_err(|cause| files::failure("make", &folder, cause))?;
        drop(hushnet_store::lock(&folder)?);
        // It holds a private key, and the working folder is often a game's repository.
        files::write(&folder.join(".gitignore"), b"*\n", 0o644)
    };
    open().map(|()| folder).map_err(|failure| {
        Failure::run(format!("{failure}; name another folder with --data, or use --in-memory"))
    })
}
