//! The server commands `serve`, `area`, `relay` and `directory`, and the `key` command.

use std::{cell::Cell, fs, net::SocketAddr, path::Path, thread, time::Duration};

use hushnet_admin::Tokens;
use hushnet_area::{AreaServer, ServerSettings, Webhook};
use hushnet_base::AreaId;
use hushnet_gateway::{BrowserSettings, EventInfo, Page, PortSettings, Ports};
use hushnet_host::relay::RelaySettings;
use hushnet_node::{Access, Node, NodeSettings};
use hushnet_sim::GameSettings;
use hushnet_transport::{Identity, addresses_of, authority_of, fingerprint_of, server_identity};
use tokio_util::sync::CancellationToken;

use crate::{
    args::{Area, Hosting, Listen, Relay, Serve, Serving},
    browsers::{link_to, load_page},
    cluster, data, files,
    process::{Failure, Outcome, interrupt, say},
    server_game::ServerGame,
};

/// The default port of the commands whose URL is given to clients.
pub(crate) const PORT: u16 = 4870;
/// The connections allowed on top of the watchers, for players, relays and clients that are being
/// refused.
const EXTRA_CONNECTIONS: usize = 16_384;
/// How often a server checks for a signal or a failed area.
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

/// The setup, main loop and cleanup that all server commands share.
pub(crate) struct ServerProcess<'a> {
    args: &'a Listen,
    pub node: NodeSettings,
    tokens: Tokens,
    page: Cell<Option<Page>>,
    pub interrupted: CancellationToken,
}

impl<'a> ServerProcess<'a> {
    /// Validates the flags, loads the key and the page, and builds the node's settings.
    /// `default_data` names the data folder to use if there is no `--data`.
    pub fn prepare(
        args: &'a Listen,
        port: u16,
        watchers: usize,
        default_data: Option<String>,
    ) -> Outcome<Self> {
        let mut listen = args.listen.unwrap_or(SocketAddr::from(([127, 0, 0, 1], port)));
        let access = Access {
            ticket_keys: args.ticket_keys.clone(),
            ticket_policy: args.ticket_rules.policy(),
            pass_rotation: args.pass_rotation,
            trusted_proxies: args.trusted_proxy.clone(),
            open_to_all: args.open_to_all,
            connections_per_address: args.connections_per_address,
            handshakes_per_address: args.handshakes_per_address,
            limit_loopback: args.limit_loopback,
        };
        let tokens =
            Tokens { full: args.admin_token.clone(), read_only: args.admin_read_token.clone() };
        let open = access.validate(listen).err().map(|cause| {
            if access.is_open_to(listen.ip()) {
                cause.0
            } else {
                format!("{} (--ticket-keys or --open-to-all)", cause.0)
            }
        });
        let unguarded = args
            .admin
            .and_then(|address| tokens.validate(address).err())
            .map(|cause| format!("{} (--admin-token)", cause.0));
        if let errors @ [_, ..] = &open.into_iter().chain(unguarded).collect::<Vec<_>>()[..] {
            return Err(Failure::usage(errors.join("; ")));
        }
        let page = load_page(args.page.as_deref())?.into();
        let mut identity = args.key.as_deref().map(files::key).transpose()?;
        let data = match (&args.data, default_data) {
            (None, Some(name)) => Some(data::open_default(&name)?),
            (given, _) => given.clone(),
        };
        if let Some(data) = &data {
            fs::create_dir_all(data).map_err(|cause| files::failure("make", data, cause))?;
            if identity.is_none() {
                if data.join("areas").exists() && !data.join("key").exists() {
                    tracing::warn!(
                        "the data folder has no key, so the event gets a new key and URL"
                    );
                }
                identity = Some(files::identity(&data.join("key"), server_identity)?);
            }
            let path = data.join("port");
            if listen.port() == 0 && path.exists() {
                let text = fs::read_to_string(&path)
                    .map_err(|cause| files::failure("read", &path, cause))?;
                listen.set_port(text.trim().parse().map_err(|_| {
                    files::failure("use", &path, "it does not contain a port number")
                })?);
            }
        }
        let mut advertise = args.advertise.clone();
        let connections = watchers.saturating_add(EXTRA_CONNECTIONS);
        if let Some((url, node)) = args.kubernetes.as_ref().zip(args.advertise_node.as_ref()) {
            advertise = Some(
                SocketAddr::new(cluster::address_of_node(url, node, args)?, listen.port())
                    .to_string(),
            );
        }
        let certificate =
            args.certificate.clone().zip(args.certificate_key.clone()).map(Into::into);
        let node = NodeSettings {
            listen,
            advertise,
            internal: args.advertise_internal.clone(),
            drain_timeout: args.drain_timeout,
            identity,
            connections,
            directories: None,
            access,
            certificate,
            data,
        };
        Ok(Self { args, node, tokens, page, interrupted: interrupt()? })
    }

