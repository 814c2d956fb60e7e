//! Asks the game who may play.

use hushnet_sim::{Admission, Applicant, GameError};

use super::Authority;
use crate::area::{Admissions, Applicants};

impl Authority {
    /// Answers for every applicant. Also notes who waits, for draws and for the game's count.
    pub(in crate::area) fn admit(
        &mut self,
        applicants: Applicants,
    ) -> Result<Admissions, GameError> {
        let Applicants { seated, waiting } = applicants;
        let answers: Vec<_> =
            waiting.iter().chain(&seated).map(|who| (who.player(), self.admit_one(who))).collect();
        let queued = answers[..waiting.len()].iter().filter(|(_, it)| *it != Admission::Refuse);
        self.queue = queued.map(|&(player, _)| player).collect();
        if self.counts_audience {
            self.counter.set_waiting(self.queue.len() as u32);
        }
        Ok(Admissions { answers, reserved_seats: self.state.reserved_seats()? })
    }

    /// A panic only refuses the applicant, so that one client's name or data cannot stop the area.
    fn admit_one(&mut self, who: &Applicant) -> Admission {
        self.state.admit(who).unwrap_or_else(|error| {
            if !std::mem::replace(&mut self.has_warned_of_admit, true) {
                tracing::warn!(player = %who.player(), %error, "`Game::admit` has failed, so the player is refused");
            }
            Admission::Refuse
        })
    }
}
