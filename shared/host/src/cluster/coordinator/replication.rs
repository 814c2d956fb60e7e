//! The host's side of replication: bringing a standby up to date, naming it in the Lease, and
//! dismissing it.

use std::time::Duration;

use hushnet_base::{LinkId, Moment};
use hushnet_proto::{Begin, Pod, ReplicationAck, ReplicationMessage, replication_message::Kind};

use super::Coordinator;
use crate::cluster::shard::{Exclusion, Shard, StandbySession, id_of};

/// How long a host that has refused a session is not asked again.
const EXCLUSION_PERIOD: Duration = Duration::from_secs(2);

impl Coordinator {
    /// Keeps a session with each standby that the Lease may name, and with the one that is wanted.
    pub(super) fn maintain_sessions(&mut self, now: Moment, index: u32, wanted: Option<&str>) {
        let shard = self.shards.get_mut(&index).expect("the shard is known");
        let needed: Vec<_> =
            shard.standbys().chain([wanted]).flatten().map(str::to_owned).collect();
        let Some(hosting) = &mut shard.hosting else { return };
        hosting.excluded.take_if(|excluded| excluded.until <= now);
        hosting.standby_sessions.retain(|id, standby| {
            let linked = self.peers.outbound_link(id) == Some(standby.link);
            if linked && !needed.contains(id) {
                let session = standby.session;
                let kind = Some(Kind::Dismissed(true));
                self.peers.send(
                    id,
                    &ReplicationMessage {
                        shard: index,
                        session,
                        kind,
                        ..ReplicationMessage::default()
                    },
                );
            }
            linked && needed.contains(id)
        });
        for id in needed {
            let hosting = self.hosting(index).expect("this node hosts the shard, as checked above");
            let is_excluded = hosting.excluded.as_ref().is_some_and(|excluded| excluded.id == id);
            if !is_excluded
                && !hosting.standby_sessions.contains_key(&id)
                && let Some(link) = self.peers.outbound_link(&id)
            {
                self.begin_session(index, &id, link);
            }
        }
    }

    /// Sends a new standby a replica of every area. Only the last, empty message carries a serial
    /// number, so the standby acks nothing until it holds them all.
    fn begin_session(&mut self, index: u32, id: &str, link: LinkId) {
        let session = self.next_number();
        let Some(Shard { lease, hosting: Some(hosting), .. }) = self.shards.get_mut(&index) else {
            return;
        };
        hosting.serial += 1;
        let target = hosting.serial;
        let areas = hosting
            .areas
            .iter()
            .filter_map(|(area, hosted)| Some((area.to_string(), hosted.replica.as_ref()?)));
        let awake = areas.clone().map(|(area, _)| area).collect();
        let begin = (String::new(), Some(Kind::Begin(Begin { lease: Some(lease.clone()), awake })));
        let replicas = areas.map(|(area, replica)| (area, Some(Kind::Replica(replica.encode()))));
        for (area, kind) in [begin].into_iter().chain(replicas).chain([(String::new(), None)]) {
            let serial = if kind.is_none() { target } else { 0 };
            self.peers.send(id, &ReplicationMessage { shard: index, session, serial, area, kind });
        }
        hosting.standby_sessions.insert(
            id.to_owned(),
            StandbySession { link, session, acked: 0, target, required: false },
        );
    }

    pub(super) fn on_standby_ack(&mut self, now: Moment, id: &str, ack: ReplicationAck) {
        let found = self.shards.iter_mut().find_map(|(&index, shard)| {
            let hosting = shard.hosting.as_mut()?;
            let is_in_lease = id_of(&shard.lease.standby) == Some(id);
            (hosting.standby_sessions.get(id)?.session == ack.session).then_some((
                index,
                hosting,
                is_in_lease,
            ))
        });
        let Some((index, hosting, is_in_lease)) = found else { return };
        if ack.refused {
            hosting.standby_sessions.remove(id);
            hosting.excluded = Some(Exclusion { id: id.to_owned(), until: now + EXCLUSION_PERIOD });
        } else if let Some(standby) = hosting.standby_sessions.get_mut(id) {
            standby.acked = standby.acked.max(ack.serial.min(hosting.serial));
        }
        if is_in_lease { self.advance_all(now, index) } else { self.reconcile(now) }
    }

    /// Takes the next step toward a Lease that names `wanted` as the standby, or names none.
    ///
    /// Before the Lease changes, seals start to wait for the new standby too, or for storage if
    /// there is none. That way it holds everything that any client has seen by the time the Lease
    /// relies on it.
    pub(super) fn change_standby(&mut self, index: u32, wanted: Option<&Pod>) {
        let Some(hosting) = self.hosting(index) else { return };
        let ready = match wanted.map(|pod| hosting.standby_sessions.get_mut(&pod.id)) {
            Some(Some(standby)) => {
                if !standby.required && standby.acked >= standby.target {
                    standby.required = true;
                    standby.target = hosting.serial;
                }
                standby.required && standby.acked >= standby.target
            }
            Some(None) => false,
            None => {
                hosting.waits_for_storage = true;
                hosting
                    .areas
                    .values()
                    .all(|hosted| hosted.replica.is_none() || hosted.is_stored(hosted.released))
            }
        };
        if ready {
            self.propose(index, |lease| lease.standby = wanted.cloned());
        }
    }
}
