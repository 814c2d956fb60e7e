//! Takes each new link, and each operator's order, to its area.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use hushnet_directory::Directory;
use hushnet_proto::{AreaInfo, NodeInfo, Participant, Report, Standby, steer::Kind};
use hushnet_service::{Duty, Visitor};
use hushnet_sim::{AreaId, Game};
use hushnet_sync::{
    Closure, InvalidSetting,
    admission::{Admitted, ClientId, HELLO_TIMEOUT},
    cluster::{Standing, Steering, StewardMail},
    codec::encode_command,
    host::{AuthorityMail, SequencerMail},
    limits,
    relay::FanoutMail,
};

use crate::{
    area::{Area, stopped},
    areas::{Areas, Refusal},
};

pub(crate) struct Reception<G: Game> {
    pub areas: Arc<Areas<G>>,
    pub directory: Directory,
    /// The directory that knows the other shards.
    pub elsewhere: Option<String>,
}

impl<G: Game> Reception<G> {
    pub async fn take(self: Arc<Self>, visitor: Visitor) -> Result<(), Closure> {
        if let Admitted::Register(offer) = visitor.visit.purpose.clone() {
            if offer.shards > 0 {
                return Err(Closure::refused(
                    "this server hosts areas itself: shards need a directory",
                ));
            }
            return Box::pin(self.directory.keep(visitor, offer)).await;
        }
        if let Admitted::Enrol(enrol) = visitor.visit.purpose.clone() {
            return Box::pin(self.directory.enrol(visitor, enrol)).await;
        }
        let visit = &visitor.visit;
        visit.check_game(G::ID)?;
        if let Admitted::Standby(offer) = visit.purpose.clone() {
            Box::pin(self.take_standby(visitor, offer)).await;
            return Ok(());
        }
        // In a cluster the steward knows the host.
        if let Some(directory) =
            self.elsewhere.as_ref().filter(|_| self.areas.plan.cluster.is_none())
            && !self.areas.hosts(&visit.area)
        {
            return Err(Closure::moved(directory));
        }
        if matches!(visit.purpose, Admitted::Watch(_)) {
            self.directory.to_relay().map_or(Ok(()), Err)?;
        }
        let area = Box::pin(self.wake(&visit.area)).await;
        let wiring = area.map_err(|refusal| refusal.closure(&visit.area))?.wiring.clone();
        wiring.serve(visitor).await;
        Ok(())
    }

    /// An area can wait for its standby or for storage, but no client waits longer than this.
    async fn wake(&self, id: &AreaId) -> Result<Arc<Area>, Refusal> {
        let woken = tokio::time::timeout(HELLO_TIMEOUT, self.areas.wake(id)).await;
        woken.unwrap_or_else(|_| Err(Refusal::Elsewhere(Closure::hostless(id))))
    }

    async fn take_standby(&self, Visitor { link, reader, .. }: Visitor, offer: Standby) {
        let Areas { lines, steward, .. } = &*self.areas;
        let Some(id) = lines.accept(link, false) else { return };
        steward.deliver(StewardMail::Opened(id, offer)).await;
        lines.run(id, reader, |event| steward.deliver(StewardMail::Net(id, event))).await;
    }

    async fn order(self: Arc<Self>, id: AreaId, order: Kind) -> Result<Report, String> {
        if !self.areas.hosts(&id) {
            return Ok(Report::default());
        }
        let area = self.wake(&id).await.map_err(|refusal| match refusal {
            Refusal::Failed(error) => error.to_string(),
            Refusal::Elsewhere(closure) => closure.reason,
        })?;
        let (wiring, mut report) = (&area.wiring, Report { affected: 1, ..Report::default() });
        let within = |name, millis: u64, most| {
            let time = Duration::from_millis(millis);
            InvalidSetting::check(name, time, Duration::ZERO..=most)
                .map(|()| time)
                .map_err(|cause| cause.to_string())
        };
        let halt = |wait| {
            wiring.sequencer.post(SequencerMail::Halt(wait));
            wiring.tell_steward(|tenure| StewardMail::Steered(tenure, Steering::Halt(wait)));
        };
        match (order, area.failure()) {
            (Kind::Snapshot(_), _) => report.snapshot = area.snapshot().message,
            (_, Some(failure)) => return Err(stopped(&id, &failure).reason),
            (Kind::Pause(_), _) => halt(None),
            (Kind::StartInMs(wait), _) => {
                let wait =
                    within("the wait before the start", wait, Duration::from_secs(30 * 86_400))?;
                halt(Some(wait));
            }
            (Kind::BroadcastDelayMs(delay), _) => {
                let delay = within("the broadcast delay", delay.into(), limits::LONGEST_DELAY)?;
                wiring.relay.post(FanoutMail::Delay(delay));
                wiring.tell_steward(|tenure| StewardMail::Steered(tenure, Steering::Delay(delay)));
            }
            (Kind::Command(_), _) if area.commands_waiting() >= limits::PENDING_COMMANDS => {
                return Err(format!(
                    "{} commands wait for the area's next tick",
                    limits::PENDING_COMMANDS
                ));
            }
            (Kind::Command(json), _) => {
                let command = serde_json::from_str(&json)
                    .map_err(|cause| format!("that is no command of {}: {cause}", G::ID))?;
                let encoded = encode_command::<G>(&command).map_err(|cause| cause.to_string())?;
                wiring.authority.post(AuthorityMail::Command(encoded));
            }
        }
        Ok(report)
    }
}

impl<G: Game> Duty for Reception<G> {
    fn describe(&self) -> NodeInfo {
        let ((watchers, capacity), plan) = (self.areas.audience.load(), &self.areas.plan);
        let Standing { hosted, backed } = self.areas.standing();
        let exposed =
            hosted.values().filter(|(_, standby)| standby.is_none() && plan.cluster.is_some());
        NodeInfo {
            role: if self.elsewhere.is_some() { "area" } else { "serve" }.to_owned(),
            shards: hosted.keys().copied().collect(),
            shard_count: plan.shards(),
            standby_shards: backed as u32,
            exposed_shards: exposed.count() as u32,
            areas: self.areas.count() as u32,
            watchers: watchers as u32,
            watcher_capacity: capacity as u32,
            ..NodeInfo::default()
        }
    }

    fn others(&self) -> Vec<String> {
        self.directory.others()
    }

    fn areas(&self) -> Vec<AreaInfo> {
        self.areas.describe()
    }

    fn describe_player(&self, area: &AreaId, client: ClientId, participant: &mut Participant) {
        self.areas.get(area).inspect(|area| area.describe_player(client, participant));
    }

    fn steer(
        self: Arc<Self>,
        area: AreaId,
        order: Kind,
    ) -> BoxFuture<'static, Result<Report, String>> {
        Box::pin(self.order(area, order))
    }

    fn drain(self: Arc<Self>, _: Duration) -> BoxFuture<'static, ()> {
        Box::pin(async move { self.areas.drain().await })
    }
}
