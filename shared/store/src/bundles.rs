//! A folder of desync bundles. Nothing in it is ever replaced or removed.

use std::{
    fs,
    path::{Path, PathBuf},
};

use hushnet_base::Error;
use hushnet_proto::{Bundle, Snapshot};
use prost::Message;

use crate::{
    check_game,
    errors::failure,
    format::{HEADER, check_header, payload, record},
    write_atomically,
};

const FORMAT: (&[u8; 8], u32) = (b"hushbndl", 1);
const MAX_FILES: usize = 16;
const MAX_BYTES: u64 = 512 << 20;

/// Saves a bundle in a folder, and returns the file's path. Fails if the folder has reached its
/// limits.
pub fn save(folder: &Path, bundle: &Bundle) -> Result<PathBuf, Error> {
    let listing = fs::create_dir_all(folder).and_then(|()| fs::read_dir(folder));
    let others = listing.map_err(failure("use", folder))?.flatten();
    let others = others
        .filter(|file| file.path().extension().is_some_and(|extension| extension == "desync"));
    let sizes: Vec<_> =
        others.map(|file| file.metadata().map_or(0, |metadata| metadata.len())).collect();
    let bytes = [&FORMAT.0[..], &FORMAT.1.to_le_bytes(), &record(bundle)].concat();
    if sizes.len() >= MAX_FILES || sizes.iter().sum::<u64>() + bytes.len() as u64 > MAX_BYTES {
        let full = format!("it holds at most {MAX_FILES} bundles and {} MiB", MAX_BYTES >> 20);
        return Err(failure("add to", folder)(full));
    }
    let Snapshot { tick, hash, .. } = Snapshot::decode(bundle.ours.clone()).unwrap_or_default();
    let path = folder.join(format!("{tick}-{hash:016x}.desync"));
    if !path.exists() {
        write_atomically(&path, &bytes, 0o644).map_err(failure("write", &path))?;
    }
    Ok(path)
}

/// Reads a bundle, and checks that it belongs to `game`.
pub fn read(path: &Path, game: &str) -> Result<Bundle, Error> {
    let parse = |file: &[u8]| -> Result<Bundle, String> {
        check_header(file, FORMAT, "desync bundle")?;
        let bundle = Bundle::decode(payload(file, HEADER)?.ok_or("it is cut off")?);
        let bundle = bundle.map_err(|cause| format!("it cannot be read: {cause}"))?;
        check_game(bundle.title.as_ref().ok_or("it has no title")?, game).map(|()| bundle)
    };
    parse(&fs::read(path).map_err(failure("read", path))?).map_err(failure("use", path))
}
