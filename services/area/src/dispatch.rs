//! Dispatches each new link, and each operator's order, to its area.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::BoxFuture;
use hushnet_base::{AreaId, ClientId, CloseReason};
use hushnet_directory::Directory;
use hushnet_host::{
    cluster::{ClusterStatus, CoordinatorInput},
    server::{Host, HostInput},
};
use hushnet_node::{IncomingLink, NodeRole};
use hushnet_proto::{AreaInfo, NodeInfo, OrderReply, Participant, Standby, area_call::Kind, order};
use hushnet_protocol::admission::LinkPurpose;

use crate::areas::{Areas, Reply};

pub(crate) struct Dispatcher {
    pub areas: Arc<Areas>,
    pub directory: Directory,
}

impl Dispatcher {
    pub async fn serve(self: Arc<Self>, incoming: IncomingLink) -> Result<(), CloseReason> {
        if let LinkPurpose::Register(offer) = incoming.request.purpose.clone() {
            if offer.shards > 0 {
                return Err(CloseReason::refused(
                    "this server hosts areas itself: shards need a directory",
                ));
            }
            return Box::pin(self.directory.serve_registration(incoming, offer)).await;
        }
        if let LinkPurpose::Enrol(enrol) = incoming.request.purpose.clone() {
            return Box::pin(self.directory.serve_lobby_client(incoming, enrol)).await;
        }
        if matches!(incoming.request.purpose, LinkPurpose::Watch(_)) {
            incoming.request.check_game(self.areas.settings.game.id())?;
            self.directory.to_relay().map_or(Ok(()), Err)?;
        }
        match Box::pin(
            self.areas.call(|host, now, call| host.handle_link(now, call, &incoming.request)),
        )
        .await
        {
            Reply::Admitted(area) => {
                area.io.serve(incoming).await;
                self.areas.mailbox.post(HostInput::LinkClosed(area.io.assignment.clone()));
            }
            Reply::Standby(offer) => Box::pin(self.serve_standby(incoming, offer)).await,
            Reply::Refused(close_reason) => return Err(close_reason),
            Reply::Answered(_) => unreachable!("only an order gets this reply"),
        }
        Ok(())
    }

    async fn serve_standby(&self, IncomingLink { link, reader, .. }: IncomingLink, offer: Standby) {
        let Areas { links, mailbox, .. } = &*self.areas;
        let Some(id) = links.accept(link, false) else { return };
        let deliver = |input| mailbox.deliver(HostInput::Coordinator(input));
        deliver(CoordinatorInput::Opened(id, offer)).await;
        links.run(id, reader, |event| deliver(CoordinatorInput::Net(id, event))).await;
    }
}

impl NodeRole for Dispatcher {
    fn describe(&self) -> NodeInfo {
        let (watchers, capacity) = self.areas.audience.load();
        let settings = &self.areas.settings;
        let ClusterStatus { hosted, standby_shards } = self.areas.host().read(Host::cluster_status);
        let areas = self.areas.running.lock().len() as u32;
        let exposed =
            hosted.values().filter(|(_, standby)| standby.is_none() && settings.cluster.is_some());
        NodeInfo {
            role: if settings.directory().is_some() { "area" } else { "serve" }.to_owned(),
            shards: hosted.keys().copied().collect(),
            shard_count: settings.shards(),
            standby_shards: standby_shards as u32,
            exposed_shards: exposed.count() as u32,
            areas,
            unacknowledged_reports: self.areas.report_backlog.load(Relaxed),
            watchers: watchers as u32,
            watcher_capacity: capacity as u32,
            ..NodeInfo::default()
        }
    }

    fn registered_nodes(&self) -> Vec<String> {
        self.directory.registered_nodes()
    }

    fn areas(&self) -> Vec<AreaInfo> {
        self.areas.describe()
    }

    fn describe_player(&self, area: &AreaId, client: ClientId, participant: &mut Participant) {
        if let Some(area) = self.areas.get(area) {
            area.describe_player(client, participant);
        }
    }

    fn unseat_banned(&self) {
        let running = self.areas.running.lock().clone();
        running.values().for_each(|area| area.unseat_banned(&self.areas.node_state));
    }

    fn unready(&self) -> Option<&'static str> {
        self.areas.host().read(Host::unready)
    }

    fn handle_area_call(
        self: Arc<Self>,
        area: AreaId,
        order: Kind,
        key: String,
    ) -> BoxFuture<'static, Result<OrderReply, String>> {
        Box::pin(async move { self.areas.call_area(area, order, key).await })
    }

    fn handle_outbox_call(
        self: Arc<Self>,
        call: order::Kind,
    ) -> BoxFuture<'static, Result<OrderReply, String>> {
        Box::pin(
            async move { self.areas.call_outbox(call).await.map_err(|error| error.to_string()) },
        )
    }

    fn drain(self: Arc<Self>, _: Duration) -> BoxFuture<'static, ()> {
        Box::pin(async move { self.areas.drain().await })
    }
}
