//! The calls of the admin API.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::stream::{self, BoxStream, StreamExt};
use hushnet_base::{ClientId, printable};
use hushnet_node::{NodeState, page_size};
use hushnet_proto::{order::Kind, *};
use hushnet_protocol::client_of_subject;
use hushnet_transport::Dialer;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Code, Request, Response, Status};

use crate::{
    Tokens,
    fleet::Fleet,
    generated::admin_server::Admin,
    reports::{self, REPORTS_PER_CALL},
    tokens::Permission,
};

/// How many calls of each [`Pool`] may run at once. Each call may open a link to every node.
const CALLS_PER_POOL: usize = 32;
/// How often a stream polls the nodes for new events or reports.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const CHUNK_BYTES: usize = 1 << 20;
/// The most ballots in one page.
const BALLOTS_PER_PAGE: u32 = 10_000;

type Answer<T> = Result<Response<T>, Status>;
type Chunks = BoxStream<'static, Result<SnapshotChunk, Status>>;

pub(crate) struct Api {
    node_state: Arc<NodeState>,
    dialer: Dialer,
    tokens: Tokens,
    calls: Arc<Semaphore>,
    area_orders: Arc<Semaphore>,
    streams: Arc<Semaphore>,
}

/// Which limit a call counts against. Slow calls have their own, so that they hold up no others.
#[derive(Clone, Copy)]
enum Pool {
    /// Calls beyond the limit wait for their turn.
    Calls,
    /// Orders for an area, which wait until their change is durable. Those beyond the limit wait
    /// for their turn too.
    AreaOrders,
    /// A stream may never end, so one beyond the limit is refused.
    Streams,
}

/// A call that has been authorized, and has a place in its pool.
struct Call<T> {
    request: T,
    fleet: Fleet,
    _permit: OwnedSemaphorePermit,
}

fn events_by_time(replies: Vec<(String, OrderReply)>) -> Vec<Event> {
    let mut events: Vec<_> = replies.into_iter().flat_map(|(_, reply)| reply.events).collect();
    events.sort_by(|a, b| a.time.cmp(&b.time));
    events
}

impl Api {
    pub fn new(node_state: Arc<NodeState>, dialer: Dialer, tokens: Tokens) -> Self {
        let pool = || Arc::new(Semaphore::new(CALLS_PER_POOL));
        Self { node_state, dialer, tokens, calls: pool(), area_orders: pool(), streams: pool() }
    }

    async fn permit(&self, pool: Pool) -> Result<OwnedSemaphorePermit, Status> {
        let permit = match pool {
            Pool::Calls => self.calls.clone().acquire_owned().await.ok(),
            Pool::AreaOrders => self.area_orders.clone().acquire_owned().await.ok(),
            Pool::Streams => self.streams.clone().try_acquire_owned().ok(),
        };
        permit
            .ok_or_else(|| Status::resource_exhausted(format!("{CALLS_PER_POOL} streams are open")))
    }

    /// Checks the caller's token, takes a place in `pool`, and finds the event's nodes.
    async fn begin<T: std::fmt::Debug>(
        &self,
        name: &str,
        request: Request<T>,
        permission: Permission,
        pool: Pool,
    ) -> Result<Call<T>, Status> {
        let operator = self.tokens.check(&request, permission).inspect_err(|status| {
            if let Some(from) = request.remote_addr() {
                let reason = format!("the admin call {name}: {}", status.message());
                self.node_state.event_log.record_refusal("", String::new(), from, &reason);
            }
        })?;
        let _permit = self.permit(pool).await?;
        let request = request.into_inner();
        if permission == Permission::Write {
            tracing::info!(call = name, operator, ?request, "an operator made an admin call");
        }
        Ok(Call {
            request,
            fleet: Fleet::discover(&self.node_state, &self.dialer, operator).await?,
            _permit,
        })
    }

