//! When and where to dial again: back-off, jitter and redirects.

use std::{ops::RangeInclusive, time::Duration};

use hushnet_base::{Backoff, CloseReason, LinkId, Moment, Rng};
use hushnet_proto::CloseCode;

/// A link that lasted this long was healthy, so the next attempt need not back off.
const HEALTHY: Duration = Duration::from_secs(5);
/// Redirects that are followed at once. A longer chain is a loop, and backs off.
const REDIRECTS: u32 = 8;
/// No server keeps a client away for longer.
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// What a second try at a server that was lost may take, beyond twice its last handshake. That
/// server is most often dead, and its successor is waiting.
const SECOND_TRY: Duration = Duration::from_millis(500);

/// What each member of an audience takes of the servers' time when all dial: two handshakes.
const TURN: Duration = Duration::from_millis(5);
/// An audience spreads its dials over this much. One that needs less makes do with the back-off.
const TURNS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(25);

/// The ids of a service's own dials start here, above those of the links that it accepts.
pub const FIRST_DIAL: u64 = 1 << 63;

pub struct Redial {
    pub dial_at: Moment,
    /// Where to dial instead of the entry points.
    address: Option<String>,
    /// Whether that address has served the present link. It then gets a second try, so that a
    /// game goes on while its directory is down.
    served: bool,
    second_try: bool,
    /// The last address that has served, and how long after the dial it first did.
    proven: (Option<String>, Duration),
    dialled_at: Moment,
    redirects: u32,
    backoff: Backoff,
    jitter: Rng,
}

impl Redial {
    pub fn new(seed: u64) -> Self {
        Self {
            dial_at: Moment::ZERO,
            address: None,
            served: false,
            second_try: false,
            proven: (None, Duration::ZERO),
            dialled_at: Moment::ZERO,
            redirects: 0,
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(2)),
            jitter: Rng::new(seed),
        }
    }

    pub fn address(&self) -> Option<String> {
        self.address.clone()
    }

    pub fn suggest(&mut self, address: Option<String>) {
        self.address = address;
    }

    /// Puts the next dial at a random moment within this time.
    pub fn spread(&mut self, now: Moment, within: Duration) {
        self.dial_at = now + within.min(LONGEST_RETRY) * self.jitter.below(1000) as u32 / 1000;
    }

    /// Puts off the next dial after one that failed, as it may have for so many others. If all came at
    /// once, each handshake would take so long that it is given up, again and again.
    pub fn take_turn(&mut self, audience: u32) {
        let all = TURN * audience;
        if all >= *TURNS.start() {
            self.spread(self.dial_at, all.min(*TURNS.end()));
        }
    }

    /// Notes a dial, and says where it goes.
    pub fn dial(&mut self, now: Moment) -> Option<String> {
        self.dialled_at = now;
        self.address()
    }

    /// How long the present dial may stay unanswered.
    pub fn patience(&self, usual: Duration) -> Duration {
        if self.second_try { usual.min(SECOND_TRY + self.proven.1 * 2) } else { usual }
    }

    pub fn note_served(&mut self, now: Moment) {
        if !std::mem::replace(&mut self.served, true) {
            self.proven = (self.address(), now.saturating_sub(self.dialled_at));
        }
        (self.second_try, self.redirects) = (false, 0);
    }

    /// Plans the next dial, and returns whether it only follows a redirect.
    pub fn lose(
        &mut self,
        now: Moment,
        opened: Option<Moment>,
        close_reason: &CloseReason,
    ) -> bool {
        let served = std::mem::take(&mut self.served);
        self.second_try = false;
        if close_reason.code == CloseCode::Moved && self.redirects < REDIRECTS {
            (self.address, self.dial_at) = (close_reason.address.clone(), now);
            self.redirects += 1;
            return true;
        }
        self.redirects = 0;
        if self.address.is_none() && opened.is_none() {
            // No entry point answers, so the last server is the only hope.
            self.address.clone_from(&self.proven.0);
        } else {
            self.address.take_if(|_| !served || close_reason.code == CloseCode::ShuttingDown);
            self.second_try = self.address.is_some();
        }
        if opened.is_some_and(|opened| opened + HEALTHY <= now) {
            self.backoff.reset();
        }
        // Jitter keeps an audience that lost one server from coming back in one instant.
        let least =
            close_reason.retry.map_or(self.backoff.wait() / 2, |retry| retry.min(LONGEST_RETRY));
        self.dial_at = now + least + least * self.jitter.below(1000) as u32 / 1000;
        false
    }
}

/// One link that a service keeps up to another.
pub struct PersistentLink {
    pub redial: Redial,
    pub link: Option<LinkId>,
    pub opened: Option<Moment>,
    pub heard: Moment,
    /// The silence after which the link is given up.
    pub patience: Duration,
}

/// How long a service waits for another to answer a dial or a message.
const PATIENCE: Duration = Duration::from_secs(4);

/// What a [`PersistentLink`] needs done.
pub enum LinkAction {
    Dial(LinkId, Option<String>),
    Close(LinkId, CloseReason),
}

impl PersistentLink {
    pub fn new(seed: u64) -> Self {
        Self {
            redial: Redial::new(seed),
            link: None,
            opened: None,
            heard: Moment::ZERO,
            patience: PATIENCE,
        }
    }

    /// The link, once its dial has succeeded.
    pub fn open_link(&self) -> Option<LinkId> {
        self.link.filter(|_| self.opened.is_some())
    }

    pub fn deadline(&self) -> Moment {
        match (self.link, self.opened) {
            (Some(_), Some(_)) => self.heard + self.patience,
            (Some(_), None) => self.heard + self.redial.patience(self.patience),
            (None, _) => self.redial.dial_at,
        }
    }

    /// Dials, or gives up on a silent link, if that is due.
    pub fn tend(&mut self, now: Moment, last_id: &mut u64) -> Option<LinkAction> {
        if now < self.deadline() {
            return None;
        }
        if let Some(link) = self.link {
            let close_reason = CloseReason::silent(now - self.heard);
            self.lose(now, &close_reason);
            return Some(LinkAction::Close(link, close_reason));
        }
        *last_id += 1;
        self.heard = now;
        Some(LinkAction::Dial(*self.link.insert(LinkId(*last_id)), self.redial.dial(now)))
    }

    pub fn lose(&mut self, now: Moment, close_reason: &CloseReason) {
        self.link = None;
        self.redial.lose(now, self.opened.take(), close_reason);
    }
}
