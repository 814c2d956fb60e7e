//! Brings a page into each situation, over each transport, and checks what it says.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use fantoccini::key::Key;
use hushnet::Peer;
use hushnet_access::{Minter, Right};
use hushnet_arcade::Yard;
use serde_json::{Value, json};

use super::{
    chromium::Chromium,
    site::{Site, written_page},
    tab::Tab,
};
use crate::{binary::Process, kubernetes::until, web::free_addresses};

const TRANSPORTS: [&str; 3] = ["webtransport", "websocket", "segments"];
const INVITE: &str = "Press any key to play";
const LATER: &str = "You can play once the show is back";
const SEATED: &str = "You have a seat";
const NONE: &str = "You are not connected";
const RECORDING: &str = "This is a recording, so nobody can play";

/// Each situation, and patterns for all that the badge, the curtain and the panel say in it.
#[rustfmt::skip]
const TABLE: [(&str, [&str; 3]); 25] = [
    ("no ticket",         ["No access", "You need a ticket for this show Sign in to get a ticket.", NONE]),
    ("invalid ticket",    ["No access", "Your ticket is not valid for this show Sign in .*", NONE]),
    ("cut-off ticket",    ["No access", "Your ticket is not valid for this show Sign in .*", NONE]),
    ("expired ticket",    ["No access", "Your ticket has expired Sign in .*", NONE]),
    ("other area",        ["No access", "Your ticket does not cover this part of the show Sign in .*", NONE]),
    ("counting down",     ["Soon", r"Starts in 2:5\d:\d\d", INVITE]),
    ("live",              ["Live", "", INVITE]),
    ("watch only",        ["Live", "", "Your ticket does not allow playing"]),
    ("paused",            ["Paused", "The show is paused", INVITE]),
    ("held back",         ["Delayed 30 s", r"The broadcast is delayed The picture moves in 0:\d\d.", INVITE]),
    ("delayed",           ["Delayed 2 s", "", INVITE]),
    ("rewound",           ["Replay", "", INVITE]),
    ("host lost",         ["Waiting", "Waiting for the host…", LATER]),
    ("relay lost",        ["Offline", "Reconnecting…", LATER]),
    ("queued",            ["Live", "", "You are (next|number [23] in the queue)"]),
    ("playing",           ["Live", "", "You are playing"]),
    ("seated, paused",    ["Paused", "The show is paused", SEATED]),
    ("seated, host lost", ["Offline", "Reconnecting…", SEATED]),
    ("idle",              ["Live", "", "Still there. Move to keep your seat"]),
    ("second device",     ["Stopped", "You are playing on another device .*", NONE]),
    ("kicked",            ["No access", "You were removed from the show The reason given: <b>calm</b>", NONE]),
    ("banned",            ["No access", "You are banned from this show The reason given: spam", NONE]),
    ("unreachable",       ["Offline", "Reconnecting…", NONE]),
    ("recording",         ["Replay", "", RECORDING]),
    ("ended",             ["Ended", "The recording has ended", RECORDING]),
];

/// One page for each transport.
struct Pages<'a> {
    tabs: Vec<Tab<'a>>,
    seen: Vec<&'static str>,
}

impl Pages<'_> {
    fn each(&self, act: impl Fn(&Tab<'_>, &str) -> Result<()>) -> Result<()> {
        let mut all = self.tabs.iter().zip(TRANSPORTS);
        all.try_for_each(|(tab, transport)| act(tab, transport).context(transport))
    }

    fn wait_for(&self, code: &str) -> Result<()> {
        self.each(|tab, _| tab.wait_for(code).map(drop))
    }

    /// Runs `cause`, and waits until each page has said what the table has for the situation.
    fn expect(
        &mut self,
        name: &'static str,
        cause: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        let (_, words) =
            TABLE.iter().find(|row| row.0 == name).context("the table has no such row")?;
        self.each(|tab, _| tab.run("globalThis.said?.clear()"))?;
        cause(self).context(name)?;
        let pattern = json!(format!("^{}$", words.join(r" \| ")));
        self.wait_for(&format!("[...said].some((it) => RegExp({pattern}).test(it))"))
            .context(name)?;
        self.seen.push(name);
        self.tabs[0].screenshot(&format!("situation-{}", name.replace([' ', ','], "-")))
    }
}

/// A host with three seats, and a relay through which the pages come.
struct Event<'a> {
    folder: &'a Path,
    host: Process,
    url: String,
    admin: String,
    relay_call: String,
    link: String,
    minter: Minter,
}

impl<'a> Event<'a> {
    fn start(folder: &'a Path, page: &Path) -> Result<Self> {
        let ([admin, http], at) = (free_addresses()?, folder.display());
        Process::start(&format!("ticket keygen --key {at}/signer --keys {at}/keys"))?.text()?;
        let arguments = format!(
            "--ticket-keys {at}/keys --admin {admin} --seats 3 --idle-limit 1h --seat-hold 5m --start-in 3h --record {at}/show"
        );
        let (host, url) = Process::listen("serve", &folder.join("host"), &arguments)?;
        let relay_call = format!(
            "--key {at}/host/key --directory {url} --ticket-keys {at}/keys --http {http} --page {}",
            page.display()
        );
        let minter = Minter::new(&fs::read(folder.join("signer"))?).map_err(anyhow::Error::msg)?;
        let (admin, link) = (admin.to_string(), format!("http://{http}/#"));
        Ok(Self { folder, host, url, admin, relay_call, link, minter })
    }

