//! The standby's side of replication: applying and acking the host's replication messages.

use hushnet_base::Moment;
use hushnet_proto::{Begin, ReplicationAck, ReplicationMessage, replication_message::Kind};

use super::Coordinator;
use crate::cluster::{
    replica::Replica,
    shard::{HostSession, id_of},
};

impl Coordinator {
    pub(super) fn on_replication(&mut self, now: Moment, host: &str, message: ReplicationMessage) {
        let (session, serial) = (message.session, message.serial);
        let affects_placement = matches!(
            message.kind,
            Some(Kind::LeaseUpdate(_) | Kind::Begin(_) | Kind::Dismissed(_))
        );
        let refused = self.apply_replication(now, host, message).is_none();
        self.peers.ack(host, ReplicationAck { received_bytes: 0, session, serial, refused });
        if affects_placement {
            self.reconcile(now);
        }
    }

    /// Applies a replication message. Returns `None` to refuse it, because it belongs to no current
    /// session or cannot be applied.
    fn apply_replication(
        &mut self,
        now: Moment,
        host: &str,
        message: ReplicationMessage,
    ) -> Option<()> {
        let ReplicationMessage { shard: index, session, area, kind, .. } = message;
        match kind {
            Some(Kind::LeaseUpdate(lease)) => {
                self.learn_if_newer(now, lease);
                return Some(());
            }
            Some(Kind::Begin(begin)) => return self.begin(now, (host, session), begin),
            _ => {}
        }
        let shard = self.shards.get_mut(&index)?;
        let delay = self.settings.broadcast_delay;
        shard
            .session
            .as_ref()
            .filter(|current| current.host == host && current.number == session)?;
        let replicas = &mut shard.replicas;
        match (kind, area.parse()) {
            (None, _) => {}
            (Some(Kind::Dismissed(_)), _) => {
                shard.session = None;
                replicas.clear();
            }
            (Some(Kind::Replica(wire)), Ok(area)) => {
                drop(replicas.insert(area, Replica::decode(wire, delay)?))
            }
            (Some(Kind::ReplicatedRun(run)), Ok(area)) => {
                replicas.get_mut(&area)?.append(run, delay)
            }
            (Some(Kind::Controls(controls)), Ok(area)) => {
                replicas.get_mut(&area)?.set_controls(controls)
            }
            (Some(Kind::Asleep(_)), Ok(area)) => drop(replicas.remove(&area)),
            _ => return None,
        }
        Some(())
    }

    fn begin(&mut self, now: Moment, (host, session): (&str, u64), begin: Begin) -> Option<()> {
        let lease = begin.lease?;
        let awake = begin.awake;
        let (index, epoch) = (lease.shard, lease.epoch);
        self.learn_if_newer(now, lease);
        let shard = self.shards.get_mut(&index)?;
        // Only the shard's current host may begin a session. A standby whose claim on the shard is
        // in flight must never ack to that host again.
        if (shard.lease.epoch, id_of(&shard.lease.host)) != (epoch, Some(host))
            || shard.pending.is_some()
        {
            return None;
        }
        // The replicas of the awake areas are kept until new ones replace them, in case the host is
        // lost meanwhile.
        shard.replicas.retain(|area, _| awake.iter().any(|name| name == area.as_str()));
        shard.session = Some(HostSession {
            host: host.to_owned(),
            number: session,
            link: self.peers.inbound_link(host),
        });
        Some(())
    }
}