    /// Opens the TCP ports, prints the URL, and blocks until a signal, a drain or a failure.
    /// `others` are the servers that this one follows or registers with.
    pub fn serve_until_stopped(
        &self,
        game_id: &'static str,
        node: &Node,
        others: Option<&String>,
        failure: &dyn Fn() -> Option<String>,
    ) -> Outcome {
        let (url, local) = (node.url(), node.local_url());
        let advertised = self.node.advertise.is_some();
        let event_info = EventInfo { game: game_id, advertised, others: others.cloned() };
        let Listen { admin, http, metrics, .. } = *self.args;
        let (tokens, page) = (self.tokens.clone(), self.page.take());
        let browsers = BrowserSettings {
            cdn: self.args.cdn.clone(),
            renewal_url: self.args.renewal_url.clone(),
            no_webtransport: self.args.no_webtransport,
        };
        let ports =
            PortSettings { admin, tokens, http, metrics, page, serves_browsers: true, browsers };
        let Ports { admin, http, metrics, page } = ports.open(node, event_info)?;
        if let Some(address) = page {
            tracing::info!(link = %link_to(address), "serving the page");
        }
        for (name, address) in [("admin", admin), ("http", http), ("metrics", metrics)] {
            let Some(address) = address else { continue };
            tracing::info!(%address, "listening for {name}");
            if let Some(data) = &self.node.data {
                files::write(&data.join(name), format!("{address}\n").as_bytes(), 0o644)?;
            }
        }
        if let Some(data) = &self.node.data {
            tracing::info!(folder = %data.display(), "storing data");
            let port = addresses_of(local).rsplit(':').next().unwrap_or_default();
            files::write(&data.join("port"), format!("{port}\n").as_bytes(), 0o644)?;
            files::write(&data.join("url"), format!("{url}\n").as_bytes(), 0o644)?;
        }
        say(url);
        while !self.interrupted.is_cancelled()
            && !node.node_state().drain_requested.is_cancelled()
            && failure().is_none()
        {
            thread::sleep(WATCH_INTERVAL);
        }
        if let Some(data) = &self.node.data {
            for name in ["url", "admin", "http", "metrics"] {
                drop(fs::remove_file(data.join(name)));
            }
        }
        failure().map_or(Ok(()), |failure| Err(Failure::run(failure)))
    }

    /// Like [`serve_until_stopped`](Self::serve_until_stopped), but also ends if the server has a
    /// fatal error, or if `areas` is not empty and all of them have failed permanently.
    fn serve_areas_until_stopped(
        &self,
        game: &ServerGame,
        server: &AreaServer,
        areas: &[AreaId],
        others: Option<&String>,
    ) -> Outcome {
        self.serve_until_stopped(game.rules.id(), server.node(), others, &|| {
            if let Some(cause) = server.fatal_error() {
                return Some(cause);
            }
            let failures: Vec<_> =
                areas.iter().map(|area| server.permanent_failure(area)).collect::<Option<_>>()?;
            Some(format!("the area {} has stopped: {}", areas.first()?, failures[0]))
        })
    }

    fn server_settings(
        &self,
        game: &ServerGame,
        hosting: &Hosting,
        serving: &Serving,
        bots: usize,
    ) -> Outcome<ServerSettings> {
        let webhook = hosting.webhook.as_ref().zip(hosting.webhook_secret.as_ref());
        let webhook = webhook.map(|(url, secret)| Webhook::new(url, secret)).transpose();
        let for_bots = || (bots > 0).then(game.example_setup);
        let mut settings = ServerSettings {
            node: self.node.clone(),
            relay: relay_settings(serving),
            kept_awake: hosting.areas.clone(),
            default_area: game.first_area.clone(),
            setup: hosting.setup.clone().or_else(for_bots).unwrap_or_default(),
            webhook: webhook.map_err(|cause| Failure::usage(cause.0))?,
            retention: hosting.retention,
            sleep_after: hosting.sleep_after,
            max_areas: hosting.max_areas,
            ..ServerSettings::new(game.rules.clone())
        };
        let area = &mut settings.area;
        let seats_for_bots = if area.seats == GameSettings::default().seats { bots } else { 0 };
        area.seats = hosting.seats.unwrap_or(area.seats + seats_for_bots);
        area.idle_limit = hosting.idle_limit.unwrap_or(area.idle_limit);
        area.votes_per_address = hosting.votes_per_address;
        area.start_in = hosting.start_in;
        hosting.tuning.apply(&mut settings);
        Ok(settings)
    }
}

