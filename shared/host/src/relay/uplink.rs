//! A relay's subscription to an area's feed. One subscription serves all the area's watchers.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use hushnet_base::{
    AreaId, Channel, CloseReason, LinkId, Moment, NetAction, NetEvent, StateMachine, limits,
};
use hushnet_proto::{
    self as proto, CloseCode, Mismatch, ServerMessage, Watch, client_message, hello::Purpose,
    server_message::Kind,
};
use hushnet_protocol::{
    Lineage, PlayerTable, Rules, SetupReceiver,
    admission::{check_epoch, hello},
    batches::end_of,
    codec::EncodedSnapshot,
    redial::{FIRST_DIAL, PersistentLink},
};
use prost::Message;

use super::{FanoutInput, FeedSource, messages::UplinkInput};
use crate::{clock::HostClock, relay::RelayOutput};

/// The minimum timeout of the link, however short the area's link timeout is.
const MIN_TIMEOUT: Duration = Duration::from_secs(2);

/// Stays subscribed to the feed, and fetches each checkpoint's snapshot once.
pub struct Uplink {
    /// Whether this relay asks its watchers for tickets.
    pub checks_tickets: bool,
    game: String,
    area: AreaId,
    /// The address that is dialled when no redirect says otherwise.
    entry: String,
    persistent_link: PersistentLink,
    last_id: u64,
    lineage: Lineage,
    /// The first tick that the relay has not received.
    resume_tick: Option<u64>,
    table: PlayerTable,
    /// Whether the fan-out has been given a source since it was last told of its loss.
    has_source: bool,
    backlogged: bool,
    /// The newest checkpoint in the feed.
    checkpoint: u64,
    /// The tick of the last snapshot received.
    fetched: u64,
    /// Whether a request for a snapshot is outstanding.
    fetching: bool,
    lease_epoch: u64,
    /// Whether a `Feed` message has arrived since the dial and since the last `Start`.
    has_feed: bool,
    /// A snapshot that has overtaken its `Start` or its batches. It waits for them, because
    /// watchers who could resume from those batches would otherwise skip ahead to the snapshot.
    pending_snapshot: Option<EncodedSnapshot>,
    /// The watchers on this relay and downstream of it.
    local_audience: u32,
    /// The total number of watchers that the source last reported.
    total_audience: u32,
    setup: SetupReceiver,
    refusal: Option<CloseReason>,
    out: VecDeque<RelayOutput>,
}

impl Uplink {
    /// A subscription that dials at once.
    pub fn new(game: String, area: AreaId, entry: String, seed: u64) -> Self {
        Self {
            checks_tickets: false,
            game,
            area,
            entry,
            persistent_link: PersistentLink::new(seed),
            last_id: FIRST_DIAL,
            lineage: Lineage::default(),
            resume_tick: None,
            table: PlayerTable::default(),
            has_source: false,
            backlogged: false,
            checkpoint: 0,
            fetched: 0,
            fetching: false,
            lease_epoch: 0,
            has_feed: false,
            pending_snapshot: None,
            local_audience: 0,
            total_audience: 0,
            setup: SetupReceiver::default(),
            refusal: None,
            out: VecDeque::new(),
        }
    }

    /// Why the source refused the subscription, if retrying is pointless. Watchers are closed with
    /// the same reason.
    pub fn refusal(&self) -> Option<&CloseReason> {
        self.refusal.as_ref()
    }

    fn send_to_fanout(&mut self, input: FanoutInput) {
        self.out.push_back(RelayOutput::Fanout(input));
    }

