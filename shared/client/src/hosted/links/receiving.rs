//! What a client does with each message from a server.

use std::time::Duration;

use bytes::Bytes;
use hushnet_base::{CloseReason, LinkId, Moment, NetAction, limits, printable};
use hushnet_proto::{CloseCode, Feed, Pong, ServerMessage, Welcome, server_message::Kind};
use hushnet_protocol::{ClockSample, Lineage, Rules, admission::check_epoch};
use hushnet_sim::Game;
use prost::Message;

use super::{Links, RouteState, pings::Pings};
use crate::hosted::{
    ClientOutput, DeltaSyncInput, FeedUpdate, Halt, RepairInput, Route, SessionInput, Terms,
    WelcomeInfo, relay_switch::FeedPosition, segments::reads_segments,
};

impl<G: Game> Links<G> {
    /// Checks a welcome's lineage, so that both links stay in one incarnation of the area and two
    /// histories are never mixed. A relay may still be serving an earlier incarnation, so the
    /// host's lineage wins while the host link is up.
    fn accept_lineage(
        &mut self,
        now: Moment,
        route: Route,
        lineage: &Lineage,
    ) -> Result<(), CloseReason> {
        if self.lineage.id() == lineage.id() {
            return Ok(());
        }
        let stale = CloseReason::new(CloseCode::Stale, "the area has restarted");
        let welcomed = |route| self.routes[route].link.as_ref().filter(|link| link.rules.is_some());
        let feed = welcomed(Route::Feed).map(|link| link.id);
        let has_host = welcomed(Route::Host).is_some();
        match (route, feed) {
            (Route::Feed, _) if has_host || self.lineage.supersedes(lineage) => return Err(stale),
            (Route::Host, Some(feed)) => self.close(now, feed, stale),
            _ => {}
        }
        self.lineage = lineage.clone();
        Ok(())
    }

    /// Handles a message from a server. An error closes the link.
    pub(super) fn receive(
        &mut self,
        now: Moment,
        id: LinkId,
        bytes: Bytes,
    ) -> Result<(), CloseReason> {
        // The successor replaces the feed link as soon as its first message arrives.
        if let Some(successor) = self.successor.take_if(|state| state.has(id)) {
            let old = std::mem::replace(&mut self.routes.feed, *successor).link;
            let close_reason = CloseReason::new(CloseCode::Done, "the watcher has moved");
            self.out
                .extend(old.map(|old| ClientOutput::Net(NetAction::Close(old.id, close_reason))));
            self.feed_position.note_switch();
        }
        let kind = ServerMessage::decode(bytes).ok().and_then(|message| message.kind);
        self.receive_kind(
            now,
            id,
            kind.ok_or_else(|| CloseReason::refused("a message cannot be read"))?,
        )
    }

    pub(super) fn note_audience(&mut self, audience: u32) {
        if std::mem::replace(&mut self.audience, audience) != audience {
            self.out.push_back(ClientOutput::Session(SessionInput::Audience(audience)));
        }
    }