    async fn events(
        &self,
        name: &str,
        request: Request<ListEventsRequest>,
        kinds: &[EventKind],
    ) -> Answer<ListEventsResponse> {
        let mut call = self.begin(name, request, Permission::Read, Pool::Calls).await?;
        if !kinds.is_empty() {
            call.request.kinds = kinds.iter().map(|&kind| kind.into()).collect();
        }
        let order = Kind::Events(EventsOrder { filter: Some(call.request.clone()), after: 0 });
        let mut events = events_by_time(call.fleet.ask(|_| Some(order.clone())).await?);
        events.drain(..events.len().saturating_sub(page_size(call.request.limit, 50)));
        Ok(Response::new(ListEventsResponse { events, unreachable: call.fleet.unreachable }))
    }

    /// Sends a kick, ban or unban to all nodes. `outcome` words the answer from the total that they
    /// report as affected, or returns `None` if the client was not found.
    async fn expel(
        &self,
        name: &str,
        request: Request<ExpelRequest>,
        order: fn(ExpelRequest) -> Kind,
        outcome: fn(u32) -> Option<String>,
    ) -> Answer<ActionResponse> {
        let mut call = self.begin(name, request, Permission::Write, Pool::Calls).await?;
        let replies = call.fleet.ask(|_| Some(order(call.request.clone()))).await?;
        let outcome = outcome(replies.iter().map(|(_, reply)| reply.affected).sum());
        let outcome = outcome.ok_or_else(|| not_found("no node knows that client", &call.fleet))?;
        Ok(Response::new(ActionResponse {
            outcome,
            unreachable: call.fleet.unreachable,
            tick: None,
        }))
    }

    /// Sends an order for an area to all nodes, of which only the area's host acts. Returns the
    /// area's name and the host's reply.
    async fn order_area<T: std::fmt::Debug>(
        &self,
        name: &str,
        request: Request<T>,
        order: impl FnOnce(T) -> Result<AreaCall, Status>,
    ) -> Result<(String, OrderReply), Status> {
        let Call { request, mut fleet, _permit } =
            self.begin(name, request, Permission::Write, Pool::AreaOrders).await?;
        let order = order(request)?;
        let area = order.area.clone();
        let reply = fleet.ask_one(Kind::AreaCall(order)).await?;
        let reply =
            reply.ok_or_else(|| not_found(&format!("no node hosts the area {area}"), &fleet))?;
        Ok((area, reply))
    }

    /// Streams the data with which an area's host answers a call.
    async fn download(
        &self,
        name: &str,
        request: Request<AreaRequest>,
        call: area_call::Kind,
    ) -> Answer<Chunks> {
        let (_, OrderReply { data, .. }) =
            self.order_area(name, request, |r| Ok(area_order(r.area, call))).await?;
        let chunks = data.chunks(CHUNK_BYTES);
        let chunks: Vec<_> =
            chunks.map(|it| Ok(SnapshotChunk { data: data.slice_ref(it) })).collect();
        Ok(Response::new(stream::iter(chunks).boxed()))
    }

    /// Creates an area from a setup or a file, which is too long for the log.
    async fn upload<T>(
        &self,
        name: &str,
        request: Request<T>,
        split: impl FnOnce(T) -> (String, area_call::Kind),
    ) -> Result<String, Status> {
        let (metadata, extensions, request) = request.into_parts();
        let (area, call) = split(request);
        let request =
            Request::from_parts(metadata, extensions, AreaRequest { area: printable(&area) });
        Ok(self.order_area(name, request, |_| Ok(area_order(area, call))).await?.0)
    }
}

