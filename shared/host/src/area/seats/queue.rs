//! Who waits for a seat, and when a seat passes on.

use std::time::Duration;

use hushnet_base::{ClientId, Moment, PlayerId};
use hushnet_proto::{self as proto, UnseatedReason, place::State};

use super::{Change, Seats, Waiting, Window};

/// How often those who wait are told that they have moved up.
const QUEUE_NEWS: Duration = Duration::from_secs(1);

/// How long a free seat is kept for a player whose turn it is, and whose link has gone down.
const RESERVATION: Duration = Duration::from_secs(5);

impl Seats {
    /// Keeps the places that players had in the queue of an earlier host.
    pub fn inherit_queue(&mut self, now: Moment, players: Vec<PlayerId>) {
        let players = players.into_iter().filter(|player| !self.members.contains_key(player));
        self.queue.extend(players.map(|player| Waiting::new(player, Some(now))));
    }

    /// The order in which the next host should give out seats: to those whose joins it would lack,
    /// and then to the queue. It is empty if nobody waits.
    pub fn line(&self, sealed: u64) -> Vec<PlayerId> {
        if self.queue.is_empty() {
            return Vec::new();
        }
        let unsealed = self.members.iter().filter(|(_, member)| member.joined >= sealed);
        unsealed.map(|(&player, _)| player).chain(self.queue.iter().map(|w| w.player)).collect()
    }

    pub fn queued(&self) -> usize {
        self.queue.iter().filter(|waiting| waiting.gone_since.is_none()).count()
    }

    pub fn is_waiting(&self, client: ClientId) -> bool {
        self.queue.iter().any(|waiting| ClientId::of(waiting.player).0 == client)
    }

    pub(super) fn position(&self, player: PlayerId) -> Option<usize> {
        self.queue.iter().position(|waiting| waiting.player == player)
    }

    /// Drops those who have stayed away, frees idle seats, and tells the rest their positions.
    pub(super) fn move_queue(&mut self, window: Window) {
        let hold = self.settings.seat_hold;
        self.queue
            .retain(|waiting| waiting.gone_since.is_none_or(|since| window.now < since + hold));
        self.promote(window);
        self.unseat_idle(window);
        if window.now >= self.queue_news_at {
            self.queue_news_at = window.now + QUEUE_NEWS;
            for at in 0..self.queue.len() {
                if self.queue[at].told_position as usize != at + 1 {
                    self.tell_position(at);
                }
            }
        }
    }

    fn free(&self) -> usize {
        self.settings.seats.saturating_sub(self.members.len() + self.leaving.len())
    }

    /// Whether a player could take a seat now, if one were free.
    fn is_ready(&self, Waiting { player, gone_since, comes_back, .. }: &Waiting) -> bool {
        let is_travelling = self.whereabouts.contains_key(player) && !comes_back;
        gone_since.is_none() && !self.leaving.contains_key(player) && !is_travelling
    }

    /// Frees a seat for each player who waits, as long as any has been hands-off for too long.
    fn unseat_idle(&mut self, window: Window) {
        let ready = self.queue.iter().filter(|waiting| self.is_ready(waiting)).count();
        let needed = ready.saturating_sub(self.leaving.len() + self.free());
        let limit = self.settings.rules.ticks_in(self.settings.idle_limit);
        let idle = self.members.iter().filter(|(_, member)| {
            member.hands_off
                && member.gone_since.is_none()
                && member.active_at + limit <= window.present
        });
        let mut idle: Vec<_> = idle.map(|(&player, member)| (member.active_at, player)).collect();
        idle.sort();
        for (_, player) in idle.into_iter().take(needed) {
            self.release(window, player, Some(UnseatedReason::Idle));
        }
    }

    pub(super) fn promote(&mut self, window: Window) {
        self.leaving.retain(|_, tick| *tick >= window.present);
        let (mut free, mut at) = (self.free(), 0);
        while free > 0
            && let Some(waiting) = self.queue.get(at)
        {
            if self.is_ready(waiting) {
                let waiting = self.queue.remove(at).expect("it was just found");
                self.seat(window, waiting);
                free -= 1;
            } else {
                free -= usize::from(
                    waiting.gone_since.is_some_and(|since| window.now < since + RESERVATION),
                );
                at += 1;
            }
        }
    }

    pub(super) fn tell_position(&mut self, at: usize) {
        let (waiting, position) = (&mut self.queue[at], at as u32 + 1);
        waiting.told_position = position;
        self.changes.push(Change::Place(waiting.player, State::Queued(proto::Queued { position })));
    }
}
