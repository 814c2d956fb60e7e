//! What must not be fetched: ticks under a broadcast delay, anything without a ticket, and URLs that
//! are made up.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use hushnet::{ErrorKind, Game, Peer};
use hushnet_access::Minter;
use hushnet_arcade::Yard;
use hushnet_base::limits;
use hushnet_proto::{Credential, Hello, Pass, Post, Voices, fetch::Object, hello::Purpose};
use hushnet_transport::random_number;
use prost::Message;

use super::{Feed, Origin, SEGMENT_TICKS, objects_at, proxies::Proxy};
use crate::{
    binary::{Process, figure, with_commas},
    kubernetes::until,
    web,
};

/// How many of these objects can be fetched. The requests are made at once, since some are held.
fn count_served(feed: &Feed, objects: &[Object]) -> Result<usize> {
    thread::scope(|scope| {
        let requests: Vec<_> =
            objects.iter().map(|&it| scope.spawn(move || feed.get(it))).collect();
        let bodies =
            requests.into_iter().map(|request| request.join().expect("a request does not panic"));
        bodies.map(|body| Ok(usize::from(!body?.is_empty()))).sum()
    })
}

/// Sets a broadcast delay, and asks for every object of the ticks that are played afterwards.
pub fn delay() -> Result<String> {
    let origin = Origin::start("--bots 4")?;
    let feed = Feed::at(&origin.http);
    let live = feed.live_from(SEGMENT_TICKS)?;
    origin.admin("delay main 5m")?;
    let played = || anyhow::Ok(figure(&origin.admin("areas")?, "areas/0/tick")? as u64);
    let start = u64::next_multiple_of(played()? + 1, SEGMENT_TICKS);
    let end = start + 4 * SEGMENT_TICKS;
    until("more ticks", || {
        ensure!(played()? > end, "they are not played");
        Ok(())
    })?;
    let ticks = (start..end).step_by(SEGMENT_TICKS as usize);
    let objects: Vec<_> = ticks.flat_map(|tick| objects_at(&live, tick)).collect();
    let (served, pointer) = (count_served(&feed, &objects)?, feed.live_from(0)?);
    ensure!(served == 0, "{served} objects were served early");
    ensure!(pointer.sealed <= start && pointer.newest_snapshot <= Some(start), "{pointer:?}");
    origin.admin("delay main 0s")?;
    feed.live_from(end)?;
    let later = count_served(&feed, &objects)?;
    ensure!(later >= objects.len() * 2 / 3, "only {later} are served with no delay");
    Ok(format!(
        "none of {} URLs is served under the delay, and {later} are once it is lifted",
        objects.len()
    ))
}

/// Exchanges a ticket for a pass.
fn buy_pass(address: &str, ticket: &str) -> Result<String> {
    let hello = Hello {
        protocol: limits::PROTOCOL,
        game: Yard::ID.to_owned(),
        area: "main".to_owned(),
        ticket: ticket.to_owned(),
        purpose: Some(Purpose::Voices(Voices::default())),
        ..Hello::default()
    };
    let credential = Credential { secret: vec![7; 32].into(), ..Credential::default() };
    let post = Post { credential: Some(credential), hello: Some(hello) }.encode_to_vec();
    let response = web::client()?.post(format!("http://{address}/feed/pass")).body(post).send()?;
    Ok(Pass::decode(response.error_for_status()?.bytes()?)?.secret)
}

