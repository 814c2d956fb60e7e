//! What a standby does with its host's dispatches.

use hushnet_base::Moment;
use hushnet_proto::{Begin, Dispatch, Holding, dispatch::Kind};

use super::Coordinator;
use crate::cluster::{replica::Replica, shard::id_of};

impl Coordinator {
    pub(super) fn take_dispatch(&mut self, now: Moment, host: &str, dispatch: Dispatch) {
        let (session, serial) = (dispatch.session, dispatch.serial);
        let is_news =
            matches!(dispatch.kind, Some(Kind::News(_) | Kind::Begin(_) | Kind::Dismissed(_)));
        let refused = self.hold(now, host, dispatch).is_none();
        self.peers.answer(host, Holding { taken: 0, session, serial, refused });
        if is_news {
            self.review(now);
        }
    }

    /// Returns `None` if it does not hold the session, or no longer does.
    fn hold(&mut self, now: Moment, host: &str, dispatch: Dispatch) -> Option<()> {
        let Dispatch { shard: index, session, area, kind, .. } = dispatch;
        match kind {
            Some(Kind::News(lease)) => {
                self.take_news(now, lease);
                return Some(());
            }
            Some(Kind::Begin(begin)) => return self.begin(now, (host, session), begin),
            _ => {}
        }
        let (shard, delay) = (self.shards.get_mut(&index)?, self.settings.broadcast_delay);
        shard
            .session
            .as_ref()
            .filter(|(id, number, _)| (id.as_str(), *number) == (host, session))?;
        let replicas = &mut shard.replicas;
        match (kind, area.parse()) {
            (None, _) => {}
            (Some(Kind::Dismissed(_)), _) => (shard.session, *replicas) = Default::default(),
            (Some(Kind::Replica(wire)), Ok(area)) => {
                drop(replicas.insert(area, Replica::decode(wire, delay)?))
            }
            (Some(Kind::ReplicatedRun(sealed)), Ok(area)) => {
                replicas.get_mut(&area)?.append(sealed, delay)
            }
            (Some(Kind::Controls(set)), Ok(area)) => replicas.get_mut(&area)?.controls = set,
            (Some(Kind::Asleep(_)), Ok(area)) => drop(replicas.remove(&area)),
            _ => return None,
        }
        Some(())
    }

    fn begin(&mut self, now: Moment, (host, session): (&str, u64), begin: Begin) -> Option<()> {
        let (lease, awake) = (begin.lease?, begin.awake);
        let (index, epoch) = (lease.shard, lease.epoch);
        self.take_news(now, lease);
        let shard = self.shards.get_mut(&index)?;
        // A claim that is under way has ended its acks for good.
        if (shard.lease.epoch, id_of(&shard.lease.host)) != (epoch, Some(host))
            || shard.pending.is_some()
        {
            return None;
        }
        // The others stay until they are replaced, in case the host is lost meanwhile.
        shard.replicas.retain(|area, _| awake.iter().any(|name| name == area.as_str()));
        shard.session = Some((host.to_owned(), session, self.peers.inlet(host)));
        Some(())
    }
}
