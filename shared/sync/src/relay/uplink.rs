//! A relay's one subscription to an area, however many watch it.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use hushnet_proto::{
    self as proto, CloseCode, Mismatch, ServerMessage, Voices, Watch, client_message,
    hello::Purpose, server_message::Kind,
};
use hushnet_sim::AreaId;
use prost::Message;

use super::{FanoutMail, Source, check_epoch};
use crate::{
    Channel, Closure, Lineage, LinkId, Moment, NetAction, NetEvent, Part, Rules,
    admission::hello,
    codec::Snapshot,
    dial::{FIRST_DIAL, Tether},
    host::{HostClock, Mail},
    limits,
};

/// The silence after which the link is given up, however short the area's link timeout is.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

/// Mail for [`Uplink`].
#[derive(Debug)]
pub enum UplinkMail {
    /// The dial has succeeded.
    Dialled(LinkId),
    /// Something happened on the link, or the dial failed.
    Net(LinkId, NetEvent),
    /// Voices for the host. They are dropped while the link is down, and voters repeat theirs.
    Voices(Voices),
    /// So many watch here and behind here.
    Audience(u32),
}

/// Keeps the feed coming, and fetches each checkpoint's snapshot once.
pub struct Uplink {
    /// Whether this relay asks its watchers for tickets.
    pub checks_tickets: bool,
    game: String,
    area: AreaId,
    /// The address that is dialled when no redirect says otherwise.
    entry: String,
    tether: Tether,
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
    early: Option<Snapshot>,
    /// The watchers here and behind here, and those that the source has last named.
    audience: (u32, u32),
    refusal: Option<Closure>,
    out: VecDeque<Mail>,
}

