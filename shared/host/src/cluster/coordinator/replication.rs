//! How a host brings a standby up to date, records it in the Lease, and lets it go.

use std::time::Duration;

use hushnet_base::{LinkId, Moment};
use hushnet_proto::{Begin, Dispatch, Holding, Pod, dispatch::Kind};

use super::Coordinator;
use crate::cluster::shard::{Shard, StandbySession, id_of};

/// How long a host that has refused a session is not asked again.
const SHUNNED: Duration = Duration::from_secs(2);

impl Coordinator {
    /// Keeps a session with each standby that the Lease may name, and with the one that is wanted.
    pub(super) fn tend_ties(&mut self, now: Moment, index: u32, wanted: Option<&str>) {
        let shard = self.shards.get_mut(&index).expect("only known shards are tended");
        let needed: Vec<_> =
            shard.standbys().chain([wanted]).flatten().map(str::to_owned).collect();
        let Some(hosting) = &mut shard.hosting else { return };
        hosting.shunned.take_if(|(_, until)| *until <= now);
        hosting.ties.retain(|id, tie| {
            let linked = self.peers.outlet(id) == Some(tie.link);
            if linked && !needed.contains(id) {
                let (session, kind) = (tie.session, Some(Kind::Dismissed(true)));
                self.peers
                    .send(id, &Dispatch { shard: index, session, kind, ..Dispatch::default() });
            }
            linked && needed.contains(id)
        });
        for id in needed {
            let hosting = self.hosting(index).expect("it was just tended");
            let shunned = hosting.shunned.as_ref().is_some_and(|(shunned, _)| *shunned == id);
            if !shunned && !hosting.ties.contains_key(&id) {
                self.peers.outlet(&id).into_iter().for_each(|link| self.tie(index, &id, link));
            }
        }
    }

    fn tie(&mut self, index: u32, id: &str, link: LinkId) {
        let session = self.next_number();
        let Some(Shard { lease, hosting: Some(hosting), .. }) = self.shards.get_mut(&index) else {
            return;
        };
        hosting.serial += 1;
        let (areas, mark) = (hosting.areas.iter(), hosting.serial);
        let areas =
            areas.filter_map(|(area, kept)| Some((area.to_string(), kept.replica.as_ref()?)));
        let awake = areas.clone().map(|(area, _)| area).collect();
        let begin = (String::new(), Some(Kind::Begin(Begin { lease: Some(lease.clone()), awake })));
        let replicas = areas.map(|(area, replica)| (area, Some(Kind::Replica(replica.encode()))));
        for (area, kind) in [begin].into_iter().chain(replicas).chain([(String::new(), None)]) {
            let serial = if kind.is_none() { mark } else { 0 };
            self.peers.send(id, &Dispatch { shard: index, session, serial, area, kind });
        }
        hosting.ties.insert(
            id.to_owned(),
            StandbySession { link, session, held: 0, mark, required: false },
        );
    }

    pub(super) fn take_holding(&mut self, now: Moment, id: &str, holding: Holding) {
        let found = self.shards.iter_mut().find_map(|(&index, shard)| {
            let hosting = shard.hosting.as_mut()?;
            let recorded = id_of(&shard.lease.standby) == Some(id);
            (hosting.ties.get(id)?.session == holding.session).then_some((index, hosting, recorded))
        });
        let Some((index, hosting, recorded)) = found else { return };
        if holding.refused {
            hosting.ties.remove(id);
            hosting.shunned = Some((id.to_owned(), now + SHUNNED));
        } else if let Some(tie) = hosting.ties.get_mut(id) {
            tie.held = tie.held.max(holding.serial.min(hosting.serial));
        }
        if recorded { self.advance_all(now, index) } else { self.review(now) }
    }

    /// Takes the next step toward a Lease with another standby, or with none. Seals first wait for
    /// the newcomer too, so that it comes to hold all that anybody has seen.
    pub(super) fn change_standby(&mut self, index: u32, wanted: Option<&Pod>) {
        let Some(hosting) = self.hosting(index) else { return };
        let ready = match wanted.map(|pod| hosting.ties.get_mut(&pod.id)) {
            Some(Some(tie)) => {
                if !tie.required && tie.held >= tie.mark {
                    (tie.required, tie.mark) = (true, hosting.serial);
                }
                tie.required && tie.held >= tie.mark
            }
            Some(None) => false,
            None => {
                hosting.storing = true;
                hosting
                    .areas
                    .values()
                    .all(|kept| kept.replica.is_none() || kept.is_stored(kept.shown))
            }
        };
        if ready {
            self.propose(index, |lease| lease.standby = wanted.cloned());
        }
    }
}