pub(crate) fn key(file: &Path, ca_certificate: Option<&Path>) -> Outcome {
    if ca_certificate == Some(file) {
        return Err(Failure::usage("the key and --ca-certificate must be two files"));
    }
    let key = files::identity(file, server_identity)?;
    if let Some(path) = ca_certificate {
        let text = pem::encode(&pem::Pem::new("CERTIFICATE", authority_of(&key)));
        files::write(path, text.as_bytes(), 0o644)?;
    }
    say(fingerprint_of(&key));
    Ok(())
}

pub(crate) fn all_roles(game: &ServerGame, args: &Serve) -> Outcome {
    let default_data = (!args.hosting.in_memory).then(|| data::name_of(game.rules.id()));
    let run = ServerProcess::prepare(&args.listen, PORT, args.serving.max_watchers, default_data)?;
    let mut settings = run.server_settings(game, &args.hosting, &args.serving, args.bots.into())?;
    settings.recording.clone_from(&args.record);
    let server = AreaServer::start(settings)?;
    let areas = server.kept_awake().to_vec();
    let mut bots = (game.new_bots)(server.node().minter().cloned());
    let bots_areas = areas.iter().flat_map(|area| std::iter::repeat_n(area, args.bots.into()));
    for (number, area) in (1..).zip(bots_areas) {
        let identity = match &run.node.data {
            Some(data) => {
                files::identity(&data.join(format!("bot-{number}.key")), Identity::generate)?
            }
            None => Identity::generate(),
        };
        bots.add(&server.node().local_url().with_area(area.clone()), identity)?;
    }
    let outcome = run.serve_areas_until_stopped(game, &server, &areas, None);
    drop(bots);
    outcome.and(server.shutdown().map_err(Failure::from))
}

pub(crate) fn area(game: &ServerGame, args: &Area) -> Outcome {
    // A host in a cluster keeps its journals in the shared storage.
    let stores_locally = !args.hosting.in_memory && args.listen.kubernetes.is_none();
    let (index, count) = args.shard;
    let default_data = stores_locally
        .then(|| format!("{}-shard-{index}-of-{count}", data::name_of(game.rules.id())));
    let run = ServerProcess::prepare(&args.listen, 0, args.serving.max_watchers, default_data)?;
    let mut settings = run.server_settings(game, &args.hosting, &args.serving, 0)?;
    (settings.shard, settings.shard_count) = args.shard;
    settings.node.directories = Some(args.directory.clone());
    settings.cluster =
        args.listen.kubernetes.as_ref().map(|url| cluster::join(url, args)).transpose()?;
    let server = AreaServer::start(settings)?;
    // No area's failure ends the process, because a shard has other areas to serve.
    let outcome = run.serve_areas_until_stopped(game, &server, &[], Some(&args.directory));
    outcome.and(server.shutdown().map_err(Failure::from))
}

pub(crate) fn relay(game: &ServerGame, args: &Relay) -> Outcome {
    let serving = relay_settings(&args.serving);
    let mut run = ServerProcess::prepare(&args.listen, 0, serving.watchers, None)?;
    let _lock = args.listen.data.as_deref().map(hushnet_store::lock).transpose()?;
    run.node.directories.clone_from(&args.directory);
    let node =
        hushnet_relay::start(&run.node, &game.first_area, serving, args.upstream.as_deref())?;
    let outcome = run.serve_until_stopped(
        game.rules.id(),
        &node,
        args.directory.as_ref().or(args.upstream.as_ref()),
        &|| None,
    );
    node.shutdown();
    outcome
}

pub(crate) fn directory(game: &ServerGame, args: &Listen) -> Outcome {
    if args.key.is_none() && args.data.is_none() {
        return Err(Failure::usage(
            "a directory needs --data or --key, so that other servers can share its key",
        ));
    }
    let run = ServerProcess::prepare(args, PORT, RelaySettings::default().watchers, None)?;
    let _lock = args.data.as_deref().map(hushnet_store::lock).transpose()?;
    let node = hushnet_directory::start(&run.node, &game.first_area)?;
    let outcome = run.serve_until_stopped(game.rules.id(), &node, None, &|| None);
    node.shutdown();
    outcome
}

fn relay_settings(serving: &Serving) -> RelaySettings {
    let Serving {
        max_watchers: watchers,
        writes_per_second,
        broadcast_delay,
        segment_length,
        rewind,
    } = *serving;
    RelaySettings { watchers, writes_per_second, broadcast_delay, segment_length, rewind }
}