/// Fetches the events since the previous poll. A node's first answer has no events, and only sets
/// its cursor.
async fn poll_events(
    call: &mut Call<ListEventsRequest>,
    cursors: &mut BTreeMap<String, u64>,
) -> Result<Vec<Event>, Status> {
    call.fleet.unreachable.clear();
    call.fleet.refresh().await?;
    let after = |node: &str| cursors.get(node).copied().unwrap_or(u64::MAX);
    let order = |node: &str| {
        Some(Kind::Events(EventsOrder { filter: Some(call.request.clone()), after: after(node) }))
    };
    let replies = call.fleet.ask(order).await?;
    let nodes = call.fleet.addresses();
    cursors.extend(replies.iter().map(|(node, reply)| (node.clone(), reply.cursor)));
    cursors.retain(|node, _| nodes.contains(node));
    Ok(events_by_time(replies))
}

/// `NOT_FOUND` if every node has answered, and otherwise `UNAVAILABLE`.
fn not_found(what: &str, fleet: &Fleet) -> Status {
    match &fleet.unreachable[..] {
        [] => Status::not_found(what),
        some => {
            Status::unavailable(format!("{what}, but some did not answer: {}", some.join("; ")))
        }
    }
}

fn done(outcome: String) -> Answer<ActionResponse> {
    Ok(Response::new(ActionResponse { outcome, ..ActionResponse::default() }))
}

/// An order for an area, with no idempotency key.
fn area_order(area: String, kind: area_call::Kind) -> AreaCall {
    AreaCall { area, kind: Some(kind), key: String::new() }
}

fn wait_until(when: Option<schedule_start_request::When>) -> Result<Duration, Status> {
    match when.ok_or_else(|| Status::invalid_argument("say when to start"))? {
        schedule_start_request::When::InSeconds(seconds) => Ok(Duration::from_secs(seconds.into())),
        schedule_start_request::When::At(text) => {
            let at = humantime::parse_rfc3339(&text).map_err(|_| {
                Status::invalid_argument(
                    "write a wait like 5m, or a time in UTC like 2030-01-31T20:00:00Z",
                )
            })?;
            at.duration_since(SystemTime::now())
                .map_err(|_| Status::invalid_argument("that time has passed"))
        }
    }
}

#[tonic::async_trait]
impl Admin for Api {
    type WatchEventsStream = BoxStream<'static, Result<Event, Status>>;
    type WatchReportsStream = BoxStream<'static, Result<Report, Status>>;
    type DownloadSnapshotStream = Chunks;
    type DownloadStateStream = Chunks;
    type ExportAreaStream = Chunks;

    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Answer<ListNodesResponse> {
        let mut call = self.begin("ListNodes", request, Permission::Read, Pool::Calls).await?;
        let replies = call.fleet.ask(|_| Some(Kind::Describe(call.request))).await?;
        let nodes = replies.into_iter().filter_map(|(_, reply)| reply.node).collect();
        Ok(Response::new(ListNodesResponse { nodes, unreachable: call.fleet.unreachable }))
    }

    async fn list_areas(&self, request: Request<ListAreasRequest>) -> Answer<ListAreasResponse> {
        let mut call = self.begin("ListAreas", request, Permission::Read, Pool::Calls).await?;
        let replies = call.fleet.ask(|_| Some(Kind::Areas(call.request.clone()))).await?;
        let mut merged = BTreeMap::<String, AreaInfo>::new();
        for area in replies.into_iter().flat_map(|(_, reply)| reply.areas) {
            let known = merged.entry(area.name.clone()).or_default();
            let watchers = known.watchers + area.watchers;
            let flush_interval_ms = known.flush_interval_ms.max(area.flush_interval_ms);
            *known = AreaInfo {
                watchers,
                flush_interval_ms,
                ..if known.node.is_empty() { area } else { known.clone() }
            };
        }
        let size = page_size(call.request.page_size, 100);
        let count = merged.len();
        let mut areas: Vec<_> = merged.into_values().take(size).collect();
        for area in areas.iter_mut().filter(|area| area.state.is_empty()) {
            area.state = "no host".to_owned();
        }
        let next_page_token =
            if count > size { areas[size - 1].name.clone() } else { String::new() };
        Ok(Response::new(ListAreasResponse {
            areas,
            next_page_token,
            unreachable: call.fleet.unreachable,
        }))
    }

