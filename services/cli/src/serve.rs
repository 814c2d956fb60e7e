//! `serve`, `area`, `relay` and `directory`: they listen until they are told to stop.

use std::{fs, net::SocketAddr, thread, time::Duration};

use hushnet_area::{Server, ServerBuilder, failure_of, local_url};
use hushnet_loadtest::Bots;
use hushnet_service::NodeSettings;
use hushnet_sim::{AreaId, Tools};
use hushnet_sync::{Conditions, host::AreaSettings, relay::RelaySettings};
use hushnet_transport::{Url, addresses_of, server_identity};
use tokio_util::sync::CancellationToken;

use crate::{
    args::{Area, Hosting, Listen, Relay, Serve, Serving},
    files,
    process::{Failure, Outcome, interrupt, say, start_log},
};

/// The port of the commands whose URL is handed out.
const PORT: u16 = 4870;
/// Connections beyond the watchers: players, relays, and those who are being turned away.
const RESERVE: usize = 16_384;
/// How often the areas are checked for failure, and a signal is looked for.
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

/// What all four do before they listen and after.
struct Run<'a> {
    args: &'a Listen,
    node: NodeSettings,
    interrupted: CancellationToken,
}

impl<'a> Run<'a> {
    fn prepare(args: &'a Listen, port: u16, watchers: usize) -> Outcome<Self> {
        start_log("hushnet=info");
        let mut listen = args.listen.unwrap_or(SocketAddr::from(([127, 0, 0, 1], port)));
        let mut identity = args.key.as_deref().map(files::key).transpose()?;
        if let Some(data) = &args.data {
            fs::create_dir_all(data).map_err(|cause| files::failure("make", data, cause))?;
            if identity.is_none() {
                identity = Some(files::identity(&data.join("key"), server_identity)?);
            }
            let path = data.join("port");
            if listen.port() == 0 && path.exists() {
                let text = fs::read_to_string(&path)
                    .map_err(|cause| files::failure("read", &path, cause))?;
                listen.set_port(
                    text.trim()
                        .parse()
                        .map_err(|_| files::failure("use", &path, "it holds no port"))?,
                );
            }
        }
        let (advertise, connections) = (args.advertise.clone(), watchers.saturating_add(RESERVE));
        let node = NodeSettings { listen, advertise, identity, connections, directories: None };
        Ok(Self { args, node, interrupted: interrupt()? })
    }

    /// Announces the URL, and waits for a signal or a failure.
    fn hold(&self, [url, local]: [&Url; 2], failure: impl Fn() -> Option<String>) -> Outcome {
        if let Some(data) = &self.args.data {
            let port = addresses_of(local).rsplit(':').next().unwrap_or_default();
            files::write(&data.join("port"), format!("{port}\n").as_bytes(), 0o644)?;
            files::write(&data.join("url"), format!("{url}\n").as_bytes(), 0o644)?;
        }
        say(url);
        while !self.interrupted.is_cancelled() && failure().is_none() {
            thread::sleep(WATCH_INTERVAL);
        }
        self.args.data.iter().for_each(|data| drop(fs::remove_file(data.join("url"))));
        failure().map_or(Ok(()), |failure| Err(Failure::run(failure)))
    }

    /// Holds a server until all areas that it keeps awake have failed.
    fn hold_server<G: Tools>(&self, server: &Server<G>, areas: &[AreaId]) -> Outcome {
        self.hold([server.url(), local_url(server)], || {
            let failures: Vec<_> =
                areas.iter().map(|area| failure_of(server, area)).collect::<Option<_>>()?;
            Some(format!("the area {} has stopped: {}", areas.first()?, failures[0]))
        })
    }

    fn builder<G: Tools>(
        &self,
        hosting: &Hosting,
        serving: &Serving,
        bots: usize,
    ) -> (ServerBuilder<G>, Vec<AreaId>) {
        let NodeSettings { listen, advertise, identity, connections, .. } = self.node.clone();
        let mut builder = Server::builder()
            .listen(listen)
            .max_connections(connections)
            .max_watchers(serving.max_watchers)
            .writes_per_second(serving.writes_per_second)
            .broadcast_delay(serving.broadcast_delay)
            .seats(hosting.seats.unwrap_or(AreaSettings::default().seats + bots))
            .start_in(hosting.start_in)
            .sleep_after(hosting.sleep_after)
            .retention(hosting.retention);
        builder = advertise.into_iter().fold(builder, ServerBuilder::advertise);
        builder = identity.into_iter().fold(builder, ServerBuilder::identity);
        builder = self.args.data.iter().fold(builder, ServerBuilder::data);
        let areas =
            if hosting.areas.is_empty() { vec![first_area::<G>()] } else { hosting.areas.clone() };
        (areas.iter().cloned().fold(builder, ServerBuilder::area), areas)
    }
}

pub(crate) fn first_area<G: Tools>() -> AreaId {
    G::areas().into_iter().next().unwrap_or_default()
}

pub(crate) fn all_roles<G: Tools>(args: &Serve) -> Outcome {
    let run = Run::prepare(&args.listen, PORT, args.serving.max_watchers)?;
    let (builder, areas) = run.builder::<G>(&args.hosting, &args.serving, args.bots.into());
    let (server, mut bots) = (builder.start()?, Bots::<G>::default());
    for area in areas.iter().flat_map(|area| std::iter::repeat_n(area, args.bots.into())) {
        bots.add(&local_url(&server).with_area(area.clone()), Conditions::default(), false)?;
    }
    let outcome = run.hold_server(&server, &areas);
    drop(bots);
    server.shutdown();
    outcome
}

pub(crate) fn area<G: Tools>(args: &Area) -> Outcome {
    let run = Run::prepare(&args.listen, 0, args.serving.max_watchers)?;
    let (builder, _) = run.builder::<G>(&args.hosting, &args.serving, 0);
    let server = builder.shard(args.shard.0, args.shard.1, &args.directory).start()?;
    // A shard has other areas to serve when one fails.
    let outcome = run.hold_server(&server, &[]);
    server.shutdown();
    outcome
}

pub(crate) fn relay<G: Tools>(args: &Relay) -> Outcome {
    let Serving { max_watchers: watchers, writes_per_second, broadcast_delay } = args.serving;
    let mut run = Run::prepare(&args.listen, 0, watchers)?;
    let _lock = args.listen.data.as_deref().map(hushnet_store::lock).transpose()?;
    run.node.directories.clone_from(&args.directory);
    let serving = RelaySettings { watchers, writes_per_second, broadcast_delay };
    let node =
        hushnet_relay::start(&run.node, &first_area::<G>(), serving, args.upstream.as_deref())?;
    let outcome = run.hold([node.url(), node.local_url()], || None);
    node.shutdown();
    outcome
}

pub(crate) fn directory<G: Tools>(args: &Listen) -> Outcome {
    if args.key.is_none() && args.data.is_none() {
        return Err(Failure::usage(
            "a directory needs --data or --key, so that other servers can share its key",
        ));
    }
    let run = Run::prepare(args, PORT, RelaySettings::default().watchers)?;
    let _lock = args.data.as_deref().map(hushnet_store::lock).transpose()?;
    let node = hushnet_directory::start(&run.node, &first_area::<G>())?;
    let outcome = run.hold([node.url(), node.local_url()], || None);
    node.shutdown();
    outcome
}