    fn receive(
        &mut self,
        now: Moment,
        link: LinkId,
        channel: Channel,
        message: Bytes,
    ) -> Result<(), CloseReason> {
        let in_range = |tick: u64| {
            (tick < limits::TICKS)
                .then_some(tick)
                .ok_or(CloseReason::refused("a tick is out of range"))
        };
        if channel == Channel::Bulk {
            let snapshot =
                proto::Snapshot::decode(message.clone()).map_err(CloseReason::refused)?;
            self.fetched = in_range(snapshot.tick)?;
            self.fetching = false;
            self.pending_snapshot =
                Some(EncodedSnapshot { tick: snapshot.tick, hash: snapshot.hash, message });
            self.forward_snapshot();
            return Ok(());
        }
        self.persistent_link.last_received = now;
        match ServerMessage::decode(message).map_err(CloseReason::refused)?.kind {
            Some(Kind::Welcome(welcome)) => {
                check_epoch(&mut self.lease_epoch, &welcome)?;
                self.persistent_link.redial.on_served(now);
                let rules = Rules::try_from(welcome.rules.unwrap_or_default())
                    .map_err(CloseReason::refused)?;
                self.persistent_link.timeout = rules.link_timeout.max(MIN_TIMEOUT);
                // This clock lags by the welcome's transit time. That is safe, since it can only
                // lengthen a broadcast delay.
                let clock = HostClock::reading(welcome.clock, now);
                let upstream =
                    || self.persistent_link.redial.address().unwrap_or_else(|| self.entry.clone());
                let host = if welcome.host.is_empty() { upstream() } else { welcome.host };
                let lineage = Lineage::decode(welcome.lineage)?;
                let end = self.resume_tick.unwrap_or(0);
                if self.lineage.supersedes(&lineage) {
                    return Err(CloseReason::new(CloseCode::Stale, "the area has restarted"));
                }
                if self
                    .lineage
                    .fork(&lineage)
                    .is_some_and(|fork| !fork.can_resume_at(end.max(self.fetched)))
                {
                    self.resume_tick = None;
                    self.checkpoint = 0;
                    self.fetched = 0;
                }
                self.lineage = lineage.clone();
                self.has_source = true;
                self.send_to_fanout(FanoutInput::Source(FeedSource {
                    rules,
                    clock,
                    lineage,
                    epoch: welcome.epoch,
                    lease_epoch: welcome.lease_epoch,
                    host,
                    resumes_at: welcome.resumes_at,
                    is_paused: welcome.paused,
                    setup_hash: welcome.setup_hash,
                    delay: Duration::from_millis(welcome.delay_ms.into()),
                    idle_limit: Duration::from_millis(welcome.idle_limit_ms.into()),
                    recording_end: welcome.recording_end,
                }));
                self.report_audience();
                self.setup.expect(welcome.setup_hash);
                self.out.extend(self.setup.poll_request(link).map(RelayOutput::Net));
            }
            Some(Kind::SetupChunk(chunk)) => {
                if let Some(setup) = self.setup.receive(link, chunk)? {
                    self.send_to_fanout(FanoutInput::Setup(setup));
                }
                self.out.extend(self.setup.poll_request(link).map(RelayOutput::Net));
            }
            Some(Kind::Start(start)) => {
                self.checkpoint = in_range(start.checkpoint)?;
                self.has_feed = false;
            }
            Some(Kind::Feed(feed)) => {
                if std::mem::replace(&mut self.total_audience, feed.audience) != feed.audience {
                    self.send_to_fanout(FanoutInput::Audience(feed.audience));
                }
                let mut batches = self.table.unpack_feed(&feed)?;
                if let Some(last) = batches.last_mut() {
                    last.trace = feed.trace;
                }
                for batch in batches {
                    let end = end_of(&batch);
                    self.checkpoint = batch.hash.map_or(self.checkpoint, |_| end);
                    self.resume_tick = Some(end);
                    self.send_to_fanout(FanoutInput::Batch(batch));
                }
                self.has_feed = true;
                self.forward_snapshot();
            }
            Some(Kind::Receipts(all)) => self.send_to_fanout(FanoutInput::Receipts(all.receipts)),
            _ => {
                return Err(CloseReason::refused(
                    "this kind of message is not allowed on this link",
                ));
            }
        }
        Ok(())
    }

    fn forward_snapshot(&mut self) {
        let ready = self
            .pending_snapshot
            .take_if(|snapshot| self.has_feed && snapshot.tick <= self.checkpoint);
        self.out.extend(ready.map(|snapshot| RelayOutput::Fanout(FanoutInput::Snapshot(snapshot))));
    }

    fn report_audience(&mut self) {
        self.send(client_message::Kind::Audience(proto::Audience {
            watchers: self.local_audience,
        }));
    }

    fn send(&mut self, kind: client_message::Kind) {
        self.out.extend(
            self.persistent_link
                .open_link()
                .map(|link| RelayOutput::Net(NetAction::to_server(link, kind))),
        );
    }
}

impl StateMachine for Uplink {
    type In = UplinkInput;
    type Out = RelayOutput;