    pub(super) fn receive_kind(
        &mut self,
        now: Moment,
        id: LinkId,
        kind: Kind,
    ) -> Result<(), CloseReason> {
        let Some((route, _)) = self.find(id) else { return Ok(()) };
        if let Kind::Feed(Feed { audience, .. }) | Kind::Pong(Pong { audience, .. }) = kind {
            self.note_audience(audience);
        }
        let link = self.routes[route].link.as_mut().expect("the route was found by its link");
        if let (Some(pings), Kind::Delta(_)) = (&mut link.pings, &kind) {
            pings.note_delta();
        }
        let output = match kind {
            Kind::Welcome(welcome) => return self.receive_welcome(now, route, welcome),
            // A datagram can overtake the welcome. It is safe to drop, because its contents will be
            // resent.
            _ if link.rules.is_none() => return Ok(()),
            // This pong was in flight while the clock was reset, so its reading is stale.
            Kind::Pong(pong) if pong.epoch != link.epoch => return Ok(()),
            Kind::Pong(pong) => {
                let sent = Duration::from_micros(pong.sent).min(now);
                link.round_trip = Some(now - sent);
                link.pings.iter_mut().for_each(|pings| pings.note_pong(sent));
                let sample = ClockSample { sent, received: now, clock: pong.clock };
                ClientOutput::Session(SessionInput::Clock(sample))
            }
            Kind::SetupChunk(chunk) => {
                link.last_heard = now;
                let setup = self.setup.receive(id, chunk)?;
                self.out.extend(setup.map(|setup| ClientOutput::Repair(RepairInput::Setup(setup))));
                return Ok(());
            }
            Kind::DrainNotice(notice) if route == Route::Feed => {
                let mut state = RouteState::new(true, self.seed ^ id.0);
                state.redial.spread(now, Duration::from_millis(notice.within_ms.into()));
                state
                    .redial
                    .suggest((!notice.address.is_empty()).then(|| printable(&notice.address)));
                self.successor.get_or_insert(state.into());
                self.relay = None;
                return Ok(());
            }
            Kind::Feed(feed) if route == Route::Feed => {
                let interval = Duration::from_millis(feed.interval_ms.into());
                link.interval = interval.min(limits::LONGEST_FLUSH);
                let mut batches = link.table.unpack_feed(&feed)?;
                self.feed_position.trim(&mut batches);
                let update = FeedUpdate { batches, interval: link.interval };
                ClientOutput::DeltaSync(DeltaSyncInput::Feed(id, update))
            }
            Kind::Start(_) if route == Route::Feed => {
                // The feed has skipped, so the tick from which the successor asked to resume is out
                // of date.
                link.last_heard = now;
                self.feed_position = FeedPosition::default();
                let stale = CloseReason::new(CloseCode::Stale, "the feed has skipped ticks");
                self.close_successor(now, stale);
                self.out
                    .push_back(ClientOutput::DeltaSync(DeltaSyncInput::Received(id, route, kind)));
                return Ok(());
            }
            kind => ClientOutput::DeltaSync(DeltaSyncInput::Received(id, route, kind)),
        };
        link.last_heard = now;
        self.out.push_back(output);
        Ok(())
    }

    fn receive_welcome(
        &mut self,
        now: Moment,
        route: Route,
        welcome: Welcome,
    ) -> Result<(), CloseReason> {
        check_epoch(&mut self.lease_epoch, &welcome)?;
        let rules =
            Rules::try_from(welcome.rules.unwrap_or_default()).map_err(CloseReason::refused)?;
        let lineage = Lineage::decode(welcome.lineage)?;
        self.accept_lineage(now, route, &lineage)?;
        self.setup.expect(welcome.setup_hash);
        let link = self.routes[route].link.as_mut();
        let link = link.expect("accepting a lineage closes only the other route's link");
        if link.rules.replace(rules).is_some_and(|before| before != rules) {
            return Err(CloseReason::new(CloseCode::Stale, "the area's rules have changed"));
        }
        let id = link.id;
        link.pings = (route == Route::Host).then(|| Pings::new(now, rules.link_timeout));
        link.epoch = welcome.epoch as u32;
        link.last_heard = now;
        let round_trip = *link.round_trip.get_or_insert(now - link.opened.unwrap_or(now));
        let sample = ClockSample {
            sent: now.saturating_sub(round_trip),
            received: now,
            clock: welcome.clock,
        };

        self.routes[route].redial.on_served(now);
        if route == Route::Feed {
            self.source.note_welcome();
            // Remember the host's address, so that a first intent can dial it without going
            // through a directory.
            let host = (!welcome.host.is_empty()).then(|| printable(&welcome.host));
            let here = self.routes.feed.redial.address();
            self.relay = here.clone().filter(|_| host.is_some() && host != here);
            self.routes.host.redial.suggest(host.or(here));
        }
        let info = WelcomeInfo {
            rules,
            sample,
            may_be_cached: reads_segments(id),
            lineage,
            chosen_at_ms: welcome.chosen_at_ms,
            epoch: welcome.epoch,
            halt: Halt { resumes_at: welcome.resumes_at, paused: welcome.paused },
            terms: Terms {
                delay: Duration::from_millis(welcome.delay_ms.into()),
                rewind: Duration::from_millis(welcome.rewind_ms.into()),
                idle_limit: Duration::from_millis(welcome.idle_limit_ms.into()),
                recording_end: welcome.recording_end,
            },
        };
        self.out.push_back(ClientOutput::DeltaSync(DeltaSyncInput::Welcomed(id, route, info)));
        Ok(())
    }
}
