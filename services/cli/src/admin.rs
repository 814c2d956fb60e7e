//! `admin`: calls the admin API, and prints the answer as a table or as JSON.

mod connect;
mod reports;

use std::{
    collections::BTreeSet,
    io::{self, Write},
    path::Path,
    sync::LazyLock,
};

use hushnet_admin::generated::admin_client::AdminClient;
use hushnet_base::AreaId;
use hushnet_proto::{schedule_start_request::When, *};
use hushnet_sim::Setup;
use hushnet_transport::{Fingerprint, pinned_key_of};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use serde_json::{Value, json};
use tonic::{
    Code, Request, Status, Streaming,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};

use self::connect::connect;
use crate::{
    args::{Admin, Call, Filter, Loadtest, Target},
    files,
    process::{Failure, Outcome, say, warn},
    table,
};

/// How many items are requested per page.
const PAGE: u32 = 1000;
// The columns of each table, which are field names in the schema.
const NODES: &str = "address role shards shard_count version ready uptime_seconds areas links watchers watcher_capacity bans standby_shards exposed_shards";
const AREAS: &str = "name node standby state tick seal_lag_ms checkpoint_hash players lagging_players queued watchers broadcast_delay_ms failure";
const PARTICIPANTS: &str = "identity subject name role queue_position area address rtt_ms lagging late_facts last_late_ms input_delay clock_drift_ppm fast_clock";
const ROLLBACKS: &str = "time area identity tick depth cause query";
const EVENTS: &str = "time kind area identity tick cause query detail";

static SCHEMA: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(ADMIN_DESCRIPTORS).expect("the descriptors are valid"));

/// Converts a message of the schema's type `name` to JSON, including fields with default values.
fn json_of(name: &str, message: &impl Message) -> Value {
    let descriptor = SCHEMA
        .get_message_by_name(&format!("hushnet.v1.{name}"))
        .expect("the schema has this message");
    let message = DynamicMessage::decode(descriptor, &*message.encode_to_vec())
        .expect("the message matches its descriptor");
    let options = SerializeOptions::new()
        .skip_default_fields(false)
        .use_proto_field_name(true)
        .stringify_64_bit_integers(false);
    message
        .serialize_with_options(serde_json::value::Serializer, &options)
        .expect("a message is plain data")
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        // gRPC refuses a request that is too long with `OutOfRange`.
        if matches!(status.code(), Code::InvalidArgument | Code::OutOfRange) {
            Self::usage(status.message())
        } else {
            Self::run(status.message())
        }
    }
}

impl From<Target> for ExpelRequest {
    fn from(Target { identity, subject, reason }: Target) -> Self {
        Self {
            identity: identity.unwrap_or_default(),
            subject: subject.unwrap_or_default(),
            reason,
        }
    }
}

impl From<Filter> for ListEventsRequest {
    fn from(Filter { area, identity, limit }: Filter) -> Self {
        Self {
            area: area.unwrap_or_default(),
            identity: identity.unwrap_or_default(),
            kinds: Vec::new(),
            limit,
        }
    }
}

/// Prints answers in the format that was asked for.
struct Output {
    json: bool,
}

impl Output {
    fn show(
        &self,
        whole: Value,
        lines: impl FnOnce() -> Vec<String>,
        unreachable: &[String],
    ) -> Outcome {
        if self.json {
            say(whole);
            return Ok(());
        }
        for line in lines() {
            say(line);
        }
        for node in unreachable {
            warn(format_args!("the results leave out {node}"));
        }
        Ok(())
    }

    /// Prints a list. `key` is its JSON key, `item` is the schema type of its items, and `columns`
    /// are the table's columns.
    fn list(
        &self,
        [key, item, columns]: [&str; 3],
        items: &[impl Message],
        unreachable: &[String],
    ) -> Outcome {
        let rows: Vec<_> = items.iter().map(|message| json_of(item, message)).collect();
        let lines = || {
            if rows.is_empty() { vec![format!("no {key}")] } else { table::lines(&rows, columns) }
        };
        self.show(json!({ key: rows, "unreachable": unreachable }), lines, unreachable)
    }

    fn events(&self, columns: &str, page: tonic::Response<ListEventsResponse>) -> Outcome {
        self.list(["events", "Event", columns], &page.get_ref().events, &page.get_ref().unreachable)
    }

    fn action(&self, answer: &ActionResponse) -> Outcome {
        self.show(
            json_of("ActionResponse", answer),
            || vec![answer.outcome.replace(char::is_control, " ")],
            &answer.unreachable,
        )
    }
}

