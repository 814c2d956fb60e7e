//! When and where to dial again: back-off, jitter and redirects.

use std::{ops::RangeInclusive, time::Duration};

use hushnet_base::{Backoff, CloseReason, LinkId, Moment, Rng};
use hushnet_proto::CloseCode;

/// A link that lasted this long was healthy, so the next attempt need not back off.
const HEALTHY_AFTER: Duration = Duration::from_secs(5);
/// How many redirects in a row are followed without delay. A longer chain is treated as a loop, and
/// backs off.
const MAX_REDIRECTS: u32 = 8;
/// The upper limit on a retry delay that a server asks for.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

/// The timeout for redialling a server whose link was lost, on top of twice its last connect time.
/// It is short because that server is usually dead, and its successor is already waiting.
const SECOND_TRY_TIMEOUT: Duration = Duration::from_millis(500);

/// The server time that one client's reconnect costs. It covers two TLS handshakes.
const DIAL_COST: Duration = Duration::from_millis(5);
/// The range of the period over which an audience spreads its dials. An audience that needs less
/// than the minimum relies on the usual back-off.
const SPREAD_RANGE: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(25);

/// The ids of the links that a service dials start above this, so that they never collide with the
/// ids of the links that it accepts.
pub const FIRST_DIAL: u64 = 1 << 63;

/// The last address at which a server served this client.
#[derive(Default)]
struct GoodAddress {
    /// `None` if that was an entry point.
    address: Option<String>,
    /// The time from the dial to the first sign of service.
    connect_time: Duration,
}

/// Decides when and where to dial after a link has ended or a dial has failed.
pub struct Redial {
    /// When the next dial is due.
    pub dial_at: Moment,
    /// Where to dial instead of the entry points.
    address: Option<String>,
    /// Whether the server has served the current link. If so, its address is tried once more after
    /// a loss, so that a game can continue while its directory is down.
    served: bool,
    /// Whether the current dial is that second try.
    second_try: bool,
    last_good: GoodAddress,
    dialled_at: Moment,
    redirects: u32,
    backoff: Backoff,
    jitter: Rng,
}

impl Redial {
    /// A policy whose first dial is due at once. `seed` seeds the jitter.
    pub fn new(seed: u64) -> Self {
        Self {
            dial_at: Moment::ZERO,
            address: None,
            served: false,
            second_try: false,
            last_good: GoodAddress::default(),
            dialled_at: Moment::ZERO,
            redirects: 0,
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(2)),
            jitter: Rng::new(seed),
        }
    }

    /// The address of the next dial, or `None` for the entry points.
    pub fn address(&self) -> Option<String> {
        self.address.clone()
    }

    /// Sets the address of the next dial. `None` selects the entry points.
    pub fn suggest(&mut self, address: Option<String>) {
        self.address = address;
    }

    /// Schedules the next dial at a random moment between `now` and `now + within`.
    pub fn spread(&mut self, now: Moment, within: Duration) {
        self.dial_at = now + within.min(MAX_RETRY_DELAY) * self.jitter.below(1000) as u32 / 1000;
    }

    /// Postpones the next dial by a random time that grows with the size of the audience.
    ///
    /// A dial that failed for this client may have failed for all the others too. If they all
    /// retried at once, every handshake would time out, and so would every later attempt.
    pub fn stagger(&mut self, audience: u32) {
        let total_cost = DIAL_COST * audience;
        if total_cost >= *SPREAD_RANGE.start() {
            self.spread(self.dial_at, total_cost.min(*SPREAD_RANGE.end()));
        }
    }

    /// Records that a dial starts now, and returns its address.
    pub fn dial(&mut self, now: Moment) -> Option<String> {
        self.dialled_at = now;
        self.address()
    }

    /// The timeout of the current dial: `usual`, or less for a second try.
    pub fn dial_timeout(&self, usual: Duration) -> Duration {
        if self.second_try {
            usual.min(SECOND_TRY_TIMEOUT + self.last_good.connect_time * 2)
        } else {
            usual
        }
    }

    /// Records that the server has served the current link, and has not merely redirected it.
    pub fn on_served(&mut self, now: Moment) {
        if !std::mem::replace(&mut self.served, true) {
            let connect_time = now.saturating_sub(self.dialled_at);
            self.last_good = GoodAddress { address: self.address(), connect_time };
        }
        self.second_try = false;
        self.redirects = 0;
    }

    /// Schedules the next dial after a link has ended or a dial has failed. `opened` is when the
    /// link opened, if it did. Returns `true` if the next dial just follows a redirect.
    pub fn on_closed(
        &mut self,
        now: Moment,
        opened: Option<Moment>,
        close_reason: &CloseReason,
    ) -> bool {
        let served = std::mem::take(&mut self.served);
        self.second_try = false;
        if close_reason.code == CloseCode::Moved && self.redirects < MAX_REDIRECTS {
            self.address = close_reason.address.clone();
            self.dial_at = now;
            self.redirects += 1;
            return true;
        }
        self.redirects = 0;
        if self.address.is_none() && opened.is_none() {
            // No entry point answered, so fall back to the last server that worked.
            self.address.clone_from(&self.last_good.address);
        } else {
            self.address.take_if(|_| !served || close_reason.code == CloseCode::ShuttingDown);
            self.second_try = self.address.is_some();
        }
        if opened.is_some_and(|opened| opened + HEALTHY_AFTER <= now) {
            self.backoff.reset();
        }
        // Jitter keeps the clients of a lost server from all reconnecting at the same instant.
        let delay =
            close_reason.retry.map_or(self.backoff.wait() / 2, |retry| retry.min(MAX_RETRY_DELAY));
        self.dial_at = now + delay + delay * self.jitter.below(1000) as u32 / 1000;
        false
    }
}