    fn relay(&self) -> Result<Process> {
        Ok(Process::listen("relay", &self.folder.join("relay"), &self.relay_call)?.0)
    }

    fn admin(&self, call: &str) -> Result<Value> {
        Process::start(&format!("admin --at {} --json {call}", self.admin))?.json()
    }

    fn order(&self, call: &str) -> impl FnOnce(&Pages<'_>) -> Result<()> {
        move |_| self.admin(call).map(drop)
    }

    fn open(&self, ticket: impl Fn(&str) -> String) -> impl FnOnce(&Pages<'_>) -> Result<()> {
        move |pages| {
            pages.each(|tab, name| {
                tab.go_to(&format!("{}transport={name}&ticket={}", self.link, ticket(name)))
            })
        }
    }

    /// A native client that has stepped in. It needs no game loop to keep its seat.
    fn player(&self, subject: &str) -> Result<Peer<Yard>> {
        let mut peer = Peer::builder(&self.url.parse()?)
            .ticket(self.minter.mint_all(subject).parse()?)
            .connect()?;
        peer.step_in(peer.player())?;
        until("a seat", || {
            ensure!(peer.frame(|_, _| None)?.status() == hushnet::Status::Playing);
            Ok(())
        })?;
        Ok(peer)
    }
}

fn play(pages: &Pages<'_>) -> Result<()> {
    pages.wait_for("client?.situation.seat == 'watching'")?;
    pages.each(|tab, _| tab.release_all().and_then(|()| tab.key(Key::Right, true)))
}

fn refusals(pages: &mut Pages<'_>, event: &Event<'_>) -> Result<()> {
    let sign = |areas, exp: u64| {
        event.minter.sign(&json!({ "sub": "a", "aud": "hushnet", "exp": exp, "areas": [areas], "can": ["watch"] }))
    };
    pages.expect("no ticket", event.open(|_| String::new()))?;
    pages.wait_for("$('#sign-in').checkVisibility() && $('#sign-in').href == 'https://example.org/in' && $('#reload').hidden")?;
    pages.expect("invalid ticket", event.open(|_| format!("{}AA", sign("*", 1 << 40))))?;
    pages.expect("cut-off ticket", event.open(|_| sign("*", 1 << 40)[..80].to_owned()))?;
    pages.expect("expired ticket", event.open(|_| sign("*", 1)))?;
    pages.expect("other area", event.open(|_| sign("other", 1 << 40)))
}

/// A viewer signs in from a link to a view, and comes back with a ticket that only allows watching.
fn signing_in(pages: &mut Pages<'_>, event: &Event<'_>) -> Result<()> {
    let ticket =
        event.minter.mint("guest", &["*".to_owned()], &[Right::Watch], Duration::from_secs(3600));
    let tab = &pages.tabs[0];
    tab.go_to(&format!("{}qr=on", event.link))?;
    tab.wait_for("$('#sign-in')?.checkVisibility()")?;
    tab.get("$('#sign-in').removeAttribute('href'), $('#sign-in').click()")?;
    pages.expect("watch only", event.open(|_| ticket.clone()))?;
    pages.wait_for("$('.cheer').disabled && !$('#step').checkVisibility()")?;
    pages.tabs[0].check("$('#code').checkVisibility()")
}

fn watching(pages: &mut Pages<'_>, event: &Event<'_>) -> Result<()> {
    let relay = event.relay()?;
    refusals(pages, event)?;
    pages.expect("counting down", event.open(|name| event.minter.mint_all(name)))?;
    pages.wait_for("!$('#name').disabled")?;
    pages.expect("live", event.order("resume main"))?;
    pages.wait_for("frame.tick > 240 && $('.choice')")?;
    pages.each(|tab, name| tab.check(&format!("client.traffic.transport == '{name}'")))?;

    pages.expect("paused", event.order("pause main"))?;
    // The monitor must notice a still picture with no curtain.
    let tab = &pages.tabs[0];
    tab.run("document.querySelector('#curtain').style.display = 'none'")?;
    let noticed = tab.wait_for("false").map_err(|error| error.to_string());
    ensure!(noticed.as_ref().is_err_and(|it| it.contains("stood still")), "{noticed:?}");
    tab.run("document.querySelector('#curtain').style.display = '', uncaught.length = 0")?;
    pages.expect("live", event.order("resume main"))?;

    pages.expect("held back", event.order("delay main 30s"))?;
    pages.wait_for("!$('.choice') && $('#polls').dataset.empty")?;
    until("the operator's warning", || {
        ensure!(event.admin("events --kind warning")?.to_string().contains("watchers cannot vote"));
        Ok(())
    })?;
    pages.expect("delayed", event.order("delay main 2s"))?;
    pages.expect("live", event.order("delay main 0s"))?;
    pages
        .expect("rewound", |pages| pages.each(|tab, _| tab.get("$('#slow').click()").map(drop)))?;
    pages.expect("live", |pages| pages.each(|tab, _| tab.get("$('#live').click()").map(drop)))?;

    pages.expect("host lost", |_| event.host.signal("STOP"))?;
    pages.wait_for("!$('#audience').checkVisibility()")?;
    pages.expect("live", |_| event.host.signal("CONT"))?;
    signing_in(pages, event)?;
    pages.expect("live", event.open(|name| event.minter.mint_all(name)))?;
    pages.expect("relay lost", |_| relay.signal("KILL"))
}