fn header(name: &str, text: String) -> Outcome<AsciiMetadataValue> {
    let value = text.is_ascii().then(|| text.parse().ok()).flatten();
    value.ok_or_else(|| Failure::usage(format!("{name} takes only printable ASCII")))
}

/// The headers that say who calls.
#[derive(Clone)]
struct Credentials {
    token: Option<AsciiMetadataValue>,
    operator: Option<AsciiMetadataValue>,
}

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        for (name, value) in [("authorization", &self.token), ("x-operator", &self.operator)] {
            value.clone().and_then(|value| request.metadata_mut().insert(name, value));
        }
        Ok(request)
    }
}

type Api = AdminClient<InterceptedService<Channel, Credentials>>;

async fn open(
    at: &str,
    fingerprint: Option<Fingerprint>,
    token: Option<String>,
    operator: Option<String>,
) -> Outcome<Api> {
    let token =
        token.map(|token| header("--token", format!("Bearer {}", token.trim()))).transpose()?;
    let operator =
        operator.map(|name| header("--operator", name.escape_default().to_string())).transpose()?;
    Ok(AdminClient::with_interceptor(
        connect(at, fingerprint).await?,
        Credentials { token, operator },
    ))
}

fn creation(area: String, setup: &Setup) -> CreateAreaRequest {
    CreateAreaRequest { area, setup: String::from_utf8_lossy(&setup.json()).into_owned() }
}

/// Creates the areas of a load test.
pub(crate) fn create_areas(args: &Loadtest, areas: &[AreaId], setup: &Setup) -> Outcome {
    hushnet_runtime::runtime().block_on(async {
        let (fingerprint, token) = (pinned_key_of(&args.url), args.admin_token.clone());
        let mut api = open(&args.admin_at, fingerprint, token, Some("loadtest".to_owned())).await?;
        for area in areas {
            api.create_area(creation(area.to_string(), setup)).await?;
        }
        Ok(())
    })
}

async fn download(chunks: tonic::Response<Streaming<SnapshotChunk>>) -> Outcome<Vec<u8>> {
    let (mut chunks, mut bytes) = (chunks.into_inner(), Vec::new());
    while let Some(chunk) = chunks.message().await? {
        bytes.extend_from_slice(&chunk.data);
    }
    Ok(bytes)
}

fn save(file: &Path, bytes: &[u8]) -> Outcome<tonic::Response<ActionResponse>> {
    files::write(file, bytes, 0o644)?;
    let outcome = format!("wrote {} bytes to {}", bytes.len(), file.display());
    Ok(tonic::Response::new(ActionResponse { outcome, ..ActionResponse::default() }))
}

pub(crate) fn run(args: Admin) -> Outcome {
    hushnet_runtime::runtime().block_on(call(args))
}

