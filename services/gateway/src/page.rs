//! The page's files. They are read once, so no request ever reaches the disk.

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

/// The one file that a page must have.
const MODULE: &str = "game.wasm";
const MAX_FILES: usize = 4096;
const MAX_BYTES: u64 = 256 << 20;
/// The page may connect to any server, because links go to all of the event's servers. Everything
/// else must come from this origin.
const CONTENT_SECURITY_POLICY: &str = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; \
    img-src 'self' data: blob:; connect-src 'self' https: wss: ws:; object-src 'none'; base-uri 'none'";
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

/// All files of a page, by path.
pub struct Page(BTreeMap<String, File>);

impl File {
    fn new(plain: Bytes) -> io::Result<Self> {
        let mut gzipped = Vec::new();
        GzEncoder::new(&plain[..], Compression::default()).read_to_end(&mut gzipped)?;
        let etag = format!("W/\"{}\"", hex::encode(&Sha256::digest(&plain)[..12]));
        Ok(Self { gzipped: (gzipped.len() < plain.len()).then(|| gzipped.into()), plain, etag })
    }
}

impl Page {
    /// Reads a wasm module, or a folder that contains `game.wasm`. Files that are missing are taken
    /// from `defaults`, which pairs names with contents.
    pub fn load(path: &Path, defaults: &[(&str, &'static str)]) -> io::Result<Self> {
        let mut page = Self(BTreeMap::new());
        let mut budget = Budget { files: MAX_FILES, bytes: MAX_BYTES };
        page.read(path, if path.is_dir() { "" } else { MODULE }, &mut budget)?;
        match page.0.get(MODULE) {
            None => return Err(io::Error::other(format!("it has no {MODULE}"))),
            Some(module) if !module.plain.starts_with(b"\0asm") => {
                return Err(io::Error::other(format!("its {MODULE} is not a wasm module")));
            }
            Some(_) => {}
        }
        for &(name, text) in defaults {
            if !page.0.contains_key(name) {
                page.0.insert(name.to_owned(), File::new(text.into())?);
            }
        }
        Ok(page)
    }

    /// Adds a file, or a folder's contents, under `name`. Names that begin with a dot are skipped.
    fn read(&mut self, path: &Path, name: &str, budget: &mut Budget) -> io::Result<()> {
        let metadata = fs::metadata(path)?;
        let too_much = || format!("it has over {MAX_FILES} files or {} MiB", MAX_BYTES >> 20);
        let rest = budget.files.checked_sub(1).zip(budget.bytes.checked_sub(metadata.len()));
        (budget.files, budget.bytes) = rest.ok_or_else(|| io::Error::other(too_much()))?;
        if metadata.is_file() {
            self.0.insert(name.to_owned(), File::new(fs::read(path)?.into())?);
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
    let Some(Page(files)) = page else {
        return (StatusCode::NOT_FOUND, "this server has no page: start it with --page\n")
            .into_response();
    };
    let path = percent_encoding::percent_decode_str(uri.path()).decode_utf8_lossy();
    let name =
        Some(path.trim_start_matches('/')).filter(|name| !name.is_empty()).unwrap_or("index.html");
    let Some(file) = files.get(name) else {
        return (StatusCode::NOT_FOUND, "there is no such file\n").into_response();
    };
    let kind =
        CONTENT_TYPES.iter().find(|(extension, _)| name.rsplit('.').next() == Some(extension));
    let headers = [
        (header::CONTENT_TYPE, kind.map_or("application/octet-stream", |(_, kind)| kind)),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::VARY, "accept-encoding"),
        (header::ETAG, &file.etag),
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