fn playing(pages: &mut Pages<'_>, event: &Event<'_>) -> Result<()> {
    let holders = ["a", "b", "c"].map(|name| event.player(name));
    pages.expect("queued", play)?;
    // The first in the queue reloads, and then looks at another tab until its turn comes.
    let first = pages.tabs.iter().find(|tab| tab.check("frame.queuePosition == 1").is_ok());
    let first = first.context("nobody is next")?;
    first.release_all().and_then(|()| first.reload())?;
    first.wait_for("client?.situation.seat == 'queued'")?;
    first.check("frame.queuePosition == 1")?;
    first.hide(true)?;
    let tick = first.number("frame.tick")?;
    first.wait_for(&format!("frame.tick > {tick} + 240 && frame.queuePosition == 1"))?;
    for holder in holders {
        holder?.leave();
    }
    first.wait_for("document.title == 'It is your turn!'")?;
    first.hide(false)?;
    pages.expect("playing", |pages| pages.each(|tab, _| tab.key(Key::Left, true)))?;

    pages.expect("seated, paused", event.order("pause main"))?;
    pages.expect("playing", event.order("resume main"))?;
    pages.expect("seated, host lost", |_| event.host.signal("STOP"))?;
    pages.expect("playing", |_| event.host.signal("CONT"))?;
    pages.expect("idle", |pages| pages.each(|tab, _| tab.release_all()))?;

    pages.expect("playing", play)?;
    pages.expect("second device", |pages| {
        pages.each(|_, name| event.player(name).map(Peer::leave))
    })?;
    let expel = |call: &'static str| {
        move |pages: &Pages<'_>| {
            pages.each(|_, name| event.admin(&format!("{call} --subject {name}")).map(drop))
        }
    };
    let come_back = |pages: &Pages<'_>| {
        pages.each(|tab, _| tab.check("$('#reload').checkVisibility()").and_then(|()| tab.reload()))
    };
    pages.expect("playing", |pages| come_back(pages).and_then(|()| play(pages)))?;
    pages.expect("kicked", expel("kick --reason <b>calm</b>"))?;
    pages.expect("playing", |pages| come_back(pages).and_then(|()| play(pages)))?;
    pages.expect("banned", expel("ban --reason spam"))?;
    pages.expect("banned", |pages| pages.each(|tab, _| tab.reload()))
}

/// The pages come from a static host, and wait for the server of the show's recording.
fn recording(pages: &mut Pages<'_>, show: &Path) -> Result<()> {
    let [http] = free_addresses()?;
    let page = written_page(&json!({ "server": format!("http://{http}") }))?;
    let site = Site::of(page.path())?;
    let open = |tab: &Tab<'_>, name: &str| {
        tab.go_to(&format!("http://{}/#transport={name}", site.address))
    };
    pages.expect("unreachable", |pages| pages.each(open))?;
    let report = Process::start(&format!("replay {} --json", show.display()))?.json()?;
    let from = report["final_tick"].as_u64().context("it has no end")? - 600;
    let call = format!(
        "replay {} --serve --from {from} --listen 127.0.0.1:0 --http {http}",
        show.display()
    );
    let (server, _) = Process::serve(None, &call)?;
    pages.expect("recording", |_| Ok(()))?;
    pages.expect("ended", |_| Ok(()))?;
    drop(server);
    pages.expect("ended", |pages| pages.wait_for("frame.status == 'ended' && $('#rewind').inert"))
}

/// Goes through the table. All the while, the monitor checks that a still picture has a curtain.
pub fn situations() -> Result<String> {
    let (folder, browser) = (tempfile::tempdir()?, Chromium::start()?);
    let page = written_page(&json!({ "signIn": "https://example.org/in" }))?;
    let event = Event::start(folder.path(), page.path())?;
    let tabs = TRANSPORTS.iter().map(|_| browser.window(500, 560)).collect::<Result<_>>()?;
    let mut pages = Pages { tabs, seen: Vec::new() };
    watching(&mut pages, &event)?;
    let _relay = event.relay()?;
    pages.expect("live", |_| Ok(()))?;
    playing(&mut pages, &event)?;
    event.host.signal("TERM")?;
    event.host.text()?;
    recording(&mut pages, &folder.path().join("show"))?;
    ensure!(TABLE.iter().all(|row| pages.seen.contains(&row.0)), "a row was left out");
    Ok(format!(
        "all {} situations have their words on each of the three, and no still picture lacked a curtain",
        TABLE.len()
    ))
}
