//! The beats of one link: when the next is due, and what those that come say of the link.

use std::time::Duration;

use hushnet_base::Moment;
use hushnet_proto::Heartbeat;

/// Beats in a burst. At 30% loss all are lost once in a thousand times.
const BURST: u8 = 6;
/// What each percent of loss adds to the time that a fact may take.
const PER_PERCENT_LOST: Duration = Duration::from_micros(1500);
/// What a peer needs to pass a fact on.
const HANDLING: Duration = Duration::from_millis(8);

/// How soon a neighbour should hear of new claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// With the next beat.
    None,
    /// Now.
    Once,
    /// Now, and again in case of loss.
    Burst,
}

/// What is known of a link's quality.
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
    /// How long a fact may take over the link.
    pub(super) fn cost(&self) -> Duration {
        self.round_trip / 2 + self.deviation + PER_PERCENT_LOST * self.loss_percent + HANDLING
    }
}

pub(super) struct HeartbeatState {
    timeout: Duration,
    pub heard: Moment,
    sent: (u64, Moment),
    /// Beats that go at the fast pace.
    hurried: u8,
    /// The number and the time stamp of the last beat that came, and when it did.
    received: Option<(u64, u64, Moment)>,
    samples: u32,
    loss: f32,
    pub gauge: LinkQuality,
}

impl HeartbeatState {
    pub fn new(now: Moment, timeout: Duration) -> Self {
        let (sent, gauge) = ((0, Moment::ZERO), LinkQuality::default());
        Self {
            timeout,
            heard: now,
            sent,
            hurried: BURST,
            received: None,
            samples: 0,
            loss: 0.0,
            gauge,
        }
    }

    /// From then on a beat is overdue, and this side asks for one.
    pub fn overdue_at(&self) -> Moment {
        self.heard + self.timeout * 2 / 5
    }

    pub fn hurry(&mut self, haste: Urgency) {
        self.hurried = self.hurried.max(match haste {
            Urgency::None => 0,
            Urgency::Once => 1,
            Urgency::Burst => BURST,
        });
    }

    /// A quiet link has two beats a second: one for each checkpoint, and one between.
    pub fn due(&self) -> Moment {
        let fast = self.sent.1 + self.timeout / 50;
        if self.hurried > 0 || self.samples == 0 {
            return fast;
        }
        (self.sent.1 + self.timeout * 3 / 10).min(fast.max(self.overdue_at()))
    }

    /// The next beat, with no clock and no claims.
    pub fn heartbeat(&mut self, now: Moment) -> Heartbeat {
        (self.sent, self.hurried) = ((self.sent.0 + 1, now), self.hurried.saturating_sub(1));
        let echo = |(_, sent, at): (u64, u64, Moment)| {
            sent.saturating_add(now.saturating_sub(at).as_micros() as u64)
        };
        Heartbeat {
            number: self.sent.0,
            sent: now.as_micros() as u64,
            echo: self.received.map(echo),
            urgent: self.samples == 0 || now >= self.overdue_at(),
            ..Heartbeat::default()
        }
    }

    /// Takes a beat, and returns whether it is the newest.
    pub fn hear(&mut self, now: Moment, heartbeat: &Heartbeat) -> bool {
        let last = self.received.map_or(heartbeat.number.saturating_sub(1), |(number, ..)| number);
        if heartbeat.number <= last {
            return false;
        }
        // A long gap is an outage, and says little of the loss that follows.
        for lost in (0..(heartbeat.number - last).min(4)).rev() {
            self.loss += (f32::from(lost > 0) - self.loss) / 24.0;
        }
        self.gauge.loss_percent = (self.loss * 100.0) as u32;
        self.received = Some((heartbeat.number, heartbeat.sent, now));
        self.hurry(if heartbeat.urgent { Urgency::Once } else { Urgency::None });
        true
    }

    /// Takes an echo. Returns about how long its beat was on its way, and whether that is sure.
    pub fn measure(&mut self, now: Moment, echo: u64) -> (Duration, bool) {
        let sample = now.saturating_sub(Duration::from_micros(echo)).min(self.timeout);
        let LinkQuality { round_trip, deviation, .. } = &mut self.gauge;
        if self.samples == 0 {
            *round_trip = sample;
        }
        // A beat that waited in a frozen process must not pass for a slow link.
        let usual = sample.min(*round_trip + *deviation * 3 + Duration::from_millis(40));
        self.samples = (self.samples + 1).min(8);
        *deviation = (*deviation * (self.samples - 1) + usual.abs_diff(*round_trip)) / self.samples;
        *round_trip = (*round_trip * (self.samples - 1) + usual) / self.samples;
        (usual / 2, usual == sample)
    }
}