impl Uplink {
    /// A subscription that dials at once.
    pub fn new(game: String, area: AreaId, entry: String, seed: u64) -> Self {
        Self {
            checks_tickets: false,
            game,
            area,
            entry,
            tether: Tether::new(seed),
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
    pub fn refusal(&self) -> Option<&Closure> {
        self.refusal.as_ref()
    }

    fn tell(&mut self, mail: FanoutMail) {
        self.out.push_back(Mail::Relay(mail));
    }

    fn receive(&mut self, now: Moment, channel: Channel, message: Bytes) -> Result<(), Closure> {
        let in_range = |tick: u64| {
            (tick < limits::TICKS).then_some(tick).ok_or(Closure::refused("a tick is out of range"))
        };
        if channel == Channel::Bulk {
            let snapshot = proto::Snapshot::decode(message.clone()).map_err(Closure::refused)?;
            (self.fetched, self.fetching) = (in_range(snapshot.tick)?, false);
            self.early = Some(Snapshot { tick: snapshot.tick, hash: snapshot.hash, message });
            self.pass_on_snapshot();
            return Ok(());
        }
        self.tether.heard = now;
        match ServerMessage::decode(message).map_err(Closure::refused)?.kind {
            Some(Kind::Welcome(welcome)) => {
                check_epoch(&mut self.lease_epoch, &welcome)?;
                self.tether.redial.note_served(now);
                let rules =
                    Rules::try_from(welcome.rules.unwrap_or_default()).map_err(Closure::refused)?;
                self.tether.patience = rules.link_timeout.max(LEAST_PATIENCE);
                // It runs late by the welcome's way here, which only lengthens a broadcast delay.
                let clock = HostClock::reading(welcome.clock, now);
                let upstream =
                    || self.tether.redial.address().unwrap_or_else(|| self.entry.clone());
                let host = if welcome.host.is_empty() { upstream() } else { welcome.host };
                let (lineage, end) =
                    (Lineage::decode(welcome.lineage)?, self.resume_tick.unwrap_or(0));
                if self.lineage.supersedes(&lineage) {
                    return Err(Closure::new(CloseCode::Stale, "the area has started again"));
                }
                if self
                    .lineage
                    .fork(&lineage)
                    .is_some_and(|fork| !fork.keeps(end.max(self.fetched)))
                {
                    (self.resume_tick, self.checkpoint, self.fetched) = (None, 0, 0);
                }
                self.lineage = lineage.clone();
                self.tell(FanoutMail::Source(Source {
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
                    self.tell(FanoutMail::Audience(feed.audience));
                }
                for batch in feed.batches {
                    let end = in_range(batch.first_tick.saturating_add(batch.ticks.into()))?;
                    self.checkpoint = batch.hash.map_or(self.checkpoint, |_| end);
                    self.resume_tick = Some(end);
                    self.tell(FanoutMail::Batch(batch));
                }
                self.has_feed = true;
                self.pass_on_snapshot();
            }
            Some(Kind::Receipts(all)) => self.tell(FanoutMail::Receipts(all.receipts)),
            _ => return Err(Closure::refused("a message does not belong on its link")),
        }
        Ok(())
    }

    fn pass_on_snapshot(&mut self) {
        let ready = self.early.take_if(|early| self.has_feed && early.tick <= self.checkpoint);
        self.out.extend(ready.map(|snapshot| Mail::Relay(FanoutMail::Snapshot(snapshot))));
    }

    fn report_audience(&mut self) {
        self.send(client_message::Kind::Audience(proto::Audience { watchers: self.audience.0 }));
    }

    fn send(&mut self, kind: client_message::Kind) {
        self.out.extend(
            self.tether.open_link().map(|link| Mail::Net(NetAction::to_server(link, kind))),
        );
    }
}

impl Part for Uplink {
    type In = UplinkMail;
    type Out = Mail;

    fn handle(&mut self, now: Moment, mail: UplinkMail) {
        match mail {
            UplinkMail::Voices(_) if self.backlogged => {}
            UplinkMail::Voices(voices) => self.send(client_message::Kind::Voices(voices)),
            UplinkMail::Audience(watchers) => {
                self.audience.0 = watchers;
                self.report_audience();
            }
            UplinkMail::Dialled(link) | UplinkMail::Net(link, _)
                if Some(link) != self.tether.link => {}
            UplinkMail::Dialled(link) => {
                (self.tether.opened, self.fetching, self.backlogged) = (Some(now), false, false);
                self.fetched = self.early.take().map_or(self.fetched, |_| 0);
                self.has_feed = false;
                let watch = Watch {
                    resume_tick: self.resume_tick,
                    incarnation: self.lineage.id_at(self.resume_tick.unwrap_or(0)),
                    checks_tickets: self.checks_tickets,
                    anchor: None,
                };
                let hello = hello(link, &self.game, &self.area, Purpose::Relay(watch));
                self.out.push_back(Mail::Net(hello));
            }
            UplinkMail::Net(link, NetEvent::Received(channel, message)) => {
                if let Err(closure) = self.receive(now, channel, message) {
                    self.tether.lose(now, &closure);
                    self.out.push_back(Mail::Net(NetAction::Close(link, closure)));
                } else if !self.fetching && self.fetched < self.checkpoint {
                    self.fetching = true;
                    self.send(client_message::Kind::Mismatch(Mismatch {
                        tick: self.checkpoint,
                        ..Mismatch::default()
                    }));
                }
            }
            UplinkMail::Net(_, NetEvent::Backlogged(backlogged)) => self.backlogged = backlogged,
            UplinkMail::Net(_, NetEvent::Closed(closure)) => {
                self.tether.lose(now, &closure);
                // With nothing to serve meanwhile, watchers are better told that there is no host.
                let hostless =
                    closure.code == CloseCode::Unavailable && self.lineage == Lineage::default();
                self.refusal = (closure.is_fatal() || hostless).then_some(closure);
            }
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        if self.refusal.is_none() {
            self.out.extend(self.tether.tend(now, &mut self.last_id).map(Mail::from));
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        self.refusal.is_none().then(|| self.tether.deadline())
    }

    fn poll_output(&mut self) -> Option<Mail> {
        self.out.pop_front()
    }
}
