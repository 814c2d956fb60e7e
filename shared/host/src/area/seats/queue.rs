//! The queue for seats, and the unseating of idle players to make room.

use std::time::Duration;

use hushnet_base::{ClientId, Moment, PlayerId};
use hushnet_proto::{self as proto, UnseatedReason, place::State};

use hushnet_sim::Admission;

use super::{Change, QueuedPlayer, Seats, Window};

/// How often queued players are told their new positions.
const POSITION_INTERVAL: Duration = Duration::from_secs(1);

/// How long after its disconnect a queued player still has a free seat kept for it.
const RECONNECT_GRACE: Duration = Duration::from_secs(5);

impl Seats {
    /// Restores the stored queue. Its players count as disconnected until they ask for a seat
    /// again.
    pub fn restore_queue(&mut self, now: Moment, players: Vec<PlayerId>) {
        let players = players.into_iter().filter(|player| !self.members.contains_key(player));
        self.queue.extend(players.map(|player| QueuedPlayer::new(player, Some(now))));
    }

    /// The order in which the next host should assign seats: first the players whose joins are not
    /// sealed and so could be lost, then the queue. The list is empty if nobody is queued.
    pub fn seating_order(&self, sealed: u64) -> Vec<PlayerId> {
        if self.queue.is_empty() {
            return Vec::new();
        }
        let unsealed = self.members.iter().filter(|(_, member)| member.joined >= sealed);
        unsealed.map(|(&player, _)| player).chain(self.queue.iter().map(|w| w.player)).collect()
    }

    pub fn queued(&self) -> usize {
        self.queue.iter().filter(|waiting| waiting.disconnected_at.is_none()).count()
    }

    pub fn is_waiting(&self, client: ClientId) -> bool {
        self.queue.iter().any(|waiting| ClientId::of(waiting.player).0 == client)
    }

    pub fn position(&self, player: PlayerId) -> Option<usize> {
        self.queue.iter().position(|waiting| waiting.player == player)
    }

    /// Drops the queued players who have been disconnected for too long, fills free seats, frees
    /// idle ones, and sends the positions that have changed.
    pub(super) fn sweep_queue(&mut self, window: Window) {
        let hold = self.settings.seat_hold;
        self.queue.retain(|waiting| {
            waiting.disconnected_at.is_none_or(|since| window.now < since + hold)
        });
        self.promote(window);
        self.unseat_idle(window);
        if window.now >= self.positions_due_at {
            self.positions_due_at = window.now + POSITION_INTERVAL;
            for at in 0..self.queue.len() {
                let waiting = &self.queue[at];
                if waiting.admission.is_some() && waiting.sent_position as usize != at + 1 {
                    self.send_position(at);
                }
            }
        }
    }

    fn free(&self) -> usize {
        self.settings.seats.saturating_sub(self.members.len() + self.leaving.len())
    }

    /// The seats that are free, or are about to be.
    pub(super) fn unclaimed(&self) -> usize {
        self.settings.seats.saturating_sub(self.members.len())
    }

    /// How many more seats may go to players who are not reserved.
    fn room_for_guests(&self) -> usize {
        let guests = self.members.values().filter(|member| !member.is_reserved).count();
        self.settings.seats.saturating_sub(self.reserved_seats).saturating_sub(guests)
    }

    /// How many queued players have this answer, and could take a seat now if one were free.
    pub(super) fn ready_as(&self, admission: Admission) -> usize {
        self.queue.iter().filter(|it| it.admission == Some(admission) && self.is_ready(it)).count()
    }

    /// Whether a player could take a seat now, if one were free.
    fn is_ready(
        &self,
        QueuedPlayer { player, disconnected_at, comes_back, .. }: &QueuedPlayer,
    ) -> bool {
        let is_travelling = self.whereabouts.contains_key(player) && !comes_back;
        disconnected_at.is_none() && !self.leaving.contains_key(player) && !is_travelling
    }

    /// Unseats one idle player for each queued player who has no seat coming, longest idle first.
    fn unseat_idle(&mut self, window: Window) {
        let coming = self.unclaimed().min(self.room_for_guests());
        let needed = self.ready_as(Admission::Seat).saturating_sub(coming);
        let limit = self.settings.rules.ticks_in(self.settings.idle_limit);
        let idle = self.members.iter().filter(|(_, member)| {
            member.holds_default_input
                && !member.is_reserved
                && member.disconnected_at.is_none()
                && member.active_at + limit <= window.present
        });
        let mut idle: Vec<_> = idle.map(|(&player, member)| (member.active_at, player)).collect();
        idle.sort();
        for (_, player) in idle.into_iter().take(needed) {
            self.unseat(window, player, Some(UnseatedReason::Idle));
        }
    }

    /// Gives the free seats to queued players, in order.
    pub(super) fn promote(&mut self, window: Window) {
        self.leaving.retain(|_, tick| *tick >= window.present);
        let (mut free, mut for_guests) = (self.free(), self.room_for_guests());
        let mut at = 0;
        while free > 0
            && let Some(waiting) = self.queue.get(at)
        {
            let is_reserved = waiting.admission == Some(Admission::Reserved);
            let is_guest = matches!(waiting.admission, None | Some(Admission::Seat));
            let takes_seat = waiting.admission.is_some() && self.is_ready(waiting);
            // A seat is kept for a player who awaits the game's answer, or has just lost its link.
            let keeps_seat = match waiting.disconnected_at {
                Some(since) => window.now < since + RECONNECT_GRACE,
                None => waiting.admission.is_none(),
            };
            let may_sit = is_reserved || (is_guest && for_guests > 0);
            if may_sit && (takes_seat || keeps_seat) {
                free -= 1;
                for_guests -= usize::from(!is_reserved);
            }
            if may_sit && takes_seat {
                let waiting = self.queue.remove(at).expect("the loop condition found an entry");
                self.seat(window, waiting);
            } else {
                at += 1;
            }
        }
    }

    pub(super) fn send_position(&mut self, at: usize) {
        let waiting = &mut self.queue[at];
        let position = at as u32 + 1;
        waiting.sent_position = position;
        self.changes.push(Change::Place(waiting.player, State::Queued(proto::Queued { position })));
    }
}