/// A link from one service to another that is dialled again whenever it ends or falls silent.
pub struct PersistentLink {
    /// When and where to dial next.
    pub redial: Redial,
    /// The current link, which may still be connecting.
    pub link: Option<LinkId>,
    /// When the current link opened. The owner sets this once the dial succeeds.
    pub opened: Option<Moment>,
    /// When the silence timer last restarted: at the dial, or when the owner received a message.
    pub last_received: Moment,
    /// How long the link may be silent before it is closed.
    pub timeout: Duration,
}

/// How long a service waits for another to answer a dial or a message.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(4);

/// What the owner of a [`PersistentLink`] must do on the network.
pub enum LinkAction {
    /// Open a link to this address, or to the entry points if there is none.
    Dial(LinkId, Option<String>),
    /// Close the link.
    Close(LinkId, CloseReason),
}

impl PersistentLink {
    /// A link whose first dial is due at once. `seed` seeds the jitter.
    pub fn new(seed: u64) -> Self {
        Self {
            redial: Redial::new(seed),
            link: None,
            opened: None,
            last_received: Moment::ZERO,
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// The link, once its dial has succeeded.
    pub fn open_link(&self) -> Option<LinkId> {
        self.link.filter(|_| self.opened.is_some())
    }

    /// When the link times out, or when the next dial is due if there is no link.
    pub fn deadline(&self) -> Moment {
        match (self.link, self.opened) {
            (Some(_), Some(_)) => self.last_received + self.timeout,
            (Some(_), None) => self.last_received + self.redial.dial_timeout(self.timeout),
            (None, _) => self.redial.dial_at,
        }
    }

    /// Dials, or closes a silent link, if the deadline has passed. A dial increments `last_id` and
    /// uses the result as its link id.
    pub fn poll_action(&mut self, now: Moment, last_id: &mut u64) -> Option<LinkAction> {
        if now < self.deadline() {
            return None;
        }
        if let Some(link) = self.link {
            let close_reason = CloseReason::silent(now - self.last_received);
            self.on_closed(now, &close_reason);
            return Some(LinkAction::Close(link, close_reason));
        }
        *last_id += 1;
        self.last_received = now;
        Some(LinkAction::Dial(*self.link.insert(LinkId(*last_id)), self.redial.dial(now)))
    }

    /// Records that the link has ended, and schedules the next dial.
    pub fn on_closed(&mut self, now: Moment, close_reason: &CloseReason) {
        self.link = None;
        self.redial.on_closed(now, self.opened.take(), close_reason);
    }
}
