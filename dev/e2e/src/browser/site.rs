//! What a studio has beside its servers: a static host, and packages from npm.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use axum::{
    Router,
    http::{StatusCode, Uri, header},
};
use hushnet_runtime::runtime;
use serde_json::Value;
use tempfile::TempDir;
use tokio::{net::TcpListener, task::JoinHandle};

use super::pages;
use crate::binary::{Process, add_words};

/// Serves a folder, from another site than the event's servers.
pub(super) struct Site {
    pub address: SocketAddr,
    task: JoinHandle<std::io::Result<()>>,
}

impl Site {
    pub fn of(folder: &Path) -> Result<Self> {
        let folder = folder.to_owned();
        let respond = async move |uri: Uri| {
            let name =
                Some(&uri.path()[1..]).filter(|name| !name.is_empty()).unwrap_or("index.html");
            let kind = match name.rsplit('.').next() {
                Some("js") => "text/javascript",
                Some("wasm") => "application/wasm",
                Some("css") => "text/css",
                _ => "text/html",
            };
            let body = fs::read(folder.join(name)).map_err(|_| StatusCode::NOT_FOUND);
            body.map(|body| ([(header::CONTENT_TYPE, kind)], body))
        };
        let listener = runtime().block_on(TcpListener::bind("127.0.0.3:0"))?;
        let address = listener.local_addr()?;
        let serving = axum::serve(listener, Router::new().fallback(respond));
        Ok(Self { address, task: runtime().spawn(serving.into_future()) })
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The whole stock page as `hushnet page` writes it, with these settings.
pub(super) fn written_page(settings: &Value) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    let call = format!("page {} --page {}", folder.path().display(), pages()?.stock.display());
    Process::start(&call)?.text()?;
    fs::write(folder.path().join("page.json"), settings.to_string())?;
    Ok(folder)
}

pub(super) fn npm(folder: &Path, arguments: &str) -> Result<()> {
    let mut npm = Command::new("npm");
    add_words(npm.current_dir(folder).args(["--no-audit", "--no-fund"]), arguments);
    let output = npm.output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "npm {arguments}: {text}");
    Ok(())
}

/// Installs a package into a folder of its own, and returns the package's folder.
pub(super) fn package(name: &str, version: &str) -> Result<PathBuf> {
    let folder = xtask::target().join(format!("npm/{name}-{version}"));
    fs::create_dir_all(&folder)?;
    npm(&folder, &format!("install --prefer-offline --prefix . {name}@{version}"))?;
    Ok(folder.join("node_modules").join(name))
}