    fn handle(&mut self, now: Moment, input: UplinkInput) {
        match input {
            UplinkInput::CrowdInput(_) if self.backlogged => {}
            UplinkInput::CrowdInput(crowd_input) => {
                self.send(client_message::Kind::CrowdInput(crowd_input))
            }
            UplinkInput::Audience(watchers) => {
                self.local_audience = watchers;
                self.report_audience();
            }
            UplinkInput::Dialled(link) | UplinkInput::Net(link, _)
                if Some(link) != self.persistent_link.link => {}
            UplinkInput::Dialled(link) => {
                self.persistent_link.opened = Some(now);
                self.setup.forget(|_| true);
                self.fetching = false;
                self.backlogged = false;
                if self.pending_snapshot.take().is_some() {
                    self.fetched = 0;
                }
                self.has_feed = false;
                let watch = Watch {
                    resume_tick: self.resume_tick,
                    incarnation: self.lineage.id_at(self.resume_tick.unwrap_or(0)),
                    checks_tickets: self.checks_tickets,
                    anchor: None,
                };
                let hello = hello(link, &self.game, &self.area, Purpose::Relay(watch));
                self.out.push_back(RelayOutput::Net(hello));
            }
            UplinkInput::Net(link, NetEvent::Received(channel, message)) => {
                if let Err(close_reason) = self.receive(now, link, channel, message) {
                    self.persistent_link.on_closed(now, &close_reason);
                    self.out.push_back(RelayOutput::Net(NetAction::Close(link, close_reason)));
                } else if self.has_feed && !self.fetching && self.fetched < self.checkpoint {
                    // Before a link's first feed, the checkpoint may be one of a history that is lost.
                    self.fetching = true;
                    self.send(client_message::Kind::Mismatch(Mismatch {
                        tick: self.checkpoint,
                        ..Mismatch::default()
                    }));
                }
            }
            UplinkInput::Net(_, NetEvent::Backlogged(backlogged)) => self.backlogged = backlogged,
            UplinkInput::Net(_, NetEvent::Closed(close_reason)) => {
                self.persistent_link.on_closed(now, &close_reason);
                // If the relay has never been welcomed, it has nothing to serve while it retries.
                // It is better to tell watchers that the area has no host.
                let hostless = close_reason.code == CloseCode::Unavailable
                    && self.lineage == Lineage::default();
                self.refusal = (close_reason.is_fatal() || hostless).then_some(close_reason);
            }
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        if self.refusal.is_none() {
            self.out.extend(
                self.persistent_link.poll_action(now, &mut self.last_id).map(RelayOutput::from),
            );
        }
        if self.persistent_link.open_link().is_none() && std::mem::take(&mut self.has_source) {
            self.send_to_fanout(FanoutInput::SourceLost);
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        self.refusal.is_none().then(|| self.persistent_link.deadline())
    }

    fn poll_output(&mut self) -> Option<RelayOutput> {
        self.out.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use hushnet_proto::{Batch, ClientMessage, Feed, Incarnation, Start, Welcome};

    use super::*;

    /// Opens a link to a source that is at `checkpoint`, whose snapshot overtakes the welcome.
    /// Returns the checkpoints whose snapshots the relay asks for.
    fn follow(uplink: &mut Uplink, now: Moment, incarnation: u64, checkpoint: u64) -> Vec<u64> {
        uplink.handle_timeout(now);
        let link = uplink.persistent_link.link.unwrap();
        uplink.handle(now, UplinkInput::Dialled(link));
        let mut receive = |channel, message: Vec<u8>| {
            uplink.handle(now, UplinkInput::Net(link, NetEvent::Received(channel, message.into())))
        };
        let snapshot = proto::Snapshot { tick: checkpoint, ..Default::default() };
        receive(Channel::Bulk, snapshot.encode_to_vec());
        let welcome = Welcome {
            rules: Some(Rules::default().into()),
            lineage: vec![Incarnation { id: incarnation, ..Default::default() }],
            ..Default::default()
        };
        let batch = Batch { first_tick: checkpoint, ticks: 60, hash: Some(1), ..Batch::default() };
        let feed = Feed { batches: PlayerTable::default().pack([&batch]), ..Feed::default() };
        let start = Start { checkpoint, ..Start::default() };
        for kind in [Kind::Welcome(welcome), Kind::Start(start), Kind::Feed(feed)] {
            receive(Channel::Stream, ServerMessage { kind: Some(kind) }.encode_to_vec());
        }
        uplink.handle(now, UplinkInput::Net(link, NetEvent::Closed(CloseReason::silent(now))));
        let requests = std::iter::from_fn(|| uplink.poll_output()).filter_map(|output| {
            let RelayOutput::Net(NetAction::Send(.., bytes)) = output else { return None };
            match ClientMessage::decode(bytes).unwrap().kind {
                Some(client_message::Kind::Mismatch(request)) => Some(request.tick),
                _ => None,
            }
        });
        requests.collect()
    }

    #[test]
    fn a_relay_asks_for_no_snapshot_of_a_history_that_is_lost() {
        let mut uplink = Uplink::new("test/1".into(), AreaId::default(), String::new(), 1);
        assert_eq!(follow(&mut uplink, Moment::ZERO, 1, 6000), [6060]);
        assert_eq!(follow(&mut uplink, Duration::from_secs(60), 2, 60), [120]);
    }
}