    /// A page token is a node's address, and the serial number of the last link that was listed
    /// there.
    async fn list_participants(
        &self,
        request: Request<ListParticipantsRequest>,
    ) -> Answer<ListParticipantsResponse> {
        let Call { request, mut fleet, _permit } =
            self.begin("ListParticipants", request, Permission::Read, Pool::Calls).await?;
        let token =
            request.page_token.rsplit_once('/').filter(|(_, serial)| serial.parse::<u64>().is_ok());
        let token = token.or(request.page_token.is_empty().then_some(("", "")));
        let (first, serial) =
            token.ok_or_else(|| Status::invalid_argument("that is not a valid page token"))?;
        let size = page_size(request.page_size, 100);
        let mut response = ListParticipantsResponse::default();
        for node in fleet.addresses().into_iter().filter(|node| node.as_str() >= first) {
            let page_size = (size - response.participants.len()) as u32;
            let page_token = if node == first { serial } else { "" }.to_owned();
            let order = Kind::Participants(ListParticipantsRequest {
                page_size,
                page_token,
                ..request.clone()
            });
            let Some((_, reply)) =
                fleet.ask(|address| (address == node).then(|| order.clone())).await?.pop()
            else {
                continue;
            };
            response.participants.extend(reply.participants);
            if response.participants.len() >= size {
                response.next_page_token = format!("{node}/{}", reply.cursor);
                break;
            }
        }
        Ok(Response::new(ListParticipantsResponse { unreachable: fleet.unreachable, ..response }))
    }

    async fn list_rollbacks(
        &self,
        request: Request<ListEventsRequest>,
    ) -> Answer<ListEventsResponse> {
        self.events("ListRollbacks", request, &[EventKind::Rollback]).await
    }

    async fn list_desyncs(
        &self,
        request: Request<ListEventsRequest>,
    ) -> Answer<ListEventsResponse> {
        self.events("ListDesyncs", request, &[EventKind::Desync, EventKind::Recovery]).await
    }

    async fn list_events(&self, request: Request<ListEventsRequest>) -> Answer<ListEventsResponse> {
        self.events("ListEvents", request, &[]).await
    }

    async fn watch_events(
        &self,
        request: Request<ListEventsRequest>,
    ) -> Answer<Self::WatchEventsStream> {
        let mut call = self.begin("WatchEvents", request, Permission::Read, Pool::Streams).await?;
        call.request.limit = u32::MAX;
        let mut cursors = BTreeMap::new();
        poll_events(&mut call, &mut cursors).await?;
        let batches = stream::unfold((call, cursors), move |(mut call, mut cursors)| async move {
            tokio::time::sleep(POLL_INTERVAL).await;
            let batch = poll_events(&mut call, &mut cursors).await;
            let batch = batch.map_or_else(
                |status| vec![Err(status)],
                |events| events.into_iter().map(Ok).collect(),
            );
            Some((stream::iter(batch), (call, cursors)))
        });
        Ok(Response::new(batches.flatten().boxed()))
    }

    async fn kick(&self, request: Request<ExpelRequest>) -> Answer<ActionResponse> {
        self.expel("Kick", request, Kind::Kick, |links| {
            (links > 0).then(|| format!("kicked: links closed: {links}"))
        })
        .await
    }

    async fn ban(&self, request: Request<ExpelRequest>) -> Answer<ActionResponse> {
        self.expel("Ban", request, Kind::Ban, |links| {
            Some(format!("banned: links closed: {links}"))
        })
        .await
    }

    async fn unban(&self, request: Request<ExpelRequest>) -> Answer<ActionResponse> {
        self.expel("Unban", request, Kind::Unban, |nodes| {
            (nodes > 0).then(|| "unbanned".to_owned())
        })
        .await
    }

