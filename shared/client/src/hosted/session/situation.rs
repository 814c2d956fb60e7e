//! How a session works out its [`Situation`].

use std::time::Duration;

use hushnet_base::Moment;
use hushnet_protocol::{AreaTime, Rules, micros, segments::PART_LENGTH};
use hushnet_sim::Game;

use super::Session;
use crate::{
    Seating, Show, Situation,
    hosted::{local_player::LocalPlayer, route::Route},
};

/// A picture that has not moved for this long counts as standing still.
const STILL_AFTER: Duration = Duration::from_millis(1500);
/// How long a pause, a countdown or a delay still explains a still picture after it has ended. The
/// first new ticks need that long to be sealed and to pass through a cache.
const RESUME_GRACE: Duration = Duration::from_secs(3);

/// When the picture last moved, and what has stopped it since.
#[derive(Default)]
pub(super) struct Stillness {
    head: u64,
    moved_at: Moment,
    /// The last planned stop, and when it was last in force.
    planned_stop: Option<(Show, Moment)>,
}

impl Stillness {
    /// Notes the head of the timeline.
    pub fn note(&mut self, now: Moment, head: u64) {
        if std::mem::replace(&mut self.head, head) != head {
            (self.moved_at, self.planned_stop) = (now, None);
        }
    }
}

fn positive(time: AreaTime) -> Option<Duration> {
    (time > 0).then(|| Duration::from_micros(time as u64))
}

impl<G: Game> Session<G> {
    pub(super) fn situation(&mut self, now: Moment, rules: &Rules) -> Situation {
        let delay = if self.has_seat() { Duration::ZERO } else { self.terms.delay };
        let past = self.timeline().map_or(0, |it| it.head()).saturating_sub(rules.first_tick);
        let rewind = self.terms.rewind.min(positive(rules.time_of(past)).unwrap_or_default());
        Situation { show: self.show(now, rules, delay), seat: self.seating(), delay, rewind }
    }

    fn seating(&self) -> Seating {
        let staying = || self.local_players.iter().filter(|local| !local.choice.is_out());
        let is_seated = staying().any(LocalPlayer::has_seat);
        match staying().filter_map(|local| local.queue_position).min() {
            _ if self.playback.is_some() || self.terms.recording_end.is_some() => {
                Seating::Unavailable
            }
            _ if is_seated && (self.follower.follows(Route::Host) || self.lost.host) => {
                Seating::Seated { idle_limit: Some(self.terms.idle_limit) }
            }
            Some(position) if !is_seated => Seating::Queued { position },
            _ if is_seated || staying().any(LocalPlayer::awaits_seat) => Seating::Joining,
            _ => Seating::Watching,
        }
    }

    fn show(&mut self, now: Moment, rules: &Rules, delay: Duration) -> Show {
        let route = if self.has_seat() { Route::Host } else { Route::Feed };
        let Stillness { head, moved_at, .. } = self.stillness;
        let is_still = now >= moved_at + STILL_AFTER;
        if let Some(playback) = &self.playback {
            let waits = is_still && playback.speed > 0.0 && head < playback.ticks.end;
            return match (waits, self.lost.feed) {
                (false, _) => Show::Replay,
                (true, false) => Show::WaitingForHost,
                (true, true) => Show::Reconnecting,
            };
        }
        // Segments hold whole parts, so they may lack the last ticks of a recording.
        let missing = if is_still { rules.ticks_in(PART_LENGTH * 2) } else { 0 };
        if self.terms.recording_end.is_some_and(|end| head + missing >= end) {
            return Show::Ended;
        } else if self.lost[route] {
            return Show::Reconnecting;
        }
        let clock = self.clock.read(now);
        let until = |time: AreaTime| positive(time.saturating_sub(clock));
        let starts_in = until(rules.time_of(rules.first_tick).max(self.halt.resumes_at));
        let resumes_in = until(rules.time_of(head).saturating_add(micros(delay)));
        let planned_stop = match (starts_in, resumes_in.filter(|_| is_still && !delay.is_zero())) {
            _ if self.halt.paused => Some(Show::Paused),
            (Some(starts_in), _) => Some(Show::Starting { starts_in }),
            (None, Some(resumes_in)) => Some(Show::HeldBack { resumes_in }),
            (None, None) => None,
        };
        if let Some(show) = planned_stop {
            self.stillness.planned_stop = Some((show, now));
            return show;
        }
        let is_stalled = route == Route::Host
            && self.follower.follows(route)
            && self.target.head < rules.ticks_due(clock);
        match self.stillness.planned_stop {
            Some((show, at)) if is_still && now < at + RESUME_GRACE => show,
            _ if is_still || is_stalled => Show::WaitingForHost,
            _ if self.terms.recording_end.is_some() => Show::Replay,
            _ if delay.is_zero() => Show::Live,
            _ => Show::Delayed,
        }
    }
}
