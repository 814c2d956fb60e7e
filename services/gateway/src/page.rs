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
const MOST_FILES: usize = 4096;
const MOST_BYTES: u64 = 256 << 20;
/// Links lead to any server of the event. All else comes from this one.
const POLICY: &str = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; \
    img-src 'self' data: blob:; connect-src 'self' https: wss: ws:; object-src 'none'; base-uri 'none'";
const TYPES: [(&str, &str); 14] = [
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
    /// Unless it would be no smaller.
    zipped: Option<Bytes>,
    tag: String,
}

/// All files of a page, by path.
pub struct Page(BTreeMap<String, File>);

impl File {
    fn new(plain: Bytes) -> io::Result<Self> {
        let mut zipped = Vec::new();
        GzEncoder::new(&plain[..], Compression::default()).read_to_end(&mut zipped)?;
        let tag = format!("W/\"{}\"", hex::encode(&Sha256::digest(&plain)[..12]));
        Ok(Self { zipped: (zipped.len() < plain.len()).then(|| zipped.into()), plain, tag })
    }
}

impl Page {
    /// Reads a wasm module, or a folder with `game.wasm` in it. What that lacks comes from `defaults`.
    pub fn load(path: &Path, defaults: &[(&str, &'static str)]) -> io::Result<Self> {
        let (mut page, mut left) = (Self(BTreeMap::new()), (MOST_FILES, MOST_BYTES));
        page.read(path, if path.is_dir() { "" } else { MODULE }, &mut left)?;
        match page.0.get(MODULE) {
            None => return Err(io::Error::other(format!("it has no {MODULE}"))),
            Some(module) if !module.plain.starts_with(b"\0asm") => {
                return Err(io::Error::other(format!("its {MODULE} is no wasm module")));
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

    /// Names that begin with a dot are left out.
    fn read(&mut self, path: &Path, name: &str, left: &mut (usize, u64)) -> io::Result<()> {
        let facts = fs::metadata(path)?;
        let too_much = || format!("it has over {MOST_FILES} files or {} MiB", MOST_BYTES >> 20);
        let rest = left.0.checked_sub(1).zip(left.1.checked_sub(facts.len()));
        *left = rest.ok_or_else(|| io::Error::other(too_much()))?;
        if facts.is_file() {
            self.0.insert(name.to_owned(), File::new(fs::read(path)?.into())?);
            return Ok(());
        }
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            if let Some(own) = entry.file_name().to_str().filter(|own| !own.starts_with('.')) {
                self.read(&entry.path(), format!("{name}/{own}").trim_start_matches('/'), left)?;
            }
        }
        Ok(())
    }
}

/// Answers a request for one of the page's files.
pub(crate) fn respond(page: Option<&Page>, uri: &Uri, asked: &HeaderMap) -> Response {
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
    let kind = TYPES.iter().find(|(ending, _)| name.rsplit('.').next() == Some(ending));
    let headers = [
        (header::CONTENT_TYPE, kind.map_or("application/octet-stream", |(_, kind)| kind)),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::VARY, "accept-encoding"),
        (header::ETAG, &file.tag),
    ];
    let lists = |name, word| {
        asked.get(name).and_then(|all| all.to_str().ok()).is_some_and(|all| all.contains(word))
    };
    match &file.zipped {
        _ if lists(header::IF_NONE_MATCH, &*file.tag) => {
            (StatusCode::NOT_MODIFIED, headers).into_response()
        }
        Some(zipped) if lists(header::ACCEPT_ENCODING, "gzip") => {
            (headers, [(header::CONTENT_ENCODING, "gzip")], zipped.clone()).into_response()
        }
        _ => (headers, file.plain.clone()).into_response(),
    }
}