    async fn pause_area(&self, request: Request<AreaRequest>) -> Answer<ActionResponse> {
        let (area, _) = self
            .order_area("PauseArea", request, |r| {
                Ok(area_order(r.area, area_call::Kind::Pause(true)))
            })
            .await?;
        done(format!("{area} is paused"))
    }

    async fn resume_area(&self, request: Request<AreaRequest>) -> Answer<ActionResponse> {
        let (area, _) = self
            .order_area("ResumeArea", request, |r| {
                Ok(area_order(r.area, area_call::Kind::StartInMs(0)))
            })
            .await?;
        done(format!("{area} is running"))
    }

    async fn schedule_start(
        &self,
        request: Request<ScheduleStartRequest>,
    ) -> Answer<ActionResponse> {
        let order = |r: ScheduleStartRequest| {
            Ok(area_order(
                r.area,
                area_call::Kind::StartInMs(wait_until(r.when)?.as_millis() as u64),
            ))
        };
        let (area, _) = self.order_area("ScheduleStart", request, order).await?;
        done(format!("{area} waits for its start"))
    }

    async fn send_command(&self, request: Request<SendCommandRequest>) -> Answer<ActionResponse> {
        let order = |SendCommandRequest { area, json, key }| {
            Ok(AreaCall { area, kind: Some(area_call::Kind::Command(json)), key })
        };
        let (area, OrderReply { tick, .. }) =
            self.order_area("SendCommand", request, order).await?;
        let when = tick.map(|tick| format!(" at tick {tick}")).unwrap_or_default();
        let outcome = format!("{area} applies the command{when}");
        Ok(Response::new(ActionResponse { outcome, tick, unreachable: Vec::new() }))
    }

