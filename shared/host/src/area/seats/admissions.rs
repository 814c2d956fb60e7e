//! Asks the game who may play, and applies its answers.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::{Moment, PlayerId};
use hushnet_proto::UnseatedReason;
use hushnet_sim::{Admission, Applicant};

use super::{Seats, Window};
use crate::area::{Admissions, Applicants};

/// How often the game is asked again while anybody waits.
const ASK_INTERVAL: Duration = Duration::from_millis(200);

/// When the game is next asked. One question is open at a time, so a burst of requests shares one.
#[derive(Default)]
pub(super) struct Asking {
    is_open: bool,
    due_at: Option<Moment>,
}

impl Seats {
    /// Makes the next question due at once.
    pub fn ask_soon(&mut self) {
        self.asking.due_at = Some(Moment::ZERO);
    }

    /// The next question for the game, if one is due.
    pub fn poll_applicants(&mut self, now: Moment) -> Option<Applicants> {
        if self.asking.is_open || self.asking.due_at.is_none_or(|at| now < at) {
            return None;
        }
        // One more question follows the last player's departure, to report the empty queue.
        let due_at = (!self.queue.is_empty()).then_some(now + ASK_INTERVAL);
        self.asking = Asking { is_open: true, due_at };
        let applicant =
            |player, name: &str, data: &str| Applicant::new(player, name.into(), data.into());
        let seated = self.members.iter().map(|(&id, it)| applicant(id, &it.name, &it.rights.data));
        let connected = self.queue.iter().filter(|waiting| waiting.disconnected_at.is_none());
        let waiting = connected.map(|it| applicant(it.player, &it.name, &it.rights.data));
        Some(Applicants { seated: seated.collect(), waiting: waiting.collect() })
    }

    /// Applies the game's answers, and then tells each new player of its seat or its position.
    pub fn admit(&mut self, window: Window, Admissions { answers, reserved_seats }: Admissions) {
        self.asking.is_open = false;
        self.reserved_seats = reserved_seats;
        let answers: BTreeMap<_, _> = answers.into_iter().collect();
        for (player, member) in &mut self.members {
            if let Some(&answer) = answers.get(player) {
                member.is_reserved = answer == Admission::Reserved;
            }
        }
        for waiting in &mut self.queue {
            waiting.admission = answers.get(&waiting.player).copied().or(waiting.admission);
        }
        for player in self.queued_as(Admission::Refuse) {
            self.unseat(window, player, Some(UnseatedReason::Refused));
        }
        let is_guest = |admission| admission != Some(Admission::Reserved);
        self.queue.make_contiguous().sort_by_key(|waiting| is_guest(waiting.admission));
        self.make_room_for_reserved(window);
        self.promote(window);

        let room = (self.settings.seats + self.settings.queue).saturating_sub(self.members.len());
        let mut at = 0;
        while let Some(waiting) = self.queue.get(at) {
            let is_new = waiting.sent_position == 0
                && waiting.admission.is_some()
                && waiting.disconnected_at.is_none();
            if is_new && at >= room && is_guest(waiting.admission) {
                self.unseat(window, waiting.player, Some(UnseatedReason::QueueFull));
                continue;
            }
            if is_new {
                self.send_position(at);
            }
            at += 1;
        }
    }

    fn queued_as(&self, admission: Admission) -> Vec<PlayerId> {
        let queued = self.queue.iter().filter(|waiting| waiting.admission == Some(admission));
        queued.map(|waiting| waiting.player).collect()
    }

    /// Unseats the newest guests, until each reserved player who waits has a seat coming.
    fn make_room_for_reserved(&mut self, window: Window) {
        let needed = self.ready_as(Admission::Reserved).saturating_sub(self.unclaimed());
        let guests = self.members.iter().filter(|(_, member)| !member.is_reserved);
        let mut guests: Vec<_> = guests.map(|(&player, member)| (member.joined, player)).collect();
        guests.sort();
        for (_, player) in guests.into_iter().rev().take(needed) {
            self.unseat(window, player, Some(UnseatedReason::Displaced));
        }
    }
}
