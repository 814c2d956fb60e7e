//! The page's files. They are read and compressed once, so no request ever reaches the disk.
//!
//! Each file is also served under `assets/HASH/`, where the hash covers all the files, and
//! `index.html` refers to them there. A module's imports are relative to its own URL, so they stay
//! in that folder. Browsers and caches keep those files for good.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read},
    path::Path,
};

use axum::{
    http::{HeaderMap, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use flate2::{Compression, bufread::GzEncoder};
use sha2::{Digest, Sha256};

use crate::{
    http::{ANY_ORIGIN, BRIEFLY},
    page_settings,
};

/// The one file that a page must have.
const MODULE: &str = "game.wasm";
const INDEX: &str = "index.html";
const FOR_GOOD: &str = "max-age=31536000, immutable";
const MAX_FILES: usize = 4096;
const MAX_BYTES: u64 = 256 << 20;
/// The page may connect to any server, because links go to all of the event's servers and to its
/// cache. Everything else must come from this origin.
const CONTENT_SECURITY_POLICY: &str = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; \
    img-src 'self' data: blob:; connect-src 'self' https: http: wss: ws:; object-src 'none'; base-uri 'none'";
const CONTENT_TYPES: [(&str, &str); 14] = [
    ("html", "text/html; charset=utf-8"),
    ("css", "text/css; charset=utf-8"),
    ("js", "text/javascript; charset=utf-8"),
    ("mjs", "text/javascript; charset=utf-8"),
    ("ts", "text/plain; charset=utf-8"),
    ("json", "application/json"),
    ("wasm", "application/wasm"),
    ("svg", "image/svg+xml"),
    ("png", "image/png"),
    ("jpg", "image/jpeg"),
    ("webp", "image/webp"),
    ("ogg", "audio/ogg"),
    ("mp3", "audio/mpeg"),
    ("woff2", "font/woff2"),
];

struct File {
    plain: Bytes,
    /// `None` if compression would not make the file smaller.
    gzipped: Option<Bytes>,
    etag: String,
}

/// How much more may be read from the disk. A folder counts as a file.
struct Budget {
    files: usize,
    bytes: u64,
}

/// All files of a page.
#[derive(Default)]
pub struct Page {
    files: BTreeMap<String, File>,
    /// The folder whose name has the hash of the files, with a slash at its end.
    assets: String,
}

impl File {
    fn new(plain: Bytes) -> io::Result<Self> {
        let mut gzipped = Vec::new();
        GzEncoder::new(&plain[..], Compression::best()).read_to_end(&mut gzipped)?;
        let etag = format!("W/\"{}\"", hex::encode(&Sha256::digest(&plain)[..12]));
        Ok(Self { gzipped: (gzipped.len() < plain.len()).then(|| gzipped.into()), plain, etag })
    }
}

impl Page {
    /// Reads a wasm module, or a folder that contains `game.wasm`. Files that are missing are taken
    /// from `defaults`, which pairs names with contents.
    pub fn load(path: &Path, defaults: &[(&str, &'static str)]) -> io::Result<Self> {
        let mut page = Self::default();
        let mut budget = Budget { files: MAX_FILES, bytes: MAX_BYTES };
        page.read(path, if path.is_dir() { "" } else { MODULE }, &mut budget)?;
        match page.files.get(MODULE) {
            None => return Err(io::Error::other(format!("it has no {MODULE}"))),
            Some(module) if !module.plain.starts_with(b"\0asm") => {
                return Err(io::Error::other(format!("its {MODULE} is not a wasm module")));
            }
            Some(_) => {}
        }
        for &(name, text) in defaults {
            if !page.files.contains_key(name) {
                page.files.insert(name.to_owned(), File::new(text.into())?);
            }
        }
        if let [Some(settings), Some(texts)] =
            ["page.json", "viewer/texts.json"].map(|name| page.files.get(name))
        {
            page_settings::validate(&settings.plain, &texts.plain).map_err(io::Error::other)?;
        }
        page.link_assets()?;
        Ok(page)
    }

    /// The path and contents of each file, for a static host. The index refers to the plain paths.
    pub fn files(&self) -> impl Iterator<Item = (&str, Bytes)> {
        self.files.iter().map(|(name, file)| match str::from_utf8(&file.plain) {
            Ok(index) if name == INDEX => (INDEX, index.replace(&self.assets, "").into()),
            _ => (&**name, file.plain.clone()),
        })
    }

    /// Names the folder of assets, and makes the index refer to the files in it.
    fn link_assets(&mut self) -> io::Result<()> {
        let add = |hash: Sha256, (name, file): (&String, &File)| {
            hash.chain_update(name).chain_update(&file.etag)
        };
        let hash = self.files.iter().fold(Sha256::new(), add).finalize();
        self.assets = format!("assets/{}/", hex::encode(&hash[..8]));
        let index = self.files.get(INDEX).and_then(|index| str::from_utf8(&index.plain).ok());
        let Some(mut index) = index.map(str::to_owned) else { return Ok(()) };
        for name in self.files.keys().filter(|name| !name.ends_with(".html")) {
            for attribute in ["href", "src"] {
                let hashed = format!(" {attribute}=\"{}{name}\"", self.assets);
                index = index.replace(&format!(" {attribute}=\"{name}\""), &hashed);
            }
        }
        self.files.insert(INDEX.to_owned(), File::new(index.into())?);
        Ok(())
    }

    /// Adds a file, or a folder's contents, under `name`. Names that begin with a dot are skipped.
    fn read(&mut self, path: &Path, name: &str, budget: &mut Budget) -> io::Result<()> {
        let metadata = fs::metadata(path)?;
        let too_much = || format!("it has over {MAX_FILES} files or {} MiB", MAX_BYTES >> 20);
        let rest = budget.files.checked_sub(1).zip(budget.bytes.checked_sub(metadata.len()));
        (budget.files, budget.bytes) = rest.ok_or_else(|| io::Error::other(too_much()))?;
        if metadata.is_file() {
            self.files.insert(name.to_owned(), File::new(fs::read(path)?.into())?);
            return Ok(());
        }
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            if let Some(file_name) =
                entry.file_name().to_str().filter(|file_name| !file_name.starts_with('.'))
            {
                self.read(
                    &entry.path(),
                    format!("{name}/{file_name}").trim_start_matches('/'),
                    budget,
                )?;
            }
        }
        Ok(())
    }
}

/// Answers a request for one of the page's files.
pub(crate) fn respond(page: Option<&Page>, uri: &Uri, request_headers: &HeaderMap) -> Response {
    let not_found =
        |text| (StatusCode::NOT_FOUND, [(header::CACHE_CONTROL, "no-store")], text).into_response();
    let Some(Page { files, assets }) = page else {
        return not_found("this server has no page: start it with --page\n");
    };
    let path = percent_encoding::percent_decode_str(uri.path()).decode_utf8_lossy();
    let path = Some(path.trim_start_matches('/')).filter(|path| !path.is_empty()).unwrap_or(INDEX);
    let (name, caching) =
        path.strip_prefix(assets).map_or((path, BRIEFLY), |name| (name, FOR_GOOD));
    let Some(file) = files.get(name) else { return not_found("there is no such file\n") };
    let kind =
        CONTENT_TYPES.iter().find(|(extension, _)| name.rsplit('.').next() == Some(extension));
    let headers = [
        (header::CONTENT_TYPE, kind.map_or("application/octet-stream", |(_, kind)| kind)),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, caching),
        (header::VARY, "accept-encoding"),
        (header::ETAG, &file.etag),
        ANY_ORIGIN,
    ];
    let header_contains = |name, word| {
        request_headers
            .get(name)
            .and_then(|all| all.to_str().ok())
            .is_some_and(|all| all.contains(word))
    };
    match &file.gzipped {
        _ if header_contains(header::IF_NONE_MATCH, &*file.etag) => {
            (StatusCode::NOT_MODIFIED, headers).into_response()
        }
        Some(gzipped) if header_contains(header::ACCEPT_ENCODING, "gzip") => {
            (headers, [(header::CONTENT_ENCODING, "gzip")], gzipped.clone()).into_response()
        }
        _ => (headers, file.plain.clone()).into_response(),
    }
}