    async fn set_broadcast_delay(
        &self,
        request: Request<SetBroadcastDelayRequest>,
    ) -> Answer<ActionResponse> {
        let (area, _) = self
            .order_area("SetBroadcastDelay", request, |r| {
                Ok(area_order(r.area, area_call::Kind::BroadcastDelayMs(r.delay_ms)))
            })
            .await?;
        done(format!("{area} has the new delay on its host"))
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Answer<ActionResponse> {
        let Call { request, mut fleet, _permit } =
            self.begin("Drain", request, Permission::Write, Pool::Calls).await?;
        if fleet.ask_one(Kind::Drain(request.clone())).await?.is_none() {
            return Err(not_found(&format!("no node has the address {}", request.node), &fleet));
        }
        done(format!("{} is draining, and will exit", request.node))
    }

    async fn download_snapshot(&self, request: Request<AreaRequest>) -> Answer<Chunks> {
        self.download("DownloadSnapshot", request, area_call::Kind::Snapshot(true)).await
    }

    async fn download_state(&self, request: Request<AreaRequest>) -> Answer<Chunks> {
        self.download("DownloadState", request, area_call::Kind::State(true)).await
    }

    async fn export_area(&self, request: Request<AreaRequest>) -> Answer<Chunks> {
        self.download("ExportArea", request, area_call::Kind::Export(true)).await
    }

    async fn create_area(&self, request: Request<CreateAreaRequest>) -> Answer<ActionResponse> {
        let split = |r: CreateAreaRequest| (r.area, area_call::Kind::Create(r.setup));
        done(format!(
            "{} is ready, with this setup",
            self.upload("CreateArea", request, split).await?
        ))
    }

    async fn import_area(&self, request: Request<ImportAreaRequest>) -> Answer<ActionResponse> {
        let split = |r: ImportAreaRequest| (r.area, area_call::Kind::Import(r.file));
        done(format!("{} is imported", self.upload("ImportArea", request, split).await?))
    }

    /// A page token is the first voter of the page.
    async fn list_ballots(
        &self,
        request: Request<ListBallotsRequest>,
    ) -> Answer<ListBallotsResponse> {
        let size = match request.get_ref().page_size {
            0 => BALLOTS_PER_PAGE,
            size => size.min(BALLOTS_PER_PAGE),
        };
        let order = |ListBallotsRequest { area, poll, page_token, .. }| {
            let from = ClientId::parse(&page_token).map(ClientId::number);
            let from = from.or(page_token.is_empty().then_some(0));
            let from =
                from.ok_or_else(|| Status::invalid_argument("that is not a valid page token"))?;
            Ok(area_order(
                area,
                area_call::Kind::Ballots(BallotsQuery { poll, from, limit: size + 1 }),
            ))
        };
        let mut ballots = self.order_area("ListBallots", request, order).await?.1.ballots;
        let next = (ballots.len() > size as usize).then(|| ballots.pop()).flatten();
        let next_page_token = next.map(|ballot| ballot.player).unwrap_or_default();
        Ok(Response::new(ListBallotsResponse { ballots, next_page_token }))
    }

    async fn look_up_player(
        &self,
        request: Request<LookUpPlayerRequest>,
    ) -> Answer<LookUpPlayerResponse> {
        let call = self.begin("LookUpPlayer", request, Permission::Read, Pool::Calls).await?;
        let player = client_of_subject(&call.request.subject).to_string();
        Ok(Response::new(LookUpPlayerResponse { player }))
    }

    /// A page token is the id of the first report of the page.
    async fn list_reports(
        &self,
        request: Request<ListReportsRequest>,
    ) -> Answer<ListReportsResponse> {
        let Call { request, mut fleet, _permit } =
            self.begin("ListReports", request, Permission::Read, Pool::Calls).await?;
        let mut page = reports::list(&mut fleet).await?.split_off(&request.page_token);
        let next = page.keys().nth(REPORTS_PER_CALL).cloned();
        page.retain(|id, _| next.as_ref().is_none_or(|next| id < next));
        let reports = reports::read(&mut fleet, &page).await?;
        let next_page_token = next.unwrap_or_default();
        Ok(Response::new(ListReportsResponse {
            reports,
            next_page_token,
            unreachable: fleet.unreachable,
        }))
    }

    async fn watch_reports(
        &self,
        request: Request<WatchReportsRequest>,
    ) -> Answer<Self::WatchReportsStream> {
        let call = self.begin("WatchReports", request, Permission::Read, Pool::Streams).await?;
        let start = (call, reports::Follower::default());
        let batches = stream::unfold(start, |(mut call, mut follower)| async move {
            if follower.is_up_to_date() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            let batch = match follower.poll(&mut call.fleet).await {
                Ok(reports) => reports.into_iter().map(Ok).collect(),
                // A host that is starting, stopping or cut off from its storage does not end the
                // stream. Its reports are listed again.
                Err(status) if status.code() == Code::Aborted => Vec::new(),
                Err(status) => vec![Err(status)],
            };
            Some((stream::iter(batch), (call, follower)))
        });
        Ok(Response::new(batches.flatten().boxed()))
    }

    async fn acknowledge_reports(
        &self,
        request: Request<AcknowledgeReportsRequest>,
    ) -> Answer<ActionResponse> {
        let Call { request, mut fleet, _permit } =
            self.begin("AcknowledgeReports", request, Permission::Write, Pool::Calls).await?;
        let count = request.ids.len();
        if count > REPORTS_PER_CALL {
            let cause = format!("one call acknowledges at most {REPORTS_PER_CALL} reports");
            return Err(Status::invalid_argument(cause));
        }
        let order = Kind::AcknowledgeReports(ReportIds { ids: request.ids });
        let replies = fleet.ask(|_| Some(order.clone())).await?;
        if replies.iter().all(|(_, reply)| reply.affected == 0) {
            return Err(Status::unavailable("no area host has answered"));
        }
        let outcome = format!("reports acknowledged: {count}");
        Ok(Response::new(ActionResponse { outcome, unreachable: fleet.unreachable, tick: None }))
    }
}
