//! Carries out operators' calls on this server's areas and on its outbox.

use std::time::Duration;

use bytes::Bytes;
use hushnet_base::{AreaId, ClientId, Error};
use hushnet_host::{AreaOrder, AreaQuery, Creation, OrderOutcome, QueryAnswer};
use hushnet_proto::{Ballot, Base, CastBallot, OrderReply, area_call::Kind, order};
use hushnet_sim::Setup;
use hushnet_store::SmallFile;
use tokio::task::spawn_blocking;

use crate::areas::{Areas, Reply, shutting_down};

/// The reply to an order that is invalid, so that a retry cannot succeed.
fn invalid(error: String) -> OrderReply {
    OrderReply { error, invalid: true, ..OrderReply::default() }
}

/// Reads the setup or the file of a call that creates an area. That can take a second.
async fn read_creation(
    read: impl FnOnce() -> Result<Creation, String> + Send + 'static,
) -> Result<AreaOrder, String> {
    spawn_blocking(read).await.map_err(|cause| cause.to_string())?.map(AreaOrder::Create)
}

impl Areas {
    /// The host's order for a call, or else what is wrong with the call.
    async fn order_of(&self, call: Kind, key: String) -> Result<AreaOrder, String> {
        Ok(match call {
            Kind::Snapshot(_) => AreaOrder::Wake,
            Kind::State(_) | Kind::Locate(_) => AreaOrder::WakeExisting,
            Kind::Pause(_) => AreaOrder::Pause,
            Kind::StartInMs(wait) => AreaOrder::StartIn(Duration::from_millis(wait)),
            Kind::BroadcastDelayMs(delay) => AreaOrder::Delay(Duration::from_millis(delay.into())),
            Kind::Command(json) => {
                AreaOrder::Command(self.settings.game.parse_command(&json)?, key)
            }
            Kind::Export(_) => AreaOrder::Query(AreaQuery::Export),
            Kind::Ballots(page) => AreaOrder::Query(AreaQuery::Ballots(page)),
            Kind::Create(json) => {
                let parse = move || json.parse().map_err(|error: Error| error.to_string());
                read_creation(move || parse().map(Creation::Setup)).await?
            }
            Kind::Import(file) => {
                let parse =
                    move || Base::from_file(&file).map(|base| Creation::Import(base.into()));
                read_creation(move || {
                    parse().map_err(|cause| format!("cannot import the file: {cause}"))
                })
                .await?
            }
        })
    }

    /// Carries out a call, if this server has the area's shard.
    pub async fn call_area(
        &self,
        id: AreaId,
        call: Kind,
        key: String,
    ) -> Result<OrderReply, String> {
        let is_hosted = self.host().read(|host| host.hosts(&id));
        let done = OrderReply { affected: is_hosted.into(), ..OrderReply::default() };
        if !is_hosted || matches!(call, Kind::Locate(_)) {
            return Ok(done);
        }
        let wants_json = matches!(call, Kind::State(_));
        let wants_snapshot = wants_json || matches!(call, Kind::Snapshot(_));
        let order = match self.order_of(call, key).await {
            Ok(order) => order,
            Err(cause) => return Ok(invalid(cause)),
        };
        let outcome =
            match self.call(|host, now, call| host.handle_order(now, call, &id, order)).await {
                Reply::Answered(outcome) => outcome,
                _ => OrderOutcome::Failed(shutting_down().reason),
            };
        // An area whose game has failed still has its last snapshot.
        match (outcome, self.get(&id).filter(|_| wants_snapshot)) {
            (OrderOutcome::Invalid(cause), _) => Ok(invalid(cause)),
            (OrderOutcome::NotHosted, _) => Ok(OrderReply::default()),
            (_, Some(area)) if wants_json => {
                let data = self.json_of(area.snapshot().message, area.setup.clone()).await?;
                Ok(OrderReply { data, ..done })
            }
            (_, Some(area)) => Ok(OrderReply { data: area.snapshot().message, ..done }),
            (OrderOutcome::Failed(cause), _) => Err(cause),
            (OrderOutcome::Done(_), _) if wants_snapshot => {
                Err(format!("the area {id} has just ended"))
            }
            (OrderOutcome::Done(tick), _) => Ok(OrderReply { tick, ..done }),
            (OrderOutcome::Answered(QueryAnswer::Export(base)), _) => {
                Ok(OrderReply { data: base.to_file().into(), ..done })
            }
            (OrderOutcome::Answered(QueryAnswer::Ballots(ballots)), _) => {
                let cast = |Ballot { voter, choice, .. }| CastBallot {
                    player: ClientId::from_number(voter).to_string(),
                    choice,
                };
                Ok(OrderReply { ballots: ballots.into_iter().map(cast).collect(), ..done })
            }
        }
    }

    async fn json_of(&self, snapshot: Bytes, setup: Setup) -> Result<Bytes, String> {
        let game = self.settings.game.clone();
        let json = spawn_blocking(move || game.load(snapshot, &setup)?.json()).await;
        json.map_err(|cause| cause.to_string())?.map(Bytes::from).map_err(|cause| cause.to_string())
    }

    /// Lists, reads or acknowledges reports.
    pub async fn call_outbox(&self, call: order::Kind) -> Result<OrderReply, Error> {
        let mut reply = OrderReply { affected: 1, ..OrderReply::default() };
        match call {
            order::Kind::ReadReports(wanted) => {
                for id in &wanted.ids {
                    reply.reports.extend(self.archive.read_report(id).await?);
                }
            }
            order::Kind::AcknowledgeReports(done) => self.archive.remove_reports(done.ids).await?,
            _ => reply.report_ids = self.archive.report_ids().await?,
        }
        Ok(reply)
    }
}