async fn call(Admin { at, fingerprint, token, operator, json, call }: Admin) -> Outcome {
    let mut api = open(&at, fingerprint, token, operator).await?;
    let out = Output { json };
    // The nodes that could not be reached, collected over all pages of a list.
    let mut unreachable = BTreeSet::new();
    let answer = match call {
        Call::Nodes => {
            let list = api.list_nodes(ListNodesRequest {}).await?.into_inner();
            return out.list(["nodes", "NodeInfo", NODES], &list.nodes, &list.unreachable);
        }
        Call::Areas { prefix } => {
            let mut request = ListAreasRequest {
                prefix: prefix.unwrap_or_default(),
                page_size: PAGE,
                page_token: String::new(),
            };
            let mut areas = Vec::new();
            loop {
                let page = api.list_areas(request.clone()).await?.into_inner();
                areas.extend(page.areas);
                unreachable.extend(page.unreachable);
                if page.next_page_token.is_empty() {
                    return out.list(
                        ["areas", "AreaInfo", AREAS],
                        &areas,
                        &Vec::from_iter(unreachable),
                    );
                }
                request.page_token = page.next_page_token;
            }
        }
        Call::Participants { who, area, role, lagging, fast_clock, limit } => {
            let role = role
                .and_then(|role| Role::from_str_name(&format!("ROLE_{}", role.to_uppercase())))
                .unwrap_or_default()
                .into();
            let who = who.unwrap_or_default();
            let area = area.unwrap_or_default();
            let mut all = Vec::new();
            let mut request = ListParticipantsRequest {
                area,
                role,
                who,
                lagging,
                fast_clock,
                ..Default::default()
            };
            loop {
                request.page_size = PAGE.min(limit - all.len() as u32);
                let page = api.list_participants(request.clone()).await?.into_inner();
                all.extend(page.participants);
                unreachable.extend(page.unreachable);
                if page.next_page_token.is_empty() || all.len() >= limit as usize {
                    if !page.next_page_token.is_empty() {
                        warn(format_args!("there may be more than these {limit}: raise --limit"));
                    }
                    return out.list(
                        ["participants", "Participant", PARTICIPANTS],
                        &all,
                        &Vec::from_iter(unreachable),
                    );
                }
                request.page_token = page.next_page_token;
            }
        }
        Call::Rollbacks(filter) => {
            return out
                .events(ROLLBACKS, api.list_rollbacks(ListEventsRequest::from(filter)).await?);
        }
        Call::Desyncs(filter) => {
            return out.events(EVENTS, api.list_desyncs(ListEventsRequest::from(filter)).await?);
        }
        Call::Events { filter, kinds, follow: false } => {
            return out.events(
                EVENTS,
                api.list_events(ListEventsRequest { kinds, ..filter.into() }).await?,
            );
        }
        Call::Events { filter, kinds, follow: true } => {
            let mut stream =
                api.watch_events(ListEventsRequest { kinds, ..filter.into() }).await?.into_inner();
            while let Some(event) = stream.message().await?.map(|event| json_of("Event", &event)) {
                let line =
                    if json { event.to_string() } else { table::cells(&event, EVENTS).join("  ") };
                if writeln!(io::stdout(), "{line}").is_err() {
                    break;
                }
            }
            return Ok(());
        }
        Call::Kick(target) => api.kick(ExpelRequest::from(target)).await?,
        Call::Ban(target) => api.ban(ExpelRequest::from(target)).await?,
        Call::Unban(target) => api.unban(ExpelRequest::from(target)).await?,
        Call::Pause { area } => api.pause_area(AreaRequest { area }).await?,
        Call::Resume { area } => api.resume_area(AreaRequest { area }).await?,
        Call::Start { area, when } => {
            let wait = humantime::parse_duration(&when)
                .map(|wait| wait.as_secs().try_into().unwrap_or(u32::MAX));
            api.schedule_start(ScheduleStartRequest {
                area,
                when: Some(wait.map_or(When::At(when), When::InSeconds)),
            })
            .await?
        }
        Call::Command { area, command, key } => {
            let key = key.unwrap_or_default();
            api.send_command(SendCommandRequest { area, json: command, key }).await?
        }
        Call::Delay { area, time } => {
            let delay_ms = time.as_millis().try_into().unwrap_or(u32::MAX);
            api.set_broadcast_delay(SetBroadcastDelayRequest { area, delay_ms }).await?
        }
        Call::Drain { node } => api.drain(DrainRequest { node }).await?,
        Call::Snapshot { area, file } => {
            files::check_writable(&file)?;
            save(&file, &download(api.download_snapshot(AreaRequest { area }).await?).await?)?
        }
        Call::Export { area, file } => {
            files::check_writable(&file)?;
            save(&file, &download(api.export_area(AreaRequest { area }).await?).await?)?
        }
        Call::Import { area, file } => {
            api.import_area(ImportAreaRequest {
                area,
                file: files::read_up_to(&file, hushnet_base::limits::EXPORT_BYTES)?.into(),
            })
            .await?
        }
        Call::Create { area, setup } => api.create_area(creation(area, &setup)).await?,
        Call::State { area } => {
            let state = download(api.download_state(AreaRequest { area }).await?).await?;
            let state: Value = serde_json::from_slice(&state).map_err(Failure::run)?;
            say(if json { format!("{state}") } else { format!("{state:#}") });
            return Ok(());
        }
        Call::Ballots { area, poll } => {
            let mut request = ListBallotsRequest { area, poll, ..Default::default() };
            let mut ballots = Vec::new();
            loop {
                let page = api.list_ballots(request.clone()).await?.into_inner();
                ballots.extend(page.ballots);
                if page.next_page_token.is_empty() {
                    return out.list(["ballots", "CastBallot", "player choice"], &ballots, &[]);
                }
                request.page_token = page.next_page_token;
            }
        }
        Call::Player { subject } => {
            let found = api.look_up_player(LookUpPlayerRequest { subject }).await?.into_inner();
            return out.show(json_of("LookUpPlayerResponse", &found), || vec![found.player], &[]);
        }
        Call::Reports { follow: true, ack } => return reports::follow(&mut api, ack, json).await,
        Call::Reports { ack, .. } => return reports::list(&mut api, ack, json).await,
    };
    out.action(answer.get_ref())
}
