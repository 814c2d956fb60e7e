//! Pages that read segments, renew their tickets, or stand behind an Ingress.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use axum::{Router, routing::post};
use hushnet_access::{Minter, Right};
use hushnet_runtime::runtime;

use super::{PageServer, chromium::Chromium, step_in, verify_more, vote};
use crate::{binary::Process, kubernetes::Ingress};

/// A page watches by segments, votes, shows a replay, and steps in. Its ticket expires on the way,
/// and the page gets the next ones from a backend.
pub fn segments() -> Result<String> {
    const LIFETIME: Duration = Duration::from_secs(20);
    let keys = tempfile::tempdir()?;
    let at = keys.path().display();
    Process::start(&format!("ticket keygen --key {at}/signer --keys {at}/keys"))?.text()?;
    let minter = Minter::new(&fs::read(keys.path().join("signer"))?).map_err(anyhow::Error::msg)?;
    let mint = move || minter.mint("viewer", &["*".to_owned()], &Right::ALL, LIFETIME);
    let listener = runtime().block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let arguments = format!(
        "--bots 2 --ticket-keys {at}/keys --pass-rotation 5s --renewal-url http://{}/",
        listener.local_addr()?
    );
    let next = mint.clone();
    let renew = post(async move || ([("access-control-allow-origin", "*")], next()));
    let backend =
        runtime().spawn(axum::serve(listener, Router::new().route("/", renew)).into_future());

    let (page_server, browser) = (PageServer::start(&arguments)?, Chromium::start()?);
    let tab = browser.window(1024, 600)?;
    tab.open(&format!("{}transport=segments&ticket={}", page_server.link, mint()))?;
    let expired = tab.number("frame.tick")? + LIFETIME.as_secs_f64() * 60.0 + 60.0;
    verify_more(&tab)?;
    tab.wait_for("$('#audience').innerText == '1 watching'")?;
    vote(&tab)?;
    tab.check("client.traffic.transport == 'segments' && client.traffic.dials == 0")?;

    let end = tab.number("frame.tick")? as u64 - 30;
    tab.get(&format!("client.startReplay({}, {end}), 0", end - 120))?;
    tab.wait_for(&format!("client.replayFrame(2)?.tick >= {end} - 1"))?;
    tab.check(&format!("client.replayFrame().tick <= {end} && frame.tick > {end}"))?;
    tab.get("client.stopReplay(), 0")?;

    step_in(&tab)?;
    tab.wait_for(&format!("frame.tick > {expired} && frame.status == 'playing'"))?;
    verify_more(&tab)?;
    backend.abort();
    Ok("a page voted, showed a replay, stepped in, and played on after its first ticket had expired".to_owned())
}

/// Chromium reaches nothing but the Ingress. It watches, votes, plays, and goes on after `fail_over`.
pub(crate) fn behind(
    ingress: &Ingress,
    ticket: &str,
    fail_over: impl FnOnce() -> Result<()>,
) -> Result<String> {
    let (host, [plain, secure]) = (&ingress.host, ingress.ports);
    let browser = Chromium::start()?
        .reaching_only(format!("MAP {host}:8080 {plain}, MAP {host}:443 {secure}"));
    let tab = browser.window(1024, 600)?;
    // On the default port, Chromium would switch to HTTPS by itself.
    tab.go_to(&format!("http://{host}:8080/#ticket={ticket}"))?;
    tab.wait_for("/needs HTTPS/.test(document.body.innerText)")?;
    tab.open(&format!("https://{host}/#ticket={ticket}"))?;
    verify_more(&tab)?;
    let watched_by = tab.get("client.traffic.transport")?;
    vote(&tab)?;
    step_in(&tab)?;
    fail_over()?;
    verify_more(&tab)?;
    tab.wait_for("frame.status == 'playing' && client.traffic.transport == 'websocket'")?;
    ensure!(ingress.has_seen("GET / HTTP/1.1"), "the recording misses plain HTTP");
    ensure!(
        !ticket.split('.').any(|part| ingress.has_seen(part)),
        "a ticket was sent in the clear"
    );
    Ok(format!(
        "Chromium watched by {}, voted, and played through the failover",
        watched_by.as_str().unwrap_or_default()
    ))
}
