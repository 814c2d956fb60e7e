//! A relay's one subscription to an area, however many watch it.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use hushnet_base::{
    AreaId, Channel, CloseReason, Moment, NetAction, NetEvent, StateMachine, limits,
};
use hushnet_proto::{
    self as proto, CloseCode, Mismatch, ServerMessage, Watch, client_message, hello::Purpose,
    server_message::Kind,
};
use hushnet_protocol::{
    Lineage, Rules,
    admission::{check_epoch, hello},
    codec::EncodedSnapshot,
    redial::{FIRST_DIAL, PersistentLink},
};
use prost::Message;

use super::{FanoutInput, FeedSource, messages::UplinkInput};
use crate::{clock::HostClock, relay::RelayOutput};

/// The silence after which the link is given up, however short the area's link timeout is.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

/// Keeps the feed coming, and fetches each checkpoint's snapshot once.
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
    /// The first tick that it lacks.
    resume_tick: Option<u64>,
    backlogged: bool,
    /// The newest checkpoint in the feed, and the newest that was asked for or has come.
    checkpoint: u64,
    fetched: u64,
    fetching: bool,
    lease_epoch: u64,
    /// Whether the feed has been written since the dial and the last start. A snapshot that overtakes
    /// its start or its batches waits, or else watchers who could resume in them would skip to it.
    has_feed: bool,
    early: Option<EncodedSnapshot>,
    /// The watchers here and behind here, and those that the source has last named.
    audience: (u32, u32),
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
            backlogged: false,
            checkpoint: 0,
            fetched: 0,
            fetching: false,
            lease_epoch: 0,
            has_feed: false,
            early: None,
            audience: (0, 0),
            refusal: None,
            out: VecDeque::new(),
        }
    }

    /// Why this is not served, if there is no use in waiting. Watchers are told the same.
    pub fn refusal(&self) -> Option<&CloseReason> {
        self.refusal.as_ref()
    }

    fn tell(&mut self, mail: FanoutInput) {
        self.out.push_back(RelayOutput::Fanout(mail));
    }

    fn receive(
        &mut self,
        now: Moment,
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
            (self.fetched, self.fetching) = (in_range(snapshot.tick)?, false);
            self.early =
                Some(EncodedSnapshot { tick: snapshot.tick, hash: snapshot.hash, message });
            self.pass_on_snapshot();
            return Ok(());
        }
        self.persistent_link.heard = now;
        match ServerMessage::decode(message).map_err(CloseReason::refused)?.kind {
            Some(Kind::Welcome(welcome)) => {
                check_epoch(&mut self.lease_epoch, &welcome)?;
                self.persistent_link.redial.note_served(now);
                let rules = Rules::try_from(welcome.rules.unwrap_or_default())
                    .map_err(CloseReason::refused)?;
                self.persistent_link.patience = rules.link_timeout.max(LEAST_PATIENCE);
                // It runs late by the welcome's way here, which only lengthens a broadcast delay.
                let clock = HostClock::reading(welcome.clock, now);
                let upstream =
                    || self.persistent_link.redial.address().unwrap_or_else(|| self.entry.clone());
                let host = if welcome.host.is_empty() { upstream() } else { welcome.host };
                let (lineage, end) =
                    (Lineage::decode(welcome.lineage)?, self.resume_tick.unwrap_or(0));
                if self.lineage.supersedes(&lineage) {
                    return Err(CloseReason::new(CloseCode::Stale, "the area has started again"));
                }
                if self
                    .lineage
                    .fork(&lineage)
                    .is_some_and(|fork| !fork.keeps(end.max(self.fetched)))
                {
                    (self.resume_tick, self.checkpoint, self.fetched) = (None, 0, 0);
                }
                self.lineage = lineage.clone();
                self.tell(FanoutInput::Source(FeedSource {
                    rules,
                    clock,
                    lineage,
                    epoch: welcome.epoch,
                    lease_epoch: welcome.lease_epoch,
                    host,
                    halt: (welcome.resumes_at, welcome.paused),
                }));
                self.report_audience();
            }
            Some(Kind::Start(start)) => {
                (self.checkpoint, self.has_feed) = (in_range(start.checkpoint)?, false)
            }
            Some(Kind::Feed(feed)) => {
                if std::mem::replace(&mut self.audience.1, feed.audience) != feed.audience {
                    self.tell(FanoutInput::Audience(feed.audience));
                }
                for batch in feed.batches {
                    let end = in_range(batch.first_tick.saturating_add(batch.ticks.into()))?;
                    self.checkpoint = batch.hash.map_or(self.checkpoint, |_| end);
                    self.resume_tick = Some(end);
                    self.tell(FanoutInput::Batch(batch));
                }
                self.has_feed = true;
                self.pass_on_snapshot();
            }
            Some(Kind::Receipts(all)) => self.tell(FanoutInput::Receipts(all.receipts)),
            _ => return Err(CloseReason::refused("a message does not belong on its link")),
        }
        Ok(())
    }

    fn pass_on_snapshot(&mut self) {
        let ready = self.early.take_if(|early| self.has_feed && early.tick <= self.checkpoint);
        self.out.extend(ready.map(|snapshot| RelayOutput::Fanout(FanoutInput::Snapshot(snapshot))));
    }

    fn report_audience(&mut self) {
        self.send(client_message::Kind::Audience(proto::Audience { watchers: self.audience.0 }));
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

    fn handle(&mut self, now: Moment, mail: UplinkInput) {
        match mail {
            UplinkInput::CrowdInput(_) if self.backlogged => {}
            UplinkInput::CrowdInput(crowd_input) => {
                self.send(client_message::Kind::CrowdInput(crowd_input))
            }
            UplinkInput::Audience(watchers) => {
                self.audience.0 = watchers;
                self.report_audience();
            }
            UplinkInput::Dialled(link) | UplinkInput::Net(link, _)
                if Some(link) != self.persistent_link.link => {}
            UplinkInput::Dialled(link) => {
                (self.persistent_link.opened, self.fetching, self.backlogged) =
                    (Some(now), false, false);
                self.fetched = self.early.take().map_or(self.fetched, |_| 0);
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
                if let Err(close_reason) = self.receive(now, channel, message) {
                    self.persistent_link.lose(now, &close_reason);
                    self.out.push_back(RelayOutput::Net(NetAction::Close(link, close_reason)));
                } else if !self.fetching && self.fetched < self.checkpoint {
                    self.fetching = true;
                    self.send(client_message::Kind::Mismatch(Mismatch {
                        tick: self.checkpoint,
                        ..Mismatch::default()
                    }));
                }
            }
            UplinkInput::Net(_, NetEvent::Backlogged(backlogged)) => self.backlogged = backlogged,
            UplinkInput::Net(_, NetEvent::Closed(close_reason)) => {
                self.persistent_link.lose(now, &close_reason);
                // With nothing to serve meanwhile, watchers are better told that there is no host.
                let hostless = close_reason.code == CloseCode::Unavailable
                    && self.lineage == Lineage::default();
                self.refusal = (close_reason.is_fatal() || hostless).then_some(close_reason);
            }
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        if self.refusal.is_none() {
            self.out
                .extend(self.persistent_link.tend(now, &mut self.last_id).map(RelayOutput::from));
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        self.refusal.is_none().then(|| self.persistent_link.deadline())
    }

    fn poll_output(&mut self) -> Option<RelayOutput> {
        self.out.pop_front()
    }
}