/// Fetches through Varnish with and without a ticket, and then bans the ticket's holder. Returns how
/// long the holder's pass still gave new ticks.
pub fn tickets(rotation: Duration) -> Result<Duration> {
    let keys = tempfile::tempdir()?;
    let at = keys.path().display();
    Process::start(&format!("ticket keygen --key {at}/signer --keys {at}/keys"))?.text()?;
    let minter = Minter::new(&fs::read(keys.path().join("signer"))?).map_err(anyhow::Error::msg)?;
    let origin = Origin::start(&format!(
        "--bots 2 --ticket-keys {at}/keys --pass-rotation {}s",
        rotation.as_secs()
    ))?;
    let cache = Proxy::varnish(std::slice::from_ref(&origin.http))?;
    let (address, ticket) = (cache.address.to_string(), minter.mint_all("heckler"));
    let (feed, objects) = until("the feed with a pass", || {
        let feed = Feed { pass: buy_pass(&address, &ticket)?, ..Feed::at(&address) };
        let live = hushnet_proto::Live::decode(&feed.get(Object::Live(true))?[..])?;
        let mut objects = vec![Object::Live(true)];
        objects.extend(objects_at(&live, live.newest_snapshot.unwrap_or(0)));
        ensure!(count_served(&feed, &objects)? == objects.len(), "some objects are missing");
        Ok((feed, objects))
    })?;
    for pass in ["open".to_owned(), "0".repeat(feed.pass.len())] {
        let served = count_served(&Feed { pass, ..Feed::at(&address) }, &objects)?;
        ensure!(served == 0, "{served} objects were served with no ticket");
    }
    ensure!(buy_pass(&address, "").is_err(), "a pass was given for no ticket");

    let builder = Peer::<Yard>::builder(&origin.url.parse()?).ticket(ticket.parse()?);
    let mut peer = builder.cdn(format!("http://{address}")).connect()?;
    let feed = Feed { pass: buy_pass(&address, &ticket)?, ..Feed::at(&origin.http) };
    origin.admin("ban --subject heckler")?;
    let banned = Instant::now();
    while !feed.get(Object::Live(true))?.is_empty() {
        ensure!(banned.elapsed() < rotation * 2 + Duration::from_secs(60), "the pass still works");
        thread::sleep(Duration::from_millis(50));
    }
    let out_after = banned.elapsed();
    ensure!(buy_pass(&address, &ticket).is_err(), "a banned viewer got a pass");
    let error = until("the peer to be told", || {
        peer.frame(|_, _| None).err().ok_or_else(|| anyhow::anyhow!("it watches on"))
    })?;
    ensure!(error.kind() == ErrorKind::Denied, "{error}");
    Ok(out_after)
}

/// Requests `count` URLs that name nothing, twice over. Returns the figures, and by how many KiB the
/// second round has grown the server.
pub fn made_up_urls(count: u64) -> Result<(String, f64)> {
    let origin = Origin::start("--bots 2")?;
    let (feed, client) = (Feed::at(&origin.http), web::client()?);
    let live = feed.live_from(SEGMENT_TICKS)?;
    let id = live.welcome.as_ref().and_then(|it| it.lineage.last()).map_or(0, |start| start.id);
    let round = || {
        for number in 0..count {
            let (any, far) = (random_number(), (random_number() >> 32 | 1 << 20) * SEGMENT_TICKS);
            let path = match number % 6 {
                0 => format!("area-{any}/open/live.bin"),
                1 => format!("main/open/{any:016x}/0-60.bin"),
                2 => format!("main/open/{id:016x}/{far}-{}.bin", far + SEGMENT_TICKS),
                3 => format!("main/open/{id:016x}/0-{far}.bin"),
                4 => format!("main/open/{id:016x}/snapshot-{far}.bin"),
                _ => format!("main/open/setup-{any:016x}.bin"),
            };
            let response = client.get(format!("http://{}/feed/{path}", origin.http)).send()?;
            let is_refused =
                response.status() != 200 && response.headers()["cache-control"] == "no-store";
            ensure!(is_refused || response.bytes()?.is_empty(), "{path} is served");
        }
        origin.usage()
    };
    let ((cpu, memory), (cpu_after, memory_after)) = (round()?, round()?);
    let areas = origin.admin("areas")?;
    ensure!(areas["areas"].as_array().map(Vec::len) == Some(1), "{areas}");
    let (micros, growth) = ((cpu_after - cpu) * 1e6 / count as f64, memory_after - memory);
    let figures = format!(
        "{} made-up URLs cost {micros:.0} µs each, the game included, and change the memory by {growth:+.0} KiB",
        with_commas(count)
    );
    Ok((figures, growth))
}
