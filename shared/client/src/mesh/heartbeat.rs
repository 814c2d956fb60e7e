//! One link's heartbeats: when to send the next, and what the received ones say about the link's
//! quality.

use std::time::Duration;

use hushnet_base::Moment;
use hushnet_proto::Heartbeat;

/// The number of heartbeats in a burst. At 30% loss, fewer than one burst in a thousand is lost
/// entirely.
const BURST: u8 = 6;
/// How much each percent of packet loss adds to a link's cost.
const PER_PERCENT_LOST: Duration = Duration::from_micros(1500);
/// The time that a peer needs to forward a fact.
const FORWARDING_TIME: Duration = Duration::from_millis(8);

/// How soon new claims should be sent to a neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// With the next regular heartbeat.
    None,
    /// At once, in one heartbeat.
    Once,
    /// At once, and repeated in case of loss.
    Burst,
}

/// The measured quality of a link.
#[derive(Clone, Copy, Debug)]
pub struct LinkQuality {
    pub(super) round_trip: Duration,
    deviation: Duration,
    pub(super) loss_percent: u32,
}

impl Default for LinkQuality {
    fn default() -> Self {
        Self { round_trip: Duration::from_millis(200), deviation: Duration::ZERO, loss_percent: 0 }
    }
}

impl LinkQuality {
    /// How long a fact may take to cross the link, allowing for jitter and loss.
    pub(super) fn cost(&self) -> Duration {
        self.round_trip / 2
            + self.deviation
            + PER_PERCENT_LOST * self.loss_percent
            + FORWARDING_TIME
    }
}

/// An estimate of how long a heartbeat took to arrive.
#[derive(Clone, Copy)]
pub(super) struct OneWayDelay {
    pub time: Duration,
    /// Whether the true delay is at most twice `time`. It may be longer after an outlier.
    pub is_reliable: bool,
}

#[derive(Clone, Copy)]
struct ReceivedHeartbeat {
    number: u64,
    /// The sender's timestamp, in microseconds on its own clock.
    sent: u64,
    arrived_at: Moment,
}

/// The heartbeat schedule and the measurements of one link.
pub(super) struct HeartbeatState {
    timeout: Duration,
    /// When any message last arrived on the link.
    pub last_heard: Moment,
    sent_count: u64,
    sent_at: Moment,
    /// How many more heartbeats are sent at the fast rate.
    fast_remaining: u8,
    /// The newest heartbeat that has arrived.
    received: Option<ReceivedHeartbeat>,
    /// How many round trips have been measured, counting up to 8.
    samples: u32,
    /// The moving average of the share of heartbeats that are lost.
    loss: f32,
    pub quality: LinkQuality,
}

impl HeartbeatState {
    pub fn new(now: Moment, timeout: Duration) -> Self {
        Self {
            timeout,
            last_heard: now,
            sent_count: 0,
            sent_at: Moment::ZERO,
            fast_remaining: BURST,
            received: None,
            samples: 0,
            loss: 0.0,
            quality: LinkQuality::default(),
        }
    }

    /// When the neighbour's heartbeat becomes overdue. From then on, this side asks for an
    /// immediate reply.
    pub fn overdue_at(&self) -> Moment {
        self.last_heard + self.timeout * 2 / 5
    }

    /// Sends the next heartbeats sooner.
    pub fn expedite(&mut self, urgency: Urgency) {
        self.fast_remaining = self.fast_remaining.max(match urgency {
            Urgency::None => 0,
            Urgency::Once => 1,
            Urgency::Burst => BURST,
        });
    }

    /// When the next heartbeat is due. With the default timeout, an idle link carries two a second:
    /// one for each new checkpoint, and one in between.
    pub fn due(&self) -> Moment {
        let fast = self.sent_at + self.timeout / 50;
        if self.fast_remaining > 0 || self.samples == 0 {
            return fast;
        }
        (self.sent_at + self.timeout * 3 / 10).min(fast.max(self.overdue_at()))
    }

    /// Builds the next heartbeat. The caller adds the clock and the claims.
    pub fn heartbeat(&mut self, now: Moment) -> Heartbeat {
        self.sent_count += 1;
        self.sent_at = now;
        self.fast_remaining = self.fast_remaining.saturating_sub(1);
        let echo = |last: ReceivedHeartbeat| {
            last.sent.saturating_add(now.saturating_sub(last.arrived_at).as_micros() as u64)
        };
        Heartbeat {
            number: self.sent_count,
            sent: now.as_micros() as u64,
            echo: self.received.map(echo),
            urgent: self.samples == 0 || now >= self.overdue_at(),
            ..Heartbeat::default()
        }
    }

    /// Records a received heartbeat. Returns false if it is a duplicate or out of date.
    pub fn receive(&mut self, now: Moment, heartbeat: &Heartbeat) -> bool {
        let last = self.received.map_or(heartbeat.number.saturating_sub(1), |last| last.number);
        if heartbeat.number <= last {
            return false;
        }
        // Count at most three losses in a row. A longer gap is an outage, which says little about
        // future loss.
        for lost in (0..(heartbeat.number - last).min(4)).rev() {
            self.loss += (f32::from(lost > 0) - self.loss) / 24.0;
        }
        self.quality.loss_percent = (self.loss * 100.0) as u32;
        self.received = Some(ReceivedHeartbeat {
            number: heartbeat.number,
            sent: heartbeat.sent,
            arrived_at: now,
        });
        self.expedite(if heartbeat.urgent { Urgency::Once } else { Urgency::None });
        true
    }

    /// Updates the round trip from a heartbeat's echo, and estimates how long that heartbeat took
    /// to arrive.
    pub fn measure(&mut self, now: Moment, echo: u64) -> OneWayDelay {
        let sample = now.saturating_sub(Duration::from_micros(echo)).min(self.timeout);
        let LinkQuality { round_trip, deviation, .. } = &mut self.quality;
        if self.samples == 0 {
            *round_trip = sample;
        }
        // Cap outliers, so that a heartbeat that waited in a frozen process is not mistaken for a
        // slow link.
        let capped = sample.min(*round_trip + *deviation * 3 + Duration::from_millis(40));
        self.samples = (self.samples + 1).min(8);
        *deviation =
            (*deviation * (self.samples - 1) + capped.abs_diff(*round_trip)) / self.samples;
        *round_trip = (*round_trip * (self.samples - 1) + capped) / self.samples;
        OneWayDelay { time: capped / 2, is_reliable: capped == sample }
    }
}
